"""The column distances that are computed outside the kernel: sets, texts and users' functions."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy
from numba.extending import intrinsic
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from simnet_dist.compute.jit import kernel
from simnet_dist.distance.cosines import paired_cosines
from simnet_dist.errors import InputError, quote
from simnet_dist.store.arrays import BLOCK_ROWS
from simnet_dist.table.column import Column
from simnet_dist.table.encoding import decode
from simnet_dist.table.schema import Schema, resolve_function
from simnet_dist.table.texts import fold, folded, texts_of
from simnet_dist.table.types import type_of
from simnet_dist.table.words import Rarity, place_finder, totals

_PAIRS_PER_CALL = 2**17
_ROUNDING = 1e-6
_SPREADING_WORK, _EDITING_WORK = 16, 64

_FEW_TEXTS = 64  # quicker to split into words than to look up among all levels


class Comparer:
    """A column that the kernel leaves to other code. Distances are float64; NaN is a skip."""

    def paired(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def against(self, b: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Prepare a function that compares any rows with all of these."""
        raise NotImplementedError


@dataclass(frozen=True)
class OwnFunction(Comparer):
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

    def against(self, b: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return partial(self._pairwise, b=b)

    def _pairwise(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        cells, of_a, of_b = self._distinct(a, b)
        (in_a, back_a), (in_b, back_b) = (np.unique(x, return_inverse=True) for x in (of_a, of_b))
        distances = self._distances(cells, np.repeat(in_a, len(in_b)), np.tile(in_b, len(in_a)))
        return distances.reshape(len(in_a), len(in_b))[back_a][:, back_b]

    def _distinct(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the distinct cells in a fixed order, and which each row of a and of b has."""
        cells = np.concatenate([a[:, self.slots], b[:, self.slots]])
        sortable = np.where(np.isnan(cells), np.inf, cells)
        order = np.lexsort(sortable.T)
        is_new = np.ones(len(cells), bool)
        is_new[1:] = (sortable[order[1:]] != sortable[order[:-1]]).any(axis=1)
        which = np.empty(len(cells), np.int64)
        which[order] = np.cumsum(is_new) - 1
        return cells[order[is_new]], which[: len(a)], which[len(a) :]

    def _distances(self, cells: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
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


@dataclass(frozen=True)
class SetColumn(Comparer):
    """Compares sets of labels. Two empty sets are skipped, as in an asymmetric binary column."""

    slots: slice

    def paired(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        (sizes_a, bits_a), (sizes_b, bits_b) = self._split(a), self._split(b)
        shared = np.unpackbits((bits_a & bits_b).view(np.uint8), axis=1).sum(axis=1)
        union = sizes_a + sizes_b - shared
        with np.errstate(invalid="ignore"):
            return (union - shared) / union

    def against(self, b: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return partial(self._pairwise, b=b)

    def _pairwise(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        (sizes_a, bits_a), (sizes_b, bits_b) = self._split(a), self._split(b)
        out = np.zeros((len(a), len(b)))
        _jaccard(sizes_a, bits_a, sizes_b, np.ascontiguousarray(bits_b.T), out)
        return out

    def _split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = values[:, self.slots]
        return cells[:, 0].copy(), np.nan_to_num(cells[:, 1:]).astype(np.uint32, order="C")


@intrinsic
def _count_bits(_: Any, bits: Any) -> Any:
    return bits(bits), lambda _context, builder, _signature, args: builder.ctpop(args[0])


@kernel()
def _jaccard(
    sizes_a: np.ndarray,
    bits_a: np.ndarray,
    sizes_b: np.ndarray,
    bits_b: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(sizes_a)):
        row = out[i]
        for word in range(len(bits_b)):
            ours, theirs = bits_a[i, word], bits_b[word]
            if ours:
                for j in range(len(row)):
                    row[j] += _count_bits(np.int32(ours & theirs[j]))  # type: ignore[call-arg]
        for j in range(len(row)):
            union = sizes_a[i] + sizes_b[j] - row[j]
            row[j] = (union - row[j]) / union


@dataclass(frozen=True, eq=False)
class SymbolColumn(Comparer):
    """A column of text or words, whose cells compiled code can compare as lists of symbols."""

    column: Column
    slots: slice

    @property
    def work(self) -> float:
        """Estimate how many times as long as a kernel's columns `against` takes for a pair."""
        return _SPREADING_WORK

    def symbols(self, rows: np.ndarray) -> tuple["scipy.sparse.csr_array", np.ndarray]:
        """Return the different cells, with a symbol as each index, and which each row has."""
        raise NotImplementedError


def text_comparer(column: Column, named: Column, slots: slice) -> SymbolColumn:
    """Make the comparer of a fitted column of text or words. `named` has new rows' levels too."""
    column, n_fitted = replace(column, levels=named.levels), len(column.levels or ())
    if type_of(column).is_words:
        return WordColumn(column, slots, n_fitted)
    return TextColumn(column, slots)


def _distinct(rows: np.ndarray, slots: slice) -> tuple[np.ndarray, np.ndarray]:
    """Return the different cells of a text column, a missing one last, and which each row has."""
    _, firsts, back = np.unique(rows[:, slots.start], return_index=True, return_inverse=True)
    return rows[firsts, slots], back


@dataclass(frozen=True, eq=False)
class TextColumn(SymbolColumn):
    """Levenshtein's distance over the longer length. A pair takes time by both lengths."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.column, self.slots)

    @property
    def work(self) -> float:
        n_different = BLOCK_ROWS if self.column.text_slots else len(self.column.levels or ())
        return _SPREADING_WORK + _EDITING_WORK * min(n_different / BLOCK_ROWS, 1)

    def symbols(self, rows: np.ndarray) -> tuple["scipy.sparse.csr_array", np.ndarray]:
        cells, back = _distinct(rows, self.slots)
        texts = self._texts(cells[~np.isnan(cells[:, 0])])[0]
        starts = np.cumsum([0, *map(len, texts), *[0] * (len(cells) - len(texts))])
        letters = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<i4")
        arrays = np.ones(len(letters), np.int8), letters, starts
        return scipy.sparse.csr_array(arrays, (len(cells), sys.maxunicode + 1)), back

    def paired(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = a[:, self.slots], b[:, self.slots]
        distances = np.minimum(np.abs(a[:, 0] - b[:, 0]), 1)
        if (differs := distances > 0).any():
            (ours, our_sizes), (theirs, sizes) = (self._texts(c[differs]) for c in (a, b))
            edits = process.cpdist(ours, theirs, scorer=Levenshtein.distance)
            distances[differs] = edits / np.maximum(our_sizes, sizes)
        return distances

    def against(self, b: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Compare all rows of a with all of b, each pair of distinct values once."""
        in_b, back_b = _distinct(b, self.slots)
        theirs, sizes = self._texts(in_b[~np.isnan(in_b[:, 0])])

        def pairwise(a: np.ndarray) -> np.ndarray:
            in_a, back_a = _distinct(a, self.slots)
            distances = np.full((len(in_a), len(in_b)), np.nan)
            ours, our_sizes = self._texts(in_a[~np.isnan(in_a[:, 0])])
            if ours and theirs:
                edits = process.cdist(ours, theirs, scorer=Levenshtein.distance)
                longer = np.maximum(our_sizes[:, None], sizes)
                np.divide(edits, longer, out=distances[: len(ours), : len(theirs)])
            return distances.take(back_b, axis=1).take(back_a, axis=0)

        return pairwise

    @cached_property
    def _folded(self) -> tuple[np.ndarray, np.ndarray]:
        """The folded levels, filled in as they are met. A size of 0 marks one not yet met."""
        n_levels = len(self.column.levels or ())
        return np.empty(n_levels, object), np.zeros(n_levels, np.int32)

    def _texts(self, cells: np.ndarray) -> tuple[list[str], np.ndarray]:
        if self.column.text_slots:
            return _with_sizes(folded(texts_of(self.column, cells)).to_pylist())
        (texts, sizes), codes = self._folded, cells[:, 0].astype(np.int64)
        if len(new := np.unique(codes[sizes[codes] == 0])):
            levels = self.column.levels or ()
            texts[new], sizes[new] = _with_sizes([fold(levels[code]) for code in new.tolist()])
        return texts[codes].tolist(), sizes[codes]


def _with_sizes(texts: list[str]) -> tuple[list[str], np.ndarray]:
    return texts, np.fromiter(map(len, texts), np.int32, len(texts)).clip(1)


@dataclass(frozen=True, eq=False)
class WordColumn(SymbolColumn):
    """1 less the cosine of two texts' `Rarity.vectors`."""

    n_fitted: int  # of the levels; the others are those of new rows

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.column, self.slots, self.n_fitted)

    def symbols(self, rows: np.ndarray) -> tuple["scipy.sparse.csr_array", np.ndarray]:
        cells, back = _distinct(rows, self.slots)
        n_listed = int(cells[:, 0].searchsorted(self.n_fitted)) if self.n_fitted else 0
        if n_listed <= _FEW_TEXTS and "_of_levels" not in vars(self):
            return Rarity.of(self.column).vectors(texts_of(self.column, cells)), back
        found = self._of_levels[cells[:n_listed, 0].astype(np.int64)]
        if n_listed < len(cells):
            others = Rarity.of(self.column).vectors(texts_of(self.column, cells[n_listed:]))
            found = scipy.sparse.vstack([found, others], "csr")
        return found, back

    def paired(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        (ours, of_a), (theirs, of_b) = self.symbols(a), self.symbols(b)
        return self.distances(paired_cosines(ours, theirs, of_a, of_b), a, b)

    def distances(self, cosines: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Turn the cosines of aligned rows into their distances."""
        first = self.slots.start
        return np.where(np.isnan(a[:, first] + b[:, first]), np.nan, 1 - cosines)

    def against(self, b: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        theirs, of_b = self.symbols(b)
        features, hashes = pd.factorize(theirs.indices)
        places, sizes = place_finder(hashes), totals(theirs).clip(1)[of_b]
        # The last row of the postings is empty, and stands for any feature that b lacks.
        marks = np.ones(len(features), np.int32), features.astype(np.int32), theirs.indptr
        postings = scipy.sparse.csr_array(marks, (theirs.shape[0], len(hashes) + 1))[of_b].T.tocsr()
        lists = postings.indptr.astype(np.int64), postings.indices.astype(np.int32)
        sizes[np.isnan(b[:, self.slots.start])] = np.nan

        def pairwise(a: np.ndarray) -> np.ndarray:
            ours, of_a = self.symbols(a)
            ours, found = ours[of_a], np.empty((len(a), len(b)))
            queries = ours.indptr.astype(np.int64), places(ours.indices), ours.data
            _cosine_distances(queries, totals(ours).clip(1), lists, sizes, found)
            found[np.isnan(a[:, self.slots.start])] = np.nan
            return found

        return pairwise

    @cached_property
    def _of_levels(self) -> "scipy.sparse.csr_array":
        fitted = tuple(islice(self.column.levels or (), self.n_fitted))
        return _level_vectors(fitted, Rarity.of(self.column))


@kernel()
def _cosine_distances(
    queries: tuple[np.ndarray, np.ndarray, np.ndarray],
    our_sizes: np.ndarray,
    postings: tuple[np.ndarray, np.ndarray],
    sizes: np.ndarray,
    out: np.ndarray,
) -> None:
    """A sparse product whose result is dense. SciPy builds a sparse one, in four times as long."""
    (starts, features, weights), (firsts, rows) = queries, postings
    shared = np.empty(len(sizes), np.int32)
    for i in range(len(out)):
        shared[:] = 0
        for at in range(starts[i], starts[i + 1]):
            feature, weight = features[at], weights[at]
            for place in range(np.uint64(firsts[feature]), np.uint64(firsts[feature + 1])):
                shared[np.uint32(rows[place])] += weight
        distances, size = out[i], our_sizes[i]
        for j in range(len(sizes)):
            distances[j] = 1 - shared[j] / np.sqrt(size * sizes[j])


@lru_cache(maxsize=4)  # each task, and each batch of new rows, brings a metric of its own
def _level_vectors(levels: Sequence[str], rarity: Rarity) -> "scipy.sparse.csr_array":
    return rarity.vectors(pa.array(levels, pa.large_string()))
