"""Score rows against a profile of their table, or by the plain distance to their nearest rows."""

from collections import deque
from functools import partial
from operator import add

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans, stream
from simnet_dist.distance.index import Index
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.outliers.distances import discount_missing, mean_distances, pair_parts, split
from simnet_dist.outliers.model import OutlierModel
from simnet_dist.outliers.options import OutlierOptions
from simnet_dist.outliers.profile import USUAL_NEIGHBORS, Profile, Scores
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray, group_by_block
from simnet_dist.table.sampling import sample_rows
from simnet_dist.table.table import Table, gather

_SAMPLE_ROWS, _SAMPLE_CELLS = (1024, 4096), 2**20
_MOST_BLOCKS_PER_TASK = 16
_CELLS_AT_ONCE = 2**18
_UNITS = 2**30  # parts are summed as whole numbers, which add up exactly in any order


def fit(
    table: Table,
    options: OutlierOptions,
    executor: Executor,
    *,
    seed: int,
    by_column: bool,
    query: Table | None = None,
    folder: str | None = None,
) -> OutlierModel:
    """Score the rows of `query` against `table`, or else each row of `table` against the others."""
    schema, n_rows = table.schema, (query or table).n_rows
    if query is None and table.n_rows < 2:
        raise InputError("The table has one row, so there is none to compare it with.")
    if by_column and schema.similarity is not None:
        raise InputError("A similarity function of whole rows has no per-column parts.")
    scores = executor.allocate((n_rows,), np.float32)
    parts = executor.allocate((n_rows, len(schema.inputs)), np.float32) if by_column else None
    if options.is_plain(has_query=query is not None) or schema.similarity is not None:
        k = options.k or (1 if query else min(USUAL_NEIGHBORS, table.n_rows - 1))
        metric, queries = Metric(schema, (query or table).schema), query.values if query else None
        found = Index(metric, table.values).store_nearest(queries, k, seed, executor, folder)
        net = executor.allocate((n_rows, k), np.float32)
        model = OutlierModel(scores, found.neighbors, parts, distances=net)
        sums = _score_by_distance(metric, table, query or table, found.distances, model, executor)
    else:
        model = OutlierModel(scores, executor.allocate((n_rows, 1), np.int64), parts)
        sums = _score_by_profile(table, model, executor, seed)
    return OutlierModel(scores, model.nearest, parts, sums / _UNITS / n_rows, model.distances)


def sample_size(width: int) -> int:
    return int(np.clip(_SAMPLE_CELLS // width, *_SAMPLE_ROWS))


def _score_by_profile(
    table: Table, model: OutlierModel, executor: Executor, seed: int
) -> np.ndarray:
    random = stream(seed, "profile")
    numbers = random.permutation(sample_rows(table.n_rows, sample_size(table.schema.width), random))
    values = gather(table.values, numbers, executor)
    profile, seen = Profile.fit(table.schema, numbers, values, seed)
    if len(numbers) == table.n_rows:
        found, order = profile.score(seen, by_column=model.parts is not None), np.argsort(numbers)
        parts = None if found.parts is None else found.parts[order]
        return _write(model, 0, Scores(found.scores[order], found.nearest[order], parts))
    task = partial(_score_block, profile, executor.share(table.values), model)
    return executor.reduce_blocks(task, add, table.n_rows, label="Scoring")


def _score_block(
    profile: Profile, values: RowArray, model: OutlierModel, start: int, stop: int
) -> np.ndarray:
    seen = profile.see(np.arange(start, stop), values.read(start, stop))
    return _write(model, start, profile.score(seen, by_column=model.parts is not None))


def _write(model: OutlierModel, start: int, found: Scores) -> np.ndarray:
    model.scores.write(start, found.scores)
    model.nearest.write(start, found.nearest[:, None])
    return _write_parts(model, start, found.parts)


def _write_parts(model: OutlierModel, start: int, parts: np.ndarray | None) -> np.ndarray:
    """Write a block of parts, if there are any. Return the columns' sums."""
    if model.parts is None or parts is None:
        return np.zeros(0)
    model.parts.write(start, parts.astype(np.float32))
    return (parts * _UNITS).astype(np.int64).sum(axis=0)


def _score_by_distance(
    metric: Metric,
    table: Table,
    scored: Table,
    distances: RowArray,
    model: OutlierModel,
    executor: Executor,
) -> np.ndarray:
    ours, n_rows = executor.share(scored.values), scored.n_rows
    deque(executor.map_blocks(partial(_average, metric, ours, distances, model), n_rows), maxlen=0)
    if model.parts is None:
        return np.zeros(0)
    task = partial(_explain, metric, ours, executor.share(table.values), model)
    # Every task reads the whole table, so there are few.
    row_bytes = 16 * metric.width + 40 * distances.shape[1]
    fitting = min(executor.task_memory // row_bytes, n_rows // executor.n_threads)
    step = BLOCK_ROWS * int(np.clip(fitting // BLOCK_ROWS, 1, _MOST_BLOCKS_PER_TASK))
    return executor.reduce(task, add, spans(n_rows, step), label="Explaining")


def _average(
    metric: Metric, scored: RowArray, distances: RowArray, model: OutlierModel, *block: int
) -> None:
    assert model.distances is not None
    net = discount_missing(metric, scored.read(*block), distances.read(*block))
    model.distances.write(block[0], net)
    model.scores.write(block[0], mean_distances(net))


def _explain(
    metric: Metric, scored: RowArray, values: RowArray, model: OutlierModel, run: slice
) -> np.ndarray:
    """Split these rows' scores as the columns add to the distances from their nearest rows."""
    ours, listed = scored.read(run.start, run.stop), model.nearest.read(run.start, run.stop)
    places, theirs = (listed >= 0).nonzero()[0], listed[listed >= 0]
    is_present = metric.presence(ours)
    sums = np.zeros(is_present.shape)
    for start, group in group_by_block(theirs):
        block = values.read(start, start + BLOCK_ROWS)
        for part in spans(len(group), max(1, _CELLS_AT_ONCE // metric.width)):
            at = group[part]
            parts = pair_parts(metric, ours[places[at]], block[theirs[at] - start])
            np.add.at(sums, places[at], parts)
    parts = split(model.scores.read(run.start, run.stop), sums * is_present)
    return _write_parts(model, run.start, parts)
