"""PAM and silhouettes as obvious loops, and invented tables. Nothing here uses the package."""

import numpy as np
import pandas as pd


def loss(matrix, medoids, weights=None):
    weights = np.ones(len(matrix)) if weights is None else weights
    return float(weights @ matrix[:, list(medoids)].min(axis=1).astype(np.float64))


def best_swap(matrix, medoids, weights=None):
    """The lowest loss that one swap reaches, and the medoids after it."""
    others = [row for row in range(len(matrix)) if row not in medoids]
    swapped = [sorted({*medoids} - {old} | {new}) for new in others for old in medoids]
    return min((loss(matrix, choice, weights), choice) for choice in swapped)


def build(matrix, k, weights=None):
    medoids = []
    while len(medoids) < k:
        others = [row for row in range(len(matrix)) if row not in medoids]
        medoids.append(min(others, key=lambda row: loss(matrix, [*medoids, row], weights)))
    return sorted(medoids)


def pam(matrix, k, weights=None):
    medoids = build(matrix, k, weights)
    while (found := best_swap(matrix, medoids, weights))[0] < loss(matrix, medoids, weights) - 1e-9:
        medoids = found[1]
    return medoids


def silhouettes(matrix, labels, weights):
    values = np.zeros(len(matrix))
    for row, label in enumerate(labels):
        company = (labels == label) & (np.arange(len(labels)) != row)
        if company.any():
            inside = np.average(matrix[row, company], weights=weights[company])
            outside = min(
                np.average(matrix[row, labels == other], weights=weights[labels == other])
                for other in set(labels) - {label}
            )
            values[row] = (outside - inside) / max(inside, outside)
    return values


def manhattan(points):
    return np.abs(points[:, None] - points[None]).sum(axis=2).astype(np.float32)


def grouped_table(n_rows, n_groups=4, seed=0, gaps=0.0):
    """A mixed table of well-separated groups, and each row's group."""
    generator = np.random.default_rng(seed)
    groups = generator.integers(n_groups, size=n_rows)
    frame = pd.DataFrame(
        {
            "height": (10.0 * groups + generator.normal(size=n_rows)).round(2),
            "noise": generator.random(n_rows).round(3),
            "colour": np.array([f"colour {group}" for group in range(n_groups)])[groups],
            "shape": np.array([f"shape {group}" for group in range(n_groups)])[groups],
            "width": (generator.normal(size=n_rows) - 5.0 * groups).round(2),
        }
    )
    return frame.mask(generator.random(frame.shape) < gaps), groups
