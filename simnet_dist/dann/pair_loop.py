"""The compiled loop of the article's training: gradient descent on one pair at a time."""

import numpy as np

from simnet_dist.jit import kernel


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


@kernel(inline="always")
def _tanh(x: float, one: float) -> float:
    return one - (one + one) / (np.exp(x + x) + one)  # the C library's exp is the faster call
