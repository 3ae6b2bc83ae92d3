"""Some rows under one metric: their distances, and a loss's gradient by the parameters."""

import numpy as np

from simnet_dist.network.learning.axes import Axes, Point
from simnet_dist.network.learning.loops import batch_distances, batch_gradients


class Placement:
    """Where all rows lie under the metric with these `parameters`."""

    def __init__(self, axes: Axes, parameters: np.ndarray) -> None:
        self.axes, self.point = axes, axes.at(parameters)
        lengths = self.point.lengths
        points = [line.points(lengths, parameters) for line, _ in axes.lines.values()]
        self.points = np.concatenate([*points, [0]], dtype=np.float32)
        self.code_weights = lengths[axes.code_lengths].astype(np.float32)

    def rough_distances(self, row: int, others: np.ndarray) -> np.ndarray:
        """To the knots below the values, and without the columns of which only weights change."""
        below, codes = self.axes.below, self.axes.code_cells
        apart = np.abs(self.points[below[:, others]] - self.points[below[:, [row]]]).sum(axis=0)
        return apart + self.code_weights @ (codes[:, others] != codes[:, [row]])


class Batch:
    def __init__(self, placement: Placement, rows: np.ndarray) -> None:
        self._placement, axes, points = placement, placement.axes, placement.points
        self._below, self._fractions = axes.below.take(rows, 1), axes.fractions.take(rows, 1)
        low, high = points[self._below], points[self._below + 1]
        self._positions = low + self._fractions * (high - low)
        self._codes = axes.code_cells.take(rows, 1)
        self._fixed = {
            length: metric.prepare(cells[rows]).distances(cells[rows], undefined=0.0)
            for length, metric, cells in axes.fixed.values()
        }

    def distances(self) -> np.ndarray:
        distances = batch_distances(self._positions, self._codes, self._placement.code_weights)
        for length, own in self._fixed.items():
            distances += np.float32(self._placement.point.lengths[length]) * own
        return distances

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        """From a loss's `slopes` by each distance."""
        axes, point = self._placement.axes, self._placement.point
        by_position, by_weight = batch_gradients(slopes, self._positions, self._codes)
        below, upper = self._below.ravel(), (by_position * self._fractions).ravel()
        size = len(self._placement.points)
        by_point = np.bincount(below, by_position.ravel() - upper, size)
        by_point += np.bincount(below + 1, upper, size)
        out = Point(np.zeros_like(point.parameters), np.zeros_like(point.lengths))
        out.lengths[axes.code_lengths] = by_weight
        for length, own in self._fixed.items():
            out.lengths[length] = np.vdot(slopes, own)
        parts = np.split(by_point, axes.ends[1:])
        for (line, _), own in zip(axes.lines.values(), parts, strict=False):
            line.pull_back(own, point, out)
        return out.parameters + (out.lengths * point.lengths) @ axes.sums
