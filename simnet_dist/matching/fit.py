"""Match a table's treated rows with its controls, and say how well that went."""

import math
from collections.abc import Iterator
from functools import partial
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.outputs import PART_ROWS
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError, quote, shorten
from simnet_dist.matching import effects
from simnet_dist.matching.balance import Balance
from simnet_dist.matching.exchange import Balancer, Goal
from simnet_dist.matching.matcher import Matcher
from simnet_dist.matching.model import USES, MatchModel, Part, as_part, tally_of
from simnet_dist.matching.options import MatchOptions
from simnet_dist.matching.sides import CONTROL, TREATED, Sides, run_starts
from simnet_dist.matching.terms import ABSENT, EQUAL, Term
from simnet_dist.matching.verdict import left_unbalanced, no_overlap
from simnet_dist.method.results import histogram
from simnet_dist.store import files
from simnet_dist.store.pieces import write_pieces
from simnet_dist.table.column import Column
from simnet_dist.table.encoding import decode
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table
from simnet_dist.table.types import type_of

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
_ROWS_PER_NAME = 4
MOST_SHOWN = 20  # unmatched rows, in the report


def fit(
    table: Table, options: MatchOptions, executor: Executor, *, seed: int, folder: str | None = None
) -> MatchModel:
    """Match in parts, or refuse options that cannot be met.

    With a `folder`, each part is stored there as it ends, and is not matched a second time.
    """
    schema = table.schema
    sides = Sides.of(table, options, executor)
    balance = Balance.of(schema, sides, executor)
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
    metric, goal = Metric(schema), Goal.of(balance, before, options.exact)
    is_selected = balance.shows_selection(before)
    # With replacement, rows of one population are looked up, as in a check of synthetic rows.
    is_plain = not options.learn_weights or (options.replace and not is_selected)
    names = [i for i, column in enumerate(schema.inputs) if _holds_names(column, table.n_rows)]
    balancer = None if is_plain else Balancer(goal, metric, options, seed, is_selected, names)
    matcher = Matcher(sides, metric, options, seed, n_parts, balancer)
    outcomes = [term for term in balance.terms if _is_outcome(term, options)]
    estimated = {*options.exact, *(term.column.name for term in outcomes)}
    for name in (c.name for c in schema.inputs if not c.weight and c.name not in estimated):
        progress.warn(f"Column {quote(name)} has no number or common level, so it gets no effect.")
    task = partial(_match_part, matcher, balance, outcomes, n_rows, folder)
    stored = files.list_names(folder) if folder else []
    waiting = [number for number in range(n_parts) if str(number) not in stored]
    parts = list(executor.map(task, waiting, label="Matching", unit="parts"))
    if folder:
        parts = [files.join(folder, str(number)) for number in range(n_parts)]
    tallies = list(map(tally_of, parts))
    summary: dict[str, Any] = {"treated": n_treated, "controls": n_controls}
    summary |= _summary(tallies, n_treated, schema, options)
    summary["balance"] = balance.describe(before, np.sum([t["after"] for t in tallies], axis=0))
    summary |= _effects(MatchModel(parts, n_rows, {}), outcomes, tallies, table.n_rows, executor)
    if problem := no_overlap(summary) or (left_unbalanced(summary) if outcomes else None):
        progress.warn(problem)
    return MatchModel(parts, n_rows, summary)


def check_outcomes(schema: Schema, outcomes: list[str], options: MatchOptions) -> None:
    for column in (column for column in schema.columns if column.name in outcomes):
        if column.name in options.exact:
            raise InputError(
                f"{quote(column.name)} is an outcome, so it cannot be exact: pairs that agree in "
                "it show no effect. Name it as one or the other."
            )
        if not type_of(column).is_input:
            raise InputError(
                f"The outcome {quote(column.name)} is left out ({column.reason}). Declare its type "
                "(--type), or choose another."
            )


def _holds_names(column: Column, n_rows: int) -> bool:
    """Whether a compared column is text, or a category that nearly tells the rows apart."""
    traits, n_known = type_of(column), n_rows * (1 - column.missing_share)
    is_sparse = traits.is_nominal and len(column.levels or ()) * _ROWS_PER_NAME > n_known
    return column.weight > 0 and (traits.is_text or is_sparse)


def _is_outcome(term: Term, options: MatchOptions) -> bool:
    return not (term.column.weight or term.kind == ABSENT or term.column.name in options.exact)


def _effects(
    model: MatchModel,
    outcomes: list[Term],
    tallies: list[dict[str, Any]],
    n_rows: int,
    executor: Executor,
) -> dict[str, Any]:
    """Estimate the effects, and count the controls. Several parts may share a control."""
    sums = effects.join_outcomes(
        np.array([np.reshape(t["outcomes"], (-1, effects.N_SUMS)) for t in tallies])
    )
    task, starts = partial(_sum_uses, model, sums), range(0, n_rows, PART_ROWS)
    found = executor.map(task, starts) if isinstance(model.parts[0], str) else map(task, starts)
    (n_used, weight, squares), reuse = (np.sum(x, axis=0) for x in zip(*found, strict=True))
    return {
        "controls_used": int(n_used),
        "effective_controls": float(weight**2 / (squares or 1)),
        "effects": effects.describe_effects(outcomes, sums, reuse),
    }


def _sum_uses(model: MatchModel, sums: np.ndarray, start: int) -> tuple[list[float], np.ndarray]:
    uses = model.read(USES, start, start + PART_ROWS)
    control = np.unique(uses["row"].to_numpy(), return_inverse=True)[1]
    weights = np.bincount(control, uses["weight"].to_numpy())
    counts = [len(weights), weights.sum(), (weights**2).sum()]
    return counts, effects.reuse_sums(sums, control, uses)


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
        **options.model_dump(include={"ratio", "replace", "exact", "caliper", "learn_weights"}),
        "was_balancing": any(tally["was_balancing"] for tally in tallies),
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
            if term.kind == ABSENT and sums[side, 1, place] == counts[side]:
                problem = f"Column {quote(term.column.name)} has no value at all among the {who}"
                if term.column.name in options.exact:
                    raise InputError(f"{problem}, so it cannot be exact.")
                loss = "tells no control from another" if term.column.weight else "gets no estimate"
                progress.warn(f"{problem}, so it {loss}.")


def _warn_of_disjoint(balance: Balance, sums: np.ndarray) -> None:
    """Warn of categories that the sides spell differently, or that only repeat the treatment."""
    shares: dict[str, list[np.ndarray]] = {}
    for term, (n_known, n_having, _) in zip(balance.terms, sums.T, strict=True):
        is_compared = term.kind == EQUAL and type_of(term.column).is_nominal and term.column.weight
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
    matcher: Matcher,
    balance: Balance,
    outcomes: list[Term],
    n_rows: int,
    folder: str | None,
    number: int,
) -> Part:
    """Match one part and tally it. With a `folder`, store it there and return its URL."""
    options, table = matcher.options, matcher.sides.table
    treated, found, n_controls, was_balancing = matcher(number)
    places = treated.numbers.searchsorted(found.rows)
    n_matches = np.bincount(places, minlength=len(treated))
    weights = 1 / n_matches[places]  # so that each treated row's controls count once
    controls = table.values.take(found.matches)
    after = [balance.sums(treated.values[n_matches > 0]), balance.sums(controls, weights)]
    confounders = [term for term in balance.terms if term.column.weight]
    sums, by_pair = effects.compare_outcomes(
        outcomes, confounders, places, treated.values, controls
    )
    lone = np.flatnonzero(n_matches == 0)
    reasons = _reasons(matcher, treated, n_matches, n_controls)[lone]
    firsts = (lone[reasons == code][:1] for code in range(len(REASONS)))
    pairs = pa.table({"row": found.rows, "match": found.matches, "distance": found.distances})
    pairs = pairs.append_column("weight", pa.array(weights))
    uses = pa.table({"row": found.matches, "weight": weights} | by_pair)
    unmatched = pa.table({"row": treated.numbers[lone], "reason": pa.array(REASONS).take(reasons)})
    tally = {
        "pairs": len(places),
        "distance": found.distances.sum(dtype=np.float64).item(),
        "short": int(np.count_nonzero((n_matches > 0) & (n_matches < options.ratio))),
        "reasons": np.bincount(reasons, minlength=len(REASONS)).tolist(),
        "groups": [treated.values[first].tolist() for first in firsts],
        "after": np.array(after).tolist(),
        "outcomes": sums.tolist(),
        "was_balancing": was_balancing,
        "histogram": histogram(found.distances).tolist(),
        "first_unmatched": [list(row.values()) for row in unmatched[:MOST_SHOWN].to_pylist()],
    }
    pieces = as_part(tally, (pairs, n_rows), (unmatched, n_rows), (uses, table.n_rows))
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
