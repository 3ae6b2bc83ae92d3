"""A file's content as blocks of bytes, whatever its compression."""

import errno
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import IO

from fsspec.compression import compr

from simnet_dist.errors import InputError, is_store_error
from simnet_dist.ingest.source_files import SourceFile, reaching, table_names
from simnet_dist.store import files
from simnet_dist.table.reading import FREE_UNPACKED_BYTES, MOST_UNPACKED_RATIO

BLOCK_BYTES = 7 * 2**20
_LOOK_BYTES = 2**16
# By its first bytes, since a file's name need not tell: fsspec's name for a compression.
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\xfd7zXZ\0": "xz"}
_COMPRESSIONS |= {b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)}
_DAMAGE = (
    *(EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, lzma.LZMAError),
    *(UnicodeDecodeError, NotImplementedError),  # a zip member's name, or its method
)


@contextmanager
def _intact(file: SourceFile) -> Iterator[None]:
    """Report a broken archive as bad input."""
    try:
        with reaching(file.url):
            yield
    except Exception as error:
        if not _is_damage(error):
            raise
        raise InputError(
            f"Cannot unpack {file.label}: the archive is truncated, damaged or locked ({error}). "
            "Copy or create it again."
        ) from error


def _is_damage(error: Exception) -> bool:
    """The unpackers also report damage with general errors, which a failing store raises too."""
    if is_store_error(error.__cause__ or error):
        return False
    if isinstance(error, OSError) and error.errno == errno.EINVAL:  # a zip's offset is negative
        return True
    is_locked = isinstance(error, RuntimeError) and "encrypted" in str(error)
    return isinstance(error, _DAMAGE) or is_locked or "Invalid data stream" in str(error)


def archive_members(file: SourceFile) -> list[SourceFile] | None:
    """The tables in a zip archive; None if the archive is a workbook."""
    with (
        _intact(file),
        files.reading(file.url, _LOOK_BYTES) as raw,
        zipfile.ZipFile(raw) as archive,
    ):
        entries = {entry.filename: entry for entry in archive.infolist() if not entry.is_dir()}
    _check_unpacked(file, sum(entry.file_size for entry in entries.values()))
    if "xl/workbook.xml" in entries:
        return None
    names = table_names(list(entries), file.label)
    if not names or "mimetype" in entries or "[Content_Types].xml" in entries:
        raise InputError(f"{file.label} holds no table that can be read. Save it as CSV or xlsx.")
    return [replace(file, member=name) for name in names]


def _check_unpacked(file: SourceFile, n_bytes: int) -> None:
    if n_bytes > max(FREE_UNPACKED_BYTES, MOST_UNPACKED_RATIO * file.size):
        raise InputError(
            f"{file.label} unpacks to over {MOST_UNPACKED_RATIO} times its size, which is the "
            "limit. If you trust it, unpack it yourself and pass the result."
        )


@contextmanager
def unpacked(file: SourceFile, *, is_look: bool = False) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The content, and the file as stored. `is_look` says that only its start will be read."""
    with _intact(file), ExitStack() as opened:
        raw = opened.enter_context(files.reading(file.url, _LOOK_BYTES))
        start = raw.read(10)
        raw.seek(0)
        name = next((name for mark, name in _COMPRESSIONS.items() if start.startswith(mark)), None)
        if (name or file.member) and not is_look:  # unpackers read in small steps
            raw = opened.enter_context(files.reading(file.url))
        unpack = partial(compr["zip"], filename=file.member) if file.member else compr[name]
        with unpack(raw, mode="rb") as content:
            yield content, raw


def byte_blocks(
    file: SourceFile, start: int = 0, stop: int | None = None, size: int | None = None
) -> Generator[bytes, None, None]:
    """Unpacked bytes. A range may be asked only of a file that is not packed."""
    with unpacked(file) as (content, raw):
        if start:
            content.seek(start)
        position, size = start, size or BLOCK_BYTES
        can_look_ahead = content is raw and files.is_local(file.url)
        while True:
            count = _to_line_end(content, size) if can_look_ahead else size
            block = content.read(count if stop is None else min(count, stop - position))
            if not block:
                return
            position += len(block)
            if file.size:
                _check_unpacked(file, position)
            yield block


def _to_line_end(content: IO[bytes], size: int) -> int:
    """A little over `size`. A block that ends with a line is parsed without being copied."""
    position = content.tell()
    content.seek(position + size)
    extra = content.read(min(size, 2**14)).find(b"\n") + 1
    content.seek(position)
    return size + extra
