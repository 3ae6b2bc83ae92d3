"""Table formats whose log says which files hold the rows. Delta Lake is read, and no other."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from simnet_dist.errors import InputError, import_extra
from simnet_dist.store import files
from simnet_dist.table.cells import as_text, listed

DELTA_LOG = "_delta_log"
_LOGS = {
    "Delta Lake": rf"{DELTA_LOG}/",
    "Iceberg": r"metadata/[^/]*\.metadata\.json",
    "Hudi": r"\.hoodie/",
    "Paimon": r"snapshot/snapshot-\d",
    "Lance": r"_versions/\d+\.manifest",
}
# With these, each file that the log lists is plain Parquet, unless it has a deletion vector.
_PLAIN_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "deletionVectors"}
Partition = tuple[tuple[str, str], ...]


class DeltaVersion(NamedTuple):
    number: int
    schema: pa.Schema
    files: dict[str, Partition]  # from the oldest, each with its partition's values


_pinned: ContextVar[dict[str, DeltaVersion] | None] = ContextVar("pinned", default=None)


@contextmanager
def pinned_versions() -> Iterator[None]:
    """Within the block, each Delta table stays at the version at which it was first read."""
    outer = _pinned.get()
    token = _pinned.set({} if outer is None else outer)
    try:
        yield
    finally:
        _pinned.reset(token)


def refuse_logs(url: str, names: Iterable[str]) -> None:
    """Such a table's folder also holds the rows that were deleted or replaced."""
    listing = "\n".join(names)
    for kind, log in _LOGS.items():
        if re.search(rf"(?m)(^|/){log}", listing):
            remedy = "Name the table's own folder" if DELTA_LOG in log else "Export it as Parquet"
            raise InputError(
                f"{files.without_secrets(url)} has files of a table in the {kind} format, where "
                f"only the log tells which rows are current. {remedy}."
            )


def delta_version(url: str) -> DeltaVersion:
    """The pinned version of a Delta table, or else its latest."""
    if (pinned := _pinned.get()) is None:
        return _read_log(url)
    if url not in pinned:
        pinned[url] = _read_log(url)
    return pinned[url]


def _read_log(url: str) -> DeltaVersion:
    shown = files.without_secrets(url)
    deltalake = import_extra("deltalake", "delta", f"Reading the Delta table {shown}")
    with tempfile.TemporaryDirectory() as copy:
        root = copy
        if not files.is_local(url):  # so that one client, with one set of credentials, reads all
            system, path = files.resolve(files.join(url, DELTA_LOG))
            system.get(path, f"{copy}/{DELTA_LOG}", recursive=True)
        elif "%" in url:  # deltalake decodes it, even where a URI escapes it
            shutil.copytree(f"{url}/{DELTA_LOG}", f"{copy}/{DELTA_LOG}")
        else:
            root = url
        try:
            table = deltalake.DeltaTable(root)
            added = pa.table(table.get_add_actions())
        except deltalake.exceptions.DeltaError as error:
            raise InputError(
                f"Cannot read the log of the Delta table {shown} ({str(error)[:200]!r}). Copy the "
                "table again, or export it as Parquet."
            ) from error
    _check_plain(table, added, shown)
    added = added.sort_by([("modification_time", "ascending"), ("path", "ascending")]).flatten()
    values = {
        name: as_text(added[f"partition.{name}"].combine_chunks()).to_pylist()
        for name in table.metadata().partition_columns
    }
    current = {
        unquote(path): tuple((name, column[row]) for name, column in values.items())
        for row, path in enumerate(added["path"].to_pylist())
    }
    return DeltaVersion(table.version(), pa.schema(table.schema().to_arrow()), current)


def _check_plain(table: Any, added: pa.Table, shown: str) -> None:
    unread = set(table.protocol().reader_features or ()) - _PLAIN_FEATURES - {"columnMapping"}
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        unread.add("columnMapping")
    if "deletion_vector" in added.column_names and added["deletion_vector"].null_count < len(added):
        unread.add("deletionVectors")
    if any(re.match(r"/|\w+:/", path) for path in added["path"].to_pylist()):
        unread.add("files outside its folder")
    if unread:
        raise InputError(
            f"The Delta table {shown} uses {listed(sorted(unread))}, which cannot be read here. "
            "Export it as Parquet."
        )
