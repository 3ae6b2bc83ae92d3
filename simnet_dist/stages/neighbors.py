"""The neighbours stage: `neighbors.parquet`."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.errors import DamagedDataError
from simnet_dist.ingest.configured import estimate_rows, read_like
from simnet_dist.ingest.source_files import fingerprint
from simnet_dist.neighbors.exhaustive import CHECKED_RANKS, NeighborSearch
from simnet_dist.neighbors.fit import fit
from simnet_dist.options.run import RunConfig
from simnet_dist.rows.table import Table, gather
from simnet_dist.stages.calibration import Costs
from simnet_dist.stages.cost import Shape, Work
from simnet_dist.stages.ingest import unchanged
from simnet_dist.stages.stage import Metrics, Stage, StageContext
from simnet_dist.store import files, output
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray

_BINS = 50
_COPIES_OF_AN_ID = 8  # as Arrow builds, encodes and reads it
_SHORT_ID_BYTES = 16  # the search allows for these


def find_neighbors(context: StageContext) -> Metrics:
    """Write each query row's k nearest rows of the table; without a query, each row's others.

    `rank` counts from 1. An id column `x` adds `x` for the row and `neighbor_x`. `overlap` is
    the share of the column weight that both rows have values for. Finished batches of queries are
    kept in the work folder, so that an interrupted search resumes.

    The metrics are `k`, the table's `rows`, the number of `queries`, `has_query`, the `pairs`
    written, the `short_rows` that are comparable with fewer than k rows, the `thin_rows` whose
    nearest lack much of what they have, `mean_nearest`, `mean_distance`, and `nearest_histogram`:
    counts in 50 equal bins from 0 to 1.
    """
    table, config, query = context.table, context.config, None
    if config.query is not None:
        with unchanged(config.query, context.parameters["query"]):
            query = read_like(config.query, table.schema, config.read, context.executor, None)
    k = config.neighbors.k
    search = fit(table, config.neighbors, context.executor).search(k, query)
    id_bytes = _id_bytes(table) + _id_bytes(query or table)
    batches = search.query_batches(context.executor.task_memory, id_bytes)
    folder = files.join(context.work_url, "strips")
    finished = set(files.list_names(folder))
    waiting = [batch for batch in batches if _name(batch) not in finished]
    for batch, distances, indices, overlaps in search.run(waiting, context.executor):
        columns = _long_form(batch, distances, indices)
        columns |= _ids(columns, table, query or table, context.executor)
        columns[output.free_name("overlap", columns)] = overlaps[indices >= 0]
        output.write_rows(files.join(folder, _name(batch)), [columns])

    summary = _Summary(search)
    parts = (summary.add(batch, _read(folder, batch, search)) for batch in batches)
    output.write_rows(context.url("neighbors.parquet"), parts)
    files.remove(folder)
    search.warn_of_thin(summary.n_thin, "--gaps expected")
    if n_short := search.n_queries - summary.n_full:
        progress.warn(
            f"{n_short:,} rows have fewer than {k} neighbours, because they share no "
            "column with enough other rows."
        )
    return {
        "k": k,
        "rows": table.n_rows,
        "queries": search.n_queries,
        "has_query": query is not None,
        "short_rows": n_short,
        "thin_rows": summary.n_thin,
        **summary.metrics(),
    }


class _Summary:
    def __init__(self, search: NeighborSearch) -> None:
        self.search, self.n_pairs, self.n_full, self.n_thin = search, 0, 0, 0
        self._sums = [0, 0]  # in units of 2**-30, so that they do not depend on the batches
        self._histogram = np.zeros(_BINS, np.int64)

    def add(self, batch: slice, pairs: pa.Table) -> pa.Table:
        ranks, distances = pairs["rank"].to_numpy(), pairs["distance"].to_numpy()
        nearest = distances[ranks == 1]
        self.n_pairs += len(ranks)
        self.n_full += int(np.count_nonzero(ranks == self.search.k))
        checked = ranks <= CHECKED_RANKS
        rows, overlaps = (pairs.column(place).to_numpy()[checked] for place in (0, -1))
        self.n_thin += self.search.count_thin(batch, rows - batch.start, overlaps)
        for place, values in enumerate((nearest, distances)):
            self._sums[place] += int((values * 2**30).astype(np.int64).sum())
        self._histogram += np.histogram(nearest, _BINS, (0, 1))[0]
        return pairs

    def metrics(self) -> Metrics:
        counts = (int(self._histogram.sum()), self.n_pairs)
        means = [s / 2**30 / n if n else None for s, n in zip(self._sums, counts, strict=True)]
        return {
            "pairs": self.n_pairs,
            "mean_nearest": means[0],
            "mean_distance": means[1],
            "nearest_histogram": self._histogram.tolist(),
        }


def _name(batch: slice) -> str:
    return f"{batch.start}-{batch.stop}.parquet"


def _read(folder: str, batch: slice, search: NeighborSearch) -> pa.Table:
    """The last column is the overlap."""
    url = files.join(folder, _name(batch))
    content = pa.BufferReader(files.read_bytes(url))
    try:
        pairs = pq.ParquetFile(content, page_checksum_verification=True).read(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        files.remove(url)
        raise DamagedDataError(f"{url} was damaged. Run the same command again.") from error
    if pairs.column_names[-1].startswith("overlap"):
        return pairs
    # The first release's batches have none.
    rows, neighbors = pairs["row"].to_numpy() - batch.start, pairs["neighbor"].to_numpy()
    overlaps = search.overlaps(search.read_queries(batch), rows, neighbors)
    return pairs.append_column(output.free_name("overlap", pairs.column_names), [overlaps])


def _long_form(batch: slice, distances: np.ndarray, indices: np.ndarray) -> dict[str, Any]:
    rows, places = np.nonzero(indices >= 0)
    return {
        "row": batch.start + rows,
        "rank": places + 1,
        "neighbor": indices[rows, places],
        "distance": distances[rows, places],
    }


def _id_bytes(table: Table) -> int:
    """The memory that a long id adds to each pair, going by the first rows."""
    if table.ids is None or table.ids.dtype != object:
        return 0
    first = pa.array(table.ids.read(0, BLOCK_ROWS), pa.string())
    return _COPIES_OF_AN_ID * max(first.nbytes // max(len(first), 1) - _SHORT_ID_BYTES, 0)


def _ids(pairs: dict[str, Any], table: Table, query: Table, executor: Executor) -> dict[str, Any]:
    def look_up(ids: RowArray, rows: np.ndarray) -> pa.Array:
        kind = pa.string() if ids.dtype == object else None  # an empty batch has no type to infer
        return pa.array(gather(ids, rows, executor), kind)

    name, found = table.schema.id_column, {}
    if name and query.ids is not None:
        found[output.free_name(name, pairs)] = look_up(query.ids, pairs["row"])
    if name and table.ids is not None:
        found[f"neighbor_{name}"] = look_up(table.ids, pairs["neighbor"])
    return found


def _work(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    """Batches of pairs are kept until they have been joined into one file."""
    n_rows = shape.n_rows
    query, schema = config.query, shape.table.schema
    n_queries = n_rows if query is None else estimate_rows(query, config.read, schema)
    k = min(config.neighbors.k, n_rows)
    n_pairs = k * n_queries
    # Beside the distance: the neighbour's number, and the row's, which its k pairs share.
    size = n_pairs * (costs.neighbor_bytes + math.log2(n_rows + 1) / 8) + 8 * n_queries
    n_batches = math.ceil(max(n_queries / BLOCK_ROWS, 256 * n_pairs / shape.task_memory))
    keeping = n_pairs * math.log2(k + 1) * (1 + math.log(n_rows / k)) * 8e-9 * costs.second
    reading = n_batches * n_rows * costs.row_read
    return Work(
        max(2, n_batches * math.ceil(n_rows / 256 / BLOCK_ROWS)),
        shared_seconds=n_queries * n_rows * costs.distance + keeping + 2 * reading,
        serial_seconds=2.5e-7 * n_pairs * costs.second + costs.first_call,
        held_bytes=max(3 * shape.block_bytes, 100 * k),
        task_bytes=min(100 * n_pairs, shape.task_memory),
        disk_bytes=size,
        scratch_bytes=size,
        remedy="ask for fewer neighbours with -k, or for those of some rows with --query",
    )


def _parameters(config: RunConfig, earlier: Collection[str]) -> dict[str, Any]:
    query = None if config.query is None else fingerprint(config.query)
    return config.neighbors.chosen() | {"query": query}


STAGE = Stage(find_neighbors, _work, _parameters, ("neighbors.parquet",))
