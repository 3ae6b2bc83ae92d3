"""The files that a path, glob, folder, URL or Delta table stands for, and their fingerprints."""

import glob
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple
from urllib.parse import unquote
from zipfile import BadZipFile

import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError, import_extra, is_store_error, suggest
from simnet_dist.store import files
from simnet_dist.table.cells import as_text, listed
from simnet_dist.table.databases.engines import find_database
from simnet_dist.table.reading import Remarks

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

# Formats that cannot be read are here too, so that they are refused and not passed over.
_TABLE_NAME = re.compile(
    r"(?i)(\.(csv|tsv|tab|psv|txt|dat|data|parquet|parq|pq|jsonl|ndjson|json|xls[xmb]?|part"
    r"|ods|arrows?|ipc|feather|orc|avro|dta|z?sav|sas7bdat|xpt|gz|bz2|xz|zip|zst|lz4|7z))+$"
)
_PARQUET_NAME = re.compile(r"(?i)\.(parquet|parq|pq)(\.(gz|gzip|snappy|zstd))?$")
_BARE_NAME = re.compile(r"(^|/)[^./]+(\.(c\d+|snappy|zstd))*$")
# As Hadoop, Hive and Trino name the parts that they write.
_PART_NAME = re.compile(r"(^|/)(part-(\w-)?\d+|\d{4,}_\d+|\d+_part_\d+)[^/]*$")
_PASSING_REFUSALS = ("ExpiredToken", "TokenRefreshRequired", "RequestTimeTooSkewed")
_NOT_DATA = re.compile(r"(?i)^(\.|_[^=]*$|~\$|(readme|licen[cs]e)(\.|$))")
_ABOUT_PARTS = re.compile(r"(?i)(manifest|metadata|schema)[^/]*$")
# As browsers, editors, Hadoop, Flink and the AWS command name a file that they are still writing.
_UNFINISHED = re.compile(
    r"(?i)\.(tmp|_COPYING_|inprogress)([./]|$)|\.(csv|parquet|jsonl?|gz)\.(?=\d*[a-f])[\da-f]{8}$"
    r"|(~|\.(part|partial|filepart|temp|(cr)?download|incomplete|uploading|pending|lock|swp))(/|$)"
)
_DASK_PART = re.compile(r"(^|/)(\d+)\.part$")

PREFIX = "ranges-"  # of every fingerprint
MOST_DRIVER_BYTES = 16 * 2**20  # a larger table is hashed by the workers
RANGE_BYTES = 64 * 2**20
_READ_BYTES = 4 * 2**20
_FINE_TICK_SECONDS, _COARSE_TICK_SECONDS = 0.05, 2
_MOST_FILES_PER_TASK = 64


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


_stand_ins: ContextVar["dict[str, SourceFile] | None"] = ContextVar("stand_ins", default=None)


@contextmanager
def standing_in(copies: dict[str, "SourceFile"]) -> Iterator[None]:
    """Within the block, these locations in databases are read from their copies."""
    token = _stand_ins.set(copies)
    try:
        yield
    finally:
        _stand_ins.reset(token)


def stand_ins() -> dict[str, "SourceFile"]:
    return _stand_ins.get() or {}


def refuse_logs(url: str, names: Iterable[str]) -> None:
    """Refuse a logged table's folder, which also holds rows that were deleted or replaced."""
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


@dataclass(frozen=True)
class SourceFile:
    url: str
    size: int
    # Columns that a partitioned folder keeps in its paths, as in year=2024/.
    partition: Partition = ()
    member: str | None = None  # a file inside a zip archive
    listed_keys: tuple[str, ...] = ()  # of the partition: those above the place that was named
    # The columns that the log of its table gives. The file itself may have more or fewer.
    logged_schema: pa.Schema | None = field(default=None, compare=False)
    version: str | None = None  # on an object store
    origin: str | None = None  # the database's table of which this is a copy

    @property
    def is_logged(self) -> bool:
        return self.logged_schema is not None

    @property
    def label(self) -> str:
        shown = self.origin or files.without_secrets(self.url)
        return f"{shown}/{self.member}" if self.member else shown

    @property
    def suffixes(self) -> list[str]:
        return self.label.lower().rpartition("/")[2].split(".")[1:]


class Hashes(NamedTuple):
    whole: str
    by_file: list[str]  # the same as `whole` of that file alone


def list_source(source: Any, remarks: Remarks | None = None) -> list[SourceFile]:
    """The files in the order of their rows. Files that were listed before pass through."""
    if source and isinstance(source, list) and isinstance(source[0], SourceFile):
        return source
    found: list[SourceFile] = []
    for location in source if isinstance(source, list | tuple) else [source]:
        url = files.absolute(location)
        with reaching(url):
            found += _expand(url, remarks or Remarks())
    if not found:
        raise InputError("The list of tables is empty. Name at least one file.")
    # A key in the folders that all files share has one value, so it tells no rows apart.
    folders = zip(*(file.url.split("/")[:-1] for file in found), strict=False)
    n_common = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
    below = [partition_in(file.url.split("/", n_common)[-1]) for file in found]
    shared = set.intersection(*({key for key, _ in pairs} for pairs in below))
    return [with_keys(file, shared) for file in found]


def with_keys(file: SourceFile, keys: set[str]) -> SourceFile:
    """Add to the file's partition the columns in its whole path that are among `keys`."""
    wanted = set() if file.is_logged or file.origin else keys.difference(dict(file.partition))
    more = {key: value for key, value in partition_in(file.url) if key in wanted}
    partition = (*more.items(), *file.partition)
    return replace(file, partition=partition, listed_keys=(*more, *file.listed_keys))


def source_bytes(source: Any) -> int:
    return sum(file.size for file in list_source(source))


@contextmanager
def reaching(url: str) -> Iterator[None]:
    """Report what trying again cannot mend as bad input. Outages pass, to be retried."""
    try:
        try:
            yield
        except BadZipFile as error:  # zipfile says so of any read that fails
            if fault := store_fault(error):
                raise fault from fault.__cause__
            raise
    except PermissionError as error:
        answer = getattr(error.__cause__, "response", None)
        if isinstance(answer, dict) and answer.get("Error", {}).get("Code") in _PASSING_REFUSALS:
            raise
        raise InputError(
            f"Cannot read {files.without_secrets(url)}: permission denied. Check its permissions "
            "or your credentials."
        ) from error
    except FileNotFoundError as error:
        raise InputError(
            f"{files.without_secrets(url)} does not exist here. Check its name, and that every "
            "worker can reach it."
        ) from error


def store_fault(error: BaseException | None) -> BaseException | None:
    """The store's own failure, if that is what a reader's error comes from."""
    while error and not is_store_error(error.__cause__ or error):
        error = error.__context__
    return error


def in_natural_order(names: list[str]) -> list[str]:
    """Sort names so that part.10 follows part.9."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda m: m[0].zfill(20), name), name))


def table_names(
    names: list[str], label: str, is_parquet: Callable[[str], bool] | None = None
) -> list[str]:
    """Those of a folder's or archive's files that hold rows, in order."""
    finished = _finished(_visible(names))
    bare = list(filter(_BARE_NAME.search, finished))
    parquet = {
        *filter(_PARQUET_NAME.search, finished),
        *(filter(is_parquet, bare) if is_parquet else ()),
    }
    tables = {*filter(_TABLE_NAME.search, finished), *filter(_PART_NAME.search, bare)}
    if parquet:
        tables = parquet | {name for name in tables if not _ABOUT_PARTS.search(name)}
    found = in_natural_order(list(tables or finished))
    by_stem: dict[str, str] = {}
    for name in found:
        if (twin := by_stem.setdefault(_TABLE_NAME.sub("", name), name)) != name:
            raise InputError(
                f"{label} has both {listed([twin, name])}, which may hold the same rows. Name the "
                "files to read, or give a pattern such as '*.csv'."
            )
    return found


def _finished(names: list[str]) -> list[str]:
    """Drop files that are still being written. Dask's 0.part, 1.part and so on are complete."""
    numbers = {name: int(part[2]) for name in names if (part := _DASK_PART.search(name))}
    of_dask = numbers if 0 in numbers.values() else {}
    return [name for name in names if name in of_dask or not _UNFINISHED.search(name)]


def _visible(names: list[str]) -> list[str]:
    return [name for name in names if not any(map(_NOT_DATA.match, name.split("/")))]


def _expand(url: str, remarks: Remarks) -> list[SourceFile]:
    if copy := stand_ins().get(url):
        return [copy]
    if database := find_database(url):
        raise InputError(
            f"{database[0].label} is a database, which only commands read, as a TABLE. In Python, "
            "pass the rows of a query as a frame."
        )
    system, path = files.resolve(url)
    shown = files.without_secrets(url)
    if files.is_file(url):
        details = system.info(path)
        return [SourceFile(url, int(details.get("size") or 0), version=files.version(url, details))]
    delta = None
    if system.isdir(path):
        if system.isdir(f"{path.rstrip('/')}/{DELTA_LOG}"):
            delta = delta_version(url)  # first, so that the listing has all the files of the log
        root, entries = path.rstrip("/"), files.find(system, path)
        base = url
    elif glob.has_magic(path):
        root = path.rpartition("/")[0]
        while glob.has_magic(root) and not system.isdir(root):  # a folder that exists is no pattern
            root = root.rpartition("/")[0]
        base = url[: len(url) - len(path) + len(root)]
        entries = system.glob(glob.escape(root) + path[len(root) :], detail=True)
        for folder in [name for name, entry in entries.items() if entry["type"] == "directory"]:
            entries |= files.find(system, folder)
    elif files.is_local(url) and os.path.exists(url):
        raise InputError(f"{shown} is not a regular file. Save its content to a file first.")
    else:
        raise InputError(f"The table {shown} does not exist. {_nearby(url)}")
    sizes = {
        name.removeprefix(f"{root}/"): int(
            system.size(name) if entry.get("islink") else entry["size"]
        )
        for name, entry in entries.items()
        if entry["type"] == "file" or (entry.get("islink") and system.isfile(name))
    }
    versions = {n.removeprefix(f"{root}/"): files.version(url, e) for n, e in entries.items()}

    def source_file(name: str, partition: Partition) -> SourceFile:
        return SourceFile(f"{base}/{name}", sizes[name], partition, version=versions[name])

    if delta:
        _check_delta_files(shown, delta.files, sizes)
        remarks.notices.append(f"Reading version {delta.number} of the Delta table {shown}.")
        return [replace(source_file(*f), logged_schema=delta.schema) for f in delta.files.items()]
    refuse_logs(url, [*sizes, *_logs_beside(system, root, is_listed=root == path.rstrip("/"))])
    names = table_names(
        list(sizes), shown, lambda name: files.first_bytes(f"{base}/{name}", 4) == b"PAR1"
    )
    if not names and (unfinished := _visible(list(sizes))):
        raise InputError(
            f"There is no finished table file at {shown}, only {listed(unfinished)}. Run again "
            "when it is complete, or name the file itself."
        )
    if not names:
        raise InputError(f"There is no table file at {shown}. Check the folder or pattern.")
    if others := sorted(set(_visible(list(sizes))).difference(names)):
        remarks.notices.append(
            f"Not read from {shown}: {listed(others)}. To read other files, name them."
        )
    return [source_file(name, partition_in(name)) for name in names]


def _logs_beside(system: Any, root: str, *, is_listed: bool) -> list[str]:
    """Look for a table's log that a pattern, a partition or Iceberg's folder `data` hides."""
    top = re.sub(r"(/[^/]*=[^/]*)+$", "", root)
    found: list[str] = []
    with suppress(PermissionError):  # access may end at the folder that was named
        if top != root or not is_listed:
            found += [f"{log}/" for log in (DELTA_LOG, ".hoodie") if system.isdir(f"{top}/{log}")]
        if top.endswith("/data") and system.isdir(beside := f"{top[:-5]}/metadata"):
            found += system.ls(beside, detail=False)
    return found


def _check_delta_files(shown: str, current: dict[str, Partition], sizes: dict[str, int]) -> None:
    table = f"Delta table {shown}"
    if lost := [name for name in current if name not in sizes]:
        raise InputError(f"The {table} lacks {listed(lost)}, which its log lists. Copy it again.")
    if not current:
        raise InputError(f"The {table} is empty. Give it at least one row.")


def partition_in(name: str) -> Partition:
    pairs = (folder.partition("=") for folder in name.split("/")[:-1] if "=" in folder)
    return tuple(
        (unquote(key), "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value))
        for key, _, value in pairs
    )


def _nearby(url: str) -> str:
    folder, name = os.path.split(url)
    is_listable = files.is_local(url) and os.path.isdir(folder) and os.access(folder, os.R_OK)
    hint = suggest(name, os.listdir(folder)[:10_000]) if is_listable else ""
    return hint if hint.startswith("Did") else "Check its name."


Range = tuple[SourceFile, int]  # with its first byte


def fingerprint(source: Any, executor: Executor | None = None) -> str:
    """Hash the content of every file. Names count only as far as they hold values."""
    return hash_files(list_source(source), executor).whole


def hash_files(found: list[SourceFile], executor: Executor | None = None) -> Hashes:
    """Hash files by byte ranges. Reuse the result while the store says that they are the same."""
    is_large = sum(file.size for file in found) > MOST_DRIVER_BYTES
    stamps = tuple(file.version or (is_large and _stamp(file)) for file in found)
    cached = _cached_hashes(tuple(found), stamps) if all(stamps) else []
    if not cached:
        cached.append(_hash_by_ranges(found, executor))
    return cached[0]


def _stamp(file: SourceFile) -> tuple[int, ...] | None:
    """What any later write to a local file changes. Unlike its mtime, its ctime cannot be set."""
    if os.name != "posix" or not files.is_local(file.url):
        return None
    with reaching(file.url), open(file.url, "rb") as content:  # opening makes NFS ask its server
        state = os.fstat(content.fileno())
    # Two writes within one tick of the file system's clock would get the same time.
    tick = _FINE_TICK_SECONDS if state.st_ctime_ns % 10**9 else _COARSE_TICK_SECONDS
    is_settled = state.st_ctime > 0 and time.time() - state.st_ctime > tick
    return (state.st_ino, state.st_mtime_ns, state.st_ctime_ns) if is_settled else None


@lru_cache(maxsize=4)
def _cached_hashes(found: tuple[SourceFile, ...], stamps: tuple[Any, ...]) -> list[Hashes]:
    return []


def _hash_by_ranges(found: list[SourceFile], executor: Executor | None) -> Hashes:
    def digest(parts: Iterable[bytes]) -> str:
        return PREFIX + hashlib.sha256(b"".join(parts)).hexdigest()

    done: Iterable[list[bytes]] = map(_hash_ranges, _batches(found))
    if executor and sum(file.size for file in found) > MOST_DRIVER_BYTES:
        done = executor.map(_hash_ranges, _batches(found), label="Hashing the input", unit="ranges")
    parts = list(chain.from_iterable(done))
    waiting = iter(parts)
    return Hashes(digest(parts), [digest(islice(waiting, len(_starts(file)))) for file in found])


def _starts(file: SourceFile) -> range:
    return range(0, max(file.size, 1), RANGE_BYTES)


def _batches(found: list[SourceFile]) -> Iterator[list[Range]]:
    batch: list[Range] = []
    n_bytes = 0
    for file in found:
        for start in _starts(file):
            if n_bytes >= RANGE_BYTES or len(batch) == _MOST_FILES_PER_TASK:
                yield batch
                batch, n_bytes = [], 0
            batch.append((file, start))
            n_bytes += file.size - start
    yield batch


def _hash_ranges(ranges: list[Range]) -> list[bytes]:
    return [_hash_range(*item) for item in ranges]


def _hash_range(file: SourceFile, start: int) -> bytes:
    hasher = hashlib.sha256(ascii((file.partition, file.size, start)).encode())
    is_last = start + RANGE_BYTES >= file.size  # it runs to the end: a size can be unknown
    with reaching(file.url), files.reading(file.url) as content:
        if start:
            content.seek(start)
        left = RANGE_BYTES
        while block := content.read(_READ_BYTES if is_last else min(_READ_BYTES, left)):
            hasher.update(block)
            left -= len(block)
    return hasher.digest()
