"""Pairs that may be duplicates, without comparing all pairs. This is the one approximate step.

A record is filed under each of its rarest features: words, parts of words, and ranges of numbers.
Records under one feature are ordered by two more of theirs, and each meets the next few. A sketch
of all its features tells which of those it resembles most.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from simnet_dist.compute.jit import kernel, subroutine
from simnet_dist.compute.tasks import spans
from simnet_dist.duplicates.comparison import Comparer
from simnet_dist.duplicates.spill import as_block, as_cells, columns_of

_ALL_MEET = 3000  # each of so few records meets all others
_ALL_KEPT = 300  # and of so few, all pairs are kept
# Each is the least and the most for a record, and then the budget of a whole table.
_KEYS = 8, 48, 2e6
_MEETINGS = 4, 128, 1e8  # under each key
_PARTNERS = 3, 24, 8e5
_BINS = 32, 512, 2e7
_FAINT, _STRONG = 0.05, 0.5  # resemblances that no candidate needs, and that every one has
_MANY_RECORDS, _ENOUGH_WORDS = 200_000, 7  # so many words leave some without a slip
_KEYS_FOR_A_WEAK_PAIR = 3
_RECORDS_AT_ONCE, _PROBED_CELLS = 2**14, 2**17
_LEAD_SHIFT = np.uint64(33)


@dataclass(frozen=True)
class Search:
    """How hard to look. Small tables get more effort for each record."""

    n_keys: int
    window: int
    n_partners: int
    n_bins: int
    n_records: int
    uses_parts: bool  # of words

    @classmethod
    def of(cls, n_records: int, comparer: Comparer, sample: pa.Table) -> Self:
        def afforded(limits: tuple[int, int, float], cost: float) -> int:
            return int(np.clip(limits[2] / cost, *limits[:2]))

        few = sample[: int(np.clip(_PROBED_CELLS // len(comparer.counts), 16, 1024))]
        n_words = comparer.row_vectors(few, parts=False).nnz / len(few)
        uses_parts = n_records < _MANY_RECORDS or n_words < _ENOUGH_WORDS
        n_features = comparer.row_vectors(few, parts=uses_parts).nnz / len(few)
        n_keys = afforded(_KEYS, n_records)
        n_bins = max(min(afforded(_BINS, n_records), int(4 * n_features)), _BINS[0])
        window, n_partners = afforded(_MEETINGS, n_records * n_keys), afforded(_PARTNERS, n_records)
        if n_records <= _ALL_MEET:
            n_keys, window, n_partners = 1, n_records, 2 * n_partners
        if len(sample["source"].unique()) > 1:  # then a record has two lists
            n_partners = max(n_partners // 2, _PARTNERS[0])
        n_partners = n_records if n_records <= _ALL_KEPT else n_partners
        return cls(
            n_keys, window, n_partners, 2 ** (n_bins.bit_length() - 1), n_records, uses_parts
        )

    def file(
        self, comparer: Comparer, records: pa.Table, first_id: int, n_parts: int
    ) -> tuple[pa.Table, np.ndarray]:
        """Return a line for each record and partition that has keys of it, and that partition."""
        keys = np.zeros((len(records), self.n_keys), np.uint64)
        sketches = np.zeros((len(records), 2, self.n_bins), np.uint8)
        for span in spans(len(records), _RECORDS_AT_ONCE):
            vectors = comparer.row_vectors(records[span], parts=self.uses_parts)
            # SciPy chooses 32 or 64 bits, and each would be compiled.
            starts, features = (np.asarray(a, np.int64) for a in (vectors.indptr, vectors.indices))
            _sketch(starts, features, vectors.data, keys[span], sketches[span])
        if self.n_records <= _ALL_MEET:
            keys[:] = 1
        rows, keys = keys.nonzero()[0], keys[keys > 0]
        lines = rows * n_parts + (keys >> _LEAD_SHIFT).astype(np.int64) % n_parts
        order = np.argsort(lines, kind="stable")
        firsts = np.flatnonzero(np.diff(lines[order], prepend=-1))
        rows, parts = np.divmod(lines[order[firsts]], n_parts)
        offsets = np.append(firsts, len(keys)).astype(np.int32)
        filed = {
            "id": first_id + rows,
            "source": records["source"].to_numpy()[rows],
            "keys": pa.ListArray.from_arrays(offsets, keys[order]),
            "sketch": as_cells(sketches.reshape(len(sketches), 2 * self.n_bins)[rows]),
        }
        return pa.table(filed), parts

    def pairs(self, filed: pa.Table) -> pa.Table:
        """Find each record's best partners, in its own source and in the others."""
        (ids, sources), lists = columns_of(filed, "id", "source"), filed["keys"].combine_chunks()
        keys, lines = lists.flatten().to_numpy(), lists.value_parent_indices().to_numpy()
        order = np.argsort(keys)
        n_lists = 1 + (len(np.unique(sources)) > 1)
        least = -1.0 if self.n_records <= _ALL_KEPT else _FAINT
        likeness = np.full((len(filed), n_lists, self.n_partners), least, np.float32)
        partners = np.full(likeness.shape, -1, np.int32)
        sketches = as_block(filed["sketch"]).reshape(len(filed), 2, self.n_bins)
        leads = keys[order] >> _LEAD_SHIFT
        _meet(leads, lines[order], sketches.copy(), sources.copy(), self.window, likeness, partners)
        is_found = partners >= 0
        a, b, found = ids[is_found.nonzero()[0]], ids[partners[is_found]], likeness[is_found]
        weak, most = found[found < _STRONG], len(keys) // _KEYS_FOR_A_WEAK_PAIR
        if self.n_records >= _MANY_RECORDS and 0 < most < len(weak):
            is_kept = found >= np.partition(weak, -most)[-most]
            a, b, found = a[is_kept], b[is_kept], found[is_kept]
        return each_once(
            pa.table({"a": np.minimum(a, b), "b": np.maximum(a, b), "likeness": found})
        )


def each_once(pairs: pa.Table) -> pa.Table:
    """Sort pairs and drop repeats."""
    a, b = columns_of(pairs, "a", "b")
    keys = a << 32 | b
    order = np.argsort(keys)
    return pairs.take(order[np.diff(keys[order], prepend=-1) != 0])


@subroutine()
def _scrambled(number: int) -> np.uint64:
    bits = np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    return (bits ^ bits >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)


@kernel()
def _sketch(
    starts: np.ndarray,
    features: np.ndarray,
    weights: np.ndarray,
    keys: np.ndarray,
    sketches: np.ndarray,
) -> None:
    """Fill each record's keys, and its sketch: a tag and a weight of one feature in each bin."""
    n_bins, n_keys = sketches.shape[2], keys.shape[1]
    priorities, rarest = np.empty(n_bins), np.empty(2 * n_keys, np.int64)
    for row in range(len(keys)):
        priorities[:], rarest[:] = 0, 0
        for place in range(starts[row], starts[row + 1]):
            feature, weight = features[place], weights[place]
            bits = _scrambled(feature)
            at, draw = np.int64(bits >> np.uint64(54)) & n_bins - 1, bits >> np.uint64(20)
            priority = weight / ((np.int64(draw) & 0xFFFF) + 1.0)
            if priority > priorities[at]:
                priorities[at] = priority
                sketches[row, 0, at] = bits >> np.uint64(44)
                sketches[row, 1, at] = min(2 * np.sqrt(weight), 255)
            rank, at = np.int64(weight) << 31 | feature, len(rarest) - 1
            if rank > rarest[at]:
                while at and rank > rarest[at - 1]:
                    rarest[at], at = rarest[at - 1], at - 1
                rarest[at] = rank
        for key in range(n_keys):
            if rarest[key]:
                lead, first, second = rarest[key] & 2**31 - 1, np.uint64(0), np.uint64(0)
                for rank in rarest[: min(len(rarest), 24)]:
                    if rank and rank != rarest[key]:
                        bits = _scrambled(rank & 2**31 - 1 | lead << 31)
                        first, second = max(first, bits), max(second, min(first, bits))
                rest = (first >> np.uint64(16) & np.uint64(0xFFFF)) << np.uint64(17)
                rest |= second >> np.uint64(16) & np.uint64(0xFFFF)
                keys[row, key] = np.uint64(lead) << _LEAD_SHIFT | rest


@subroutine()
def _overlap(sketches: np.ndarray, a: int, b: int) -> int:
    total = np.int32(0)
    for at in range(sketches.shape[2]):
        product = np.int32(np.int32(sketches[a, 1, at]) * np.int32(sketches[b, 1, at]))
        is_same = sketches[a, 0, at] == sketches[b, 0, at]
        total = np.int32(total + (product if is_same else np.int32(0)))
    return int(total)


@kernel()
def _meet(
    leads: np.ndarray,
    lines: np.ndarray,
    sketches: np.ndarray,
    sources: np.ndarray,
    window: int,
    likeness: np.ndarray,
    partners: np.ndarray,
) -> None:
    """Compare each line with the next `window` of the same lead, and keep its best partners."""
    scales = np.empty(len(sketches), np.float32)
    for line in range(len(scales)):
        scales[line] = 1 / np.sqrt(_overlap(sketches, line, line) + 1)
    last = likeness.shape[2] - 1
    for place in range(len(lines)):
        for later in range(place + 1, min(place + 1 + window, len(lines))):
            if leads[later] != leads[place]:
                break
            a, b = lines[place], lines[later]
            found = np.float32(_overlap(sketches, a, b)) * (scales[a] * scales[b])
            side = int(sources[a] != sources[b])
            for ours, theirs in ((a, b), (b, a)):
                if a == b or found <= likeness[ours, side, last]:
                    continue
                at = 0
                while likeness[ours, side, at] >= found and partners[ours, side, at] != theirs:
                    at += 1
                if partners[ours, side, at] != theirs:
                    for moved in range(last, at, -1):
                        likeness[ours, side, moved] = likeness[ours, side, moved - 1]
                        partners[ours, side, moved] = partners[ours, side, moved - 1]
                    likeness[ours, side, at], partners[ours, side, at] = found, theirs
