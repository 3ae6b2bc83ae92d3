"""Gower's distance between encoded rows: the one entry point for every caller."""

import numpy as np

from simnet_dist.compute.tiling import spans
from simnet_dist.distance.cpu import Packer
from simnet_dist.distance.custom import OwnFunction
from simnet_dist.distance.layout import lay_out, lay_out_rows
from simnet_dist.distance.prepared import PreparedRows
from simnet_dist.table.schema import Schema

_PAIRS_AT_ONCE = 8192


class Metric:
    """The distance that a fitted schema defines. It holds no levels unless a function needs them.

    A pair's distance has the same bits from every method, in either order and in any batch.
    `query_schema` is the schema of new rows, whose unseen labels a user's function must be shown.
    With `missing_as_level`, a missing category is a level of its own, which matches itself.
    """

    def __init__(
        self, schema: Schema, query_schema: Schema | None = None, *, missing_as_level: bool = False
    ) -> None:
        decoding = query_schema or schema
        self.width = schema.width
        # False when a user's function of whole rows replaces the mean of the columns.
        self.is_additive = schema.similarity is None
        self.skips_missing = self.is_additive and schema.gaps == "skip"
        self._first_slots = np.array(schema.offsets[:-1], np.int64)
        self._weights = np.array([column.weight for column in schema.inputs], np.float64)
        self._by_column = self.layout = lay_out(
            schema, decoding, missing_as_level and self.is_additive
        )
        if not self.is_additive:
            self.layout = lay_out_rows(OwnFunction.for_rows(decoding, schema.similarity))
        self._prepare = Packer(self.layout)

    def prepare(self, b: np.ndarray, numbers: np.ndarray | None = None) -> PreparedRows:
        """One side, to compare many rows with. Searches give its `numbers`, or else positions."""
        return self._prepare(self.rows(b), numbers)

    def pairwise(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """float32 (len(a), len(b)), with NaN where nothing is comparable."""
        return self.prepare(b).distances(self.rows(a))

    def paired(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """float32: the distance of a[i] to b[i]. A single row on one side serves for all."""
        a, b = np.broadcast_arrays(self.rows(a), self.rows(b))
        distances = np.empty(len(a), np.float32)
        for part in spans(len(a), _PAIRS_AT_ONCE):
            distance_sum, weight_sum = (u.sum(axis=0) for u in self.layout.units(a[part], b[part]))
            with np.errstate(invalid="ignore"):
                distances[part] = distance_sum.astype(np.float32) / weight_sum.astype(np.float32)
        return distances

    def parts(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's distance and weight for aligned rows; both are 0 where it is skipped.

        Unless `is_additive`, they describe the columns but do not add up to the distance.
        """
        units, used = self._by_column.units(*np.broadcast_arrays(self.rows(a), self.rows(b)))
        shares = used.T / np.maximum(self._by_column.weights, 1)
        return units.T / np.maximum(used.T, 1), shares * self._weights

    def coverage(self, a: np.ndarray) -> np.ndarray:
        """The share of the column weight that each row has values for."""
        return self.weight_share(self.presence(a))

    def presence(self, a: np.ndarray) -> np.ndarray:
        """(rows, inputs): where there is a value. Absence and an empty set are values."""
        return ~np.isnan(self.rows(a)[:, self._first_slots])

    def weight_share(self, is_counted: np.ndarray) -> np.ndarray:
        """The share of the column weight that each row of a (rows, inputs) mask marks."""
        weights = self._by_column.weights
        return is_counted @ weights / max(weights.sum(), 1)

    def slot_weights(self) -> np.ndarray:
        """For each slot of an encoded row, the weight of the input that starts there, or else 0."""
        weights = np.zeros(self.width)
        weights[self._first_slots] = self._by_column.weights
        return weights

    def rows(self, values: np.ndarray) -> np.ndarray:
        """Encoded rows as every method sees them, so that NaN marks just what counts as missing."""
        rows = np.asarray(values, np.float64)
        if rows.ndim != 2 or rows.shape[1] != self.width:
            raise ValueError(f"encoded rows must have shape (n, {self.width}), not {rows.shape}")
        return self.layout.with_missing_levels(rows)
