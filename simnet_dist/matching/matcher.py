"""Match one part of a table: by the least distance, and then for balance."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from simnet_dist.distance.index import Index
from simnet_dist.distance.layout import NUMBER_BITS
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.pruned import keys_of, nearest_first, ranks_of
from simnet_dist.distance.ties import lots
from simnet_dist.matching.auction import Assignment, assign
from simnet_dist.matching.exchange import Balancer
from simnet_dist.matching.options import MatchOptions
from simnet_dist.matching.sides import CONTROL, TREATED, Sides, run_starts
from simnet_dist.store.arrays import MemoryArray
from simnet_dist.table.table import Rows, hash_values

_CONTROL_CELLS = 2**22  # held at once, with replacement


class Matches(NamedTuple):
    """Matched pairs, by row and then nearest first. Numbers are those of the table."""

    rows: np.ndarray
    matches: np.ndarray
    distances: np.ndarray

    @classmethod
    def join(cls, parts: list["Matches"], ratio: int, seed: int) -> Self:
        """Join parts, and keep each row's `ratio` nearest matches."""
        empty = (np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))
        rows, matches, distances = map(np.concatenate, zip(empty, *parts, strict=True))
        order = nearest_first(rows, keys_of(distances, lots(seed, rows, matches)), ratio)
        return cls(rows[order], matches[order], distances[order])


@dataclass(frozen=True, eq=False)
class Matcher:
    sides: Sides
    metric: Metric
    options: MatchOptions
    seed: int
    n_parts: int
    balancer: Balancer | None

    def __call__(self, part: int) -> tuple[Rows, Matches, np.ndarray, bool]:
        """Give a part's treated rows, their matches and their groups' control counts.

        The last result says whether the matches were chosen for balance.
        """
        sides, options, found = self.sides, self.options, []
        treated = sides.select(partial(self._is_in, part, TREATED))
        n_controls = np.zeros(len(treated), np.int64)
        # An assignment needs all of a group. Otherwise controls can come a range at a time.
        for row_range in sides.row_ranges(_CONTROL_CELLS) if options.replace else [None]:
            is_wanted = partial(self._is_in, part, CONTROL)
            rows = Rows.join([treated, sides.select(is_wanted, row_range and [row_range])])
            rows = sides.sorted_by_group(rows, self.seed)
            for a, b in sides.groups(rows):
                n_controls[treated.numbers.searchsorted(a.numbers)] += len(b)
                if len(b):
                    found.append(self._nearest(a, b) if options.replace else self._assign(a, b))
            found = [Matches.join(found, options.ratio, self.seed)]
        if self.balancer is None:
            return treated, found[0], n_controls, False
        if options.replace and row_range != slice(0, sides.table.n_rows):
            controls = sides.select(partial(self._is_kept, found[0].matches))
            rows = sides.sorted_by_group(Rows.join([treated, controls]), self.seed)
        order = np.argsort(rows.numbers)
        ends = order[rows.numbers.searchsorted(np.array(found[0][:2]), sorter=order)]
        plain = Assignment(ends[TREATED], ends[CONTROL], found[0].distances)
        moved = self.balancer(rows.values, sides.bounds(rows), plain)
        if moved is None:
            return treated, found[0], n_controls, False
        matches = Matches(rows.numbers[moved.rows], rows.numbers[moved.matches], moved.distances)
        return treated, Matches.join([matches], options.ratio, self.seed), n_controls, True

    def _is_kept(self, matches: np.ndarray, rows: Rows) -> np.ndarray:
        """Mark the matched controls, and a random sample of the others that a task can hold."""
        share = _CONTROL_CELLS / self.sides.table.n_rows / self.metric.width
        is_drawn = lots(self.seed, rows.numbers, np.ones(1)) < share * 2**NUMBER_BITS
        return self.sides.masks(rows)[CONTROL] & (is_drawn | np.isin(rows.numbers, matches))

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
        """Match with replacement. Identical controls are searched as one, and then take turns."""
        ratio, seed = self.options.ratio, self.seed
        order = np.argsort(lots(seed, hash_values(b.values), np.zeros(1)), kind="stable")
        starts = run_starts(b.values[order])
        n_copies, labels = np.diff(starts, append=len(b)), b.numbers[order[starts]]
        index = Index(self.metric, MemoryArray(b.values[order[starts]]))
        distances, found = index.draw_nearest(
            a.values, a.numbers, ratio, seed, radius=self.options.farthest, labels=labels
        )
        offered = np.where(found >= 0, n_copies[found], 0)
        n_taken = np.clip(ratio - (offered.cumsum(axis=1) - offered), 0, offered)
        cells = np.arange(found.size).repeat(n_taken.ravel())
        rows, distinct = a.numbers[cells // found.shape[1]], found.ravel()[cells]
        turns = (lots(seed, rows, labels[distinct]) + ranks_of(cells)) % n_copies[distinct]
        return Matches(rows, b.numbers[order[starts[distinct] + turns]], distances.ravel()[cells])
