"""Gower's distance between encoded rows: the one entry point for every caller."""

import uuid
from collections.abc import Iterator
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from simnet_dist.compute.devices import ON_THE_CPU, current_device
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.columns import OwnFunction
from simnet_dist.distance.cpu import Packer
from simnet_dist.distance.cuda.plan import EitherDevice, Planner
from simnet_dist.distance.layout import PreparedRows, lay_out, lay_out_rows
from simnet_dist.errors import InputError, quote
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.table.schema import Schema

_PAIRS_AT_ONCE = 8192


class Metric:
    """The distance that a fitted schema defines. It holds levels only for text or a function.

    A pair's distance has the same bits from every method, in either order, in any batch and on
    any device. Rows are prepared on the device of the task that asks.
    `query_schema` is the schema of new rows, whose unseen labels those two must be shown.
    With `missing_as_level`, a missing category is a level of its own, which matches itself.
    """

    def __init__(
        self, schema: Schema, query_schema: Schema | None = None, *, missing_as_level: bool = False
    ) -> None:
        decoding = query_schema or schema
        self.width = schema.width
        # False when a user's function of whole rows replaces the mean of the columns.
        self.is_additive = schema.similarity is None
        self._first_slots = np.array(schema.offsets[:-1], np.int64)
        self._weights = np.array([column.weight for column in schema.inputs], np.float64)
        self._by_column = self.layout = lay_out(
            schema, decoding, missing_as_level and self.is_additive
        )
        if not self.is_additive:
            self.layout = lay_out_rows(OwnFunction.for_rows(decoding, schema.similarity))
        self._prepare = Packer(self.layout)
        self._not_for_gpus = not_for_gpus(schema)
        self._kept = _Kept(uuid.uuid4().hex)

    def prepare(self, b: np.ndarray, numbers: np.ndarray | None = None) -> PreparedRows:
        """Pack rows for many comparisons. Searches report their `numbers`, or else positions."""
        b = self.rows(b)
        if current_device() == "cpu":
            return self._prepare(b, numbers)
        from simnet_dist.distance.cuda.resident import ResidentRows

        on_gpu = partial(ResidentRows, self._planner, b, numbers)
        return EitherDevice(partial(self._prepare, b, numbers), on_gpu, b.size)

    def prepare_range(self, values: RowArray, rows: slice) -> Iterator[PreparedRows]:
        """Pack these rows of a table, with their numbers, in the pieces that suit the device.

        A GPU keeps them for this metric's later tasks, so `values` must not change.
        """
        if current_device() == "cpu":
            for start in range(rows.start, rows.stop, BLOCK_ROWS):
                block = values.read(start, min(start + BLOCK_ROWS, rows.stop))
                yield self.prepare(block, start + np.arange(len(block)))
            return
        from simnet_dist.distance.cuda.resident import KeptRanges

        yield from self._kept.setdefault(values, KeptRanges(self._planner, values)).pieces(rows)

    @cached_property
    def _planner(self) -> Planner:
        if self._not_for_gpus:
            raise InputError(self._not_for_gpus)
        return Planner(self.layout)

    def pairwise(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return float32 (len(a), len(b)) distances, with NaN where nothing is comparable."""
        return self.prepare(b).distances(self.rows(a))

    def paired(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the float32 distance of a[i] to b[i]. A single row on one side serves for all."""
        a, b = np.broadcast_arrays(self.rows(a), self.rows(b))
        distances = np.empty(len(a), np.float32)
        for part in spans(len(a), _PAIRS_AT_ONCE):
            distances[part] = mean_of(*self.layout.units(a[part], b[part]))
        return distances

    def parts(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's distance and weight for aligned rows; both are 0 if it is skipped.

        Unless `is_additive`, they describe the columns but do not add up to the distance.
        """
        a, b = np.broadcast_arrays(self.rows(a), self.rows(b))
        units, used = self._by_column.units(a, b)
        shares = used.T / np.maximum(self._by_column.weights, 1)
        return units.T / np.maximum(used.T, 1), shares * self._weights

    def coverage(self, a: np.ndarray) -> np.ndarray:
        """Return the share of the column weight that each row has values for."""
        return self.weight_share(self.presence(a))

    def presence(self, a: np.ndarray) -> np.ndarray:
        """Mark the (rows, inputs) that have a value. Absence and an empty set are values."""
        return ~np.isnan(self.rows(a)[:, self._first_slots])

    def weight_share(self, is_counted: np.ndarray) -> np.ndarray:
        """Return the share of the column weight that each row of a (rows, inputs) mask marks."""
        weights = self._by_column.weights
        return is_counted @ weights / max(weights.sum(), 1)

    def slot_weights(self) -> np.ndarray:
        """Return for each slot of a row the weight of the input that starts there, or else 0."""
        weights = np.zeros(self.width)
        weights[self._first_slots] = self._by_column.weights
        return weights

    def rows(self, values: np.ndarray) -> np.ndarray:
        """Check encoded rows, and leave NaN only where a value counts as missing."""
        rows = np.asarray(values, np.float64)
        if rows.ndim != 2 or rows.shape[1] != self.width:
            raise ValueError(f"encoded rows must have shape (n, {self.width}), not {rows.shape}")
        return self.layout.with_missing_levels(rows)


def mean_of(units: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Turn the result of `Layout.units` into float32 distances, rounded as a kernel would."""
    with np.errstate(invalid="ignore"):
        return units.sum(axis=0).astype(np.float32) / weights.sum(axis=0).astype(np.float32)


def not_for_gpus(schema: Schema) -> str | None:
    """Say why a GPU cannot compute this schema's distance, and the remedy; None if it can."""
    if schema.similarity is not None:
        subject, remedy = "The similarity function of whole rows", "Leave it out"
    elif own := [c.name for c in schema.inputs if c.similarity is not None and c.weight]:
        subject = f"The similarity function of column {quote(own[0])}"
        remedy = "Give the column a built-in type"
    elif texts := [c for c in schema.inputs if c.type in ("text", "words") and c.weight]:
        return (
            f"Column {quote(texts[0].name)} is {texts[0].type}, which a GPU cannot compare. Ignore "
            f"it, declare it categorical, or {ON_THE_CPU}."
        )
    else:
        return None
    return f"{subject} is Python code, which cannot run on a GPU. {remedy}, or {ON_THE_CPU}."


class _Kept(dict[RowArray, Any]):
    """What a metric keeps on a GPU. On a worker, the copies of the latest metric share it."""

    def __init__(self, token: str) -> None:
        self._token = token

    def __reduce__(self) -> tuple[Any, ...]:
        return _kept_here, (self._token,)


@lru_cache(maxsize=1)
def _kept_here(token: str) -> _Kept:
    return _Kept(token)
