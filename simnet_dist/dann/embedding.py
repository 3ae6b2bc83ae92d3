"""A trained map from encoded rows to points, with its SVM if it has one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.dann.inputs import Inputs
from simnet_dist.dann.network import Network
from simnet_dist.linear.scores import confusion_matrix
from simnet_dist.linear.sweep import LinearSVM
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import RowArray

_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Embedding:
    inputs: Inputs
    network: Network
    svm: LinearSVM | None

    def embed(self, values: np.ndarray) -> np.ndarray:
        points = np.empty((len(values), self.network.second.shape[1]))
        step = max(1, _CELLS_AT_ONCE // max(self.network.first.shape))
        for start in range(0, len(values), step):
            features = self.inputs.transform(values[start : start + step])
            points[start : start + step] = self.network.forward(features)
        return points

    def blocks(self, values: RowArray, executor: Executor) -> Iterator[np.ndarray]:
        return executor.map_blocks(partial(self._embed_block, values), values.shape[0])

    def confusion(self, table: Table, n_classes: int, executor: Executor) -> np.ndarray:
        """Of the SVM, over all labelled rows."""
        assert table.target is not None
        task = partial(self._block_confusion, table.values, table.target, n_classes)
        total = np.zeros((n_classes, n_classes), np.int64)
        return sum(executor.map_blocks(task, table.n_rows, label="Scoring"), total)

    def _embed_block(self, values: RowArray, start: int, stop: int) -> np.ndarray:
        return self.embed(values.read(start, stop))

    def _block_confusion(
        self, values: RowArray, target: RowArray, n_classes: int, start: int, stop: int
    ) -> np.ndarray:
        assert self.svm is not None
        labels = target.read(start, stop)
        predicted = self.svm.predict(self._embed_block(values, start, stop))
        return confusion_matrix(labels[~np.isnan(labels)], predicted[~np.isnan(labels)], n_classes)


def column_names(n_components: int) -> list[str]:
    return [f"dann{index}" for index in range(n_components)]


def as_columns(points: np.ndarray) -> dict[str, np.ndarray]:
    """How result files hold an embedding."""
    columns = np.ascontiguousarray(points.T, np.float32)
    return dict(zip(column_names(len(columns)), columns, strict=True))
