"""What delimited text and JSON Lines share: finding records, and cutting a file at them.

As in Arrow's parser, a quote opens a cell only at the cell's start. Here spaces may precede it.
"""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from itertools import islice

from simnet_dist.errors import InputError, quote
from simnet_dist.table.formats import streams
from simnet_dist.table.formats.streams import (
    detect_encoding,
    encoding_named,
    is_splittable,
    utf8_blocks,
)
from simnet_dist.table.frames import Batch
from simnet_dist.table.reading import LONGEST_ROW, Remarks, RowError
from simnet_dist.table.source_files import SourceFile
from simnet_dist.table.sources import BadSplit

WHITESPACE = " "
NO_DELIMITER = "\x1f"
_NAMED = {"tab": "\t", "\\t": "\t", "whitespace": " ", "space": " ", "comma": ",", "semicolon": ";"}
_QUOTED = r'"(?:[^"]++|"")*+'
_FIRST_RECORDS = 100
_FIRST_CELLS = 50_000
_TEXT_COMMA = re.compile(r"(?<!\d),|,(?!\d)")

PIECE_BYTES = 32 * 2**20
_WINDOW_BYTES = 2**16
_MOST_STARTS_TRIED = 100


def delimiter_named(given: str) -> str:
    delimiter = _NAMED.get(given.lower(), given)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise InputError(
            f"The delimiter {quote(given)} cannot be used. Give one ASCII character, "
            "'tab' or 'whitespace'."
        )
    return delimiter


def _stops(delimiter: str) -> str:
    return r" \t\r\n" if delimiter == WHITESPACE else rf"\x{ord(delimiter):02x}\r\n"


@cache
def _field(delimiter: str) -> re.Pattern[str]:
    stops = _stops(delimiter)
    is_blank = delimiter == WHITESPACE
    lead, between = (r"[ \t]*+", r"[ \t]*+(?![\r\n]|\Z)") if is_blank else (" *+", f"[{stops[:4]}]")
    tail = r"[ \t]*+" if is_blank else ""
    return re.compile(
        rf'{lead}(?:({_QUOTED})(?:"|\Z))?([^{stops}]*+)(?:({between})|{tail}(?:\r\n?|\n|\Z))'
    )


def records(text: str, delimiter: str) -> Iterator[tuple[list[str], int]]:
    """Each record's trimmed cells and the place where it ends. For a file's first lines only."""
    pattern, position = _field(delimiter), 0
    while position < len(text):
        cells, has_more = [], True
        while has_more and (match := pattern.match(text, position)):
            quoted, rest, between = match.groups()
            cells.append(((quoted or "")[1:].replace('""', '"') + rest).strip())
            position, has_more = match.end(), between is not None
        yield cells, position


def first_records(text: str, delimiter: str, *, is_whole: bool) -> list[tuple[list[str], int]]:
    found, n_cells, n_filled = [], 0, 0
    for record in records(text, delimiter):
        if record[1] == len(text) and not is_whole and n_filled:
            break
        found.append(record)
        n_cells, n_filled = n_cells + len(record[0]), n_filled + any(record[0])
        if n_filled >= _FIRST_RECORDS or (n_cells > _FIRST_CELLS and n_filled > 5):
            break
    return found


def usual_width(rows: list[list[str]]) -> int:
    """The commonest number of fields above one; of equals, the earliest."""
    widths = Counter(len(row) for row in rows if len(row) > 1 and any(row))
    return widths.most_common(1)[0][0] if widths else 1


def detect_delimiter(text: str, *, is_whole: bool, is_named_csv: bool) -> str:
    """The delimiter that gives most records one width."""
    last_line = text.rstrip().rpartition("\n" if "\n" in text else "\r")[2]
    scores = {}
    for rank, delimiter in enumerate((",", "|", ";", "\t")):
        if delimiter in text and (fit := _fit(text, delimiter, is_whole))[0]:
            # Commas only between digits may well be decimal marks, so they lose ties.
            is_sure = delimiter != "," or bool(_TEXT_COMMA.search(last_line))
            scores[delimiter] = (fit[0], fit[1] if is_sure else 0, rank)
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or (best == "," and not _TEXT_COMMA.search(text)):
        n_spaced, _ = _fit(text, WHITESPACE, is_whole)
        has_cells = re.search(r'(^|\s)([-+]?[\d.,]+|"[^"]*")(\s|$)', last_line)
        if n_spaced > (scores[best][0] if best else 0) and (has_cells or not is_named_csv):
            best = WHITESPACE
    return NO_DELIMITER if best is None or _is_one_column(text, best) else best


def _fit(text: str, delimiter: str, is_whole: bool) -> tuple[int, int]:
    """How many records have the usual width, or 0 if too few; and that width."""
    rows = [row for row, _ in first_records(text, delimiter, is_whole=is_whole) if any(row)]
    width = usual_width(rows)
    widths = [len(row) for row in rows]
    if width == 1:
        return 0, 1
    count, below_titles = widths.count(width), len(widths) - widths.index(width)
    is_regular = count >= min(2, len(rows)) and count >= 0.6 * below_titles
    is_in_header = widths[0] > 1 and delimiter != WHITESPACE
    return (count if is_regular or is_in_header else 0), width


def _is_one_column(text: str, delimiter: str) -> bool:
    """Whether the text is one name above values such as 1,5 or 2024-01-31 12:00."""
    lines = [line.strip() for line in islice(re.split(r"[\r\n]+", text[:4096].strip()), 20)]
    if len(lines) < 2 or delimiter in lines[0] or "\t" in lines[0]:
        return False
    if delimiter == ",":
        return all(re.fullmatch(r"-?[\d.]+(,\d+)?", line) for line in lines[1:])
    return delimiter == WHITESPACE and not re.fullmatch(r"[^\d]*|[-\d\s.?eE]*", lines[1])


@cache
def _closed_cells(delimiter: str) -> re.Pattern[bytes]:
    stops = _stops(delimiter)
    return re.compile(rf'(?:[^"]++|(?<![^{stops}]){_QUOTED}"|(?<=[^{stops}])")*+'.encode())


@cache
def _quoted_cell(delimiter: str | None, is_whole: bool) -> re.Pattern[bytes]:
    stops = _stops(delimiter) if delimiter else rf",;|{_stops(WHITESPACE)}"
    end = rf'"(?= *(?:[{stops}]|\Z))' + ("" if is_whole else r"|\Z")
    return re.compile(rf"(?<![^{stops}]) *+{_QUOTED}(?:{end})".encode())


def doubled_quotes(data: bytes, delimiter: str | None, *, is_whole: bool) -> bytes | None:
    """Double the quotes that Spark and R escape by a backslash. None unless that fits better.

    The result has the same length. `data` starts a record; the delimiter may be unknown yet.
    """
    if b"\\" not in data or b'\\"' not in data:
        return None

    def count_stray(text: bytes) -> int:
        return _quoted_cell(delimiter, is_whole).sub(b"", text).count(b'"')

    n_stray = count_stray(data)
    doubled = b"\\\\".join(part.replace(b'\\"', b'""') for part in data.split(b"\\\\"))
    return doubled if n_stray and count_stray(doubled) < n_stray else None


def unpad(data: bytes, delimiter: str) -> bytes:
    """Drop spaces before opening quotes, which Arrow takes for text. `data` starts a record."""
    if delimiter == WHITESPACE or b'"' not in data or b' "' not in data:
        return data
    cell = rf'(?<![^{_stops(delimiter)}]) *+({_QUOTED}(?:"|\Z))'
    return re.sub(cell.encode(), rb"\1", data)


def open_quote(data: bytes, delimiter: str, stop: int) -> int | None:
    """Where a quoted cell starts that is still open at `stop`."""
    if data.find(b'"', 0, stop) < 0:
        return None
    end = _closed_cells(delimiter).match(data, 0, stop).end()  # type: ignore[union-attr]
    return end if end < stop else None


def last_record_end(data: bytes, delimiter: str | None) -> int:
    """The length of the whole records at the start of `data`. No delimiter means plain lines."""
    stop = len(data)
    while True:
        feed = data.rfind(b"\n", 0, stop)
        stop = max(feed, data.rfind(b"\r", feed + 1, stop)) + 1
        opened = open_quote(data, delimiter, stop) if delimiter and stop else None
        if opened is None:
            return stop
        stop = opened


def single_spaces(data: bytes) -> bytes:
    """Whitespace-separated records with exactly one space between cells."""
    if b'"' in data:
        cell = rf'((?:{_QUOTED}")?[^ \t\r\n]*+)[ \t]*+(?:([\r\n]++|\Z)[ \t]*+)?'.encode()
        return re.sub(cell, lambda m: m[1] + (b" " if m[2] is None else m[2]), data.lstrip(b" \t"))
    return b"\n".join([b" ".join(line.split()) for line in data.splitlines()]) + b"\n"


@dataclass
class TextFile(ABC):
    file: SourceFile
    names: list[str]
    encoding: str
    can_split: bool
    delimiter: str | None  # None where a record is always one line
    header_bytes: int  # titles and header, as UTF-8
    rows_per_byte: float  # of the file as stored

    @abstractmethod
    def parse(
        self, data: bytes, names: Sequence[str], remarks: Remarks, *, is_last: bool
    ) -> Iterator[Batch]:
        """The named columns of some whole records."""

    def standardise(self, data: bytes, remarks: Remarks, *, is_whole: bool) -> bytes:
        """Text that starts with a record, quoted as the parser expects."""
        return data

    def starts_record(self, text: bytes) -> bool:
        """Guess whether `text` starts a record. The piece before proves that right or wrong."""
        return True

    def estimate_rows(self) -> int:
        return round(self.file.size * self.rows_per_byte)

    def pieces(self, *, split: bool) -> list["TextPiece"]:
        is_large = self.file.size > max(PIECE_BYTES, 4 * self.header_bytes)
        if not (split and is_large and self.can_split):
            return [TextPiece(self, 0, None)]
        step = max(PIECE_BYTES, 2 * self.header_bytes)
        starts = range(0, self.file.size, step)
        return [TextPiece(self, a, b) for a, b in zip(starts, [*starts[1:], None], strict=True)]


@dataclass
class TextPiece:
    """From the first record after byte `start` to the first after `stop`."""

    source: TextFile
    start: int
    stop: int | None

    @property
    def size(self) -> int:
        return (self.stop or self.source.file.size) - self.start

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        with closing(self.blocks(remarks)) as blocks:
            for data, is_last in blocks:
                yield from self.source.parse(data, names, remarks, is_last=is_last)

    def blocks(self, remarks: Remarks) -> Generator[tuple[bytes, bool], None, None]:
        """Whole records as UTF-8, and whether they are the file's last."""
        source = self.source
        start = self.start and self._record_after(self.start)
        stop = self.stop and self._record_after(self.stop)
        if stop is not None and stop < start:
            raise BadSplit
        with closing(streams.byte_blocks(source.file, start, stop)) as raw:
            blocks = utf8_blocks(raw, source.encoding, source.file, is_start=not start)
            skip = 0 if start else source.header_bytes
            for data, is_end in self._whole_records(blocks, skip, remarks):
                yield data, is_end and stop is None

    def _whole_records(
        self, blocks: Iterator[bytes], skip: int, remarks: Remarks
    ) -> Iterator[tuple[bytes, bool]]:
        delimiter, rest = self.source.delimiter, b""
        block: bytes | None = next(blocks)
        while block is not None:
            data, skip = rest + block[skip:], max(0, skip - len(block))
            block = next(filter(None, blocks), None)
            is_end = block is None and self.stop is None  # a piece may be cut inside a cell
            data = self.source.standardise(data, remarks, is_whole=is_end)
            data += b"\n" if block is None else b""
            end = last_record_end(data, delimiter)
            rest = data[end:]
            if end:
                data = data[:end]
                yield data, block is None and not rest
            if len(rest) > LONGEST_ROW:
                break
        if rest and self.stop is not None:
            raise BadSplit
        if len(rest) > LONGEST_ROW:
            raise RowError(
                0,
                f"the row is longer than the limit of {LONGEST_ROW >> 20} MiB. Look for a quote "
                "that is never closed.",
            )
        if rest:
            raise RowError(0, "a quote is never closed. Close it, or check for a truncated file.")

    def _record_after(self, offset: int) -> int:
        file, window = self.source.file, b""
        with closing(streams.byte_blocks(file, offset, None, _WINDOW_BYTES)) as blocks:
            for block in blocks:
                window += block
                if b"\n" in block or b"\r" in block:
                    window += next(blocks, b"")
                    break
                if len(window) > LONGEST_ROW:
                    raise BadSplit
        ends = [match.end() for match in re.finditer(rb"[\r\n]+", window)][:_MOST_STARTS_TRIED]
        likely = (end for end in ends if self.source.starts_record(window[end:]))
        return offset + next(likely, ends[0] if ends else len(window))


@dataclass(frozen=True)
class Opening:
    """The start of a text file."""

    text: str
    encoding: str
    is_whole: bool
    characters_per_byte: float  # of the file as stored
    can_split: bool


def read_opening(file: SourceFile, given_encoding: str | None, remarks: Remarks) -> Opening:
    """Read and decode a file's first dozens of lines, however wide they are."""
    start, size = b"", 2**18
    with streams.unpacked(file, is_look=True) as (content, raw):
        while True:
            block = content.read(size)
            start, is_whole = start + block, len(block) < size
            has_lines = start.count(b"\n") + start.count(b"\r") > 60
            if is_whole or has_lines or len(start) >= LONGEST_ROW:
                break
            size = len(start)
        stored = float(len(start))
        if content is not raw and not is_whole:  # unpackers read ahead, so measure over more
            n_unpacked = len(start) + len(content.read(2**22))
            stored *= raw.tell() / n_unpacked
        is_packed = content is not raw
    if not is_whole:  # two ASCII bytes at a multiple of 4 start a character in any of the encodings
        ends = range(len(start) - 4, len(start) // 2, -4)
        start = start[: next((end for end in ends if start[end : end + 2].isascii()), None)]
    if given_encoding:
        encoding = encoding_named(given_encoding)
    else:
        encoding = detect_encoding(start, file.label, remarks)
    blocks = utf8_blocks([start], encoding, file)
    text = (b"".join(blocks) if is_whole else next(blocks)).decode()
    stored_bytes = max(file.size if is_whole else stored, 1)
    can_split = is_splittable(encoding) and not is_packed
    return Opening(text, encoding, is_whole, len(text) / stored_bytes, can_split)
