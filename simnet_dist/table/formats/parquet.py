"""Parquet files, read by row groups."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from simnet_dist.errors import InputError, quote
from simnet_dist.table.formats import streams
from simnet_dist.table.formats.streams import Known
from simnet_dist.table.frames import Batch, simplify
from simnet_dist.table.reading import Remarks, RowError, check_width, unique_names
from simnet_dist.table.source_files import SourceFile
from simnet_dist.table.types import type_of

PIECE_CELLS = 4_000_000
_BATCH_CELLS = 1_000_000
_INDEX_NAMES = ("__index_level_", "__null_dask_index__")
_UNNAMED_INDEX = "__index_level_0__"
_UNNAMED_FIRST = "column_1"  # as the same index is called in CSV


@dataclass(frozen=True)
class Place:
    """Where a column is stored, and what Arrow's type for it does not say."""

    path: tuple[int, ...]  # among the file's own columns, then among the fields of each struct
    is_interval: bool = False
    is_category: bool = False
    as_stored: bool = False

    def read(self, stored: pa.Array, name: str) -> pa.Array:
        cells = pc.struct_field(stored, list(self.path[1:])) if self.path[1:] else stored
        if self.is_interval:
            return _durations(cells, name)
        if self.is_category:
            return simplify(cells).dictionary_encode()
        return cells if self.as_stored else simplify(cells)


def _durations(intervals: pa.Array, name: str) -> pa.Array:
    """Convert INTERVALs, which count months, days and milliseconds, to durations."""
    filled = intervals.fill_null(bytes(12))
    counts = np.frombuffer(filled.buffers()[1], "<u4", 3 * len(filled), 12 * filled.offset)
    months, days, milliseconds = counts.reshape(-1, 3).astype(np.int64).T
    if months.any():
        raise RowError(
            int(np.argmax(months > 0)),
            f"column {quote(name)} holds an interval of months, which may have 28 to 31 days each. "
            "Write it as a number of days, or declare it categorical (--type).",
        )
    is_null = intervals.is_null().to_numpy(zero_copy_only=False)
    return pa.array(days * 86_400_000 + milliseconds, pa.duration("ms"), mask=is_null)


@dataclass
class ParquetFile:
    file: SourceFile
    names: list[str]
    places: list[Place]
    group_rows: list[int]
    row_labels: list[str]  # the columns that hold a pandas index
    has_unnamed_index: bool  # as the last of `names`
    is_untyped = False
    delimiter = None

    def drop_unnamed_index(self) -> None:
        if self.has_unnamed_index:
            del self.names[-1], self.places[-1], self.row_labels[-1]
            self.has_unnamed_index = False

    def estimate_rows(self) -> int:
        return sum(self.group_rows)

    def pieces(self, *, split: bool) -> list["ParquetPiece"]:
        runs: list[list[int]] = [[]]
        n_cells = 0
        for group, n_rows in enumerate(self.group_rows):
            if n_cells >= PIECE_CELLS and split:
                runs.append([])
                n_cells = 0
            runs[-1].append(group)
            n_cells += n_rows * len(self.names)
        places = dict(zip(self.names, self.places, strict=True))
        per_group = self.file.size / max(len(self.group_rows), 1)
        return [ParquetPiece(self.file, places, run, round(per_group * len(run))) for run in runs]


@dataclass
class ParquetPiece:
    file: SourceFile
    places: dict[str, Place]
    groups: list[int]
    size: int

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        with _opened(self.file) as reader:
            stored = reader.schema_arrow.names
            tops = {name: self.places[name].path[0] for name in names}
            wanted = list(dict.fromkeys(stored[top] for top in tops.values()))
            # Arrow selects by name, and takes a dot for nesting.
            by_name = len(set(stored)) == len(stored) and not any("." in name for name in stored)
            rows = batch_rows(len(names if by_name else self.places))
            for group in self.groups:  # one at a time, or the reader keeps all it has read
                for batch in reader.iter_batches(
                    rows, [group], wanted if by_name else None, use_threads=False
                ):
                    batch.validate(full=True)
                    yield {
                        name: self.places[name].read(batch[stored[top] if by_name else top], name)
                        for name, top in tops.items()
                    }


def batch_rows(n_columns: int) -> int:
    return max(1024, _BATCH_CELLS // n_columns)


def open_parquet(file: SourceFile, known: Known, remarks: Remarks) -> ParquetFile:
    with _opened(file) as reader:
        schema, metadata = reader.schema_arrow, reader.metadata
        group_rows = [metadata.row_group(g).num_rows for g in range(metadata.num_row_groups)]
        intervals = {c.path for c in reader.schema if c.converted_type == "INTERVAL"}
    pandas = schema.pandas_metadata or {}
    # Whether each category is ordered. Arrow restores only categories of text.
    categories = {
        column.get("field_name"): bool((column.get("metadata") or {}).get("ordered"))
        for column in pandas.get("columns", [])
        if column.get("pandas_type") == "categorical"
    }
    written, places = [], []
    for name, path, dtype in leaves(schema, known):
        is_label = name in known and type_of(known[name]).has_levels
        is_interval = name in intervals and dtype == pa.binary(12) and not is_label
        is_lost = name in categories and not pa.types.is_dictionary(dtype)
        is_lost = is_lost and not isinstance(dtype, pa.BaseExtensionType)
        written.append(name)
        places.append(Place(path, is_interval, is_lost and not categories[name]))
        if is_lost and categories[name] and not is_label:
            remarks.notices.append(
                f"Column {quote(name)} was an ordered category, but Parquet has lost the order, so "
                "its values are read as they are. To restore it, give its --levels."
            )
    check_width(len(written), file.label)
    names = unique_names(written, remarks)
    index = pandas.get("index_columns", [])
    row_labels = [name for name in names if name in index]
    has_unnamed_index = index == [_UNNAMED_INDEX] and _UNNAMED_INDEX in schema.names
    has_unnamed_index &= _UNNAMED_FIRST not in names and not file.is_logged
    if has_unnamed_index:
        names, row_labels = [*names, _UNNAMED_FIRST], [_UNNAMED_FIRST]
        places.append(Place((schema.names.index(_UNNAMED_INDEX),)))
    return ParquetFile(file, names, places, group_rows, row_labels, has_unnamed_index)


def column_names(schema: pa.Schema, known: Known) -> list[str]:
    """The names under which a file with this schema is read."""
    return unique_names([name for name, _, _ in leaves(schema, known)], Remarks())


def leaves(
    fields: Iterable[pa.Field], known: Known, prefix: str = "", path: tuple[int, ...] = ()
) -> Iterator[tuple[str, tuple[int, ...], pa.DataType]]:
    """Flatten structs to columns such as address.city, unless the struct itself is known."""
    for place, field in enumerate(fields):
        name = prefix + field.name
        if pa.types.is_struct(field.type) and name.strip() not in known:
            yield from leaves(field.type, known, f"{name}.", (*path, place))
        elif not name.startswith(_INDEX_NAMES):
            yield name, (*path, place), field.type


@contextmanager
def _opened(file: SourceFile) -> Iterator[pq.ParquetFile]:
    with streams.unpacked(file) as (content, _), arrow_faults(file, "Parquet"):
        yield pq.ParquetFile(
            content,
            buffer_size=2**20,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # nanoseconds span only the years 1677 to 2262
        )


@contextmanager
def arrow_faults(file: SourceFile, kind: str) -> Iterator[None]:
    """Report what Arrow's readers refuse as bad input."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
            raise  # the store failed, not the file
        raise InputError(
            f"Cannot read {file.label}: the {kind} file is truncated or damaged "
            f"({str(error).strip()[:200]!r}). Copy or write it again."
        ) from error
