"""Fit the clusters' distance to a table, from a bounded sample, or carry over an earlier one.

`features` reads the sample, `mixtures` finds its groups, and `weights` fits a distance to them.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from simnet_dist import progress
from simnet_dist.cluster import mixtures
from simnet_dist.cluster.choice import Curve, score_groups
from simnet_dist.cluster.features import (
    SAMPLE_ROWS,
    UNIT_FOR_GROUPS,
    UNIT_FOR_SEGMENTS,
    Given,
    Sample,
    draw_by_weight,
    read_sample,
)
from simnet_dist.cluster.mixtures import Mixture
from simnet_dist.cluster.options import FEWEST_ROWS_TO_LEARN, ClusterOptions
from simnet_dist.cluster.problem import MedoidProblem, has_coverage
from simnet_dist.cluster.weights import DistanceFit
from simnet_dist.compute.executor import Executor, single_threaded_blas
from simnet_dist.distance.fitting import column_shares, fit_default_gaps
from simnet_dist.distance.metric import Metric
from simnet_dist.table.cells import listed
from simnet_dist.table.column import Column
from simnet_dist.table.learned import with_distance_of, without_places
from simnet_dist.table.options import ALL_NUMBERS
from simnet_dist.table.schema import Schema
from simnet_dist.table.statistics import has_own_scale
from simnet_dist.table.table import Rows, Table
from simnet_dist.table.types import type_of

_FEW_SEGMENTS = 4  # where k is to be chosen, and there are no groups
# Weight 0 is the user's word for an outcome, whose values a saved model leaves out.
_UNUSED_WEIGHTS = {"given": 0.0, "constant": 1.0, "repeats": 0.01, "left out": 0.001}
_EDITED = "in part"  # in place of a checksum


@dataclass(frozen=True, eq=False)
class Learned:
    """A distance for the clusters, and what came with it.

    The `summary` is plain JSON:

    - `has_groups`: whether the table has natural groups; None if that was not judged;
    - `is_inherited`: whether the distance was fitted earlier;
    - `is_k_chosen`, and `gains`: for each `k` tried, its `gain` over one group, in nats a row;
    - `columns`: for each input its `name`, `role`, `share` of the mean distance, `separation` (the
      share of its variance that the groups explain), `is_logged`, and the column that it `repeats`.

    `fit` adds `is_least_loss`, whether the search placed the medoids, and the rare groups `added`.
    """

    schema: Schema
    summary: dict[str, Any]
    k: int | None = None  # None leaves it to the options
    medoids: list[int] | None = None  # row numbers; None leaves them to the search
    curve: Curve = field(default_factory=list)  # the silhouette of each k that was tried


def given_columns(schema: Schema, weights: Iterable[str], scales: Iterable[str]) -> Given:
    """Find what the user has set: in the schema, or by naming a column in `weights` or `scales`.

    A written schema shows a weight of 1 and the extremes for every column, so those set nothing.
    """

    inputs, scales = schema.inputs, set(scales)
    if ALL_NUMBERS in scales:
        scales.update(c.name for c in inputs if c.type == "numeric")
    return Given(
        frozenset([*weights, *(c.name for c in inputs if c.weight != 1)]),
        frozenset([*scales, *(c.name for c in inputs if has_own_scale(c))]),
    )


def is_as_fitted(schema: Schema) -> bool:
    """Whether all weights are the fitted ones.

    Only then are medoids placed to draw the groups' borders, which would undo a user's weights.
    """
    return schema.learned == _checksum(schema)


def _checksum(schema: Schema) -> str:
    weights = sorted((c.name, float(c.weight)) for c in schema.inputs if c.weight)
    return hashlib.sha256(repr(weights).encode()).hexdigest()[:8]


def _is_complete(schema: Schema) -> bool:
    """Whether the user's metric leaves nothing to fit: balanced, a network's, or a function."""
    is_networks = not schema.learned and any(c.scale == "learned" for c in schema.inputs)
    return schema.balance_weights or schema.similarity is not None or is_networks


def learn_metric(
    table: Table, given: Given, options: ClusterOptions, seed: int, executor: Executor
) -> Learned | None:
    """Fit the distance, k and the medoids. None says to use the table's distance as it is.

    A distance that was fitted earlier stays. The groups are then found as they were for it, so
    that the same table and seed give the same medoids.
    """
    if _is_complete(table.schema) or table.n_rows < FEWEST_ROWS_TO_LEARN:
        return None
    problem = MedoidProblem.create(table, None, executor)
    [rows] = problem.samples(SAMPLE_ROWS, 1, seed, executor)
    rows = rows[draw_by_weight(rows.weights, seed)]
    if len(np.unique(rows.numbers)) < FEWEST_ROWS_TO_LEARN:
        return None
    earlier, schema = table.schema if table.schema.learned else None, table.schema
    if earlier:
        schema = earlier.with_columns(map(_before_learning, earlier.inputs))
        scaled = (c.name for c in schema.inputs if type_of(c).has_scale)
        given = Given(frozenset(), frozenset(scaled))
    with single_threaded_blas():
        sample = read_sample(rows.values, schema, given, UNIT_FOR_GROUPS, seed)
    if not (starts := mixtures.plan_starts(sample.features, options.k_range, options.effort)):
        return None
    task = partial(mixtures.descend, sample.features, seed)
    found = executor.map(task, starts, label="Looking for groups", unit="starts")
    conclude = partial(_conclude, rows, sample, schema, given, earlier, options, seed)
    [learned] = executor.map(conclude, [[mixture for some in found for mixture in some]])
    if not earlier:
        learned = replace(learned, schema=_with_mean_distances(table, learned.schema, executor))
    if not learned.summary["has_groups"]:
        progress.notify("The table has no natural groups, so its clusters are only segments.")
    return _with_shares(learned, table, executor)


def _before_learning(column: Column) -> Column:
    return replace(without_places(column), weight=float(column.weight > 0))


def _conclude(
    rows: Rows,
    sample: Sample,
    schema: Schema,
    given: Given,
    earlier: Schema | None,
    options: ClusterOptions,
    seed: int,
    found: list[Mixture],
) -> Learned:
    """Choose the groups among the mixtures `found`, and fit a distance and medoids to them."""
    (low, high), features = options.k_range, sample.features
    least, most = mixtures.modelled_range(features, options.k_range)
    if has_groups := mixtures.has_groups(features, found, seed):
        shares = mixtures.choose([m for m in found if least <= len(m.shares) <= most], found[0])
    else:
        sample = read_sample(rows.values, schema, given, UNIT_FOR_SEGMENTS, seed)
        shares = mixtures.segments(sample.features, min(max(least, _FEW_SEGMENTS), most), seed)
    shares = shares[np.unique(shares.argmax(axis=0))]  # some may have no row of their own
    is_allowed = np.ones(len(rows), bool)
    if not isinstance(options.min_coverage, str):
        is_allowed = has_coverage(Metric(schema).coverage(rows.values), options.min_coverage)
    fit = DistanceFit(sample, shares / shares.sum(axis=0), given, is_allowed, seed)
    fit.run()
    fitted = _fitted_schema(sample, fit.columns(), given)
    if earlier and is_as_fitted(earlier) and earlier.learned != fitted.learned:
        fit.move_medoids_under(earlier)
    final, medoids = earlier or fitted, rows[fit.medoids]
    k = min(max(low, len(shares)), high)
    distances = Metric(final).pairwise(medoids.values, medoids.values)
    is_kept = k == len(shares) and is_as_fitted(final) and (distances + np.eye(k) > 0).all()
    is_kept = is_kept and is_allowed[fit.medoids].all()
    best = {len(m.shares): m for m in sorted(found, key=lambda m: (len(m.shares), m.score))}
    is_modelled = low <= most
    is_k_chosen = isinstance(options.k, str) and is_modelled
    summary = {
        "has_groups": has_groups,
        "is_inherited": earlier is not None,
        "is_k_chosen": is_k_chosen,
        "gains": [{"k": size, "gain": m.score - found[0].score} for size, m in best.items()],
        "columns": _describe_columns(sample, fit, given, final),
    }
    if options.k == "auto" and len(shares) == 1:
        return Learned(final, summary | {"is_k_chosen": False})
    numbers = sorted(medoids.numbers.tolist()) if is_kept else None
    tried = [m.shares for size, m in best.items() if size > 1]
    curve = score_groups(Metric(final), rows.values, tried) if is_k_chosen else []
    return Learned(final, summary, k if is_modelled else None, numbers, curve)


def _fitted_schema(sample: Sample, fitted: list[Column], given: Given) -> Schema:
    """Fitted weights average 1, as the user's would. A constant keeps its 1, for rare values."""
    mean, inputs = np.mean([column.weight for column in fitted]), sample.schema.inputs
    columns = [replace(c, weight=float(f"{c.weight / mean:.3g}")) for c in fitted]
    columns += [
        replace(inputs[index], weight=_UNUSED_WEIGHTS[role])
        for index, (role, _) in sample.unused.items()
    ]
    own = {c.name: c.weight for c in inputs if c.name in given.weights}
    schema = sample.schema.with_columns(
        replace(c, weight=own.get(c.name, c.weight)) for c in columns
    )
    return replace(schema, learned=_EDITED if any(own.values()) else _checksum(schema))


def _with_mean_distances(table: Table, schema: Schema, executor: Executor) -> Schema:
    """Fit the mean distance of each column whose scale has changed, and state the rule for gaps."""
    pairs = zip(schema.inputs, table.schema.inputs, strict=True)
    schema = schema.with_columns(
        replace(new, expected=old.expected if _is_same_scale(new, old) else None)
        for new, old in pairs
    )
    if schema.gaps == "skip":
        return schema
    refitted = fit_default_gaps(table.with_schema(replace(schema, gaps=None)), schema, executor)
    return replace(refitted.schema, gaps="expected")


def _is_same_scale(a: Column, b: Column) -> bool:
    return (a.scale, a.range) == (b.scale, b.range)


def _describe_columns(
    sample: Sample, fit: DistanceFit, given: Given, schema: Schema
) -> list[dict[str, Any]]:
    separations = dict(zip(fit.inputs, fit.separation.tolist(), strict=True))
    described = []
    for index, column in enumerate(schema.inputs):
        separation = separations.get(index, 0.0)
        role, other = sample.unused.get(index, ("separates" if separation else "unrelated", None))
        reason = _reason(column, "given" if column.name in given.weights else role)
        described.append(reason | {"separation": separation, "repeats": other})
    return described


def _reason(column: Column, role: str) -> dict[str, Any]:
    is_logged = column.scale == "log"
    unmeasured = {"separation": 0.0, "repeats": None}
    return {"name": column.name, "role": role, "is_logged": is_logged, **unmeasured}


def _with_shares(learned: Learned, table: Table, executor: Executor) -> Learned:
    shares = column_shares(table.with_schema(learned.schema), executor).tolist()
    pairs = zip(learned.summary["columns"], shares, strict=True)
    columns = [column | {"share": share} for column, share in pairs]
    return replace(learned, summary=learned.summary | {"columns": columns})


def inherit_metric(
    table: Table, earlier: Schema, summary: dict[str, Any], given: Given, executor: Executor
) -> Learned | None:
    """Carry an earlier fit's distance over to another table. What the user sets now prevails."""
    if _is_complete(table.schema) or table.schema.learned:
        return None
    before = {column.name: column for column in earlier.inputs}
    reasons = {column["name"]: column for column in summary["columns"]}
    columns, described, new = [], [], []
    for column in table.schema.inputs:
        old, reason = before.get(column.name), _reason(column, "given")
        if old and type_of(old) is type_of(column) and old.weight:
            kept = column if column.name in given.scales else with_distance_of(column, old)
            weight = column.weight if column.name in given.weights else old.weight
            column = replace(kept, weight=weight)
            reason = reasons[column.name] if weight == old.weight else reason
        elif column.name not in given.weights:
            new.append(column.name)
            column = replace(column, weight=_UNUSED_WEIGHTS["left out"])
            reason = _reason(column, "left out")
        columns.append(column)
        described.append(reason | {"is_logged": column.scale == "log"})
    if new:
        progress.warn(
            f"The earlier distance is kept, so these new columns hardly count: {listed(new)}. "
            "Give them a --weight, or leave out --like to fit the distance anew."
        )
    schema = replace(table.schema.with_columns(columns), gaps=table.schema.gaps or earlier.gaps)
    is_edited = any(
        column.weight and reason["role"] == "given"
        for column, reason in zip(columns, described, strict=True)
    )
    mark = _checksum(schema) if is_as_fitted(earlier) and not is_edited else _EDITED
    schema = replace(schema, learned=mark).with_default_gaps("expected")
    summary = {"has_groups": None, "is_inherited": True, "is_k_chosen": False, "gains": []}
    return _with_shares(Learned(schema, summary | {"columns": described}), table, executor)
