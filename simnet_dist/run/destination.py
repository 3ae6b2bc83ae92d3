"""Where a command may write, and its temporary folder beside an output."""

import glob
import os
import re
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

from fsspec.utils import glob_translate

from simnet_dist.errors import InputError, SimnetError
from simnet_dist.method.options import Source
from simnet_dist.method.run_folder import MANIFEST, RunFolder
from simnet_dist.store import files
from simnet_dist.store.lock import LOCK_NAME, is_locked, locked
from simnet_dist.table.databases.engines import find_database

_WORK_FOLDER = re.compile(r"\.simnet-[0-9a-f]{12}")
_NOTE = "output"  # in a work folder: the name of the file that its command writes


def check_destination(
    out: str, tables: Iterable[Source | None], entries: Collection[str] = ()
) -> None:
    """Refuse an `out` that is an input, lies in an input folder, or is a run's own file.

    `entries` are the names that will be written inside it.
    """
    target, shown = _followed(out), files.without_secrets(out)
    for table in filter(None, tables):
        for location in map(files.absolute, [table] if isinstance(table, str) else table):
            if find_database(location):  # its rows are copied before anything is written
                continue
            source = _followed(location)
            if source == target:
                raise InputError(f"{shown} is the input. Choose another --out.")
            if files.is_within(target, source) or _matches(source, target, entries):
                raise InputError(
                    f"{shown} lies in the input {files.without_secrets(location)}, so results "
                    "would later be read as rows. Choose an --out outside it."
                )
    if run := _owning_run(target):
        raise InputError(
            f"{shown} belongs to the run in {files.without_secrets(run)}, and even --force leaves "
            "it alone. Choose another --out."
        )


def holds_input(out: str, urls: Iterable[str]) -> bool:
    """Whether one of the files is `out` or lies below it, by any link."""
    target = _followed(out)
    return any(files.is_within(_followed(url), target) for url in urls)


@contextmanager
def work_folder_beside(out: str) -> Iterator[str]:
    """Make a temporary folder that workers can reach, and remove those of killed commands."""
    parent, _, name = out.rpartition("/")
    with suppress(OSError):  # listing may not be allowed
        remove_abandoned(parent or "/")
    url = files.join(parent, f".simnet-{uuid.uuid4().hex[:12]}")
    try:
        with locked(url):
            files.write_bytes(files.join(url, _NOTE), os.fsencode(name))
            try:
                yield url
            finally:
                _empty(url)
    finally:
        files.remove(url)


def remove_abandoned(parent: str) -> None:
    """Remove the work folders that nobody holds, and the partial outputs of their commands."""
    names, outputs = files.list_names(parent), {}
    for url in (files.join(parent, name) for name in names if _WORK_FOLDER.fullmatch(name)):
        with suppress(OSError):  # another user's, or one that is being made or removed
            outputs[url] = os.fsdecode(files.read_bytes(files.join(url, _NOTE)))
    in_use = {url: name for url, name in outputs.items() if is_locked(url)}
    for url in outputs.keys() - in_use.keys():
        unfinished = re.compile(rf"{re.escape(outputs[url])}\.[0-9a-f]{{8}}\{files.PARTIAL_SUFFIX}")
        if outputs[url] not in in_use.values() and files.exists(files.join(url, _NOTE)):
            with suppress(OSError):
                for name in filter(unfinished.fullmatch, names):
                    files.remove(files.join(parent, name))
                _empty(url)
                files.remove(url)


def _empty(url: str) -> None:
    """Empty a work folder. Its note goes last, so that an interrupted removal is resumed."""
    for name in [*set(files.list_names(url)) - {LOCK_NAME, _NOTE}, _NOTE]:
        files.remove(files.join(url, name))


def _matches(pattern: str, out: str, entries: Collection[str]) -> bool:
    """Whether a glob would find what is written, or a folder that holds it."""
    if not glob.has_magic(pattern) or files.exists(pattern):
        return False
    paths = [*(files.join(out, name) for name in entries), out, *_parents(out)]
    return any(map(re.compile(glob_translate(pattern)).match, paths))


def _owning_run(url: str) -> str | None:
    for parent in _parents(url):
        with suppress(PermissionError, SimnetError):  # no run of ours that we could see
            if files.is_file(files.join(parent, MANIFEST)):
                entry = url.removeprefix(f"{parent}/").partition("/")[0]
                if entry in (MANIFEST, *RunFolder.read(parent).entries):
                    return parent
    return None


def _parents(url: str) -> Iterator[str]:
    while (url := url.rpartition("/")[0]) and not url.endswith("/"):
        yield url


def _followed(url: str) -> str:
    return files.absolute(os.path.realpath(url)) if files.is_local(url) else url
