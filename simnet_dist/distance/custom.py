"""Users' own similarity functions, for one column or for whole rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simnet_dist.errors import InputError, quote
from simnet_dist.table.functions import resolve_function
from simnet_dist.table.schema import Column, Schema

_PAIRS_PER_CALL = 2**17
_ROUNDING = 1e-6


@dataclass(frozen=True)
class OwnFunction:
    """Calls `function(a, b)` on aligned pairs of decoded values, and returns distances.

    Each pair is put in a fixed order first, so the result is symmetric to the last bit.
    """

    function: Callable[..., Any] | str
    schema: Schema  # of the slots that the function sees
    slots: slice
    takes_rows: bool

    @classmethod
    def for_column(cls, column: Column, function: Any, slots: slice) -> "OwnFunction":
        return cls(function, Schema((replace(column, similarity=None),)), slots, takes_rows=False)

    @classmethod
    def for_rows(cls, schema: Schema, function: Any) -> "OwnFunction":
        return cls(function, Schema(schema.inputs), slice(None), takes_rows=True)

    def paired(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        cells, of_a, of_b = self._distinct(a, b)
        pairs, back = np.unique(of_a * len(cells) + of_b, return_inverse=True)
        return self._distances(cells, *np.divmod(pairs, max(len(cells), 1)))[back]

    def pairwise(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        cells, of_a, of_b = self._distinct(a, b)
        (in_a, back_a), (in_b, back_b) = (np.unique(x, return_inverse=True) for x in (of_a, of_b))
        distances = self._distances(cells, np.repeat(in_a, len(in_b)), np.tile(in_b, len(in_a)))
        return distances.reshape(len(in_a), len(in_b))[back_a][:, back_b]

    def _distinct(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct cells in a fixed order, and which of them each row of a and of b has."""
        cells = np.concatenate([a[:, self.slots], b[:, self.slots]])
        sortable = np.where(np.isnan(cells), np.inf, cells)
        order = np.lexsort(sortable.T)
        is_new = np.ones(len(cells), bool)
        is_new[1:] = (sortable[order[1:]] != sortable[order[:-1]]).any(axis=1)
        which = np.empty(len(cells), np.int64)
        which[order] = np.cumsum(is_new) - 1
        return cells[order[is_new]], which[: len(a)], which[len(a) :]

    def _distances(self, cells: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        from simnet_dist.table.decode import decode  # only these metrics need pandas on a worker

        is_present = ~np.isnan(cells[:, 0]) | self.takes_rows
        wanted = np.flatnonzero(is_present[left] & is_present[right])
        # Without missing values, which would change the dtype of integers or booleans.
        decoded: Any = decode(self.schema, cells[is_present])
        decoded = decoded if self.takes_rows else decoded.iloc[:, 0]
        places = np.cumsum(is_present) - 1
        distances = np.full(len(left), np.nan)
        for start in range(0, len(wanted), _PAIRS_PER_CALL):
            pairs = wanted[start : start + _PAIRS_PER_CALL]
            sides = (order(left[pairs], right[pairs]) for order in (np.minimum, np.maximum))
            a, b = (decoded.take(places[rows]).reset_index(drop=True) for rows in sides)
            distances[pairs] = 1 - self._call(a, b)
        return distances

    def _call(self, a: Any, b: Any) -> np.ndarray:
        function = resolve_function(self.function)
        subject = "whole rows" if self.takes_rows else f"column {quote(a.name)}"
        owner = f"The similarity function for {subject}"
        try:
            similarities = _as_floats(function(a, b))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{owner} failed with {type(error).__name__}: {error}. It gets two pandas "
                f"{type(a).__name__} objects of equal length, and returns a number for each pair."
            ) from error
        if similarities.shape != (len(a),):
            raise InputError(
                f"{owner} returned shape {similarities.shape} for {len(a)} pairs. "
                "Return one similarity for each pair: a[i] with b[i]."
            )
        is_outside = (similarities < -_ROUNDING) | (similarities > 1 + _ROUNDING)
        if is_outside.any():
            raise InputError(
                f"{owner} returned {similarities[is_outside][0]:g}. Return similarities from 0 "
                "to 1, or NaN for a pair that cannot be compared."
            )
        return np.clip(similarities, 0, 1)


def _as_floats(result: Any) -> np.ndarray:
    if hasattr(result, "iloc"):  # nullable pandas types need to be told what NA becomes
        return result.to_numpy(dtype=np.float64, na_value=np.nan)
    return np.asarray(result, dtype=np.float64)
