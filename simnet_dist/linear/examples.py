"""Labelled rows whose features are made block by block, and sums over them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, RowArray

Sums = tuple[np.ndarray, ...]
Summand = Callable[[np.ndarray, np.ndarray, np.ndarray], Sums]

_CHUNK_ROWS = 512  # features of this many rows stay in the processor's cache
_FEWEST_TASKS = 16
_MOST_BLOCKS_PER_TASK = 8


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows to learn from. A row whose target is NaN counts for nothing."""

    values: RowArray
    target: RowArray  # class numbers
    n_classes: int
    weight: RowArray | None = None
    class_weights: np.ndarray | None = None
    class_of_code: np.ndarray | None = None  # where the target's codes are not the class numbers
    featurise: Callable[[np.ndarray], np.ndarray] = np.asarray
    # None keeps the work in the caller: for features that are in memory already.
    executor: Executor | None = None

    @classmethod
    def in_memory(
        cls, features: np.ndarray, classes: np.ndarray, n_classes: int, weights: np.ndarray | None
    ) -> "Examples":
        weight = None if weights is None else MemoryArray(weights)
        return cls(MemoryArray(features), MemoryArray(classes), n_classes, weight)

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "executor": None}

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    def labels(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """The class and the weight of each row."""
        target = self.target.read(start, stop)
        weights = (~np.isnan(target)).astype(float)
        classes = np.nan_to_num(target).astype(np.intp)
        if self.class_of_code is not None:
            classes = self.class_of_code[classes].clip(0)
        if self.weight is not None:
            weights *= self.weight.read(start, stop)
        if self.class_weights is not None:
            weights *= self.class_weights[classes]
        return classes, weights

    def total(self, summand: Summand, label: str | None = None) -> Sums:
        """The sum of `summand(features, classes, weights)` over all rows, in a fixed order."""
        blocks = min(self.n_rows // (_FEWEST_TASKS * BLOCK_ROWS), _MOST_BLOCKS_PER_TASK)
        step = max(blocks, 1) * BLOCK_ROWS
        spans = [range(i, min(i + step, self.n_rows)) for i in range(0, self.n_rows, step)]
        task = partial(self._span_total, summand)
        if self.executor is None:
            return _add_up(map(task, spans))
        return _add_up(self.executor.map(task, spans, label=label, unit="rows", size=len))

    def _span_total(self, summand: Summand, span: range) -> Sums:
        return _add_up(
            summand(*chunk) for start in span[::BLOCK_ROWS] for chunk in self._chunks(start)
        )

    def _chunks(self, start: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        stop = min(start + BLOCK_ROWS, self.n_rows)
        values = self.values.read(start, stop)
        classes, weights = self.labels(start, stop)
        for first in range(0, stop - start, _CHUNK_ROWS):
            rows = slice(first, first + _CHUNK_ROWS)
            yield np.asarray(self.featurise(values[rows]), float), classes[rows], weights[rows]


def _add_up(terms: Iterator[Sums]) -> Sums:
    totals = next(terms)
    for term in terms:
        totals = tuple(total + part for total, part in zip(totals, term, strict=True))
    return totals
