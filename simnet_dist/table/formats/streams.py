"""What every format's reader offers, and a file's content whatever its compression and encoding."""

import codecs
import errno
import gzip
import lzma
import math
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, Protocol, Self

from charset_normalizer import from_bytes
from fsspec.compression import compr

from simnet_dist.errors import InputError, is_store_error, quote
from simnet_dist.store import files
from simnet_dist.table.column import Column
from simnet_dist.table.reading import FREE_UNPACKED_BYTES, MOST_UNPACKED_RATIO, Remarks
from simnet_dist.table.source_files import SourceFile, reaching, table_names

# The columns that a schema or an earlier file names. They must keep their meaning.
Known = Mapping[str, Column]

BLOCK_BYTES = 7 * 2**20
_LOOK_BYTES = 2**16
# By its first bytes, since a file's name need not tell: fsspec's name for a compression.
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\xfd7zXZ\0": "xz"}
_DAMAGE = (
    *(EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, lzma.LZMAError),
    *(UnicodeDecodeError, NotImplementedError),  # a zip member's name, or its method
)

# Left to choose among all encodings, the library takes Windows-1252 for Big5.
_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]


class TableFile(Protocol):
    """One file whose format and columns are known."""

    file: SourceFile
    names: list[str]
    is_untyped: bool  # all its cells are text

    @property
    def delimiter(self) -> str | None: ...

    def estimate_rows(self) -> int: ...

    def pieces(self, *, split: bool) -> Sequence[Any]:
        """Each is a `Piece` with a `size` in bytes. Without `split` there is only one."""


@dataclass
class WholeFile:
    """A file that is its own only piece."""

    file: SourceFile
    names: list[str]
    delimiter = None

    @property
    def size(self) -> int:
        return self.file.size

    def pieces(self, *, split: bool) -> list[Self]:
        return [self]


_COMPRESSIONS |= {b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)}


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
    """Whether an unpacker's general error means a damaged archive, and not a failing store."""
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
    """Extend `size` to the next line end, so that the block is parsed without being copied."""
    position = content.tell()
    content.seek(position + size)
    extra = content.read(min(size, 2**14)).find(b"\n") + 1
    content.seek(position)
    return size + extra


def detect_encoding(data: bytes, label: str, remarks: Remarks) -> str:
    """Guess a file's encoding from its first whole characters. Plain ASCII counts as UTF-8."""
    if data.isascii() and b"\0" not in data:
        return "utf-8"
    # Tables are no prose: none is too noisy to be text, and none is in a language.
    matches = from_bytes(
        data,
        cp_isolation=_ENCODINGS,
        threshold=math.inf,
        language_threshold=math.inf,
        preemptive_behaviour=False,
    )
    # Symbols look as noisy in UTF-8 as their bytes do in Windows-1252, so the ranking can err.
    match = next(
        (m for m in matches if m.encoding == "utf_8" and b"\0" not in data), matches.best()
    )
    if match is None:
        raise _not_text(label)
    encoding = codecs.lookup(match.encoding).name
    if encoding != "utf-8" and not match.bom:
        name = encoding.upper().replace("CP", "Windows-")
        remarks.notices.append(
            f"{label} is not UTF-8, and is read as {name}. If that is wrong, set --encoding."
        )
    return encoding


def encoding_named(given: str) -> str:
    try:
        b"a".decode(given, "ignore")
    except (LookupError, ValueError) as error:
        raise InputError(
            f"The encoding {quote(given)} is unknown. Try utf-8, utf-16 or cp1252."
        ) from error
    return codecs.lookup(given).name.removesuffix("-sig")


def is_splittable(encoding: str) -> bool:
    """Whether a line feed byte always ends a line, and a line can be decoded alone."""
    return encoding.startswith(("utf-8", "ascii", "cp125", "iso8859"))


def utf8_blocks(
    blocks: Iterable[bytes], encoding: str, file: SourceFile, *, is_start: bool = True
) -> Iterator[bytes]:
    """Convert consecutive blocks of a file to UTF-8, without a byte-order mark."""
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for block in blocks:
            if not (encoding == "utf-8" and block.isascii() and not decoder.getstate()[0]):
                block = decoder.decode(block).encode()
            if b"\0" in block:
                raise _not_text(file.label)
            if block:
                yield block.removeprefix(codecs.BOM_UTF8) if is_start else block
                is_start = False
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        raise InputError(
            f"Line {_first_bad_line(file, encoding):,} of {file.label} is not valid {encoding}. "
            "The file is truncated or has another encoding: give that, as in --encoding cp1252."
        ) from error


def _first_bad_line(file: SourceFile, encoding: str) -> int:
    """Find the first line that cannot be decoded. A piece does not know the lines before it."""
    decoder, n_feeds, n_returns = codecs.getincrementaldecoder(encoding)(), 0, 0
    with closing(byte_blocks(file)) as blocks, suppress(UnicodeError):
        for block in blocks:
            state, n_bad = decoder.getstate(), 0
            try:
                text = decoder.decode(block)
            except UnicodeDecodeError as error:
                n_bad = len(error.object) - error.start
                decoder.setstate(state)
                text = decoder.decode(block[:-n_bad])
            n_feeds, n_returns = n_feeds + text.count("\n"), n_returns + text.count("\r")
            if n_bad:
                break
    return 1 + (n_feeds or n_returns)


def _not_text(label: str) -> InputError:
    return InputError(
        f"{label} holds binary data or truncated text, not a table. The formats are delimited "
        "text, Parquet, Arrow, ORC, JSON, xlsx, Stata, SPSS and SAS. If it is text, give its "
        "--encoding."
    )
