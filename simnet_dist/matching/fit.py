"""Match a table's treated rows with its controls, and say how well that went."""

import math
from collections.abc import Iterator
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
from simnet_dist.matching.model import MatchModel, Part, as_part, tally_of
from simnet_dist.matching.options import MatchOptions
from simnet_dist.matching.sides import CONTROL, TREATED, Sides, run_starts
from simnet_dist.method.results import histogram
from simnet_dist.store import files
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, group_by_block
from simnet_dist.store.pieces import write_pieces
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
_MANY_PAIRS = 10**9  # without a tree, so many are worth a warning
_FEWEST_TO_WARN = 10  # fewer rows may share no category by chance
MOST_SHOWN = 20  # unmatched rows, in the report


def fit(
    table: Table, options: MatchOptions, executor: Executor, *, seed: int, folder: str | None = None
) -> MatchModel:
    """Match in parts, or refuse options that cannot be met.

    With a `folder`, each part is stored there as it ends, and is not matched a second time.
    """
    schema = table.schema
    sides, balance = Sides.of(table, options, executor), Balance.of(table, executor)
    sums = sides.table.reduce_blocks(partial(_side_sums, sides, balance), add, executor)
    before, (n_treated, n_controls) = sums[:, :, :-1], sums[:, 0, -1].astype(np.int64).tolist()
    _check_counts(n_treated, n_controls, options)
    if n_neither := table.n_rows - n_treated - n_controls:
        progress.warn(f"{n_neither:,} rows have no treatment, and are on neither side.")
    _check_columns(balance, before, (n_treated, n_controls), options)
    _warn_of_disjoint(balance, before)
    _warn_if_slow(schema, (n_treated, n_controls), options)

    n_parts = count_parts(table.n_rows, n_treated, schema.width, options)
    n_rows = n_treated if options.treatment is None else table.n_rows  # of two tables, the first
    matcher = Matcher(sides, Metric(schema), options, seed, n_parts)
    task = partial(_match_part, matcher, balance, n_rows, folder)
    stored = files.list_names(folder) if folder else []
    waiting = [number for number in range(n_parts) if str(number) not in stored]
    parts = list(executor.map(task, waiting, label="Matching", unit="parts"))
    if folder:
        parts = [files.join(folder, str(number)) for number in range(n_parts)]
    tallies = list(map(tally_of, parts))
    summary: dict[str, Any] = {"treated": n_treated, "controls": n_controls}
    summary |= _summary(tallies, n_treated, schema, options)
    summary["balance"] = balance.describe(before, np.sum([t["after"] for t in tallies], axis=0))
    return MatchModel(parts, n_rows, summary)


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


def _summary(
    tallies: list[dict[str, Any]], n_treated: int, schema: Schema, options: MatchOptions
) -> dict[str, Any]:
    """Sum up the parts' tallies, and warn of rows without enough matches."""
    keys = ("pairs", "distance", "short", "reasons", "histogram")
    total = {key: np.sum([tally[key] for tally in tallies], axis=0).tolist() for key in keys}
    n_unmatched, n_short = sum(total["reasons"]), total["short"]
    causes = "; ".join(_causes(total["reasons"], tallies, schema, options.exact))
    if total["reasons"][_EMPTY] == n_treated:
        raise InputError(f"No row can be matched: {causes}. Make fewer columns exact.")
    if n_unmatched:
        progress.warn(f"{n_unmatched:,} of {n_treated:,} rows are unmatched: {causes}.")
    if n_short:
        progress.warn(f"{n_short:,} matched rows have fewer than {options.ratio} matches.")
    return {
        "pairs": total["pairs"],
        "unmatched": n_unmatched,
        "reasons": {reason: n for reason, n in zip(REASONS, total["reasons"], strict=True) if n},
        "short_rows": n_short,
        "total_distance": total["distance"],
        "first_unmatched": sorted(r for t in tallies for r in t["first_unmatched"])[:MOST_SHOWN],
        "histogram": {"of": "Distance", "unit": "pairs", "counts": total["histogram"]},
    }


def _causes(
    counts: list[int], tallies: list[dict[str, Any]], schema: Schema, exact: list[str]
) -> Iterator[str]:
    """Word each reason why rows are unmatched, with an exact group as an example."""
    for code in np.flatnonzero(counts).tolist():
        where = ""
        if code in (_EMPTY, _SHORT) and exact:
            group = next(t["groups"][code] for t in tallies if t["groups"][code])
            row = decode(schema, np.array(group, np.float64))
            cells = row.astype(object).fillna("missing").iloc[0]
            where = ", as where " + " and ".join(
                f"{quote(n)} is {shorten(cells[n])}" for n in exact
            )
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


def _side_sums(sides: Sides, balance: Balance, rows: Rows) -> np.ndarray:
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
                problem = f"Column {quote(term.column.name)} has no value at all among the {who}"
                if term.column.name in options.exact:
                    raise InputError(f"{problem}, so it cannot be exact.")
                if term.column.weight:
                    progress.warn(f"{problem}, so it tells no control from another.")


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


def _match_part(
    matcher: Matcher, balance: Balance, n_rows: int, folder: str | None, number: int
) -> Part:
    """Match one part and tally it. With a `folder`, store it there and return its URL."""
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
    pairs = pa.table({"row": found.rows, "match": found.matches, "distance": found.distances})
    unmatched = pa.table({"row": treated.numbers[lone], "reason": pa.array(REASONS).take(reasons)})
    tally = {
        "pairs": len(places),
        "distance": found.distances.sum(dtype=np.float64).item(),
        "short": int(np.count_nonzero((n_matches > 0) & (n_matches < options.ratio))),
        "reasons": np.bincount(reasons, minlength=len(REASONS)).tolist(),
        "groups": [treated.values[first].tolist() for first in firsts],
        "after": np.array(after).tolist(),
        "histogram": histogram(found.distances).tolist(),
        "first_unmatched": [list(row.values()) for row in unmatched[:MOST_SHOWN].to_pylist()],
    }
    pieces = as_part(tally, pairs, unmatched, n_rows)
    if folder is None:
        return pieces
    write_pieces(url := files.join(folder, str(number)), pieces)
    return url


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
