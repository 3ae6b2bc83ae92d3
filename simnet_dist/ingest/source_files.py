"""The files that a path, glob, folder, URL or list of them stands for."""

import glob
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from simnet_dist.errors import InputError, suggest
from simnet_dist.store import files

_TABLE_NAME = re.compile(
    r"(?i)\.(csv|tsv|tab|psv|txt|dat|data|parquet|parq|pq|jsonl|ndjson|json|xlsx|part)"
    r"(\.(gz|bz2|xz|zip))?$|\.(gz|bz2|xz|zip)$"
)
_NOT_DATA = re.compile(r"(?i)^(\.|_[^=]*$|~\$|(readme|licen[cs]e)(\.|$))")


@dataclass(frozen=True)
class SourceFile:
    url: str
    size: int
    # Columns that a partitioned folder keeps in its paths, as in year=2024/.
    partition: tuple[tuple[str, str], ...] = ()
    member: str | None = None  # a file inside a zip archive

    @property
    def label(self) -> str:
        shown = files.without_secrets(self.url)
        return f"{shown}/{self.member}" if self.member else shown

    @property
    def suffixes(self) -> list[str]:
        return self.label.lower().rpartition("/")[2].split(".")[1:]


def list_source(source: Any) -> list[SourceFile]:
    """The files in the order of their rows."""
    found: list[SourceFile] = []
    for location in source if isinstance(source, list | tuple) else [source]:
        url = files.absolute(location)
        with reaching(url):
            found += _expand(url)
    if not found:
        raise InputError("The list of tables is empty. Name at least one file.")
    return found


def fingerprint(source: Any) -> str:
    """A digest of the content of every file. Names count only as far as they hold values."""
    parts = []
    for file in list_source(source):
        with reaching(file.url):
            parts.append((file.partition, files.digest(file.url)))
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def source_bytes(source: Any) -> int:
    return sum(file.size for file in list_source(source))


@contextmanager
def reaching(url: str) -> Iterator[None]:
    """Report what trying again cannot mend as bad input. Outages pass, to be retried."""
    try:
        yield
    except PermissionError as error:
        raise InputError(
            f"Cannot read {files.without_secrets(url)}: permission denied. Check its permissions "
            "or your credentials."
        ) from error
    except FileNotFoundError as error:
        raise InputError(
            f"{files.without_secrets(url)} does not exist here. Check its name, and that every "
            "worker can reach it."
        ) from error


def in_natural_order(names: list[str]) -> list[str]:
    """Sorted so that part.10 follows part.9."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda m: m[0].zfill(20), name), name))


def table_names(names: list[str]) -> list[str]:
    """Those of a folder's or archive's files that hold rows, in order."""
    visible = [name for name in names if not any(map(_NOT_DATA.match, name.split("/")))]
    tables = [name for name in visible if _TABLE_NAME.search(name)]
    parquet = [name for name in tables if name.lower().endswith(".parquet")]
    return in_natural_order(parquet or tables or visible)


def _expand(url: str) -> list[SourceFile]:
    system, path = files.resolve(url)
    shown = files.without_secrets(url)
    if system.isfile(path):
        return [SourceFile(url, int(system.size(path) or 0))]
    if system.isdir(path):
        root, entries = path.rstrip("/"), system.find(path, detail=True)
        base = url
    elif glob.has_magic(path):
        root = path.rpartition("/")[0]
        while glob.has_magic(root) and not system.isdir(root):  # a folder that exists is no pattern
            root = root.rpartition("/")[0]
        base = url[: len(url) - len(path) + len(root)]
        entries = system.glob(glob.escape(root) + path[len(root) :], detail=True)
        for folder in [name for name, entry in entries.items() if entry["type"] == "directory"]:
            entries |= system.find(folder, detail=True)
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
    names = table_names(list(sizes))
    if not names:
        raise InputError(f"There is no table file at {shown}. Check the folder or pattern.")
    return [SourceFile(f"{base}/{name}", sizes[name], _partition(name)) for name in names]


def _partition(name: str) -> tuple[tuple[str, str], ...]:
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
