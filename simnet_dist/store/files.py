"""Files and folders named by a path or an fsspec URL. A name is never taken for a pattern."""

import asyncio
import glob
import hashlib
import json
import math
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

import fsspec
import fsspec.asyn

from simnet_dist.errors import DamagedDataError, InputError, import_extra

PARTIAL_SUFFIX = ".partial"
S3_SCHEMES = ("s3", "s3a")
GCS_SCHEMES = ("gs", "gcs")
AZURE_SCHEMES = ("az", "abfs", "abfss")
# These can hold an upload back until `commit`. Azure's files commit whenever they are closed.
_COMMITTING_SCHEMES = (*S3_SCHEMES, *GCS_SCHEMES)
# These have no real folders, and an object that is sent in one call appears whole.
_OBJECT_SCHEMES = (*_COMMITTING_SCHEMES, *AZURE_SCHEMES)
_KEPT_BYTES = 16 * 2**20  # of an object's start, cached for later readers
_COPY_POLL_SECONDS = 0.2
_SECRETS = re.compile(r"(?<=://)[^/@\s]+:[^/\s]*@|\?[^/\s]*=[^\s'\"]*")

# Given a URL that is about to change, a guard raises if its run may no longer write there.
Guard = Callable[[str], None]
_process_guards: list[Guard] = []
_task_guards: ContextVar[tuple[Guard, ...]] = ContextVar("task_guards", default=())


def guards() -> tuple[Guard, ...]:
    return _task_guards.get() or tuple(_process_guards)


def check_guards(url: str) -> None:
    """Raise if this run may no longer change `url`. Call it just before publishing or removing."""
    for guard in guards():
        guard(url)


@contextmanager
def guarding_process(guard: Guard) -> Iterator[None]:
    _process_guards.append(guard)
    try:
        yield
    finally:
        _process_guards.remove(guard)


@contextmanager
def guarding_task(*task_guards: Guard) -> Iterator[None]:
    """Guard only this thread's writes: a worker may run tasks of both a run and its successor."""
    token = _task_guards.set(task_guards)
    try:
        yield
    finally:
        _task_guards.reset(token)


def is_local(url: str) -> bool:
    return "://" not in url


def scheme(url: str) -> str:
    return "file" if is_local(url) else url.partition("://")[0].rpartition("::")[2]


def is_object_store(url: str) -> bool:
    return scheme(url) in _OBJECT_SCHEMES


def absolute(location: str | os.PathLike[str]) -> str:
    """The form of a location that means the same in every process, with `/` as its separator."""
    url = os.fspath(location).removeprefix("file://")
    if not is_local(url):
        return url.rstrip("/")
    return os.path.abspath(os.path.expanduser(url)).replace(os.path.sep, "/")


def is_within(url: str, outer: str) -> bool:
    """Whether one absolute location is another, or lies below it. Windows ignores case."""
    inner, outer = join(url, ""), join(outer, "")
    if is_local(url):
        inner, outer = os.path.normcase(inner), os.path.normcase(outer)
    return inner.startswith(outer)


def without_secrets(text: str) -> str:
    """Drop passwords and signed queries from the URLs in `text`."""
    return _SECRETS.sub("", text) if "://" in text else text


def join(url: str, *names: str) -> str:
    return "/".join((url.rstrip("/"), *names))


def resolve(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system and path of a URL. Credentials come from the environment."""
    if scheme(url) in S3_SCHEMES:
        import_extra("s3fs", "s3", "An s3:// location")
    try:
        system, path = fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {without_secrets(url)}: {error}") from error
    system.invalidate_cache()  # other processes write here too
    return system, path


def resolve_to_change(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """As `resolve`, but refuses a URL that its file system cuts short, as HDFS does at `?`."""
    system, path = resolve(url)
    if (tail := re.search(r"[?#].*", url)) and tail[0].rstrip("/") not in path:
        raise InputError(
            f"Cannot write to {without_secrets(url)}: its file system takes that for {path}. "
            f"Choose a name without {tail[0][0]} in it."
        )
    return system, path


def make_parent(url: str) -> None:
    if not is_object_store(url):
        system, path = resolve_to_change(url)
        system.makedirs(path.rpartition("/")[0] or "/", exist_ok=True)


def exists(url: str) -> bool:
    system, path = resolve(url)
    return bool(system.exists(path))


def is_file(url: str) -> bool:
    if is_local(url):
        return os.path.isfile(url)
    system, path = resolve(url)
    try:  # fsspec's `isfile` takes any failure for a no
        return system.info(path)["type"] == "file"
    except (FileNotFoundError, NotADirectoryError):
        return False


def list_names(url: str) -> list[str]:
    """The entries directly inside a folder; none if it does not exist."""
    system, path = resolve(url)
    if not system.isdir(path):
        return []
    entries = (entry.rstrip("/") for entry in system.ls(path, detail=False))
    return sorted(entry.rsplit("/", 1)[-1] for entry in entries if entry != path.rstrip("/"))


def list_files(url: str) -> list[str]:
    """Every file below a folder, relative to it."""
    system, path = resolve(url)
    prefix = path.rstrip("/") + "/"
    return sorted(name.removeprefix(prefix) for name in find(system, path) if name != path)


def find(system: fsspec.AbstractFileSystem, path: str) -> dict[str, dict[str, Any]]:
    """The details of each file below `path`. Unlike fsspec's walk, a listing error raises."""
    if system.async_impl:  # an object store lists all at once
        return system.find(path, detail=True)
    found, folder = {}, path.rstrip("/")
    harmless: list[type[OSError]] = [FileNotFoundError, NotADirectoryError]
    if folder.rpartition("/")[2].startswith((".", "lost+found")):
        harmless.append(PermissionError)
    with suppress(*harmless):
        for entry in system.ls(path, detail=True):
            if entry["type"] != "directory":
                found[entry["name"]] = entry
            elif entry["name"].rstrip("/") != folder:
                found |= find(system, entry["name"])
    return found


def remove(url: str) -> None:
    """Remove a file or a whole folder, if it exists. A link is removed, not followed."""
    if not is_local(url):
        with deleting(url):
            _remove_remote(url)
        return
    check_guards(url)
    if os.path.isdir(url) and not os.path.islink(url):
        shutil.rmtree(url)
    else:
        Path(url).unlink(missing_ok=True)


def remove_file(url: str) -> None:
    """Remove a file, if it exists, in one request: `remove` lists a store three times."""
    check_guards(url)
    system, path = resolve_to_change(url)
    with deleting(url), suppress(FileNotFoundError):
        system.rm_file(path)


def move(source: str, target: str) -> None:
    """Replace `target` by `source` atomically. Except on a local disk, `source` remains."""
    if is_local(source):
        check_guards(target)
        make_parent(target)
        os.replace(source, target)
    elif is_object_store(source):
        _copy(resolve(source)[1], target)
    else:
        with reading(source) as content, writing(target) as file:
            shutil.copyfileobj(content, file)


def _copy(source_path: str, target: str) -> None:
    """Copy a file within a store, and return only once its source may be removed."""
    system, path = resolve_to_change(target)
    check_guards(target)
    system.cp_file(source_path, path)
    if scheme(target) in AZURE_SCHEMES:
        copy = fsspec.asyn.sync(system.loop, _await_azure_copy, system, path)
        if copy.status != "success":
            reason = f"{copy.status}: {copy.status_description}"
            raise OSError(f"Azure did not finish its copy to {without_secrets(target)} ({reason})")


async def _await_azure_copy(system: fsspec.AbstractFileSystem, path: str) -> Any:
    """Wait for the copy to `path`, which adlfs only starts, and return its properties."""
    container, name, _ = system.split_path(path)
    async with system.service_client.get_blob_client(container, name) as blob:
        while (copy := (await blob.get_blob_properties()).copy).status == "pending":
            await asyncio.sleep(_COPY_POLL_SECONDS)
    return copy


@contextmanager
def deleting(url: str) -> Iterator[None]:
    """Name the permission that a refused deletion lacks."""
    try:
        yield
    except PermissionError as error:
        permission = "s3:DeleteObject" if scheme(url) in S3_SCHEMES else "delete"
        raise PermissionError(
            f"deleting {without_secrets(url)} needs the {permission} permission ({error})"
        ) from error


def _remove_remote(url: str) -> None:
    system, path = resolve_to_change(url)
    remaining = system.find(path, withdirs=True)
    if remaining:
        check_guards(url)
    # `rm` deletes in bulk, but it expands patterns, and on S3 it hides refusals.
    if remaining and not glob.has_magic(path):
        with suppress(FileNotFoundError):
            system.rm(path, recursive=True)
        system.invalidate_cache()
        remaining = system.find(path, withdirs=True)
    for name in sorted(remaining, reverse=True):
        is_folder = not is_object_store(url) and system.isdir(name)
        with suppress(FileNotFoundError):
            (system.rmdir if is_folder else system.rm_file)(name)


def writing(url: str) -> AbstractContextManager[IO[bytes]]:
    """Open a file that appears, whole, only if the block succeeds."""
    if is_local(url):
        return writing_locally(url)
    return _committing(url) if scheme(url) in _COMMITTING_SCHEMES else _moving_into_place(url)


def _partial_name(path: str) -> str:
    return f"{path}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"


@contextmanager
def _committing(url: str) -> Iterator[IO[bytes]]:
    system, path = resolve_to_change(url)
    file = system.open(path, "wb", autocommit=False)
    try:
        with file:
            yield file
        check_guards(url)
    except BaseException:
        file.discard()
        raise
    file.commit()


@contextmanager
def _moving_into_place(url: str) -> Iterator[IO[bytes]]:
    system, path = resolve_to_change(url)
    make_parent(url)
    unfinished = _partial_name(path)
    # Without a rename of its own, a file system has fsspec's `mv`, which expands patterns.
    can_rename = type(system).mv is not fsspec.AbstractFileSystem.mv
    try:
        with system.open(unfinished, "wb") as file:
            yield file
        if can_rename:
            check_guards(url)
            system.mv(unfinished, path)
        else:
            _copy(unfinished, url)
    finally:
        with deleting(url), suppress(FileNotFoundError):
            system.rm_file(unfinished)


@contextmanager
def writing_locally(url: str, *, sync: bool = True) -> Iterator[IO[bytes]]:
    unfinished = Path(_partial_name(url))
    unfinished.parent.mkdir(parents=True, exist_ok=True)
    try:
        with unfinished.open("wb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        check_guards(url)
        unfinished.replace(url)
    except BaseException:
        unfinished.unlink(missing_ok=True)
        raise


def reading(url: str, read_ahead: int = 2**22) -> IO[bytes]:
    """Open a file to read. An object store fetches `read_ahead` bytes beyond each read."""
    system, path = resolve(url)
    file = system.open(path, "rb", block_size=read_ahead if is_object_store(url) else None)
    if is_object_store(url) and (tag := version(url, file.details)):
        file.cache.fetcher = partial(
            _fetch_with_prefix, _cached_prefix(url, tag), file.cache.fetcher
        )
    return file


@contextmanager
def reading_ranges(url: str) -> Iterator[Callable[[list[range]], list[bytes]]]:
    """Gives a function that reads byte ranges of a file. An object store gets all at once."""
    system, path = resolve(url)

    def fetch(spans: list[range]) -> list[bytes]:
        starts, stops = [span.start for span in spans], [span.stop for span in spans]
        found = system.cat_ranges([path] * len(spans), starts, stops, on_error="raise")
        if errors := [part for part in found if isinstance(part, Exception)]:
            raise errors[0]  # asynchronous file systems return them regardless
        return found

    def read(span: range) -> bytes:
        file.seek(span.start)
        return file.read(len(span))

    if system.async_impl:
        yield fetch
        return
    with system.open(path, "rb") as file:
        yield lambda spans: list(map(read, spans))


def version(url: str, details: dict[str, Any]) -> str | None:
    """An object's ETag, which changes with its content. None outside object stores."""
    return (details.get("ETag") or details.get("etag")) if is_object_store(url) else None


@lru_cache(maxsize=2)
def _cached_prefix(url: str, tag: str) -> list[bytes]:
    """A cell for an object's first bytes, which checks and type inference read repeatedly."""
    return [b""]


def _fetch_with_prefix(
    kept: list[bytes], fetch: Callable[[int, int], bytes], start: int, stop: int
) -> bytes:
    [known] = kept
    if start > len(known):
        return fetch(start, stop)
    more = fetch(len(known), stop) if stop > len(known) else b""
    if more and len(known) < _KEPT_BYTES:
        kept[0] = known + more[: _KEPT_BYTES - len(known)]
    return known[start:stop] + more


def first_bytes(url: str, count: int) -> bytes:
    with reading(url, count) as file:
        return file.read(count)


def write_bytes(url: str, content: bytes) -> None:
    if is_object_store(url):
        system, path = resolve_to_change(url)
        check_guards(url)
        system.pipe_file(path, content)
        return
    with writing(url) as file:
        file.write(content)


def read_bytes(url: str) -> bytes:
    system, path = resolve(url)
    return system.cat_file(path)


def plain(value: Any) -> Any:
    """Convert a value for strict JSON: NumPy types unwrapped, NaN and infinity as None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(url: str, document: Any) -> None:
    text = json.dumps(plain(document), indent=1, ensure_ascii=False, default=str)
    write_bytes(url, f"{text}\n".encode())


def read_json(url: str) -> Any:
    try:
        return json.loads(read_bytes(url))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise DamagedDataError(
            f"{url} is not valid JSON ({error}). Restore it from a copy, or use another folder."
        ) from error


def digest(url: str) -> str:
    """The SHA-256 of a file's content."""
    hasher = hashlib.sha256()
    with reading(url) as file:
        while block := file.read(1 << 22):
            hasher.update(block)
    return hasher.hexdigest()


def size(url: str) -> int:
    """The bytes of a file, or of all below a folder."""
    system, path = resolve(url)
    return system.du(path)


def free_bytes(url: str) -> int | None:
    """Free space where `url` is or would be; None on an object store."""
    if not is_local(url):
        return None
    path = Path(url).absolute()
    return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


def format_bytes(amount: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if amount < 999.5:
            return f"{amount:.3g} {unit}"
        amount /= 1000
    return f"{amount:,.1f} PB"
