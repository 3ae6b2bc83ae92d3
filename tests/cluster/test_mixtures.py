"""A mixture's compiled step and spanning tree, against the formulas and SciPy."""

import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree

from simnet_dist.cluster import mixtures
from simnet_dist.cluster.features import Features


@pytest.mark.parametrize("is_correlated", [False, True])
def test_distances_are_those_of_the_known_numbers_under_the_fitted_moments(is_correlated):
    (p, k, n), random = (4, 3, 101), np.random.default_rng(0)
    has = np.ones((p, n), np.float32)
    has[-1, ::3] = has[-2, ::6] = 0  # gaps at the end leave the exact marginal
    x = (random.normal(size=(p, p)) @ random.normal(size=(p, n)) * has).astype(np.float32)
    shares = random.dirichlet(np.ones(k), n).T.astype(np.float32, order="C")
    weights = shares * random.uniform(0.5, 1, shares.shape).astype(np.float32)
    features = Features(x, has, np.arange(p), np.zeros((p, 1), np.float32))
    distances, volumes = mixtures._mahalanobis(features, shares, weights, is_correlated)

    means, sizes = weights @ x.T / (weights @ has.T), shares @ has.T
    residuals = (x - means[..., None]) * has
    squares, borrowed = (residuals**2 * weights[:, None]).sum(axis=2), 0.3 * n / k
    deviations = np.sqrt((squares + borrowed * squares.sum(0) / sizes.sum(0)) / (sizes + borrowed))
    z = residuals / deviations[..., None]
    products = np.einsum("gin,gjn,gn->ij", z, z, weights)
    norms = np.sqrt(np.maximum(has.sum(axis=1), products.diagonal()))
    correlation = is_correlated * products / np.outer(norms, norms) * (0.98 - p / n / 2)
    np.fill_diagonal(correlation, 1)
    for group, row in np.ndindex(k, n):
        known = has[:, row] > 0
        covariance = (correlation * np.outer(deviations[group], deviations[group]))[known][:, known]
        own = residuals[group, known, row]
        expected = own @ np.linalg.solve(covariance, own), np.linalg.slogdet(covariance)[1]
        assert (distances[group, row], volumes[group, row]) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("size", [1, 2, 12])
def test_the_heaviest_tree_is_scipys(size):
    links = np.triu(np.random.default_rng(size).normal(-0.5, size=(size, size)).clip(0), 1)
    expected = -minimum_spanning_tree(-links).sum()
    assert mixtures._heaviest_tree(links + links.T) == pytest.approx(expected)
