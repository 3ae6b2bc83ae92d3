"""The column distances that are computed outside the kernel: sets, text and users' functions."""

import re
import unicodedata
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numba.extending import intrinsic
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from simnet_dist.compute.jit import kernel
from simnet_dist.errors import InputError, quote
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema, resolve_function

_PAIRS_PER_CALL = 2**17
_ROUNDING = 1e-6

_ACCENTS = re.compile("[\u0300-\u036f]")  # other scripts' combining marks are letters
_STROKED = str.maketrans("øłđħŧ\u0131", "oldhti")
_MULTIPLIERS = np.uint32(0x9E3779B1) ** np.arange(1, 7, dtype=np.uint32)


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
        from simnet_dist.table.encoding import decode  # only these metrics need pandas on a worker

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
class SetColumn:
    """Compares sets of labels. Two empty sets are skipped, as in an asymmetric binary column."""

    slots: slice

    def paired(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        (sizes_a, bits_a), (sizes_b, bits_b) = self._split(a), self._split(b)
        shared = np.unpackbits((bits_a & bits_b).view(np.uint8), axis=1).sum(axis=1)
        union = sizes_a + sizes_b - shared
        with np.errstate(invalid="ignore"):
            return (union - shared) / union

    def pairwise(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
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


def fold(text: str) -> str:
    """Remove case and accents from a text."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare.translate(_STROKED))


def abridge(text: str, size: int) -> str:
    """Shorten a text to about `size` of its characters, in their order.

    Each is chosen by a hash of its neighbours, so texts that share passages keep the same ones,
    wherever those stand. A checksum at the end keeps different texts apart.
    """
    if len(text) <= size:
        return text
    content = text.encode("utf-32-le")
    codes = np.frombuffer(content, np.uint32)
    places = np.unique(np.convolve(codes, _MULTIPLIERS, "same"), return_index=True)[1][:size]
    return codes[np.sort(places)].tobytes().decode("utf-32-le") + f"{zlib.crc32(content):08x}"


@dataclass(frozen=True, eq=False)
class TextColumn:
    """Levenshtein's distance over the longer length. A slot holds a position in `levels`.

    A pair takes time by the product of its lengths, so texts may be abridged to the `longest`.
    """

    levels: Sequence[str]
    slot: int
    longest: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.levels, self.slot, self.longest)

    def paired(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        codes_a, codes_b = a[:, self.slot], b[:, self.slot]
        distances = np.minimum(np.abs(codes_a - codes_b), 1)
        if (differs := distances > 0).any():
            (ours, our_sizes), (theirs, sizes) = (
                self._texts(c[differs]) for c in (codes_a, codes_b)
            )
            edits = process.cpdist(ours, theirs, scorer=Levenshtein.distance)
            distances[differs] = edits / np.maximum(our_sizes, sizes)
        return distances

    def pairwise(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Compare all rows of a with all of b, each pair of distinct values once."""
        (in_a, back_a), (in_b, back_b) = (
            np.unique(rows[:, self.slot], return_inverse=True) for rows in (a, b)
        )
        distances = np.full((len(in_a), len(in_b)), np.nan)  # NaN sorts last
        (ours, our_sizes), (theirs, sizes) = (self._texts(c[~np.isnan(c)]) for c in (in_a, in_b))
        if ours and theirs:
            edits = process.cdist(ours, theirs, scorer=Levenshtein.distance)
            longer = np.maximum(our_sizes[:, None], sizes)
            np.divide(edits, longer, out=distances[: len(ours), : len(theirs)])
        return distances.take(back_b, axis=1).take(back_a, axis=0)

    @cached_property
    def _folded(self) -> tuple[np.ndarray, np.ndarray]:
        """The folded levels, filled in as they are met. A size of 0 marks one not yet met."""
        return np.empty(len(self.levels), object), np.zeros(len(self.levels), np.int32)

    def _texts(self, codes: np.ndarray) -> tuple[list[str], np.ndarray]:
        (texts, sizes), codes = self._folded, codes.astype(np.int64)
        if len(new := np.unique(codes[sizes[codes] == 0])):
            folded = [fold(self.levels[code]) for code in new.tolist()]
            if self.longest:
                folded = [abridge(text, self.longest) for text in folded]
            texts[new] = folded
            sizes[new] = [len(text) or 1 for text in folded]
        return texts[codes].tolist(), sizes[codes]
