"""A bounded sample of the table, laid out for the report's heat map and 2-D map."""

import numpy as np
import scipy.linalg

from simnet_dist.compute.seeds import stream
from simnet_dist.distance.metric import Metric
from simnet_dist.options.clusters import ClusterOptions
from simnet_dist.rows.sampling import sample_rows
from simnet_dist.rows.table import gather
from simnet_dist.stages.stage import Metrics, StageContext

_SAMPLED_ROWS = 1000
_HEAT_MAP_ROWS = 200
_MOST_MEDOIDS = 100
_BINS = 50


def describe_rows(context: StageContext, clusters: Metrics | None) -> Metrics:
    """`points` and their `clusters`, `medoids`, a `heat_map` and a histogram of `similarities`."""
    if clusters:
        rows, labels = (np.array(clusters["sample"][key]) for key in ("rows", "clusters"))
        largest = sorted(clusters["clusters"], key=lambda card: -card["size"])[:_MOST_MEDOIDS]
    else:
        rows = sample_rows(context.table.n_rows, _SAMPLED_ROWS, stream(context.seed, "overview"))
        labels, largest = np.zeros(len(rows), np.int64), []
    medoid_rows = np.array([card["row"] for card in largest], np.int64)
    values = gather(context.table.values, np.concatenate([rows, medoid_rows]), context.executor)
    gaps = ClusterOptions(method=clusters["method"]).default_gaps if clusters else "skip"
    distances = Metric(context.table_with(gaps).schema).pairwise(values, values)
    pairs = distances[np.triu_indices(len(rows), 1)]
    distances = np.nan_to_num(distances, nan=1.0).astype(np.float64)
    points = _classical_scaling(distances).round(4)
    order = np.arange(len(rows)) if clusters else np.argsort(points[: len(rows), 0])
    shown = order[np.linspace(0, len(rows) - 1, min(len(rows), _HEAT_MAP_ROWS)).astype(int)]
    return {
        "points": points[: len(rows)],
        "clusters": labels,
        "medoids": [
            {"cluster": card["cluster"], "point": point}
            for card, point in zip(largest, points[len(rows) :], strict=True)
        ],
        "heat_map": {"distances": distances[shown][:, shown].round(3), "clusters": labels[shown]},
        "similarities": np.histogram(1 - pairs[~np.isnan(pairs)], _BINS, (0, 1))[0],
    }


def _classical_scaling(distances: np.ndarray) -> np.ndarray:
    """Two coordinates per row. A Gower distance behaves as a squared Euclidean one."""
    n_rows = len(distances)
    means = distances.mean(axis=0)
    products = (means + means[:, None] - means.mean() - distances) / 2
    sizes, axes = scipy.linalg.eigh(products, subset_by_index=(max(n_rows - 2, 0), n_rows - 1))
    points = np.zeros((n_rows, 2))
    points[:, : len(sizes)] = (axes * np.sqrt(np.maximum(sizes, 0)))[:, ::-1]
    return points
