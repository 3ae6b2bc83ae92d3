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
from simnet_dist.duplicates.records import encoded, field, joined_text, mixed
from simnet_dist.duplicates.spill import as_block
from simnet_dist.table.schema import Schema
from simnet_dist.table.texts import folded
from simnet_dist.table.types import type_of
from simnet_dist.table.words import N_HASHES, Rarity, features, paired_cosines, totals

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
        return cls(
            schema,
            [Counts.of(codes) for codes in as_block(sample["codes"]).T],
            {p: Rarity.fit(field(few, p)) for p in texts if spaces[p] >= _SEVERAL_WORDS},
            Rarity.fit(joined_text(few, [p for p, c in fields if type_of(c).is_text])),
            {place: cells[~np.isnan(cells)] for place, cells in numbers.items()},
            texts,
            texts if len(texts) > 1 else [],
        )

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
        if others := [place for place in range(len(codes)) if place not in self.texts]:
            skipping = tuple(replace(column, expected=None) for column in self.schema.inputs)
            metric, values = encoded(Schema(skipping), records, others)
            found, weights = metric.parts(values[a], values[b])
            distances[others] = np.where(weights > 0, found, np.nan).T
        for place in self.texts:
            ours, theirs = codes[place, a], codes[place, b]
            is_missing = (ours == 0) | (theirs == 0)
            distances[place, is_missing] = np.nan
            if len(differing := np.flatnonzero((ours != theirs) & ~is_missing)):
                found = self._text_distances(records, place, a[differing], b[differing])
                distances[place, differing] = np.maximum(found, ALMOST_EQUAL)
        if self.movable:
            self._mark_moved(records, a, b, distances)
        return distances

    def _text_distances(
        self, records: pa.Table, place: int, a: np.ndarray, b: np.ndarray
    ) -> np.ndarray:
        """Count the edits over the longer length. In cells of several words, the words count."""
        used, a, b = renumbered(len(records), a, b)
        texts = field(records, place).take(used)
        spelt = pc.utf8_slice_codeunits(folded(texts), 0, _LONGEST_SPELT)
        sizes, spelt = pc.utf8_length(spelt).to_numpy(), spelt.to_numpy(zero_copy_only=False)
        longer = np.maximum(sizes[a], sizes[b]).clip(1)
        if place not in self.rarities:
            return process.cpdist(spelt[a], spelt[b], scorer=OSA.distance) / longer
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
        words = {place: features(field(records, place), parts=False) for place in self.texts}
        # A word's value is its field's number. In several fields, it is more than any number.
        whole: sparse.csr_array = sum(
            marks * (len(distances) + place) for place, marks in words.items()
        )
        for place in self.movable:
            own, unlike = words[place], np.flatnonzero(~(distances[place] < _ALIKE))
            is_filled = np.diff(own.indptr) > 0
            unlike = unlike[is_filled[a[unlike]] | is_filled[b[unlike]]]
            arrays = own.indptr, own.indices, whole.indptr, whole.indices
            is_elsewhere = whole.data != len(distances) + place
            for ours, theirs in ((a, b), (b, a)):
                unlike = unlike[_are_within(*arrays, is_elsewhere, ours[unlike], theirs[unlike])]
            distances[place, unlike] = MOVED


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
def _are_within(
    starts: np.ndarray,
    words: np.ndarray,
    other_starts: np.ndarray,
    other_words: np.ndarray,
    is_counted: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
) -> np.ndarray:
    """Say for each pair whether b has all of a's words among its `other_words`."""
    found = np.ones(len(a), np.bool_)
    for pair in range(len(a)):
        at, end = other_starts[b[pair]], other_starts[b[pair] + 1]
        for place in range(starts[a[pair]], starts[a[pair] + 1]):
            while at < end and other_words[at] < words[place]:
                at += 1
            found[pair] = at < end and other_words[at] == words[place] and is_counted[at]
            if not found[pair]:
                break
    return found
