"""The outliers stage: `outliers.parquet` and `strangest.csv`."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from simnet_dist.distance.ties import SPARE
from simnet_dist.gower.neighbors.options import NeighborOptions
from simnet_dist.gower.neighbors.stage import search_work
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import Columns, Ids, histogram, records, with_values
from simnet_dist.method.stage import Metrics, RefitNeeded, Stage, StageContext, unchanged
from simnet_dist.outliers.fit import fit, sample_size
from simnet_dist.outliers.model import OutlierModel
from simnet_dist.outliers.options import OutlierOptions
from simnet_dist.outliers.profile import N_DRAWS, USUAL_NEIGHBORS
from simnet_dist.store import files, output
from simnet_dist.store.arrays import BLOCK_ROWS
from simnet_dist.table.read import encode

_MOST_RANKED, _MOST_SHOWN = 1000, 20
_MOST_NAMED = 3
_LEAST_NAMED_SHARE = 1 / 3  # of the leading column's excess

# The histogram followed by the count of copies; then the strangest rows and their scores.
_Tally = tuple[np.ndarray, np.ndarray, np.ndarray]


def find_outliers(context: StageContext) -> Metrics:
    """Write every row's score, and the strangest rows in order with their values.

    The metrics are the scored `rows`, `has_query`, the `unscored_rows` that are comparable with
    none, the `strangest` rows and a `histogram` of scores. For a mean distance, `k` counts the
    neighbours and `copies` the rows that equal their nearest; otherwise both are None.
    """
    table, config, executor, query = context.table, context.config, context.executor, None
    if config.query is not None:
        with unchanged(config.query, context.parameters["query"], executor):
            query = encode(config.query, table.schema, executor, read=config.read)
    options, folder = config.section(OutlierOptions), files.join(context.work_url, "search")
    scored, by_column = query or table, table.schema.similarity is None
    model = fit(
        table, options, executor, seed=context.seed, by_column=by_column, query=query, folder=folder
    )
    describe = _ResultColumns(
        model,
        [column.name for column in table.schema.inputs],
        Ids.of(scored, executor),
        Ids.of(table, executor),
    )
    context.write_output(
        "outliers.parquet",
        describe.block,
        scored.n_rows,
        label="Writing scores",
        block_rows=4 * BLOCK_ROWS,  # each reads the ids of all its neighbours' blocks
        most_per_task=2,
    )
    counts, rows, _ = executor.reduce_blocks(partial(_tally, model), _merge, scored.n_rows)
    ranked = {"rank": np.arange(len(rows)) + 1} | describe(rows)
    ranked = with_values(ranked, scored, executor)
    output.write_rows(context.url("strangest.csv"), [ranked], exact_csv=config.exact_csv)
    return {
        "k": None if model.distances is None else model.distances.shape[1],
        "rows": scored.n_rows,
        "has_query": query is not None,
        "unscored_rows": scored.n_rows - int(counts[:-1].sum()),
        "copies": None if model.distances is None else int(counts[-1]),
        "strangest": records(ranked, _MOST_SHOWN),
        "histogram": {"of": "Score", "unit": "rows", "counts": counts[:-1]},
    }


@dataclass(frozen=True, eq=False)
class _ResultColumns:
    """Builds the output columns of scored rows."""

    model: OutlierModel
    names: list[str]
    scored_ids: Ids
    neighbor_ids: Ids

    def block(self, start: int, stop: int) -> Columns:
        return self(np.arange(start, stop))

    def __call__(self, rows: np.ndarray) -> Columns:
        columns = {
            "row": rows,
            "score": self.model.scores.take(rows),
            "columns": self._leading_columns(rows),
            "nearest": self.model.nearest.take(rows)[:, 0],
        }
        return self.neighbor_ids.added(self.scored_ids.added(columns), "nearest")

    def _leading_columns(self, rows: np.ndarray) -> pa.Array:
        """Name the columns that add most to each score, beyond what they add on average."""
        if self.model.parts is None:
            return pa.nulls(len(rows), pa.list_(pa.string()))
        excess = self.model.parts.take(rows) - self.model.mean_parts
        order = np.argsort(-excess, axis=1, kind="stable")[:, :_MOST_NAMED]
        excess = np.take_along_axis(excess, order, 1)
        is_named = excess > np.maximum(_LEAST_NAMED_SHARE * excess[:, :1], 1e-6)
        starts = np.append(0, is_named.sum(axis=1).cumsum()).astype(np.int32)
        return pa.ListArray.from_arrays(starts, pa.array(self.names).take(order[is_named]))


def _tally(model: OutlierModel, start: int, stop: int) -> _Tally:
    scores, n_copies = model.scores.read(start, stop), 0
    if model.distances is not None:
        n_copies = int(np.count_nonzero(model.distances.read(start, stop)[:, 0] == 0))
    counts = np.append(histogram(scores), n_copies)
    return _strangest(counts, np.arange(start, stop), scores)


def _merge(a: _Tally, b: _Tally) -> _Tally:
    return _strangest(a[0] + b[0], np.append(a[1], b[1]), np.append(a[2], b[2]))


def _strangest(counts: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> _Tally:
    order = np.lexsort((rows, -scores))[:_MOST_RANKED]
    return counts, rows[order], scores[order]


def _revise(context: StageContext) -> Metrics:
    if context.metrics["has_query"]:
        raise RefitNeeded("The run has the scores of a --query table, which it did not keep.")
    return find_outliers(context.afresh())


def _work(shape: Shape, config: RunOptions) -> Work:
    options = config.section(OutlierOptions)
    if not options.is_plain(has_query=config.query is not None):
        n_sampled = min(shape.n_rows, sample_size(shape.width))
        explaining = 2e-8 * shape.width * (N_DRAWS + USUAL_NEIGHBORS)
        return Work(
            shape.tasks(3),
            seconds=1 + shape.n_rows * (n_sampled * shape.distance_seconds + explaining),
            held_bytes=100 * n_sampled * shape.width,
            task_bytes=12 * shape.block_bytes + 2**25,
            disk_bytes=20 * shape.n_rows,
            scratch_bytes=shape.n_rows * (12 + 4 * shape.width),
        )
    k = options.k or (1 if config.query else USUAL_NEIGHBORS)
    search = search_work(shape, config, NeighborOptions(k=k + SPARE))
    return replace(
        search,
        disk_bytes=20 * shape.n_rows,
        scratch_bytes=search.scratch_bytes + shape.n_rows * (shape.row_bytes + 12 * k),
        remedy="score only some rows, with --query",
    )


STAGE = Stage(
    find_outliers,
    _work,
    lambda config, _: config.deciding(OutlierOptions, "seed", "exact_csv", "parts"),
    ("outliers.parquet", "strangest.csv"),
    version=2,
    reads="query",
    revise=_revise,
    is_robust=lambda c: not c.section(OutlierOptions).is_plain(has_query=c.query is not None),
)
