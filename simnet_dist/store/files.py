"""Files and folders named by a path or an fsspec URL."""

import hashlib
import json
import math
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import fsspec

from simnet_dist.errors import DamagedDataError, InputError, import_extra

PARTIAL_SUFFIX = ".partial"
_SECRETS = re.compile(r"(?<=://)[^/@\s]+:[^/\s]*@|\?[^/\s]*=[^\s'\"]*")


def is_local(url: str) -> bool:
    return "://" not in url


def absolute(location: str | os.PathLike[str]) -> str:
    """The form of a location that means the same in every process."""
    url = os.fspath(location).removeprefix("file://")
    return os.path.abspath(os.path.expanduser(url)) if is_local(url) else url.rstrip("/")


def without_secrets(text: str) -> str:
    """Drop passwords and signed queries from the URLs in `text`."""
    return _SECRETS.sub("", text) if "://" in text else text


def join(url: str, *names: str) -> str:
    return "/".join((url.rstrip("/"), *names))


def resolve(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system and path of a URL. Credentials come from the environment."""
    if url.startswith(("s3://", "s3a://")):
        import_extra("s3fs", "s3", "An s3:// location")
    try:
        system, path = fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {without_secrets(url)}: {error}") from error
    system.invalidate_cache()  # other processes write here too
    return system, path


def exists(url: str) -> bool:
    system, path = resolve(url)
    return bool(system.exists(path))


def is_file(url: str) -> bool:
    system, path = resolve(url)
    return bool(system.isfile(path))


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
    return sorted(name.removeprefix(prefix) for name in system.find(path) if name != path)


def remove(url: str) -> None:
    """Remove a file or a whole folder, if it exists. A link is removed, not followed."""
    if not is_local(url):
        system, path = resolve(url)
        with suppress(FileNotFoundError):
            system.rm(path, recursive=True)
    elif os.path.isdir(url) and not os.path.islink(url):
        shutil.rmtree(url)
    else:
        Path(url).unlink(missing_ok=True)


@contextmanager
def writing(url: str) -> Iterator[IO[bytes]]:
    """Open a file that appears, whole, only if the block succeeds."""
    if not is_local(url):
        system, path = resolve(url)
        remote = system.open(path, "wb", autocommit=False)
        try:
            with remote:
                yield remote
        except BaseException:
            remote.discard()
            raise
        remote.commit()
        return
    partial = Path(f"{url}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    partial.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(url)
    finally:
        partial.unlink(missing_ok=True)


def reading(url: str) -> IO[bytes]:
    system, path = resolve(url)
    return system.open(path, "rb")


def write_bytes(url: str, content: bytes) -> None:
    with writing(url) as file:
        file.write(content)


def read_bytes(url: str) -> bytes:
    system, path = resolve(url)
    return system.cat_file(path)


def plain(value: Any) -> Any:
    """A value as strict JSON can hold it: NumPy types unwrapped, NaN and infinity as None."""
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
