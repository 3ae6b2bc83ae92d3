"""Rows that are held in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Rows:
    """A block or a bounded sample of a `Table`."""

    numbers: np.ndarray  # int64 row numbers; -1 for a row from another table
    values: np.ndarray  # (rows, slots): encoded cells, or features made from them
    weights: np.ndarray  # float64: how much each row counts
    target: np.ndarray | None = None  # classes, clusters or numbers

    @classmethod
    def of(
        cls,
        numbers: np.ndarray | None = None,
        values: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        target: np.ndarray | None = None,
    ) -> "Rows":
        """By default rows count from 0, have no slots and weigh 1."""
        if numbers is None:
            numbers = np.arange(0 if values is None else len(values))
        return cls(
            np.asarray(numbers, np.int64),
            np.empty((len(numbers), 0)) if values is None else values,
            np.ones(len(numbers)) if weights is None else np.ascontiguousarray(weights, np.float64),
            target,
        )

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        """The result has a target only if every part has one."""
        fields = zip(*((p.numbers, p.values, p.weights, p.target) for p in parts), strict=True)
        joined: list[Any] = [
            None if any(array is None for array in arrays) else np.concatenate(arrays)
            for arrays in fields
        ]
        return cls(*joined)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, places: Any) -> "Rows":
        target = None if self.target is None else self.target[places]
        return Rows(self.numbers[places], self.values[places], self.weights[places], target)

    @property
    def classes(self) -> np.ndarray:
        """The target, where it is known to be there."""
        assert self.target is not None
        return self.target

    @property
    def n_classes(self) -> int:
        """Where the last class has a row."""
        return int(self.classes.max()) + 1

    def unique(self) -> "Rows":
        """Each row once, in table order."""
        return self[np.unique(self.numbers, return_index=True)[1]]

    def with_values(self, values: np.ndarray) -> "Rows":
        return replace(self, values=values)

    def weighted(self, weights: np.ndarray) -> "Rows":
        return replace(self, weights=np.ascontiguousarray(weights, np.float64))
