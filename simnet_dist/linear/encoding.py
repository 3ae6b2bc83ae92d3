"""Turn the rows of a mixed table with missing values into plain centred numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np

from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.types import LABELS_PER_SLOT, type_of, width_of

_MOST_LEVELS, _FEWEST_LEVELS = 64, 8
_MOST_INDICATORS = 1024  # shared among the columns, down to _FEWEST_LEVELS each
_LARGEST_FEATURE = 1e6  # keeps sums of squares finite in single precision


class _Kind(IntEnum):
    """How a feature is read from its slot. The numbers are stored in models."""

    NUMBER = 0
    LOG = 1
    SINE = 2  # the parameter is the period
    COSINE = 3
    FLAG = 4
    LEVEL = 5  # the parameter is the level's code
    LABEL = 6  # the parameter is the label's bit
    MISSING = 7


@dataclass(frozen=True, eq=False)
class Encoding:
    """A fitted map from encoded rows to features.

    Numbers, dates and ordinal positions are standardised, and a missing one becomes the mean. An
    angle becomes its sine and cosine. The commonest levels of a category or set get an indicator
    each, and so does being missing, in a column where any was. Indicators are centred but not
    standardised, which would blow up the rare ones: their two values lie 2 apart.
    """

    slots: np.ndarray
    kinds: np.ndarray
    parameters: np.ndarray
    means: np.ndarray
    scales: np.ndarray

    @classmethod
    def from_values(cls, schema: Schema, values: np.ndarray) -> Self:
        """Fit on rows that are in memory. A column of weight 0 gives no feature."""
        n_categorical = sum(_is_category(c) or type_of(c).is_multivalued for c in schema.inputs)
        most_levels = min(
            _MOST_LEVELS, max(_FEWEST_LEVELS, _MOST_INDICATORS // max(1, n_categorical))
        )
        features = [
            feature
            for column, slot in schema.input_slots
            if column.weight
            for feature in _features(column, slot, values, most_levels)
        ]
        moments = [_moments(_read(values[:, s], kind, p), kind) for s, kind, p in features]
        slots, kinds, parameters = np.array(features, float).reshape(-1, 3).T
        means, scales = np.array(moments).reshape(-1, 2).T
        return cls(slots.astype(np.int64), kinds.astype(np.int64), parameters, means, scales)

    @property
    def n_features(self) -> int:
        return len(self.slots)

    def transform(self, values: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
        """Finite features, one row for each row of `values`."""
        features = np.empty((len(values), self.n_features), dtype)
        step = max(1, 2**16 // max(1, self.n_features))  # temporaries stay in the cache
        groups = [(_Kind(kind), self.kinds == kind) for kind in np.unique(self.kinds)]
        for start in range(0, len(values), step):
            slots = np.ascontiguousarray(values[start : start + step].T)
            part = np.empty((self.n_features, slots.shape[1]))
            for kind, places in groups:
                part[places] = _read(slots[self.slots[places]], kind, self.parameters[places, None])
            with np.errstate(over="ignore"):
                part -= self.means[:, None]
                part /= self.scales[:, None]
            part[np.isnan(part)] = 0
            features[start : start + step] = part.clip(-_LARGEST_FEATURE, _LARGEST_FEATURE).T
        return features

    def level_rows(self, width: int) -> np.ndarray:
        """For each level that has an indicator, an encoded row with that level alone."""
        is_level = self.kinds == _Kind.LEVEL
        is_own = self.slots[is_level, None] == np.arange(width)
        return np.where(is_own, self.parameters[is_level, None], np.nan)

    def state(self) -> dict[str, np.ndarray]:
        keys = "slots", "kinds", "parameters", "means", "scales"
        return {key: getattr(self, key) for key in keys}

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> Self:
        return cls(**state)


def _is_category(column: Column) -> bool:
    return type_of(column).is_nominal and not type_of(column).is_two_valued


def _features(
    column: Column, slot: int, values: np.ndarray, most_levels: int
) -> Iterator[tuple[int, _Kind, float]]:
    is_missing = np.isnan(values[:, slot])
    present = values[~is_missing, slot : slot + width_of(column)]
    if _is_category(column):
        codes, counts = np.unique(present, return_counts=True)
        for code in codes[_commonest(counts, most_levels)]:
            yield slot, _Kind.LEVEL, code
    elif type_of(column).is_multivalued:
        yield slot, _Kind.NUMBER, 0
        words = present[:, 1:].astype(np.int64)
        per_bit = [((words >> bit) & 1).sum(axis=0) for bit in range(LABELS_PER_SLOT)]
        for label in _commonest(np.transpose(per_bit).ravel(), most_levels):
            yield slot + 1 + label // LABELS_PER_SLOT, _Kind.LABEL, label % LABELS_PER_SLOT
    elif type_of(column).is_periodic:
        yield slot, _Kind.SINE, column.period or 1
        yield slot, _Kind.COSINE, column.period or 1
    elif type_of(column).is_two_valued:
        yield slot, _Kind.FLAG, 0
    elif not column.text_slots:
        yield slot, _Kind.LOG if type_of(column).is_logarithmic else _Kind.NUMBER, 0
    if is_missing.any():
        yield slot, _Kind.MISSING, 0


def _commonest(counts: np.ndarray, most: int) -> np.ndarray:
    order = np.argsort(-counts, kind="stable")[:most]
    return np.sort(order[counts[order] > 0])


def _read(slots: np.ndarray, kind: _Kind, parameter: Any) -> np.ndarray:
    """Features before centring. NaN is missing."""
    match kind:
        case _Kind.LOG:
            return np.log(np.where(slots > 0, slots, np.nan))
        case _Kind.SINE:
            return np.sin(2 * np.pi * slots / parameter)
        case _Kind.COSINE:
            return np.cos(2 * np.pi * slots / parameter)
        case _Kind.FLAG:  # a third value, unseen in fitting, is neither
            return np.where(slots <= 1, slots, np.nan)
        case _Kind.LEVEL:
            return slots == parameter
        case _Kind.LABEL:
            return np.floor(slots / 2.0**parameter) % 2
        case _Kind.MISSING:
            return np.isnan(slots)
    return slots


def _moments(feature: np.ndarray, kind: _Kind) -> tuple[float, float]:
    present = feature[np.isfinite(feature)].astype(np.float64)
    if not len(present) or present.min() == present.max():
        return (present[0] if len(present) else 0.0), 1.0
    if kind in (_Kind.NUMBER, _Kind.LOG):
        size = np.abs(present).max()  # squares of the numbers themselves could overflow
        return (present / size).mean() * size, (present / size).std() * size
    return present.mean(), np.sqrt(0.5) if kind in (_Kind.SINE, _Kind.COSINE) else 0.5
