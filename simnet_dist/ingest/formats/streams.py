"""A file's content as blocks of UTF-8, whatever its compression and encoding."""

import bz2
import codecs
import errno
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import IO, Any

from simnet_dist.errors import InputError, quote
from simnet_dist.ingest.source_files import SourceFile, reaching, table_names
from simnet_dist.store import files
from simnet_dist.table.reading import FREE_UNPACKED_BYTES, MOST_UNPACKED_RATIO, Remarks

BLOCK_BYTES = 7 * 2**20
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ\0": lzma.open}
_UNPACKERS |= {b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)}
_DAMAGE = (
    *(EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, lzma.LZMAError),
    *(UnicodeDecodeError, NotImplementedError),  # a zip member's name, or its method
)
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# Windows-1252, with its five unassigned bytes read as Windows reads them.
_WINDOWS = "".join(bytes([b]).decode("cp1252", "ignore") or chr(b) for b in range(256))
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")


def magic(file: SourceFile) -> bytes:
    with reaching(file.url), files.reading(file.url) as raw:
        return raw.read(10)


def is_packed(file: SourceFile) -> bool:
    return file.member is not None or magic(file).startswith(tuple(_UNPACKERS))


@contextmanager
def intact(file: SourceFile) -> Iterator[None]:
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
    if isinstance(error, OSError) and error.errno == errno.EINVAL:  # a zip's offset is negative
        return True
    is_locked = isinstance(error, RuntimeError) and "encrypted" in str(error)
    return isinstance(error, _DAMAGE) or is_locked or "Invalid data stream" in str(error)


def archive_members(file: SourceFile) -> list[SourceFile] | None:
    """The tables in a zip archive; None if the archive is a workbook."""
    with intact(file), files.reading(file.url) as raw, zipfile.ZipFile(raw) as archive:
        entries = {entry.filename: entry for entry in archive.infolist() if not entry.is_dir()}
    check_unpacked(file, sum(entry.file_size for entry in entries.values()))
    if "xl/workbook.xml" in entries:
        return None
    names = table_names(list(entries))
    if not names or "mimetype" in entries or "[Content_Types].xml" in entries:
        raise InputError(f"{file.label} holds no table that can be read. Save it as CSV or xlsx.")
    return [replace(file, member=name) for name in names]


def check_unpacked(file: SourceFile, n_bytes: int) -> None:
    if n_bytes > max(FREE_UNPACKED_BYTES, MOST_UNPACKED_RATIO * file.size):
        raise InputError(
            f"{file.label} unpacks to over {MOST_UNPACKED_RATIO} times its size, which is the "
            "limit. If you trust it, unpack it yourself and pass the result."
        )


@contextmanager
def unpacked(file: SourceFile) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The content, and the file as stored."""
    with intact(file), ExitStack() as stack:
        raw = content = stack.enter_context(files.reading(file.url))
        if file.member:
            archive = stack.enter_context(zipfile.ZipFile(raw))
            content = stack.enter_context(archive.open(file.member))
        else:
            start = raw.read(10)
            raw.seek(0)
            for prefix, unpack in _UNPACKERS.items():
                if start.startswith(prefix):
                    content = stack.enter_context(unpack(raw))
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
                check_unpacked(file, position)
            yield block


def _to_line_end(content: IO[bytes], size: int) -> int:
    """A little over `size`. A block that ends with a line is parsed without being copied."""
    position = content.tell()
    content.seek(position + size)
    extra = content.read(min(size, 2**14)).find(b"\n") + 1
    content.seek(position)
    return size + extra


def detect_encoding(start: bytes, given: str | None, label: str) -> str:
    if given:
        try:
            b"a".decode(given, "ignore")
        except (LookupError, ValueError) as error:
            raise InputError(
                f"The encoding {quote(given)} is unknown. Try utf-8, utf-16 or cp1252."
            ) from error
        return codecs.lookup(given).name.removesuffix("-sig")
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = (start[side:4096:2].count(0) / max(len(start[:4096]) / 2, 1) for side in (0, 1))
    if max(even, odd) > 0.5 and min(even, odd) < 0.05:
        return "utf-16-le" if odd > even else "utf-16-be"
    if len(_CONTROL.findall(start[:4096])) > len(start[:4096]) / 50 + 2:
        raise not_text(label)
    return "auto"


def not_text(label: str) -> InputError:
    return InputError(
        f"{label} holds binary data, not a table. The formats are delimited text, Parquet, JSON "
        "Lines and xlsx. If it is text, give its --encoding."
    )


def can_split(encoding: str) -> bool:
    """Whether a line feed byte always ends a line, and a line can be decoded alone."""
    return encoding in ("auto", "utf-8", "ascii") or encoding.startswith(("cp125", "iso8859"))


def utf8_blocks(
    blocks: Iterable[bytes], encoding: str, label: str, remarks: Remarks, *, is_start: bool = True
) -> Iterator[bytes]:
    """With "auto", a byte that is not UTF-8 is Windows-1252, wherever the blocks end."""
    codec, errors = ("utf-8", "surrogateescape") if encoding == "auto" else (encoding, "strict")
    decoder = codecs.getincrementaldecoder(codec)(errors)
    try:
        for block in blocks:
            if not (codec == "utf-8" and block.isascii() and not decoder.getstate()[0]):
                block = _as_utf8(decoder.decode(block), label, remarks)
            if b"\0" in block:
                raise not_text(label)
            if block:
                yield block.removeprefix(codecs.BOM_UTF8) if is_start else block
                is_start = False
        yield _as_utf8(decoder.decode(b"", final=True), label, remarks)
    except UnicodeError as error:
        raise InputError(
            f"{label} is not valid {encoding}: it is truncated, or has another --encoding."
        ) from error


def _as_utf8(text: str, label: str, remarks: Remarks) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        remarks.notices.append(
            f"{label} is not UTF-8, and is read as Windows-1252. If that is wrong, set --encoding."
        )
        return re.sub("[\udc80-\udcff]", lambda m: _WINDOWS[ord(m[0]) - 0xDC00], text).encode()
