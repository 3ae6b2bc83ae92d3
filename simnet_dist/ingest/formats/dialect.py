"""Find the delimiter of a text file, and where its records end.

As in Arrow's parser, a quote opens a cell only at the cell's start. Here spaces may precede it.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice

from simnet_dist.errors import InputError, quote

WHITESPACE = " "
NO_DELIMITER = "\x1f"
_NAMED = {"tab": "\t", "\\t": "\t", "whitespace": " ", "space": " ", "comma": ",", "semicolon": ";"}
_QUOTED = r'"(?:[^"]++|"")*+'
_FIRST_RECORDS = 100
_FIRST_CELLS = 50_000
_TEXT_COMMA = re.compile(r"(?<!\d),|,(?!\d)")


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
    """One name above values such as 1,5 or 2024-01-31 12:00 is a header, not a title."""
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
    """Spark and R write a quote in a cell after a backslash. None unless that reading fits better.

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
