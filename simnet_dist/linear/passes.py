"""Sums over the rows of a table, whose features are made chunk by chunk."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import BLOCK_ROWS

Sums = tuple[np.ndarray, ...]
Summand = Callable[[np.ndarray, np.ndarray, np.ndarray], Sums]
Featurise = Callable[[np.ndarray], np.ndarray]

_CHUNK_ROWS = 512  # features of this many rows stay in the processor's cache
_FEWEST_TASKS, _MOST_BLOCKS_PER_TASK = 4, 8
_MOST_ROWS_IN_TURN = 500_000  # a few sums, added by the caller; more go through a tree


@dataclass(frozen=True, eq=False)
class Passes:
    table: Table  # ready for tasks
    executor: Executor | None = None  # None keeps the work in the caller
    featurise: Featurise = np.asarray
    classify: Callable[[Rows], Rows] | None = None  # where the target is not class numbers

    def total(self, summand: Summand, label: str | None = None) -> Sums:
        """The sum of `summand(features, classes, weights)` over all rows, in a fixed order."""
        n_rows = self.table.n_rows
        if self.executor and n_rows > _MOST_ROWS_IN_TURN:
            block_total = partial(replace(self, executor=None)._block_total, summand)
            return self.executor.reduce_blocks(block_total, _add, n_rows, label=label)
        n_blocks = -(-n_rows // (_FEWEST_TASKS * BLOCK_ROWS))
        step = min(max(n_blocks, 1), _MOST_BLOCKS_PER_TASK) * BLOCK_ROWS
        spans = [range(i, min(i + step, n_rows)) for i in range(0, n_rows, step)]
        if self.executor is None:
            return _add_up(self._span_total(summand, span) for span in spans)
        task = partial(replace(self, executor=None)._span_total, summand)
        return _add_up(self.executor.map(task, spans, label=label, unit="rows", size=len))

    def _block_total(self, summand: Summand, start: int, stop: int) -> Sums:
        return self._span_total(summand, range(start, stop))

    def _span_total(self, summand: Summand, span: range) -> Sums:
        return _add_up(
            summand(*chunk) for start in span[::BLOCK_ROWS] for chunk in self._chunks(start)
        )

    def _chunks(self, start: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        block = self.table.read(start, start + BLOCK_ROWS)
        block = self.classify(block) if self.classify else block
        precise: np.ndarray = np.empty(0)  # reused: fresh memory costs more than the arithmetic
        for first in range(0, len(block), _CHUNK_ROWS):
            rows = block[first : first + _CHUNK_ROWS]
            features = self.featurise(rows.values)
            if features.dtype != float:
                precise = precise if first else np.empty(features.shape)
                precise[: len(rows)] = features
                features = precise[: len(rows)]
            yield features, rows.classes, rows.weights


def _add(earlier: Sums, later: Sums) -> Sums:
    return tuple(a + b for a, b in zip(earlier, later, strict=True))


def _add_up(terms: Iterator[Sums]) -> Sums:
    return reduce(_add, terms)
