"""Parquet files, read by row groups."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from simnet_dist.errors import InputError
from simnet_dist.ingest.formats import streams
from simnet_dist.ingest.source_files import SourceFile
from simnet_dist.table.frames import Batch, simplify
from simnet_dist.table.reading import Remarks, check_width, unique_names

PIECE_CELLS = 4_000_000
_BATCH_CELLS = 1_000_000
_INDEX_NAMES = ("__index_level_", "__null_dask_index__")


@dataclass
class ParquetFile:
    file: SourceFile
    names: list[str]
    places: list[int]  # of the named columns among the file's own
    group_rows: list[int]
    row_labels: list[str]  # the columns that hold a pandas index
    is_untyped = False
    delimiter = None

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
    places: dict[str, int]
    groups: list[int]
    size: int

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        with _opened(self.file) as reader:
            stored = reader.schema_arrow.names
            wanted = [stored[self.places[name]] for name in names]
            # Arrow selects by name, and takes a dot for nesting.
            by_name = len(set(stored)) == len(stored) and not any("." in name for name in stored)
            rows = max(1024, _BATCH_CELLS // len(wanted if by_name else stored))
            for group in self.groups:  # one at a time, or the reader keeps all it has read
                for batch in reader.iter_batches(
                    rows, [group], wanted if by_name else None, use_threads=False
                ):
                    batch.validate(full=True)
                    keys = wanted if by_name else [self.places[name] for name in names]
                    yield {n: simplify(batch.column(k)) for n, k in zip(names, keys, strict=True)}


def open_parquet(file: SourceFile, remarks: Remarks) -> ParquetFile:
    with _opened(file) as reader:
        stored, metadata = reader.schema_arrow.names, reader.metadata
        group_rows = [metadata.row_group(g).num_rows for g in range(metadata.num_row_groups)]
        index = (reader.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    check_width(len(stored), file.label)
    places = [place for place, name in enumerate(stored) if not name.startswith(_INDEX_NAMES)]
    names = unique_names([stored[p] for p in places], remarks)
    return ParquetFile(file, names, places, group_rows, [name for name in names if name in index])


@contextmanager
def _opened(file: SourceFile) -> Iterator[pq.ParquetFile]:
    with streams.unpacked(file) as (content, _):
        try:
            yield pq.ParquetFile(
                content, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
            )
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise  # the store failed, not the file
            raise InputError(
                f"Cannot read {file.label}: the Parquet file is truncated or damaged "
                f"({str(error).strip()[:200]!r}). Copy or write it again."
            ) from error
