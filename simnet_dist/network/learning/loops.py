"""Distances within a batch, and their gradients. Arrays are float32, with a row for each axis."""

import numpy as np

from simnet_dist.jit import kernel


@kernel()
def batch_distances(positions: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Summed differences of `positions`, and the `weights` of the `codes` that differ."""
    size = positions.shape[1]
    distances = np.zeros((size, size), np.float32)
    for i in range(size):
        row = distances[i]
        for axis in range(len(positions)):
            line = positions[axis]
            own = line[i]
            for j in range(size):
                row[j] += abs(line[j] - own)
        for axis in range(len(codes)):
            line = codes[axis]
            own, weight = line[i], weights[axis]
            for j in range(size):
                row[j] += weight if line[j] != own else np.float32(0)
    return distances


@kernel()
def batch_gradients(
    slopes: np.ndarray, positions: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From a loss's symmetric `slopes` by distance, those by each position and each weight."""
    size, zero = positions.shape[1], np.float32(0)
    by_position, by_weight = np.zeros_like(positions), np.zeros_like(codes)
    for i in range(size):
        row = slopes[i]
        for axis in range(len(positions)):
            line = positions[axis]
            own, sums = line[i], by_position[axis]
            for j in range(size):
                slope = row[j]
                sums[j] += (slope if line[j] > own else zero) - (slope if line[j] < own else zero)
        for axis in range(len(codes)):
            line = codes[axis]
            own, sums = line[i], by_weight[axis]
            for j in range(size):
                slope = row[j]
                sums[j] += slope if line[j] != own else zero
    return 2 * by_position, by_weight.sum(axis=1)
