"""The network, its loss against target distances, and the two ways to train it.

The loss of a pair is half the square of (squared output distance − target). `loss` is its mean
over all ordered pairs of different rows, in double precision, and `gradient` the derivative of
that for one batch, by its rows' outputs. `pairs` gives aligned rows' targets, or NaN for none.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from simnet_dist.compute.jit import UNCOUNTED, inlined, kernel

_LINEAR_RANGE = 2.0**-20  # tanh is the identity for sums this small

MOST_MATRIX_LOSS_ROWS = 1024

EPOCHS_PER_STRIP = 10
BATCH_ROWS = 256
_ADAM_STEP, _ADAM_STEP_WIDTH = 0.02, 32
_ADAM_DECAYS = (0.9, 0.999)
_ANCHOR_PAIRS = 128
_FIRST_PAIR_STEP = 1e-3
_FIRST_DISTANCE_SHARE = 0.1  # of the mean target; larger outputs make the first steps diverge


@dataclass(frozen=True, eq=False)
class Network:
    """One tanh layer and linear outputs. All weights lie in one vector, for the optimiser.

    An output bias would cancel in every distance, so it is not trained. `centred` sets one.
    """

    weights: np.ndarray
    first: np.ndarray  # (inputs, hidden)
    bias: np.ndarray  # (hidden,)
    second: np.ndarray  # (hidden, outputs)
    centre: np.ndarray | float = 0.0

    @classmethod
    def over(cls, weights: np.ndarray, n_inputs: int, n_hidden: int) -> Self:
        """A network whose layers are views of `weights`."""
        first, bias, second = np.split(weights, [n_inputs * n_hidden, (n_inputs + 1) * n_hidden])
        return cls(weights, first.reshape(n_inputs, n_hidden), bias, second.reshape(n_hidden, -1))

    @classmethod
    def fan_in(
        cls, n_inputs: int, n_hidden: int, n_outputs: int, generator: np.random.Generator
    ) -> Self:
        """Initialise with uniform weights of variance 1 / fan-in.

        Biases are random too. Without them the network starts as an odd function, which is a
        saddle for classes that surround each other.
        """
        size = (n_inputs + 1 + n_outputs) * n_hidden
        network = cls.over(np.zeros(size, np.float32), n_inputs, n_hidden)
        for layer in (network.first, network.second):
            layer[:] = generator.uniform(-1, 1, layer.shape) * np.sqrt(3 / len(layer))
        network.bias[:] = generator.uniform(-1, 1, n_hidden)
        return network

    @classmethod
    def linear(cls, matrix: np.ndarray) -> Self:
        """A network that multiplies its inputs by `matrix`."""
        n_outputs = matrix.shape[1]
        step = _LINEAR_RANGE / (np.abs(matrix).max() or 1)
        layers = matrix * step, np.zeros(n_outputs), np.eye(n_outputs) / step
        return cls.over(np.concatenate([layer.ravel() for layer in layers]), *matrix.shape)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self).from_state, (self.state(),)

    def state(self) -> dict[str, Any]:
        return {"weights": self.weights, "shape": list(self.first.shape), "centre": self.centre}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return replace(cls.over(state["weights"], *state["shape"]), centre=state["centre"])

    def with_weights(self, weights: np.ndarray) -> Self:
        return self.over(weights, *self.first.shape)

    def scaled(self, factor: float) -> Self:
        """A copy in double precision whose outputs are `factor` times as large."""
        copy = self.with_weights(self.weights.astype(np.float64))
        copy.second[:] *= factor
        return replace(copy, centre=np.asarray(self.centre, np.float64) * factor)

    def centred(self, features: np.ndarray) -> Self:
        """Centre these rows' outputs on the origin, since the SVM penalises its bias."""
        return replace(self, centre=self.hidden(features).mean(axis=0) @ self.second)

    def hidden(self, features: np.ndarray) -> np.ndarray:
        sums = features @ self.first
        sums += self.bias
        return np.tanh(sums, out=sums)

    def forward(self, features: np.ndarray) -> np.ndarray:
        return self.hidden(features) @ self.second - self.centre

    def backward(
        self, features: np.ndarray, hidden: np.ndarray, by_output: np.ndarray, gradient: "Network"
    ) -> None:
        """Fill `gradient`, given the loss's derivative with respect to each output."""
        np.matmul(hidden.T, by_output, out=gradient.second)
        by_sum = by_output @ self.second.T
        by_sum *= 1 - hidden * hidden
        np.matmul(features.T, by_sum, out=gradient.first)
        np.matmul(np.ones(len(by_sum), by_sum.dtype), by_sum, out=gradient.bias)


@dataclass(frozen=True, eq=False)
class PointTargets:
    """Squared distances between points. Sums over all pairs then cost only one pass over rows."""

    points: np.ndarray

    def pairs(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return _squared_norms(self.points[left] - self.points[right])

    def gradient(self, outputs: np.ndarray, batch: np.ndarray) -> np.ndarray:
        n_outputs = outputs.shape[1]
        both = _centred(np.concatenate([outputs, self.points.take(batch, axis=0)], axis=1))
        y = both[:, :n_outputs]
        products = both.T @ y
        products[n_outputs:] *= -1
        gradient = both @ products
        _add_excesses(both, np.zeros(n_outputs), gradient)
        return gradient

    def loss(self, outputs: np.ndarray) -> float:
        n = len(outputs)
        y, z = _centred(outputs.astype(np.float64)), _centred(self.points.astype(np.float64))
        excess = _squared_norms(y) - _squared_norms(z)
        gram = z.T @ z if z.shape[1] <= n else z @ z.T  # their squares have the same sum
        cross = np.sum((y.T @ y) ** 2) - 2 * np.sum((z.T @ y) ** 2) + np.sum(gram**2)
        total = n * excess @ excess + excess.sum() ** 2 + 2 * cross
        return float(np.maximum(total, 0) / (n * (n - 1)))


@dataclass(frozen=True, eq=False)
class BlockTargets:
    """Arbitrary targets, symmetric or not, given as functions of pairs and of square blocks."""

    pairs: Callable[[np.ndarray, np.ndarray], np.ndarray]
    block: Callable[[np.ndarray], np.ndarray]  # a new array with the targets between these rows

    def gradient(self, outputs: np.ndarray, batch: np.ndarray) -> np.ndarray:
        y = _centred(outputs)
        residuals = self._residuals(y, batch)
        with_ones = np.column_stack([y, np.ones(len(y), y.dtype)])
        sums = residuals @ with_ones + residuals.T @ with_ones
        return (sums[:, -1:] * y - sums[:, :-1]) * (2 / (len(y) * (len(y) - 1)))

    def loss(self, outputs: np.ndarray) -> float:
        y = _centred(outputs[:MOST_MATRIX_LOSS_ROWS].astype(np.float64))
        residuals = self._residuals(y, np.arange(len(y)))
        return float(np.vdot(residuals, residuals) / (2 * len(y) * (len(y) - 1)))

    def _residuals(self, y: np.ndarray, batch: np.ndarray) -> np.ndarray:
        norms, ones = _squared_norms(y), np.ones(len(y), y.dtype)
        targets = self.block(batch)
        residuals = np.column_stack([y, norms, ones]) @ np.column_stack([-2 * y, ones, norms]).T
        residuals -= targets
        residuals[np.isnan(targets)] = 0
        np.fill_diagonal(residuals, 0)
        return residuals


Targets = PointTargets | BlockTargets


def _centred(points: np.ndarray) -> np.ndarray:
    # A product with a vector is several times faster than a mean down a few long columns.
    return points - np.full(len(points), 1 / len(points), points.dtype) @ points


def _squared_norms(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)


@kernel(**UNCOUNTED, fastmath={"reassoc"})
def _add_excesses(both: np.ndarray, pull: np.ndarray, gradient: np.ndarray) -> None:
    """Finish a gradient with the excesses of the outputs' squared norms over the points'.

    `both` has the centred outputs and then the centred points. `pull` is zeros to work in.
    """
    n, n_outputs = gradient.shape
    total = 0.0
    for row in range(n):
        excess = 0.0
        for j in range(both.shape[1]):
            square = both[row, j] * both[row, j]
            excess += square if j < n_outputs else -square
        total += excess
        for j in range(n_outputs):
            pull[j] += excess * both[row, j]
            gradient[row, j] += n / 2 * excess * both[row, j]
    factor = 8 / (n * (n - 1))
    for row in range(n):
        for j in range(n_outputs):
            gradient[row, j] = factor * (gradient[row, j] + (total * both[row, j] - pull[j]) / 2)


def adam_step(n_hidden: int) -> float:
    """Adam's step size. It moves every weight by about that, so a wider layer gets less."""
    return _ADAM_STEP * min(1, _ADAM_STEP_WIDTH / n_hidden)


def batch_gradient(
    network: Network, rows: np.ndarray, targets: Targets, batch: np.ndarray, gradient: Network
) -> None:
    """Fill `gradient` for the mean loss over all pairs of a batch, whose features are `rows`."""
    hidden = network.hidden(rows)
    network.backward(rows, hidden, targets.gradient(hidden @ network.second, batch), gradient)


def pair_gradient(
    network: Network, rows: np.ndarray, targets: np.ndarray, gradient: Network
) -> None:
    """Fill `gradient` for the summed loss of pairs, whose left members are `rows`' first half."""
    hidden = network.hidden(rows)
    differences = (hidden[: len(targets)] - hidden[len(targets) :]) @ network.second
    differences *= 2 * (np.einsum("ij,ij->i", differences, differences) - targets)[:, None]
    network.backward(rows, hidden, np.concatenate([differences, -differences]), gradient)


@dataclass
class BatchTrainer:
    """Adam on all pairs of each batch, with an L1 penalty on the first layer.

    A strip's result is the mean of the weights over its second half, which removes the jitter
    of a constant step without a schedule.
    """

    network: Network
    step: float
    penalty: float

    def __post_init__(self) -> None:
        self._gradient = self.network.with_weights(np.zeros_like(self.network.weights))
        self._mean, self._square = np.zeros((2, len(self.network.weights)), np.float32)
        self._n_steps = 0

    def strip(self, features: np.ndarray, targets: Targets, drawn: np.ndarray) -> Network:
        batches = drawn[: len(drawn) // BATCH_ROWS * BATCH_ROWS].reshape(-1, BATCH_ROWS)
        total = np.zeros_like(self.network.weights)
        n_unaveraged = len(batches) // 2
        for index, batch in enumerate(batches):
            rows = features.take(batch, axis=0)
            batch_gradient(self.network, rows, targets, batch, self._gradient)
            self._adam_step(self._gradient.weights)
            if index >= n_unaveraged:
                total += self.network.weights
        return self.network.with_weights(total / (len(batches) - n_unaveraged))

    def _adam_step(self, gradient: np.ndarray) -> None:
        fast, slow = _ADAM_DECAYS
        self._n_steps += 1
        step = self.step * (1 - slow**self._n_steps) ** 0.5 / (1 - fast**self._n_steps)
        state = self.network.weights, self._mean, self._square
        _move(*state, gradient, np.float32(step), np.float32(self.penalty), self.network.first.size)


@kernel(**UNCOUNTED)
def _move(
    weights: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    gradient: np.ndarray,
    step: np.float32,
    penalty: np.float32,
    n_penalised: int,
) -> None:
    """Take Adam's step. In NumPy, threads would queue for the GIL between its many small parts."""
    fast, slow = np.float32(1 - _ADAM_DECAYS[0]), np.float32(1 - _ADAM_DECAYS[1])
    for i in range(n_penalised):
        gradient[i] += penalty * np.float32((weights[i] > 0) - (weights[i] < 0))
    for i in range(len(weights)):
        mean[i] += fast * (gradient[i] - mean[i])
        square[i] += slow * (gradient[i] * gradient[i] - square[i])
        weights[i] -= step * mean[i] / (np.sqrt(square[i]) + np.float32(1e-8))


class PairTrainer:
    """Gradient descent on one pair at a time. Without a `step`, the anchor rule finds one.

    That rule compares the gradients summed along a run of steps with those of the same pairs
    at the run's start. Their relative difference grows with step × curvature, whatever the
    scale of the loss, and is steered towards ½. A run that exceeds 1 is undone.
    """

    def __init__(self, network: Network, step: float | None) -> None:
        self.network = network
        self.step = step or _FIRST_PAIR_STEP
        self._is_automatic = step is None
        self._anchor = network.with_weights(np.zeros_like(network.weights))
        self._is_new = True

    def strip(self, features: np.ndarray, targets: Targets, drawn: np.ndarray) -> Network:
        for part in np.array_split(drawn.reshape(-1, 2), EPOCHS_PER_STRIP):
            wanted = targets.pairs(part[:, 0], part[:, 1]).astype(features.dtype)
            pairs, wanted = part[~np.isnan(wanted)], wanted[~np.isnan(wanted)]
            if self._is_new and len(wanted):
                self._shrink_outputs(features, wanted)
            for start in range(0, len(pairs), _ANCHOR_PAIRS):
                run = slice(start, start + _ANCHOR_PAIRS)
                self._descend(features.take(pairs[run].T.ravel(), axis=0), wanted[run])
        return self.network.with_weights(self.network.weights.copy())

    def _shrink_outputs(self, features: np.ndarray, wanted: np.ndarray) -> None:
        self._is_new = False
        spread = 2 * self.network.forward(features).var(axis=0).sum()
        if spread > 0 and wanted.mean() > 0:
            self.network.second[:] *= np.sqrt(_FIRST_DISTANCE_SHARE * wanted.mean() / spread)

    def _descend(self, rows: np.ndarray, wanted: np.ndarray) -> None:

        network, n = self.network, len(wanted)
        start = network.weights.copy()
        if self._is_automatic:
            pair_gradient(network, rows, wanted, self._anchor)
        descend_pairs(
            network.first, network.bias, network.second, rows[:n], rows[n:], wanted, self.step
        )
        if self._is_automatic:
            self._adapt_step(start)

    def _adapt_step(self, start: np.ndarray) -> None:
        expected = self.step * self._anchor.weights
        size = float(np.linalg.norm(expected))
        if size <= 1e-6 * np.linalg.norm(start):  # rounding hides so small a move
            self.step *= 2 if size > 0 else 1
            return
        drift = float(np.linalg.norm(start - self.network.weights - expected)) / size
        if drift <= 1:
            self.step *= min(2.0, (0.5 / max(drift, 1e-3)) ** 0.25)
        else:  # NaN comes here too
            self.network.weights[:] = start
            self.step /= 2


@kernel()
def descend_pairs(
    first: np.ndarray,
    bias: np.ndarray,
    second: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    targets: np.ndarray,
    step: float,
) -> None:
    """Update the weights in place, once for each row of `left` and `right`, in order.

    Inner loops run across separate sums, so they vectorise without reordering any. That takes
    `second` in both layouts.
    """
    n_inputs, n_hidden = first.shape
    n_outputs = second.shape[1]
    a, b, pull = np.empty_like(bias), np.empty_like(bias), np.empty_like(bias)
    transposed = second.T.copy()
    apart = np.empty(n_outputs, bias.dtype)
    one, zero = bias.dtype.type(1), bias.dtype.type(0)
    for pair in range(len(targets)):
        for h in range(n_hidden):
            a[h] = b[h] = bias[h]
        for i in range(n_inputs):
            x_a, x_b = left[pair, i], right[pair, i]
            for h in range(n_hidden):
                a[h] += x_a * first[i, h]
                b[h] += x_b * first[i, h]
        apart[:] = zero
        for h in range(n_hidden):
            a[h], b[h] = _tanh(a[h], one), _tanh(b[h], one)
            difference = a[h] - b[h]
            for o in range(n_outputs):
                apart[o] += difference * second[h, o]
        residual = -targets[pair]
        for o in range(n_outputs):
            residual += apart[o] * apart[o]
        rate = bias.dtype.type(2 * step * residual)
        pull[:] = zero
        for o in range(n_outputs):
            separation = apart[o]
            for h in range(n_hidden):
                pull[h] += transposed[o, h] * separation
                transposed[o, h] -= rate * (a[h] - b[h]) * separation
        for h in range(n_hidden):  # from here on, a and b hold the steps of the hidden sums
            change = rate * (a[h] - b[h])
            for o in range(n_outputs):
                second[h, o] -= change * apart[o]
            a[h] = rate * pull[h] * (one - a[h] * a[h])
            b[h] = rate * pull[h] * (one - b[h] * b[h])
            bias[h] -= a[h] - b[h]
        for i in range(n_inputs):
            x_a, x_b = left[pair, i], right[pair, i]
            for h in range(n_hidden):
                first[i, h] -= x_a * a[h] - x_b * b[h]


@inlined
def _tanh(x: float, one: float) -> float:
    return one - (one + one) / (np.exp(x + x) + one)  # the C library's exp is the faster call
