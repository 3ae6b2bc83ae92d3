"""Kernels against their definitions, and both modes' gradients against finite differences."""

from itertools import permutations

import numpy as np
import pytest

from simnet_dist.dann.kernels import DISTANCE_KERNELS, fit_distance_kernel, fit_point_kernel
from simnet_dist.dann.network import (
    BatchTrainer,
    Network,
    batch_gradient,
    descend_pairs,
    pair_gradient,
)
from simnet_dist.dann.options import DannOptions
from simnet_dist.distance.metric import Metric
from simnet_dist.table.table import Rows
from tests.dann.tables import numeric_table

N_ROWS = 9
CASES = [
    *("class", "class of numbers", "original", "original+class", "equal-mix", "dpca", "gower"),
    *("precomputed", "function"),
]
generator = np.random.default_rng(0)
X = generator.normal(size=(N_ROWS, 4))
LABELS = np.arange(N_ROWS) % 3
NUMBERS = generator.normal(size=(N_ROWS, 2))
ASYMMETRIC = generator.uniform(0, 3, (N_ROWS, N_ROWS))
ASYMMETRIC[1, 4] = np.nan


def squared_distances(points):
    return ((points[:, None] - points[None]) ** 2).sum(axis=-1)


def naive_axes(n_axes):
    unlike = [X[i] - X[j] for i, j in permutations(range(N_ROWS), 2) if LABELS[i] != LABELS[j]]
    return np.linalg.svd(np.array(unlike))[2][:n_axes].T


def naive_kernel(case):
    of_class, of_inputs = 2.0 * (LABELS[:, None] != LABELS), squared_distances(X)
    return {
        "class": of_class,
        "class of numbers": squared_distances(NUMBERS),
        "original": of_inputs,
        "original+class": of_inputs + of_class,
        "equal-mix": (of_inputs / of_inputs.mean() + of_class / of_class.mean()) / 2,
        "dpca": squared_distances(X @ naive_axes(2)),
        "gower": (np.abs(X[:, None] - X[None]) / np.ptp(X, axis=0)).mean(axis=-1) ** 2,
        "precomputed": ASYMMETRIC,
        "function": np.sqrt(of_inputs),
    }[case]


def fitted(case, **settings):
    """The kernel's targets on all rows, and the matrix that they should amount to."""
    n_classes, matrix = 0 if case == "class of numbers" else 3, naive_kernel(case)
    rows = Rows.of(values=X, target=LABELS if n_classes else NUMBERS)
    if case in DISTANCE_KERNELS:
        metric = Metric(numeric_table(X).schema) if case == "gower" else None
        kernel = fit_distance_kernel(metric, rows, X, matrix)
    else:
        options = DannOptions(dpca_components=2, **settings)
        kernel = fit_point_kernel(case.split()[0], n_classes, rows, X, options, 0)
    return kernel.targets(rows, X, matrix), matrix / kernel.unit


def new_network():
    return Network.over(np.random.default_rng(1).normal(scale=0.5, size=(4 + 1 + 3) * 5), 4, 5)


def naive_loss(weights, pairs, wanted):
    outputs = np.tanh(X @ weights[:20].reshape(4, 5) + weights[20:25]) @ weights[25:].reshape(5, 3)
    residuals = [((outputs[i] - outputs[j]) ** 2).sum() - wanted[i, j] for i, j in pairs]
    return np.nansum(np.square(residuals)) / 2


def finite_differences(weights, pairs, wanted):
    steps = 1e-6 * np.eye(len(weights))
    rises = [
        naive_loss(weights + s, pairs, wanted) - naive_loss(weights - s, pairs, wanted)
        for s in steps
    ]
    return np.array(rises) / 2e-6


@pytest.mark.parametrize("case", CASES)
def test_targets_follow_the_definition(case):
    targets, wanted = fitted(case)
    left, right = np.divmod(np.arange(N_ROWS**2), N_ROWS)
    np.testing.assert_allclose(targets.pairs(left, right), wanted.ravel(), atol=1e-5)
    if case != "class":
        assert np.nanmean(wanted) == pytest.approx(1, abs=0.15)


def test_dpca_from_drawn_differences_approaches_all_of_them():
    left, right = np.divmod(np.arange(N_ROWS**2), N_ROWS)
    errors = []
    for n_pairs in (3, 5000):
        targets, wanted = fitted("dpca", dpca_pairs=n_pairs)
        errors.append(np.abs(targets.pairs(left, right) - wanted.ravel()).mean())
    assert errors[1] < 0.05 < errors[0]


@pytest.mark.parametrize("case", CASES)
def test_batch_loss_and_gradient(case):
    (targets, wanted), network = fitted(case), new_network()
    pairs = list(permutations(range(N_ROWS), 2))
    loss = naive_loss(network.weights, pairs, wanted) / len(pairs)
    assert targets.loss(network.forward(X)) == pytest.approx(loss, rel=1e-5)

    batch = np.array([4, 1, 7, 1, 0, 2])
    pairs = list(permutations(batch, 2))
    gradient = new_network()
    batch_gradient(network, X[batch], targets, batch, gradient)
    expected = finite_differences(network.weights, pairs, wanted) / len(pairs)
    np.testing.assert_allclose(gradient.weights, expected, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_pair_gradients_and_the_compiled_steps(case):
    (targets, wanted), network = fitted(case), new_network()
    left, right = np.array([0, 5, 3]), np.array([7, 2, 4])
    pairs = list(zip(left, right, strict=True))
    given = targets.pairs(left, right).astype(float)
    gradient = new_network()
    pair_gradient(network, X[[*left, *right]], given, gradient)
    expected = finite_differences(network.weights, pairs, wanted)
    np.testing.assert_allclose(gradient.weights, expected, atol=1e-4)

    stepped = network.weights.copy()
    for pair in pairs:
        stepped -= 0.01 * finite_differences(stepped, [pair], wanted)
    single = network.with_weights(network.weights.astype(np.float32))
    rows = [array.astype(np.float32) for array in (X[left], X[right], given)]
    descend_pairs(single.first, single.bias, single.second, *rows, 0.01)
    np.testing.assert_allclose(single.weights, stepped, atol=1e-5)


def test_the_penalty_shrinks_the_first_layer():
    targets, _ = fitted("class")
    drawn = np.random.default_rng(0).integers(N_ROWS, size=256 * 100)
    trained = [BatchTrainer(new_network(), 0.02, p).strip(X, targets, drawn) for p in (0, 0.1)]
    assert np.abs(trained[1].first).sum() < np.abs(trained[0].first).sum() / 2


@pytest.mark.parametrize("name", ["dpca", "original"])
def test_more_columns_than_rows_give_the_same_targets_and_loss(name):
    turned = X @ np.linalg.qr(np.random.default_rng(2).normal(size=(600, 4)))[0].T
    rows = Rows.of(values=turned, target=LABELS)
    kernel = fit_point_kernel(name, 3, rows, turned, DannOptions(dpca_components=2), 0)
    targets, (narrow, wanted) = kernel.targets(rows, turned, None), fitted(name)
    left, right = np.divmod(np.arange(N_ROWS**2), N_ROWS)
    np.testing.assert_allclose(targets.pairs(left, right), wanted.ravel(), atol=1e-5)
    assert targets.loss(NUMBERS) == pytest.approx(narrow.loss(NUMBERS))
