"""Exact searches by an inverted index of words, which skip the rows that share too few rare ones.

A pair's score is the mean cosine of its `words` columns, by their weights. A low score alone puts
a pair far apart, so a neighbour to beat says what score any nearer row needs. Only the rows that
reach it are compared in full. Where that rules out little, a query is compared with every row.
"""

import copy
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy

from simnet_dist.compute.tasks import spans
from simnet_dist.distance import cpu
from simnet_dist.distance.columns import WordColumn
from simnet_dist.distance.cosines import paired_cosines
from simnet_dist.distance.layout import NO_NEIGHBOR, NUMBER_BITS, PreparedRows, split_keys
from simnet_dist.distance.metric import Metric, mean_of
from simnet_dist.distance.pruned import Found, keys_of, nearest_first, ranks_of
from simnet_dist.table.words import place_finder, totals

SEGMENT_ROWS = 2**15  # whose scores stay in the processor's cache
_LEAST_SHARE = 0.25  # of the weight; with less, a low score says little
_SHARE_TO_BEAT_TREE = 0.5
_ROUNDING = 1e-4  # of a score, which is summed in float32
_MOST_GUESSED = 128  # neighbours; for more, keeping guesses in order takes longer than brute force
_PAIRS_AT_ONCE = 2**15
_CELLS_AT_ONCE = 2**19
_QUERIES_AT_ONCE = 8192
_BRUTE_FORCE_SHARE = 128  # it compares so many rows in the time that one candidate takes


def word_columns(metric: Metric) -> dict[int, WordColumn]:
    """The metric's comparers of words by input, or none if they weigh too little to search by."""
    layout = metric.layout
    found = {index: c for index, c in layout.elsewhere.items() if isinstance(c, WordColumn)}
    share = _SHARE_TO_BEAT_TREE if len(layout.axes) else _LEAST_SHARE
    return found if layout.weights[list(found)].sum() >= share * layout.weights.sum() else {}


class _Vectors(NamedTuple):
    """Encoded rows, and their `Rarity.vectors` in each column of words."""

    values: np.ndarray
    by_input: dict[int, "scipy.sparse.csr_array"]

    @classmethod
    def of(cls, metric: Metric, values: np.ndarray) -> Self:
        found = {index: column.symbols(values) for index, column in word_columns(metric).items()}
        return cls(values, {index: distinct[back] for index, (distinct, back) in found.items()})


class WordRows:
    """One or more rows in inverted indexes, to search as `PrunedRows`. Threads may share them."""

    def __init__(self, metric: Metric, values: np.ndarray) -> None:
        self.metric = metric
        self._segments = [
            _Segment(metric, values[part], part.start) for part in spans(len(values), SEGMENT_ROWS)
        ]

    def with_metric(self, metric: Metric) -> Self:
        twin = copy.copy(self)
        twin.metric = metric
        return twin

    def places(self, keys: np.ndarray) -> np.ndarray:
        return keys & 2**NUMBER_BITS - 1

    def order(self, queries: np.ndarray, are_own: bool) -> np.ndarray:
        return np.arange(len(queries))

    def search(
        self,
        a: np.ndarray,
        k: int | None,
        limits: np.ndarray | int = NO_NEIGHBOR,
        own: np.ndarray | None = None,
        undefined: float = np.nan,
    ) -> Found:
        limits, own = np.full(len(a), limits), np.full(len(a), -1) if own is None else own
        parts = [np.empty((2, 0), np.int64)]
        for part in spans(len(a), _QUERIES_AT_ONCE):
            queries = _Queries(self.metric, a[part], k, limits[part], own[part], undefined)
            for segment in self._segments:
                queries.visit(segment)
            parts.append(np.array([part.start + queries.places, queries.keys]))
        places, keys = np.hstack(parts)
        return Found(places, keys)

    def nearest(self, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distances, numbers = split_keys(self.search(a, 1, undefined=1.0).keys)
        return numbers, distances


def search_blocks(
    metric: Metric,
    blocks: Iterable[tuple[np.ndarray, int]],
    a: np.ndarray,
    k: int | None,
    limit: int,
    own: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """As `WordRows.search`, but index each block of rows, given with its first number, in turn."""
    own = np.full(len(a), -1) if own is None else own
    queries = _Queries(metric, a, k, np.full(len(a), limit), own, np.nan)
    for values, first in blocks:
        queries.visit(_Segment(metric, values, first))
    return queries.places, queries.keys


class _Segment:
    """Consecutive rows, with the postings of their features."""

    def __init__(self, metric: Metric, values: np.ndarray, first: int) -> None:
        self.rows, self.first, self.n_rows = _Vectors.of(metric, values), first, len(values)
        self.has_missing = np.logical_not(metric.presence(values).all(axis=0))
        weights = {index: metric.layout.weights[index] for index in self.rows.by_input}
        self._shares = {index: weight / sum(weights.values()) for index, weight in weights.items()}
        self._finders, counts = {}, []
        for index, vectors in self.rows.by_input.items():
            features, hashes = pd.factorize(vectors.indices)
            counts.append(np.bincount(features, minlength=len(hashes) + 1))
            self._finders[index] = place_finder(hashes), len(hashes) + 1
        n_having = np.concatenate(counts)
        order = np.argsort(n_having, kind="stable")
        self._ranks = np.argsort(order).astype(np.int32)
        self._is_held = n_having[order] > 0
        self._tiers = np.log2(n_having[order].clip(1)).astype(np.int32)
        joined = self._joined(self.rows)
        self._vectors, self._postings = _arrays(joined), _arrays(joined.T.tocsr())
        by_tier = (joined.data**2, self._tiers[joined.indices], joined.indptr)
        squares = scipy.sparse.csr_array(by_tier, (self.n_rows, self._tiers[-1] + 1)).toarray()
        self._tails = np.ascontiguousarray(np.sqrt(squares[:, ::-1].cumsum(axis=1))[:, ::-1].T)
        self._prepared: tuple[Metric, PreparedRows] | None = None

    def _joined(self, rows: _Vectors) -> "scipy.sparse.csr_array":
        """Join each row's vectors into one, whose dot products are scores."""
        blocks = []
        for index, vectors in rows.by_input.items():
            places, n_features = self._finders[index]
            scales = (self._shares[index] / totals(vectors).clip(1)).astype(np.float32)
            values = np.sqrt(
                vectors.data.astype(np.float32) * scales.repeat(np.diff(vectors.indptr))
            )
            arrays = values, places(vectors.indices), vectors.indptr
            blocks.append(scipy.sparse.csr_array(arrays, (len(scales), n_features)))
        joined = scipy.sparse.hstack(blocks, "csr") if len(blocks) > 1 else blocks[0]
        arrays = joined.data, self._ranks[joined.indices], joined.indptr.copy()
        return scipy.sparse.csr_array(arrays, joined.shape)

    def queries(self, rows: _Vectors) -> "scipy.sparse.csr_array":
        """Put queries in this segment's terms: only its features, the rarest first."""
        joined = self._joined(rows)
        joined.data *= self._is_held[joined.indices]
        joined.eliminate_zeros()
        joined.sort_indices()
        return joined

    def guess(self, queries: "scipy.sparse.csr_array", k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return places among the queries, each with up to `k` rows of high score."""
        rows = np.full((queries.shape[0], k), -1, np.int32)
        budget = self.n_rows // 32 + 16 * k
        cpu.guess(_arrays(queries), self._vectors, self._postings, budget, 2 * k + 8, rows)
        return (rows >= 0).nonzero()[0], rows[rows >= 0]

    def reaching(
        self, queries: "scipy.sparse.csr_array", needed: np.ndarray, k: int, counts: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield places among the queries, and the rows that have the `needed` score. Count them."""
        most, first = self.n_rows // _BRUTE_FORCE_SHARE + 4 * k + 8, 0
        found = np.empty(_PAIRS_AT_ONCE + most, np.int32)
        index = self._vectors, self._postings, self._tiers, self._tails
        while first < len(needed):
            stop = cpu.reaching(_arrays(queries), *index, needed, most, counts, found, first)
            places = np.repeat(np.arange(first, stop), counts[first:stop].clip(0))
            yield places, found[: len(places)]
            first = stop

    def prepared(self, metric: Metric) -> PreparedRows:
        """The rows packed for brute force. Another metric may know other new texts."""
        if (held := self._prepared) is None or held[0] is not metric:
            numbers = self.first + np.arange(self.n_rows)
            held = self._prepared = metric, metric.prepare(self.rows.values, numbers)
        return held[1]


def _arrays(matrix: "scipy.sparse.csr_array") -> cpu.Matrix:
    starts, indices = (np.asarray(part, np.int32) for part in (matrix.indptr, matrix.indices))
    return starts, indices, matrix.data


class _Queries:
    """Some queries, and the `places` and `keys` of the pairs that they have found so far."""

    def __init__(
        self,
        metric: Metric,
        values: np.ndarray,
        k: int | None,
        limits: np.ndarray,
        own: np.ndarray,
        undefined: float,
    ) -> None:
        self._metric, self._rows = metric, _Vectors.of(metric, values)
        self._k, self._limits, self._own, self._undefined = k, limits.copy(), own, undefined
        self.places, self.keys = np.empty((2, 0), np.int64)

    def visit(self, segment: _Segment) -> None:
        queries, k = segment.queries(self._rows), self._k or 0
        lacking = np.flatnonzero(np.bincount(self.places, minlength=len(self._limits)) < k)
        if len(lacking) and k <= _MOST_GUESSED:
            at, rows = segment.guess(queries[lacking], k + 1)  # one may be the query itself
            self._tighten(*self._best([self._exact(segment, lacking[at], rows)]))
        counts, found = np.empty(len(self._limits), np.int64), [(self.places, self.keys)]
        for pairs in segment.reaching(queries, self._needed(segment), k, counts):
            found.append(self._best([self._exact(segment, *pairs)]))
        found += self._brute_force(segment, np.flatnonzero(counts == cpu.TOO_MANY))
        self.places, self.keys = self._best(found)
        self._tighten(self.places, self.keys)

    def _needed(self, segment: _Segment) -> np.ndarray:
        """The least score with which a row of the segment can be within each query's limit."""
        layout, inputs = self._metric.layout, list(self._rows.by_input)
        weights, farthest = (
            layout.weights[inputs],
            np.nan_to_num(split_keys(self._limits)[0], nan=1),
        )
        # What a column adds to the distance with a cosine of 0 is less if a cell may be missing.
        if_missing = [layout.missing[i].units if i in layout.missing else 0 for i in inputs]
        may_lack = (
            ~self._metric.presence(self._rows.values)[:, inputs] | segment.has_missing[inputs]
        )
        unrelated = np.where(may_lack, if_missing, weights).sum(axis=1)
        return (
            unrelated - farthest.astype(float) * layout.weights.sum()
        ) / weights.sum() - _ROUNDING

    def _exact(
        self, segment: _Segment, places: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        metric, keys = self._metric, np.empty(len(places), np.int64)
        for part in spans(len(places), max(1, _CELLS_AT_ONCE // metric.width)):
            ours, theirs, known = places[part], rows[part], {}
            a, b = metric.rows(self._rows.values[ours]), metric.rows(segment.rows.values[theirs])
            for index, column in word_columns(metric).items():
                vectors = self._rows.by_input[index], segment.rows.by_input[index]
                known[index] = column.distances(paired_cosines(*vectors, ours, theirs), a, b)
            distances = mean_of(*metric.layout.units(a, b, known))
            distances[np.isnan(distances)] = self._undefined
            numbers = segment.first + theirs.astype(np.int64)
            is_found = (distances == distances) & (numbers != self._own[ours])
            keys[part] = np.where(is_found, keys_of(distances, numbers), NO_NEIGHBOR)
        return places, keys

    def _brute_force(
        self, segment: _Segment, places: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if not len(places):
            return
        prepared, values = segment.prepared(self._metric), self._rows.values
        if self._k:
            keys = np.repeat(self._limits[places, None], self._k, axis=1)
            prepared.top_k(values[places], keys, own=self._own[places], undefined=self._undefined)
            yield places.repeat(self._k), keys.ravel()
            return
        numbers = segment.first + np.arange(segment.n_rows)
        for part in spans(len(places), max(1, _CELLS_AT_ONCE // segment.n_rows)):
            at = places[part]
            distances = prepared.distances(values[at], undefined=self._undefined)
            keys = keys_of(distances, numbers)
            is_found = (distances == distances) & (keys < self._limits[at, None])
            is_found &= numbers != self._own[at, None]
            yield at[is_found.nonzero()[0]], keys[is_found]

    def _best(self, found: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
        """Keep each query's nearest pairs within its limit, in order."""
        places, keys = map(np.concatenate, zip(*found, strict=True))
        kept = np.flatnonzero(keys < self._limits[places])
        kept = kept[nearest_first(places[kept], keys[kept], self._k)]
        return places[kept], keys[kept]

    def _tighten(self, places: np.ndarray, keys: np.ndarray) -> None:
        """Lower the limit of each query that has all its neighbours, to just beyond the last."""
        if self._k:
            is_last = ranks_of(places) == self._k - 1
            self._limits[places[is_last]] = keys[is_last] + 1
