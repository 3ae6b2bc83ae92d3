"""Match a table's treated rows with its controls, and say how well that went."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.distance.index import Index
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.pruned import keys_of, nearest_first, ranks_of
from simnet_dist.distance.ties import lots
from simnet_dist.errors import InputError, quote, shorten
from simnet_dist.matching.auction import assign
from simnet_dist.matching.balance import MISSING, Balance
from simnet_dist.matching.options import MatchOptions
from simnet_dist.matching.sides import CONTROL, TREATED, Sides, run_starts
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, group_by_block
from simnet_dist.table.encoding import decode
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table, hash_values
from simnet_dist.table.types import type_of

_CONTROL_CELLS = 2**22  # searched at once, with replacement

REASONS = (
    "its exact group has no control",
    "its exact group has too few controls",
    "no control is left within the caliper",
    "no control is left that it can be compared with",
)
_EMPTY, _SHORT, _CALIPER, _INCOMPARABLE = range(len(REASONS))
_CELLS_PER_PART, _FEWEST_ROWS_PER_PART, _USUAL_PARTS = 2**22, 2**16, 8
_MANY_PAIRS = 10**9
_FEWEST_TO_WARN = 10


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
    """A task that gives a part's treated rows, their matches, and their groups' control counts."""

    sides: Sides
    metric: Metric
    options: MatchOptions
    seed: int
    n_parts: int

    def __call__(self, part: int) -> tuple[Rows, Matches, np.ndarray]:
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


class Part(NamedTuple):
    """What one task found. Its tables are in the order of the rows."""

    pairs: pa.Table  # row, match, distance
    unmatched: pa.Table  # row, reason
    tally: dict[str, Any]  # plain JSON, for `Matching.summary`


@dataclass(frozen=True, eq=False)
class Matching:
    """A planned matching: its tasks, and the summary of their results."""

    schema: Schema
    matcher: Matcher
    balance: Balance
    counts: tuple[int, int]  # of the treated and the controls
    before: np.ndarray  # each side's sums for the balance

    @classmethod
    def planned(cls, table: Table, options: MatchOptions, seed: int, executor: Executor) -> Self:
        """Count both sides and plan the parts, or refuse options that cannot be met."""
        sides, balance = Sides.of(table, options, executor), Balance.of(table, executor)
        sums = sides.table.reduce_blocks(partial(_add_up, sides, balance), add, executor)
        n_treated, n_controls = sums[:, 0, -1].astype(np.int64).tolist()
        _check_counts(n_treated, n_controls, options)
        if n_neither := table.n_rows - n_treated - n_controls:
            progress.warn(f"{n_neither:,} rows have no treatment, and are on neither side.")
        _check_columns(balance, sums[:, :, :-1], (n_treated, n_controls), options)
        _warn_of_disjoint(balance, sums[:, :, :-1])
        _warn_if_slow(table.schema, (n_treated, n_controls), options)
        n_parts = count_parts(table.n_rows, n_treated, table.schema.width, options)
        matcher = Matcher(sides, Metric(table.schema), options, seed, n_parts)
        return cls(table.schema, matcher, balance, (n_treated, n_controls), sums[:, :, :-1])

    @property
    def numbers(self) -> range:
        return range(self.matcher.n_parts)

    @property
    def task(self) -> partial[Part]:
        """The task that matches the part of a given number."""
        return partial(_match_part, self.matcher, self.balance)

    def summary(self, tallies: Iterable[dict[str, Any]]) -> dict[str, Any]:
        """Sum up all parts' tallies, in order, and warn of rows without enough matches."""
        tallies, options, (n_treated, n_controls) = list(tallies), self.matcher.options, self.counts
        keys = ("pairs", "distance", "short", "reasons", "after")
        total = {key: np.sum([tally[key] for tally in tallies], axis=0) for key in keys}
        reasons = {reason: int(n) for reason, n in zip(REASONS, total["reasons"], strict=True) if n}
        n_pairs, n_unmatched, n_short = int(total["pairs"]), sum(reasons.values()), total["short"]
        told = "; ".join(self._causes(total["reasons"].tolist(), tallies))
        if total["reasons"][_EMPTY] == n_treated:
            raise InputError(f"No row can be matched: {told}. Make fewer columns exact.")
        if n_unmatched:
            progress.warn(f"{n_unmatched:,} of {n_treated:,} rows are unmatched: {told}.")
        if n_short:
            progress.warn(f"{n_short:,} matched rows have fewer than {options.ratio} matches.")
        return {
            "treated": n_treated,
            "controls": n_controls,
            "pairs": n_pairs,
            "unmatched": n_unmatched,
            "reasons": reasons,
            "short_rows": int(n_short),
            "total_distance": float(total["distance"]),
            "balance": self.balance.describe(self.before, total["after"]),
        }

    def _causes(self, counts: list[int], tallies: list[dict[str, Any]]) -> Iterator[str]:
        for code in np.flatnonzero(counts).tolist():
            group = next((t["groups"][code] for t in tallies if t["groups"][code]), None)
            where = ""
            if code in (_EMPTY, _SHORT) and self.matcher.options.exact:
                row = decode(self.schema, np.array(group, np.float64))
                cells = row.astype(object).fillna("missing").iloc[0]
                named = (f"{quote(n)} is {shorten(cells[n])}" for n in self.matcher.options.exact)
                where = f", as where {' and '.join(named)}"
            share = f"for {counts[code]:,}, " if counts[code] < sum(counts) else ""
            yield f"{share}{REASONS[code].replace('its', 'the')}{where}"


def count_parts(n_rows: int, n_treated: int, width: int, options: MatchOptions) -> int:
    """Choose the number of parts. Each reads the whole table, so there are few."""
    n_rows = n_treated * options.ratio if options.replace else n_rows
    size = min(max(n_rows / _USUAL_PARTS, _FEWEST_ROWS_PER_PART), _CELLS_PER_PART / width)
    return math.ceil(n_rows / size) if options.exact or options.replace else 1


def _warn_if_slow(schema: Schema, counts: tuple[int, int], options: MatchOptions) -> None:
    if options.replace or options.exact or math.prod(counts) < _MANY_PAIRS:
        return
    if sum(column.weight > 0 for column in schema.inputs) == 1:
        cause = "rows compete along a single column"
    elif Metric(schema).layout.elsewhere:
        cause = "text, sets and functions are compared pair by pair"
    else:
        return
    progress.warn(
        f"Matching {counts[0]:,} rows with {counts[1]:,} may take long, because {cause}. Exact "
        "columns, or matching with replacement, would shorten it."
    )


def _add_up(sides: Sides, balance: Balance, rows: Rows) -> np.ndarray:
    """Return each side's sums, with its number of rows as a last term."""
    sums = ((balance.sums(rows.values[mask]), mask.sum()) for mask in sides.masks(rows))
    return np.array([np.column_stack([terms, [count] * 3]) for terms, count in sums])


def _check_counts(n_treated: int, n_controls: int, options: MatchOptions) -> None:
    if not (n_treated and n_controls):
        raise InputError(f"There are no {'controls' if n_treated else 'treated rows'} to match.")
    needed = options.ratio * (1 if options.replace else n_treated)
    if needed > n_controls and options.caliper is None:
        remedy = "Lower the ratio" if options.ratio > 1 else "Swap the two sides"
        raise InputError(
            f"Too few controls: {n_treated:,} rows at a ratio of {options.ratio:,} need "
            f"{needed:,}, and there are {n_controls:,}. {remedy}, "
            f"{'' if options.replace else 'match with replacement, '}or give a caliper, which "
            "lets rows stay unmatched: 1 allows any distance."
        )


def _check_columns(
    balance: Balance, sums: np.ndarray, counts: tuple[int, int], options: MatchOptions
) -> None:
    for place, term in enumerate(balance.terms):
        for side, who in ((TREATED, "rows to match"), (CONTROL, "controls")):
            if term.level == MISSING and sums[side, 1, place] == counts[side]:
                told = f"Column {quote(term.column.name)} has no value at all among the {who}"
                if term.column.name in options.exact:
                    raise InputError(f"{told}, so it cannot be exact.")
                if term.column.weight:
                    progress.warn(f"{told}, so it tells no control from another.")


def _warn_of_disjoint(balance: Balance, sums: np.ndarray) -> None:
    """Warn of categories that the sides spell differently, or that only repeat the treatment."""
    shares: dict[str, list[np.ndarray]] = {}
    for term, (n_known, n_having, _) in zip(balance.terms, sums.T, strict=True):
        is_compared = (
            term.code is not None and type_of(term.column).is_nominal and term.column.weight
        )
        if is_compared and n_known.min() >= _FEWEST_TO_WARN:
            shares.setdefault(term.column.name, []).append(n_having / n_known)
    for name, found in shares.items():
        others = 1 - np.sum(found, axis=0)  # the levels without a term
        if np.min([*found, others], axis=1).sum() < 1e-9:
            progress.warn(
                f"The two sides share no value in column {quote(name)}, so it tells no control "
                "from another. Spell its values alike, or leave it out."
            )


def _match_part(matcher: Matcher, balance: Balance, number: int) -> Part:
    options, (treated, found, n_controls) = matcher.options, matcher(number)
    places = treated.numbers.searchsorted(found.rows)
    n_matches = np.bincount(places, minlength=len(treated))
    after = [balance.sums(treated.values[n_matches > 0]), np.zeros((3, len(balance.terms)))]
    for start, group in group_by_block(found.matches):
        block = matcher.sides.table.values.read(start, start + BLOCK_ROWS)
        weights = 1 / n_matches[places[group]]  # so that each treated row's controls count once
        after[CONTROL] += balance.sums(block[found.matches[group] - start], weights)
    lone = np.flatnonzero(n_matches == 0)
    reasons = _reasons(matcher, treated, n_matches, n_controls)[lone]
    firsts = (lone[reasons == code][:1] for code in range(len(REASONS)))
    return Part(
        pa.table({"row": found.rows, "match": found.matches, "distance": found.distances}),
        pa.table({"row": treated.numbers[lone], "reason": pa.array(REASONS).take(reasons)}),
        {
            "pairs": len(places),
            "distance": found.distances.sum(dtype=np.float64).item(),
            "short": int(np.count_nonzero((n_matches > 0) & (n_matches < options.ratio))),
            "reasons": np.bincount(reasons, minlength=len(REASONS)).tolist(),
            "groups": [treated.values[first].tolist() for first in firsts],
            "after": np.array(after).tolist(),
        },
    )


def _reasons(
    matcher: Matcher, treated: Rows, n_matches: np.ndarray, n_controls: np.ndarray
) -> np.ndarray:
    """Return for each treated row the reason why it would be unmatched."""
    options, keys = matcher.options, treated.values[:, matcher.sides.exact_slots]
    reasons = np.full(len(treated), _INCOMPARABLE if options.caliper is None else _CALIPER)
    if options.exact and not options.replace and len(treated):
        order = np.lexsort(keys.T)
        starts = run_starts(keys[order])
        n_taken = np.add.reduceat(n_matches[order], starts).repeat(
            np.diff(starts, append=len(keys))
        )
        reasons[order[n_taken == n_controls[order]]] = _SHORT
    return np.where(n_controls == 0, _EMPTY, reasons)
