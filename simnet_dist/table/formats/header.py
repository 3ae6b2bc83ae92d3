"""Tell titles, header, data and totals apart in the records of a text file or a sheet."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from simnet_dist.errors import InputError, quote
from simnet_dist.table import cells
from simnet_dist.table.cells import MISSING_TEXTS, MISSING_WORDS
from simnet_dist.table.options import TableOptions
from simnet_dist.table.quantities import parse_numbers
from simnet_dist.table.reading import Remarks, check_width, unique_names

Record = list[str]
_VALUE = re.compile(
    r"[(+−-]?[$€£¥₹]? ?[.,]?\d[\d.,' \u00a0\u202f]*([eE][+-]?\d+)?[$€£¥₹%)]?"
    r"|\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}([T ,].*)?|[A-Za-z]{3,9}\.? \d\d?,? \d{4}.*"
)
_GAPS = frozenset(MISSING_TEXTS + MISSING_WORDS)
_MOST_TITLES = 30
_YEAR = re.compile(r"(1[89]|2[01])\d\d(\.0)?")
_DATE = re.compile(r"\d{1,4}([-/])\w{1,9}\1\d{2,4}|\d\d\.\d\d\.\d{4}")
_IMPORT_ID = re.compile(r"""\{["']ImportId["']:""")

TOTAL = re.compile(
    r"(?i)\W*(grand |overall )?(total(s|e|es|t)?|totaal|sum(me|ma)?|gesamt\w*|insgesamt)"
    r"( (result|g[eé]n[eé]ral))?\W*"
)
# So many rows may be only the end of a large file, whose totals are above their sums.
_MANY_ROWS = 100


@dataclass(frozen=True)
class Header:
    names: list[str]
    first_data: int  # the number of records above the data
    rows: list[Record]  # as written: where one recurs, files were joined


def find_header(
    records: list[Record],
    width: int,
    read: TableOptions,
    known: Collection[str],
    label: str,
    remarks: Remarks,
    *,
    may_name_rows: bool = False,
) -> Header:
    """Find the header among trimmed `records`, most of which have `width` fields."""
    check_width(width, label)
    filled = [place for place, record in enumerate(records) if any(record)]
    place = _first_row(records, filled, width, known) if read.skip_rows is None else filled[0]
    n_survey_rows = 0 if read.header is False else _count_survey_rows(records[filled[0] :])
    place = filled[0] if n_survey_rows else place
    first = records[place]
    below = records[place + 1 + n_survey_rows :]
    body = [record for record in below if len(record) == width and any(record)]
    named = {*known, *(read.names or ())}
    evidence = _header_evidence(first, body, named)
    others = [record for record in body if record != first]
    if n_survey_rows or (
        0 < len(others) < len(body) and _header_evidence(first, others, named) > 0
    ):
        evidence = 1
    is_open = evidence <= 0 and read.header is None and not read.names
    if is_open and f"column_{width}" not in known and _are_periods(first, others, label):
        evidence = 1
        remarks.notices.append(
            f"The years or dates in the first row of {label} are read as column names. If they "
            "are data, pass --no-header."
        )
    has_header = read.header
    if has_header is None:
        has_header = evidence > 0 or (evidence == 0 and not read.names)
    if place > filled[0]:
        _check_titles(records[filled[0] : place], width, evidence > 0, label, remarks)
    if n_survey_rows:
        remarks.notices.append(
            f"Skipped the rows of {label} that describe a survey's questions, below the header."
        )
    written = [""] * width
    if has_header:
        written = _fit_header(first, body, width, label, remarks, may_name_rows)
    # A row of data may well equal a header of numbers, or a single name.
    can_recur = has_header and width > 1 and any(c and not _VALUE.fullmatch(c) for c in written)
    rows = [written, *records[place + 1 : place + 1 + n_survey_rows]] if can_recur else []
    if read.names:
        if len(read.names) != width:
            raise InputError(
                f"{len(read.names)} names were given, but {label} has {width} columns. "
                "Give one name for each."
            )
        written = list(read.names)
    elif not has_header and read.header is None:
        remarks.notices.append(
            f"The first row of {label} looks like data, so the columns are column_1 to "
            f"column_{width}. Name them with --names, or pass --header."
        )
    return Header(unique_names(written, remarks), place + has_header + n_survey_rows, rows)


def repeated_header_notice(label: str) -> str:
    return f"Skipped the rows of {label} that repeat its header."


def _count_survey_rows(records: list[Record]) -> int:
    """Count the rows of questions, and of their ids, that Qualtrics writes below the header."""
    for count, record in enumerate(records[1:3], 1):
        if len(record) != len(records[0]):
            return 0
        if all(map(_IMPORT_ID.match, record)):
            return count
    starts = [record[:2] for record in records[:2]]
    return int(starts == [["StartDate", "EndDate"], ["Start Date", "End Date"]])


def _are_periods(first: Record, body: list[Record], label: str) -> bool:
    """Whether all values in this row are years or dates in order, unlike those below them."""
    places = [place for place, cell in enumerate(first) if _VALUE.fullmatch(cell)]
    if len(places) < 2 or len(body) < 2 or len(first) != len(body[0]):
        return False
    own, *below = ([record[place] for place in places] for record in (first, *body))
    filled = [cell for row in below for cell in row if cell not in _GAPS]
    if all(map(_DATE.match, own)):
        return bool(filled) and not any(map(_DATE.match, filled))

    def steps(row: Record) -> set[float]:
        are_years = all(map(_YEAR.fullmatch, row))
        return {float(b) - float(a) for a, b in pairwise(row)} if are_years else {0}

    if min(steps(own)) <= 0 <= max(steps(own)) or not filled:
        return False
    like_years = sum(map(bool, map(_YEAR.fullmatch, filled))) / len(filled)
    is_even = len(own) > 2 and len(steps(own)) == 1
    if not like_years or (is_even and like_years < 0.5):
        return True
    if len(own) > 2 and like_years < 0.5:
        raise InputError(
            f"In the first row of {label}, {quote(own[0])} and the numbers after it may be years "
            "that name the columns, or data. Say which: --header or --no-header."
        )
    return False


def _first_row(records: list[Record], filled: list[int], width: int, known: Collection[str]) -> int:
    """The place of the header or, without one, of the first data row."""
    full = [place for place in filled if len(records[place]) == width] or filled
    first = full[0]
    above = records[first - 1] if first > filled[0] else []
    if _is_odd_header(above, records[first], [records[place] for place in full[1:]], width):
        return first - 1
    # A spreadsheet pads its titles to the full width.
    for index, place in enumerate(full[1:_MOST_TITLES], 1):
        previous = full[index - 1]
        is_apart = place > previous + 1 and full[index + 1 : index + 2] == [place + 1]
        if not (_is_sparse(records[previous]) or is_apart or records[previous][0][:1] == "#"):
            break
        if _is_sparse(records[place]):
            continue
        body = [records[later] for later in full[index + 1 :]]
        evidence = _header_evidence(records[place], body, known)
        is_lone_cell = width > 2 and sum(map(bool, records[first])) == 1
        if evidence > 0 or (evidence == 0 and is_lone_cell and body):
            return place
    return first


def _is_sparse(record: Record) -> bool:
    n_filled = sum(map(bool, record))
    is_text = any(cell and not _VALUE.fullmatch(cell) for cell in record)
    return is_text and not record[-1] and n_filled <= max(1, len(record) // 2)


def _is_odd_header(record: Record, first: Record, body: list[Record], width: int) -> bool:
    """Whether this is a header with a trailing delimiter that the rows lack, or the reverse."""
    n_names = len(_without_trailing_blanks(record))
    return n_names > 1 and n_names in (width, width - 1) and _header_evidence(first, body, ()) <= 0


def _without_trailing_blanks(record: Record) -> Record:
    last = max((place for place, cell in enumerate(record) if cell), default=-1)
    return record[: last + 1]


def _fit_header(
    header: Record,
    body: list[Record],
    width: int,
    label: str,
    remarks: Remarks,
    may_name_rows: bool,
) -> Record:
    if len(header) == width or len(_without_trailing_blanks(header)) == width:
        return header[:width]
    if len(header) < width and not any(any(record[len(header) :]) for record in body):
        return header + [""] * (width - len(header))
    row_names = [record[0] for record in body]
    is_counted = row_names == [str(n + 1) for n in range(len(body))]
    if len(header) != width - 1 or len(set(row_names)) < len(body):
        remedy = "Correct it"
    elif is_counted or may_name_rows:  # as R's write.table writes it
        remarks.notices.append(
            f"The header of {label} is one name short, so the first column is read as row names. "
            "If another name is missing, give --names."
        )
        return ["", *header]
    else:
        remedy = (
            f"{quote(header[0])} may name the first column, or the one after row names. Correct it"
        )
    raise InputError(
        f"In {label}, the header has {len(header)} fields, but the rows have {width}. {remedy}, "
        "or skip it with --skip-rows and give --names."
    )


def _header_evidence(first: Record, body: list[Record], known: Collection[str]) -> int:
    """Score the first row: above 0 for a header, below 0 for data, 0 where nothing tells."""
    n_known = sum(cell in known and not _VALUE.fullmatch(cell) for cell in first)
    names = values = repeats = texts = 0
    for place, cell in enumerate(first):
        below = [r[place] for r in body if place < len(r) and r[place] not in _GAPS]
        if cell in _GAPS:
            continue
        is_value = bool(_VALUE.fullmatch(cell))
        if below and sum(bool(_VALUE.fullmatch(c)) for c in below[:30]) >= 0.8 * len(below[:30]):
            names, values = names + (not is_value), values + is_value
        elif not body:
            values += is_value
        elif below:
            texts, repeats = texts + 1, repeats + (cell in below)
    if (n_known and not repeats) or n_known > repeats or names > repeats:
        return 1
    if not repeats and _are_counted_names(first, body):
        return 1
    return -1 if values or (repeats and 2 * repeats >= texts) else 0


def _are_counted_names(first: Record, body: list[Record]) -> bool:
    """Whether the names count up: 0, 1, 2 as pandas names columns, or a run of years."""

    def counted(record: Record) -> list[int]:
        found = [int(cell) for cell in record if re.fullmatch(r"[0-9]{1,4}", cell)]
        is_run = len(found) > 1 and found == list(range(found[0], found[0] + len(found)))
        return found if is_run else []

    run = counted(first)
    if not run or any(map(counted, body[:5])):
        return False
    return 1800 < run[0] < 2200 or (run[0] == 0 and len(run) == sum(map(bool, first)))


def _check_titles(
    titles: list[Record], width: int, is_header_sure: bool, label: str, remarks: Remarks
) -> None:
    last = titles[-1]
    if not is_header_sure and sum(map(bool, last)) > max(1, width / 2):
        raise InputError(
            f"{label} is ragged: the line that starts with {quote(last[0])} has {len(last)} "
            f"fields, but most have {width}. Correct it, or skip title lines with --skip-rows."
        )
    first = next(cell for cell in titles[0] if cell)
    remarks.notices.append(
        f"Skipped what stands above the table in {label}, starting with {quote(first)}. "
        "To choose the lines yourself, pass --skip-rows."
    )


def has_totals_row(columns: Sequence[pa.Array]) -> bool:
    """Whether the last row of these text columns is called a total, and has a column's sum."""
    if len(columns[0]) < 3:
        return False
    labels = [c for c in columns if TOTAL.fullmatch(c[-1].as_py())]
    # Where other rows have the word too, it is a category.
    if not labels or labels[0].index(labels[0][-1]).as_py() < len(labels[0]) - 1:
        return False
    texts = (cells.as_text(pa.chunked_array([column]).combine_chunks()) for column in columns)
    return any(_ends_in_sum(parse_numbers(t, mark)) for t in texts for mark in ".,")


def _ends_in_sum(values: np.ndarray) -> bool:
    terms = values[:-1][np.isfinite(values[:-1]) & (values[:-1] != 0)]
    if len(terms) >= _MANY_ROWS and values[-1] > np.abs(terms).sum():
        return True
    return len(terms) > 1 and bool(np.isclose(values[-1], terms.sum(), rtol=1e-3, atol=0))


def totals_notice(label: str) -> str:
    return f"Skipped the row of totals at the end of {label}."
