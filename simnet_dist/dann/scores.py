"""Score an embedding, and the linear model on its inputs, on rows that neither has seen."""

from functools import partial
from operator import add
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
from simnet_dist.linear.sweep import accuracy, confusion_matrix, mean_balanced_accuracy, mean_recall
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
    task = partial(_confusions, pair, count_classes(rows))
    confusions, names = rows.reduce_blocks(task, add, executor, "Scoring"), class_names(rows.schema)
    assert names is not None
    found: list[dict[str, Any]] = [
        {
            "accuracy": accuracy(confusion),
            "mean_recall": mean_recall(confusion),
            "mean_balanced_accuracy": mean_balanced_accuracy(confusion),
        }
        for confusion in confusions
        if confusion.any()
    ]
    if found:
        own = confusions[0]
        unused = names[own.any(axis=1) & ~own.any(axis=0)]
        found[0] |= {"rows": own.sum(), "never_predicted": unused[:_MOST_CONFUSION_CLASSES]}
        if len(own) <= _MOST_CONFUSION_CLASSES:
            found[0] |= {"classes": names, "confusion": own}
    return found


def _confusions(pair: _Pair, n_classes: int, rows: Rows) -> np.ndarray:
    rows = rows[~np.isnan(rows.classes)]
    return np.array(
        [
            confusion_matrix(rows.classes, embedding.svm.predict(points), n_classes)
            for embedding, points in zip(pair, _embed_with_both(pair, rows), strict=True)
            if embedding.svm
        ]
    )


def _number_scores(
    pair: _Pair, sample: Rows, rows: Table, executor: Executor
) -> list[dict[str, Any]]:
    lines = [least_squares(sample.with_values(points)) for points in _embed_with_both(pair, sample)]
    task = partial(_error_sums, pair, lines, float(sample.classes.mean()))
    n_rows, total, squares, *errors = rows.reduce_blocks(task, add, executor, "Scoring")
    spread = squares - total**2 / n_rows
    found = [
        {"rmse": (error / n_rows) ** 0.5, "r2": 1 - error / spread if spread > 0 else None}
        for error in errors
    ]
    found[0]["rows"] = int(n_rows)
    return found


def _error_sums(pair: _Pair, lines: list[np.ndarray], centre: float, rows: Rows) -> np.ndarray:
    errors = [
        np.sum((points @ line[:-1] + line[-1] - rows.classes) ** 2)
        for points, line in zip(_embed_with_both(pair, rows), lines, strict=True)
    ]
    centred = rows.classes - centre
    return np.array([len(rows), centred.sum(), centred @ centred, *errors])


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
