"""The tasks of a matching. Their number follows from the table, never from the workers."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from simnet_dist.distance.metric import Metric
from simnet_dist.distance.prepared import new_keys, split_keys
from simnet_dist.distance.pruned import (
    PrunedRows,
    can_prune,
    keys_of,
    limit_of,
    nearest_first,
    ranks_of,
)
from simnet_dist.jobs.matching.auction import assign
from simnet_dist.jobs.matching.sides import CONTROL, TREATED, Sides, run_starts
from simnet_dist.jobs.ties import lots
from simnet_dist.options.jobs import MatchOptions
from simnet_dist.rows.hashing import hash_values
from simnet_dist.rows.rows import Rows

_CONTROL_CELLS = 2**22  # searched at once, with replacement
_SPARE = 8  # distinct controls beyond the wanted ones, among which a tie is drawn
_FEWEST_TO_PRUNE = 4096


class Matches(NamedTuple):
    """By row, and then nearest first. Numbers are those of the table."""

    rows: np.ndarray
    matches: np.ndarray
    distances: np.ndarray

    @classmethod
    def join(cls, parts: list["Matches"], ratio: int, seed: int) -> Self:
        """Each row's `ratio` nearest."""
        empty = (np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))
        rows, matches, distances = map(np.concatenate, zip(empty, *parts, strict=True))
        order = nearest_first(rows, keys_of(distances, lots(seed, rows, matches)), ratio)
        return cls(rows[order], matches[order], distances[order])


@dataclass(frozen=True, eq=False)
class Matcher:
    """A part's treated rows, their matches, and how many controls the group of each row has."""

    sides: Sides
    metric: Metric
    options: MatchOptions
    seed: int
    n_parts: int

    def __call__(self, part: int) -> tuple[Rows, Matches, np.ndarray]:
        sides, options, found = self.sides, self.options, []
        treated = sides.select(partial(self._is_in, part, TREATED))
        n_controls = np.zeros(len(treated), np.int64)
        # An assignment needs all of a group. Otherwise controls can come a stretch at a time.
        for stretch in sides.stretches(_CONTROL_CELLS) if options.replace else [None]:
            is_wanted = partial(self._is_in, part, CONTROL)
            rows = Rows.join([treated, sides.select(is_wanted, stretch and [stretch])])
            rows = sides.sorted_by_group(rows, self.seed)
            for a, b in sides.groups(rows):
                n_controls[treated.numbers.searchsorted(a.numbers)] += len(b)
                if len(b):
                    found.append(self._nearest(a, b) if options.replace else self._assign(a, b))
            found = [Matches.join(found, options.ratio, self.seed)]
        return treated, found[0], n_controls

    def _is_in(self, part: int, side: int, rows: Rows) -> np.ndarray:
        is_on_side = self.sides.masks(rows)[side]
        if not self.options.replace:
            return is_on_side & (self.sides.group_hashes(rows) % self.n_parts == part)
        if side == CONTROL:
            return is_on_side
        return is_on_side & (lots(0, rows.numbers, np.zeros(1)) % self.n_parts == part)

    def _assign(self, a: Rows, b: Rows) -> Matches:
        ratio = min(self.options.ratio, len(b))
        rows, matches, distances = assign(
            self.metric, a.values, b.values, ratio, self.options.farthest
        )
        return Matches(a.numbers[rows], b.numbers[matches], distances)

    def _nearest(self, a: Rows, b: Rows) -> Matches:
        """Identical controls are searched as one, and then take turns by lot."""
        ratio, shuffled = self.options.ratio, lots(self.seed, hash_values(b.values), np.zeros(1))
        order = np.argsort(shuffled, kind="stable")
        starts = run_starts(b.values[order])
        counts, distinct = np.diff(starts, append=len(b)), b.values[order[starts]]
        places, keys = self._search(a.values, distinct, min(ratio + _SPARE, len(distinct)))
        distances, kinds = split_keys(keys)
        lot = lots(self.seed, a.numbers[places], b.numbers[order[starts[kinds]]])
        ranked = nearest_first(places, keys_of(distances, lot), ratio)
        before = counts[kinds[ranked]].cumsum() - counts[kinds[ranked]]
        before -= before[np.arange(len(ranked)) - ranks_of(places[ranked])]
        at = ranked.repeat(np.clip(ratio - before, 0, counts[kinds[ranked]]))
        members = starts[kinds[at]] + (lot[at] + ranks_of(at)) % counts[kinds[at]]
        return Matches(a.numbers[places[at]], b.numbers[order[members]], distances[at])

    def _search(self, a: np.ndarray, b: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        limit = limit_of(self.options.farthest)
        if can_prune(self.metric) and min(len(a), len(b)) >= _FEWEST_TO_PRUNE:
            return PrunedRows(self.metric, b).search(a, k, limit)[:2]
        self.metric.prepare(b).top_k(a, keys := new_keys(len(a), k))
        return (keys < limit).nonzero()[0], keys[keys < limit]
