"""The map, heat map and histogram of a sample of rows, as numbers to plot."""

from typing import Any

import numpy as np

MOST_MEDOIDS = 100
_HEAT_MAP_ROWS = 200
_BINS = 50
_KRYLOV_WIDTH, _KRYLOV_STEPS = 4, 16


def describe_sample(
    distances: np.ndarray, labels: np.ndarray, clusters: list[int]
) -> dict[str, Any]:
    """Compute what the overview plots, from the distances among some rows and then some medoids.

    `labels` are the rows' clusters, and `clusters` the medoids'. The result has `points` and
    their `clusters`, `medoids`, `heat_map` and `similarities`.
    """
    n_rows = len(labels)
    pairs = distances[np.triu_indices(n_rows, 1)]
    distances = np.nan_to_num(distances, nan=1.0).astype(np.float64)
    points = _classical_scaling(distances).round(4)
    order = np.arange(n_rows) if clusters else np.argsort(points[:n_rows, 0])
    shown = order[np.linspace(0, n_rows - 1, min(n_rows, _HEAT_MAP_ROWS)).astype(int)]
    return {
        "points": points[:n_rows],
        "clusters": labels,
        "medoids": [
            {"cluster": cluster, "point": point}
            for cluster, point in zip(clusters, points[n_rows:], strict=True)
        ],
        "heat_map": {"distances": distances[shown][:, shown].round(3), "clusters": labels[shown]},
        "similarities": np.histogram(1 - pairs[~np.isnan(pairs)], _BINS, (0, 1))[0],
    }


def _classical_scaling(distances: np.ndarray) -> np.ndarray:
    """Give each row two coordinates. A Gower distance behaves as a squared Euclidean one."""
    n_rows = len(distances)
    means = distances.mean(axis=0)
    products = (means + means[:, None] - means.mean() - distances) / 2
    sizes, axes = _leading_eigenvectors(products, 2)
    points = np.zeros((n_rows, 2))
    points[:, : len(sizes)] = axes * np.sqrt(np.maximum(sizes, 0))
    return points


def _leading_eigenvectors(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the largest eigenvalues by block Lanczos, which is several times quicker than LAPACK."""
    blocks = [np.linalg.qr(np.random.default_rng(0).normal(size=(len(matrix), _KRYLOV_WIDTH)))[0]]
    for _ in range(_KRYLOV_STEPS):
        block, basis = matrix @ blocks[-1], np.hstack(blocks)
        blocks.append(np.linalg.qr(block - basis @ (basis.T @ block))[0])
    basis = np.linalg.qr(np.hstack(blocks))[0]
    sizes, mixes = np.linalg.eigh(basis.T @ matrix @ basis)
    vectors = basis @ mixes[:, ::-1][:, :count]
    return sizes[::-1][:count], vectors * np.copysign(1, (vectors**3).sum(axis=0))
