"""How far apart two records are in each field, and as wholes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz import process
from rapidfuzz.distance import OSA
from scipy import sparse

from simnet_dist.compute.jit import kernel
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.cosines import paired_cosines
from simnet_dist.duplicates.records import encoded, field, joined_text, mixed
from simnet_dist.duplicates.spill import as_block
from simnet_dist.table.schema import Schema
from simnet_dist.table.texts import folded
from simnet_dist.table.types import type_of
from simnet_dist.table.words import N_HASHES, Rarity, features, totals

MOVED = -1.0  # in place of a distance: the value stands in another field of the other record
ALMOST_EQUAL = 1e-3  # the least distance of texts that are not equal

# A few rows cannot show how rare a value is, so a varied field is credited with further ones.
_ASSUMED_ROWS = 50
MOST_FEATURES = 1024  # of a whole record
_SEVERAL_WORDS = 0.5  # spaces in a cell, on average, from which a field is compared by its words
_STRANGERS_EDITS = 0.8  # for each character, which is to count as sharing no word
_MOST_SLIPS = 2  # edits, beyond which only their words tell how alike such cells are
_ALIKE = 0.35
_LETTERS_FOR_A_SLIP = 8
_LONGEST_SPELT = 256
_COUNTED_TEXTS = 2**15
_FEW_LEVELS = 32  # whose distances are computed once
_TABLE_SPEEDUP = 8  # of counting the edits of all pairs, over those of listed ones
_CELLS_AT_ONCE = 2**18
_RANGES = (7, 29, 113, 449, 1777)  # into which numbers are cut, so that near ones share some


@dataclass(frozen=True, eq=False)
class Counts:
    """The values that repeat in a sample of one field."""

    codes: np.ndarray
    shares: np.ndarray  # the chance that another record has each, and then any other value
    variety: float  # from 0, where all values repeat, to 1, where none does

    @classmethod
    def of(cls, codes: np.ndarray) -> Self:
        codes, counts = np.unique(codes[codes > 0], return_counts=True)
        variety = (np.count_nonzero(counts == 1) / max(counts.sum(), 1)) ** 2
        others = max(counts.sum() - 1, 1) + _ASSUMED_ROWS * variety
        shares = np.append(counts[counts > 1] - 1, 0.5) / others
        return cls(codes[counts > 1], np.minimum(shares, 1).astype(np.float32), variety)

    def shares_of(self, codes: np.ndarray) -> np.ndarray:
        return self.shares[pd.Index(self.codes).get_indexer(pd.Index(codes))]


@dataclass(frozen=True, eq=False)
class Comparer:
    """What comparing needs to know of the table, from a sample of its records."""

    schema: Schema
    counts: list[Counts]
    rarities: dict[int, Rarity]  # of the fields of several words
    row_rarity: Rarity
    quantiles: dict[int, np.ndarray]  # of the fields that have a scale
    texts: list[int]  # the fields that are text, without a similarity of the user's
    movable: list[int]  # those whose values are sought in other fields
    level_distances: dict[int, tuple[pa.Array, np.ndarray]]  # of the texts that have few levels

    @classmethod
    def fit(cls, schema: Schema, sample: pa.Table) -> Self:
        fields, few = list(enumerate(schema.inputs)), sample[:_COUNTED_TEXTS]
        texts = [p for p, c in fields if type_of(c).is_text and c.similarity is None]
        spaces = {p: pc.mean(pc.count_substring(field(few, p), " ")).as_py() or 0 for p in texts}
        numbers = {
            place: np.sort(as_block(few[str(place)])[:, 0])
            for place, column in fields
            if type_of(column).has_scale or type_of(column).is_measured
        }
        comparer = cls(
            schema,
            [Counts.of(codes) for codes in as_block(sample["codes"]).T],
            {p: Rarity.fit(field(few, p)) for p in texts if spaces[p] >= _SEVERAL_WORDS},
            Rarity.fit(joined_text(few, [p for p, c in fields if type_of(c).is_text])),
            {place: cells[~np.isnan(cells)] for place, cells in numbers.items()},
            texts,
            texts if len(texts) > 1 else [],
            {},
        )
        for place in texts:
            if 0 < (n := len(levels := schema.inputs[place].levels or ())) <= _FEW_LEVELS:
                spelt = pa.array(levels, pa.large_string())
                found = comparer._text_distances(place, spelt, *np.divmod(np.arange(n * n), n))
                comparer.level_distances[place] = spelt, found
        return comparer

    @property
    def others(self) -> list[int]:
        """The fields that are not text."""
        return [p for p, column in enumerate(self.schema.inputs) if not type_of(column).is_text]

    def whole_text(self, records: pa.Table) -> pa.Array:
        return joined_text(records, sorted({*range(len(self.counts))} - {*self.others}))

    def row_vectors(self, records: pa.Table, *, parts: bool = True) -> sparse.csr_array:
        """Weigh each record's words and parts of words, its other values, and their ranges."""
        vectors = self.row_rarity.vectors(self.whole_text(records), parts=parts, most=MOST_FEATURES)
        if not self.others:
            return vectors
        codes, rows, hashes, shares = as_block(records["codes"]), [], [], []
        for place in self.others:
            present = np.flatnonzero(codes[:, place])
            own = self.counts[place].shares_of(codes[present, place])
            ranges = [(codes[present, place], own)]
            if len(known := self.quantiles.get(place, ())):
                ranks = np.searchsorted(known, as_block(records[str(place)])[present, 0])
                ranges += [(ranks * n // len(known), np.maximum(own, 1 / n)) for n in _RANGES]
            for level, (cells, share) in enumerate(ranges):
                rows.append(present)
                hashes.append(mixed(mixed(cells + 1) + np.uint64(8 * place + level)) % N_HASHES)
                shares.append(share)
        weights = (16 * (1 - np.log(np.concatenate(shares))) ** 2).astype(np.int32)
        places = np.concatenate(rows), np.concatenate(hashes).astype(np.int32)
        return vectors + sparse.csr_array((weights, places), vectors.shape)

    def shares(self, records: pa.Table, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return for (fields, pairs) the commoner value's share of the records."""
        codes = as_block(records["codes"]).T
        shares = np.array([c.shares_of(cells) for c, cells in zip(self.counts, codes, strict=True)])
        return np.maximum(shares[:, a], shares[:, b])

    def distances(self, records: pa.Table, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return (fields, pairs) distances: MOVED, from 0 to 1, or NaN where a value is missing."""
        codes = np.ascontiguousarray(as_block(records["codes"]).T)
        distances = np.zeros((len(codes), len(a)), np.float32)
        others = sorted({*range(len(codes))} - {*self.texts})
        skipping = Schema(
            tuple(replace(c, expected=None) if c.expected else c for c in self.schema.inputs)
        )
        for some in spans(len(others), max(_CELLS_AT_ONCE // max(len(a), 1), 16)):
            metric, values = encoded(skipping, records, others[some])
            found, weights = metric.parts(values[a], values[b])
            distances[others[some]] = np.where(weights > 0, found, np.nan).T
        for place in self.texts:
            ours, theirs = codes[place].take(a), codes[place].take(b)
            is_missing = (ours == 0) | (theirs == 0)
            distances[place, is_missing] = np.nan
            if len(differing := np.flatnonzero((ours != theirs) & ~is_missing)):
                found = self._field_distances(records, place, a[differing], b[differing])
                distances[place][differing] = np.maximum(found, ALMOST_EQUAL)
        if self.movable:
            self._mark_moved(records, a, b, distances)
        return distances

    def _field_distances(
        self, records: pa.Table, place: int, a: np.ndarray, b: np.ndarray
    ) -> np.ndarray:
        if place in self.level_distances:
            levels, known = self.level_distances[place]
            codes = pc.index_in(field(records, place), levels).fill_null(0).to_numpy()
            return known.take(codes.take(a) * len(levels) + codes.take(b))
        used, a, b = renumbered(len(records), a, b)
        return self._text_distances(place, field(records, place).take(used), a, b)

    def _text_distances(
        self, place: int, texts: pa.Array, a: np.ndarray, b: np.ndarray
    ) -> np.ndarray:
        """Count the edits over the longer length. In cells of several words, the words count."""
        spelt = pc.utf8_slice_codeunits(folded(texts), 0, _LONGEST_SPELT)
        sizes = pc.utf8_length(spelt).to_numpy()
        longer = np.maximum(sizes[a], sizes[b]).clip(1)
        if place not in self.rarities:
            return _edits(spelt, a, b) / longer
        spelt = spelt.to_numpy(zero_copy_only=False)
        # Squared, since different things often share a word or two.
        found = 1 - overlaps(self.rarities[place].vectors(texts), a, b)[0] ** 2
        near = np.flatnonzero((abs(sizes[a] - sizes[b]) <= _MOST_SLIPS) & (longer < _LONGEST_SPELT))
        edits = process.cpdist(
            spelt[a[near]], spelt[b[near]], scorer=OSA.distance, score_cutoff=_MOST_SLIPS
        )
        allowed = np.clip(longer[near] // _LETTERS_FOR_A_SLIP, 1, _MOST_SLIPS)
        slips = np.where(edits <= allowed, edits / longer[near] / _STRANGERS_EDITS, 1)
        found[near] = np.minimum(found[near], slips)
        return found

    def _mark_moved(
        self, records: pa.Table, a: np.ndarray, b: np.ndarray, distances: np.ndarray
    ) -> None:
        """Where a field disagrees, seek each value's words in the other record's other fields."""
        cells = pa.concat_arrays([field(records, place) for place in self.texts])
        cells, n_texts = cells.dictionary_encode(null_encoding="encode"), len(self.texts)
        by_record = cells.indices.to_numpy().reshape(n_texts, -1).T.ravel()
        own = features(cells.dictionary, parts=False)[by_record]
        # A word's value is its field's number. In several fields, it is more than any number.
        numbers = np.tile(n_texts + np.arange(n_texts), len(records)).repeat(np.diff(own.indptr))
        arrays = numbers, own.indices, own.indptr[::n_texts]
        whole = sparse.csr_array(arrays, (len(records), N_HASHES), copy=True)
        whole.sum_duplicates()
        words = tuple(x.astype(np.int64) for x in (own.indptr, own.indices))
        wholes = tuple(x.astype(np.int64) for x in (whole.indptr, whole.indices, whole.data))
        a, b = (np.array(side, np.int64) for side in (a, b))
        for place, text in zip(
            self.movable, np.searchsorted(self.texts, self.movable), strict=True
        ):
            _mark_field(words, wholes, text, n_texts, a, b, distances[place])


def _edits(texts: pa.Array, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    coded = texts.dictionary_encode()
    codes, distinct = coded.indices.to_numpy(), coded.dictionary.to_numpy(zero_copy_only=False)
    if len(distinct) ** 2 <= _TABLE_SPEEDUP * len(a):
        return process.cdist(distinct, distinct, scorer=OSA.distance)[codes[a], codes[b]]
    return process.cpdist(distinct[codes[a]], distinct[codes[b]], scorer=OSA.distance)


def renumbered(n_records: int, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, ...]:
    """List the records that some pairs have, and give the pairs as places in that list."""
    is_used = np.zeros(n_records, bool)
    is_used[a] = is_used[b] = True
    places = is_used.cumsum() - 1
    return np.flatnonzero(is_used), places[a], places[b]


def overlaps(vectors: sparse.csr_array, a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
    """Return the pairs' cosines, and how much of the lighter vector the other one has."""
    cosines, sums = paired_cosines(vectors, vectors, a, b), totals(vectors).clip(1)
    return [cosines, cosines * np.sqrt(sums[a] * sums[b]) / np.minimum(sums[a], sums[b])]


@kernel()
def _mark_field(
    words: tuple[np.ndarray, ...],
    wholes: tuple[np.ndarray, ...],
    text: int,
    n_texts: int,
    a: np.ndarray,
    b: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Mark the pairs in which each record has all of the other's words here in other fields."""
    (starts, own), (firsts, hashes, numbers) = words, wholes
    for pair in range(len(a)):
        if distances[pair] < np.float32(_ALIKE):
            continue
        n_words, n_found = 0, 0
        for ours, theirs in ((a[pair], b[pair]), (b[pair], a[pair])):
            cell, end = ours * n_texts + text, firsts[theirs + 1]
            n_words += starts[cell + 1] - starts[cell]
            for place in range(starts[cell], starts[cell + 1]):
                at, size = firsts[theirs], end - firsts[theirs]
                while size > 1:  # a binary search without branches
                    at += size // 2 * (hashes[at + size // 2] <= own[place])
                    size -= size // 2
                if not size or hashes[at] != own[place] or numbers[at] == n_texts + text:
                    break
                n_found += 1
            if n_found < n_words:
                break
        if 0 < n_words == n_found:
            distances[pair] = MOVED
