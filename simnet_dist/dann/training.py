"""The two ways to train. `strip` takes the rows `drawn` in order, and gives a network to keep."""

from dataclasses import dataclass

import numpy as np

from simnet_dist.dann.network import Network
from simnet_dist.dann.targets import Targets

EPOCHS_PER_STRIP = 10
BATCH_ROWS = 256
_ADAM_STEP, _ADAM_STEP_WIDTH = 0.02, 32
_ADAM_DECAYS = (0.9, 0.999)
_ANCHOR_PAIRS = 128
_FIRST_PAIR_STEP = 1e-3
_FIRST_DISTANCE_SHARE = 0.1  # of the mean target; larger outputs make the first steps diverge


def adam_step(n_hidden: int) -> float:
    """Adam moves every weight by about its step, so a wider layer needs a smaller one."""
    return _ADAM_STEP * min(1, _ADAM_STEP_WIDTH / n_hidden)


def batch_gradient(
    network: Network, rows: np.ndarray, targets: Targets, batch: np.ndarray, gradient: Network
) -> None:
    """Of the mean loss over all pairs of a batch, whose features are `rows`."""
    hidden = network.hidden(rows)
    network.backward(rows, hidden, targets.gradient(hidden @ network.second, batch), gradient)


def pair_gradient(
    network: Network, rows: np.ndarray, targets: np.ndarray, gradient: Network
) -> None:
    """Of the summed loss of pairs, whose left members are the first half of `rows`."""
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
            if self.penalty:
                self._gradient.first[:] += self.penalty * np.sign(self.network.first)
            self._adam_step(self._gradient.weights)
            if index >= n_unaveraged:
                total += self.network.weights
        return self.network.with_weights(total / (len(batches) - n_unaveraged))

    def _adam_step(self, gradient: np.ndarray) -> None:
        fast, slow = _ADAM_DECAYS
        self._n_steps += 1
        self._mean += (1 - fast) * (gradient - self._mean)
        self._square += (1 - slow) * (gradient * gradient - self._square)
        step = self.step * (1 - slow**self._n_steps) ** 0.5 / (1 - fast**self._n_steps)
        self.network.weights[:] -= step * self._mean / (np.sqrt(self._square) + 1e-8)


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
                self._run(features.take(pairs[run].T.ravel(), axis=0), wanted[run])
        return self.network.with_weights(self.network.weights.copy())

    def _shrink_outputs(self, features: np.ndarray, wanted: np.ndarray) -> None:
        self._is_new = False
        spread = 2 * self.network.forward(features).var(axis=0).sum()
        if spread > 0 and wanted.mean() > 0:
            self.network.second[:] *= np.sqrt(_FIRST_DISTANCE_SHARE * wanted.mean() / spread)

    def _run(self, rows: np.ndarray, wanted: np.ndarray) -> None:
        from simnet_dist.dann.pair_loop import descend_pairs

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
