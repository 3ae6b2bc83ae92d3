"""Score an embedding, and the linear model on its inputs, on rows that neither has seen."""

from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.dann.linear import least_squares
from simnet_dist.dann.model import DannModel, Embedding
from simnet_dist.dann.sampling import count_classes
from simnet_dist.dann.training_data import pool_rows
from simnet_dist.distance.metric import Metric
from simnet_dist.linear.scores import (
    add_each,
    buckets_of,
    class_scores,
    class_sums,
    error_scores,
    error_sums,
    with_intervals,
)
from simnet_dist.linear.sweep import confusion_matrix
from simnet_dist.store import files
from simnet_dist.table.encoding import class_names
from simnet_dist.table.sampling import sample_rows
from simnet_dist.table.table import Rows, Table, gather

_MOST_CONFUSION_CLASSES = 50
_DISTANCE_CHECK_ROWS = 1000
_Pair = tuple[Embedding, Embedding]


def evaluate(
    model: DannModel, learning: Table, rows: Table, seed: int, executor: Executor
) -> dict[str, Any] | None:
    """Score the embedding, and the linear model as `on_inputs`."""
    assert model.linear is not None
    pair = model.embedding_for(rows), model.linear
    if model.embedding.svm:
        found = _class_scores(pair, rows, executor)
    else:
        size = pool_rows(learning.schema.width)
        places = sample_rows(learning.n_rows, size, stream(seed, "regression on the embedding"))
        found = _number_scores(pair, learning.take(places, executor), rows, executor)
    return files.plain(found[0] | {"on_inputs": found[1]}) if found else None


def _class_scores(pair: _Pair, rows: Table, executor: Executor) -> list[dict[str, Any]]:
    task, names = partial(_class_sums, pair, count_classes(rows)), class_names(rows.schema)
    own, *sums = rows.reduce_blocks(task, add_each, executor, "Scoring")
    assert names is not None
    if not own.any():
        return []
    found = [with_intervals(class_scores, counts) for counts in sums]
    unused = names[own.any(axis=1) & ~own.any(axis=0)]
    found[0] |= {"rows": own.sum(), "never_predicted": unused[:_MOST_CONFUSION_CLASSES]}
    if len(own) <= _MOST_CONFUSION_CLASSES:
        found[0] |= {"classes": names, "confusion": own}
    return found


def _class_sums(pair: _Pair, n_classes: int, rows: Rows) -> list[np.ndarray]:
    """The embedding's confusion matrix, and then both models' sums."""
    rows = rows[~np.isnan(rows.classes)]
    outcomes = [
        (rows.classes, embedding.svm.predict(points), n_classes)
        for embedding, points in zip(pair, _embed_with_both(pair, rows), strict=True)
        if embedding.svm
    ]
    return [confusion_matrix(*outcomes[0]), *(class_sums(buckets_of(rows), *o) for o in outcomes)]


def _number_scores(
    pair: _Pair, sample: Rows, rows: Table, executor: Executor
) -> list[dict[str, Any]]:
    lines = [least_squares(sample.with_values(points)) for points in _embed_with_both(pair, sample)]
    task = partial(_error_sums, pair, lines, float(sample.classes.mean()))
    sums = rows.reduce_blocks(task, add_each, executor, "Scoring")
    own, on_inputs = (with_intervals(error_scores, errors) for errors in sums)
    return [own | {"rows": rows.n_rows}, on_inputs]


def _error_sums(
    pair: _Pair, lines: list[np.ndarray], centre: float, rows: Rows
) -> list[np.ndarray]:
    return [
        error_sums(buckets_of(rows), rows.classes, points @ line[:-1] + line[-1], centre)
        for points, line in zip(_embed_with_both(pair, rows), lines, strict=True)
    ]


def _embed_with_both(pair: _Pair, rows: Rows) -> list[np.ndarray]:
    return pair[0].embed_by([embedding.network for embedding in pair], rows.values)


def distance_errors(
    embedding: Embedding, table: Table, seed: int, executor: Executor
) -> dict[str, Any] | None:
    """Compare the embedding's distances with Gower's, over the pairs of some sampled rows."""
    rows = sample_rows(table.n_rows, _DISTANCE_CHECK_ROWS, stream(seed, "distance check"))
    values = gather(table.values, rows, executor)
    left, right = np.triu_indices(len(rows), 1)
    wanted = Metric(table.schema).pairwise(values, values)[left, right]
    is_defined = ~np.isnan(wanted)
    wanted, found = wanted[is_defined], pdist(embedding.embed(values))[is_defined]
    if not len(wanted):
        return None
    do_vary = np.ptp(wanted) * np.ptp(found) > 0
    return {
        "rows": len(rows),
        "mean_distance": float(wanted.mean()),
        "rms_error": float(np.sqrt(np.mean((found - wanted) ** 2))),
        "correlation": float(np.corrcoef(found, wanted)[0, 1]) if do_vary else None,
    }
