"""The network: a tanh hidden layer and linear outputs."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

_STRAIGHT = 2.0**-20  # tanh does not bend sums this small


@dataclass(frozen=True, eq=False)
class Network:
    """All weights lie in one vector, so that a step of the optimiser is a few array operations.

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
        """Uniform weights with variance 1 / fan-in.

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
        """One that multiplies by `matrix`."""
        n_outputs = matrix.shape[1]
        step = _STRAIGHT / (np.abs(matrix).max() or 1)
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
        """The same distances, with these rows around the origin: the SVM penalises its bias."""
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
