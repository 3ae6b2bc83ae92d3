"""Stata, SPSS and SAS files, with their value labels and declared missing values."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.errors import InputError, import_extra, quote
from simnet_dist.store import files
from simnet_dist.table.cells import listed, value_text
from simnet_dist.table.column import Column
from simnet_dist.table.formats import streams
from simnet_dist.table.formats.parquet import PIECE_CELLS
from simnet_dist.table.formats.streams import Known
from simnet_dist.table.frames import Batch
from simnet_dist.table.reading import SAMPLE_ROWS, Remarks, check_width, unique_names
from simnet_dist.table.source_files import SourceFile
from simnet_dist.table.types import type_of

# By how a file starts: the function of pyreadstat that reads it.
_READERS = {
    rb"<stata_dta>|[h-s][\x01\x02]\x01": "read_dta",
    rb"\$FL[23]@\(#\)": "read_sav",
    rb"\0{12}\xc2\xea\x81\x60": "read_sas7bdat",
    rb"HEADER RECORD\*{7}LIB": "read_xport",
}
_NO_ANSWER = re.compile(
    r"(?i)\W*(missing|refus(ed|al)|do(n.?t| not) know|dk|n/?a|no (answer|response)|unknown"
    r"|(not |in)applicable|not (asked|answered|stated)|prefer not to (say|answer))\W*"
)
_BYTES_PER_CELL = 8


@dataclass(frozen=True)
class _Variable:
    name: str  # as stored
    is_float32: bool
    labels: dict[Any, str] = field(default_factory=dict)  # if they replace the codes
    is_ordered: bool = False
    no_answers: tuple[float, ...] = ()  # the codes on a scale that are no part of it

    def read(self, values: list[Any]) -> pa.Array:
        cells = pa.array(values, pa.float32() if self.is_float32 else None, from_pandas=True)
        if self.no_answers and cells.null_count < len(cells):
            is_no_answer = pc.is_in(
                cells.cast(pa.float64()), pa.array(self.no_answers, pa.float64())
            )
            cells = pc.if_else(is_no_answer, None, cells)
        if not self.labels or cells.null_count == len(cells):
            return cells
        coded = cells.dictionary_encode()
        met = coded.dictionary.to_pylist()
        places = {code: at for at, code in enumerate(sorted({*self.labels, *met} - {None}))}
        levels = pa.array([self.labels.get(code) or value_text(code) for code in places])
        codes = pa.array([places.get(code) for code in met], pa.int32()).take(coded.indices)
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=self.is_ordered)


@dataclass
class StatsFile:
    """A file, or with `start` and `stop` a piece of it."""

    file: SourceFile
    reader: str
    settings: dict[str, Any]
    names: list[str]
    variables: list[_Variable]
    decided: dict[str, Column]  # the columns with labels, which later files must read alike
    size: int
    stop: int | None  # some files do not say how many rows they have
    start: int = 0
    is_untyped = False
    delimiter = None

    @property
    def _step(self) -> int:
        return max(1, PIECE_CELLS // len(self.names))

    def estimate_rows(self) -> int:
        return self.stop or self.size // (_BYTES_PER_CELL * len(self.names))

    def pieces(self, *, split: bool) -> list[Self]:
        if not (split and self.stop):
            return [self]
        starts = range(0, self.stop, self._step)
        size = self.size // len(starts)
        return [
            replace(self, start=s, stop=min(s + self._step, self.stop), size=size) for s in starts
        ]

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        variables = dict(zip(self.names, self.variables, strict=True))
        settings = self.settings | {"usecols": [variables[name].name for name in names]}
        start = self.start
        for turn in count():
            # The first rows of a file are asked for alone, to infer types.
            n_rows = self._step if turn or start else min(self._step, SAMPLE_ROWS)
            n_rows = min(n_rows, self.stop - start) if self.stop else n_rows
            found, _ = _read(self.file, self.reader, row_offset=start, row_limit=n_rows, **settings)
            n_found = len(next(iter(found.values()), ()))
            if self.stop and n_found < n_rows:
                raise _damaged(self.file, f"it should have {self.stop:,} rows or more")
            if n_found:
                yield {n: variables[n].read(found[variables[n].name]) for n in names}
            start += n_found
            if n_found < n_rows or start == self.stop:
                return


def stats_reader(start: bytes) -> str | None:
    return next((reader for mark, reader in _READERS.items() if re.match(mark, start)), None)


def open_stats(
    file: SourceFile, reader: str, encoding: str | None, known: Known, remarks: Remarks
) -> StatsFile:
    with_ranges = {"user_missing": True} if reader == "read_sav" else {}
    _, meta = _read(file, reader, metadataonly=True, encoding=encoding, **with_ranges)
    check_width(len(meta.column_names), file.label)
    formats = set(filter(None, meta.original_variable_types.values()))
    settings = {  # Stata spells dates in many ways, and pyreadstat knows only a few
        "encoding": encoding,
        "extra_date_formats": [f for f in formats if re.match(r"%-?t?d", f)],
        "extra_datetime_formats": [f for f in formats if re.match(r"%-?t[cC](?![Hh]{2})", f)],
    }
    labels = meta.variable_value_labels
    if reader == "read_sas7bdat":
        catalog = _catalog(file, encoding, remarks)
        labels = {name: catalog[f] for name, f in meta.variable_to_label.items() if f in catalog}
    first: dict[str, Any] = {}
    if labels:
        first, _ = _read(file, reader, row_limit=SAMPLE_ROWS, usecols=list(labels), **settings)
    names, variables, decided = unique_names(meta.column_names, remarks), [], {}
    for name, stored in zip(names, meta.column_names, strict=True):
        stored_type = meta.readstat_variable_types[stored]
        is_date = re.match(r"%-?(t[dcC]|d)", meta.original_variable_types[stored] or "")
        variable = _Variable(stored, stored_type == "float" and not is_date)
        values = [value for value in first.get(stored, ()) if value not in (None, "")]
        missing = meta.missing_ranges.get(stored, [])
        own = _usable(labels.get(stored, {}), missing, is_text=stored_type == "string")
        column = known.get(name, Column(name))
        if own and not is_date and all(isinstance(v, str | int | float) for v in values[:1]):
            if stored_type == "string" or _are_categories(values, own, column):
                is_ordered = meta.variable_measure[stored] == "ordinal" or column.type == "ordinal"
                no_answers = _no_answers(own) if is_ordered and stored_type != "string" else {}
                own = {code: label for code, label in own.items() if code not in no_answers}
                variable = replace(variable, labels=own, is_ordered=is_ordered)
                decided[name] = Column(name, type="categorical")
            else:
                no_answers, decided[name] = _no_answers(own), Column(name, type="numeric")
                if kept := {code: label for code, label in own.items() if code not in no_answers}:
                    remarks.notices.append(
                        f"Column {quote(name)} is read as numbers, without the labels "
                        f"{_shown(kept)}. If one of them marks no answer, list it as missing."
                    )
            if no_answers:
                variable = replace(variable, no_answers=tuple(no_answers))
                remarks.notices.append(
                    f"In column {quote(name)}, {_shown(no_answers)} is read as missing."
                )
        variables.append(variable)
    n_rows = meta.number_rows if (meta.number_rows or 0) > 0 else None
    return StatsFile(file, reader, settings, names, variables, decided, file.size, n_rows)


def _usable(
    labels: dict[Any, str], missing: list[dict[str, Any]], *, is_text: bool
) -> dict[Any, str]:
    """Drop the labels of missing values, declared or such as .a, and tell equal labels apart."""
    kept = {c: t.strip() for c, t in labels.items() if isinstance(c, str) == is_text and t.strip()}
    kept = {c: t for c, t in kept.items() if not any(m["lo"] <= c <= m["hi"] for m in missing)}
    uses = Counter(kept.values())
    return {c: t if uses[t] == 1 else f"{t} ({value_text(c)})" for c, t in kept.items() if c == c}


def _are_categories(values: list[Any], labels: dict[Any, str], column: Column) -> bool:
    """Tell codes from amounts with a few labels, such as a scale that names only its ends."""
    if column.levels:
        are_codes = (re.fullmatch(r"-?[\d.]+", level) for level in map(str, column.levels))
        return not (all(are_codes) and set(labels.values()).isdisjoint(column.levels))
    if column.type not in (None, "ignore"):
        return not type_of(column).is_number
    counts = Counter(values)
    labelled = [n for code, n in counts.items() if code in labels]
    return (
        2 * len(labelled) >= len(counts) and sum(labelled) >= 0.9 * len(values) and len(labels) > 1
    )


def _no_answers(labels: dict[Any, str]) -> dict[Any, str]:
    return {code: label for code, label in labels.items() if _NO_ANSWER.fullmatch(label)}


def _shown(labels: dict[Any, str]) -> str:
    return listed(f"{value_text(code)}: {label}" for code, label in labels.items())


def _catalog(file: SourceFile, encoding: str | None, remarks: Remarks) -> dict[str, Any]:
    """Read the labels of each format, which SAS keeps in a file of their own."""
    folder, _, name = file.url.rpartition("/")
    for stem in (name.partition(".sas7bdat")[0], "formats"):
        if files.is_file(url := f"{folder}/{stem}.sas7bcat"):
            catalog = SourceFile(url, 0)
            remarks.notices.append(f"Reading value labels from {catalog.label}.")
            return _read(catalog, "read_sas7bcat", encoding=encoding)[1].value_labels
    return {}


def _read(file: SourceFile, reader: str, **settings: Any) -> tuple[dict[str, Any], Any]:
    """Call pyreadstat, which gives None for each declared or special missing value."""
    pyreadstat = import_extra("pyreadstat", "stats", "Reading a Stata, SPSS or SAS file")
    with streams.unpacked(file) as (content, _):
        try:
            return getattr(pyreadstat, reader)(content, output_format="dict", **settings)
        except (
            *(pyreadstat.ReadstatError, pyreadstat.PyreadstatError),
            *(UnicodeError, OverflowError),  # the latter of a date
        ) as error:
            raise _damaged(file, str(error)) from error


def _damaged(file: SourceFile, cause: str) -> InputError:
    return InputError(
        f"Cannot read {file.label}: the file is truncated or damaged ({cause[:200]!r}). Copy or "
        "save it again or, if its text is at fault, give its --encoding."
    )
