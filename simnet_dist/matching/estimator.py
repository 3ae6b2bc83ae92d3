"""The function `match`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.tasks import resolve_seed
from simnet_dist.distance.fitting import fit_table
from simnet_dist.errors import InputError
from simnet_dist.gower.estimator import Gower, job_schema
from simnet_dist.matching.fit import check_outcomes, fit
from simnet_dist.matching.model import PAIRS, UNMATCHED, stacked
from simnet_dist.matching.options import MatchOptions
from simnet_dist.method.estimator import as_input, executor_for, labels_at, own_index, with_labels
from simnet_dist.method.polars import polars_for_polars
from simnet_dist.store.output import free_name
from simnet_dist.table.column import Column
from simnet_dist.table.frames import is_polars
from simnet_dist.table.options import TableOptions
from simnet_dist.table.records import as_table
from simnet_dist.table.schema import Schema
from simnet_dist.table.schema_file import with_target
from simnet_dist.table.sources import IS_FIRST, TwoTables


@polars_for_polars
def match(
    a: Any,
    b: Any,
    metric: Gower | None = None,
    ratio: int = 1,
    replace: bool = False,
    exact: str | Sequence[str] | None = None,
    caliper: float | None = None,
    *,
    outcomes: str | Sequence[str] | None = None,
    learn_weights: bool = True,
    random_state: Any = 0,
    n_jobs: int | None = None,
    client: Any = None,
    work_dir: Any = None,
) -> pd.DataFrame:
    """Pair the rows of `a` with near rows of `b`, so that the two sides are balanced.

    As many rows as possible are matched, and no matrix is held. If the sides overlap too little
    for any balanced match, a warning says so.

    Parameters
    ----------
    a, b : table
        The treated rows and the controls, as frames, arrays or files. Types and ranges are fitted
        on both, and only the columns that both have are compared.
    metric : Gower, optional
        Declares types and weights. Missing values count as expected, unless it sets `gaps`.
    ratio : int, default=1
        The rows of `b` for each row of `a`.
    replace : bool, default=False
        Whether a row of `b` may serve several rows of `a`.
    exact : str or list of str, optional
        Columns in which a pair must agree. Two missing values agree.
    caliper : float, optional
        The largest distance of a pair.
    outcomes : str or list of str, optional
        Columns whose effect on the treated to estimate. They play no part in the matching.
    learn_weights : bool, default=True
        Whether to choose controls for balance. False gives the least total Gower distance, to
        within 0.4%, and with `replace` each row's nearest.
    random_state : int, default=0
        Breaks ties.
    n_jobs, client, work_dir
        As for `Gower`.

    Returns
    -------
    DataFrame
        `row` and `match` are positions in `a` and `b`, and `distance` is theirs. The `weight` of
        a row's pairs sums to 1. Rows of `a` without a match are warned of, and listed in
        ``attrs["unmatched"]``. ``pd.DataFrame(pairs.attrs["balance"])`` compares the sides before
        and after, and ``attrs["effects"]`` has each outcome's `effect` with a 95% interval from
        `low` to `high`.
        If either frame has an index of its own, `row_label`, `match_label` and
        ``attrs["unmatched_labels"]`` have the labels, for `.loc`.

    Examples
    --------
    >>> match(people.iloc[[1, 3, 4]], people.iloc[[0, 2, 5, 7]], exact="town").round(2)
       row  match  distance  weight  row_label  match_label
    0    0      0      0.01     1.0          1            0
    1    1      1      0.03     1.0          3            2
    2    2      2      0.04     1.0          4            5
    """
    given = {"ratio": ratio, "replace": replace, "caliper": caliper, "learn_weights": learn_weights}
    options = MatchOptions.from_parameters(given | {"exact": _names(exact)})
    seed, tables = resolve_seed(random_state), TwoTables(map(as_input, (a, b)))
    declared = with_target(_with_outcomes(job_schema(metric, tables[0]), outcomes), IS_FIRST)
    with executor_for(client, n_jobs, work_dir, metric) as executor:
        table = fit_table(tables, declared, executor, read=TableOptions(infer_words=True))
        check_outcomes(table.schema, _names(outcomes), options)
        model = fit(table, options, executor, seed=seed)
    pairs = model.read(PAIRS, 0, model.n_rows).to_pandas()
    pairs["match"] -= model.n_rows
    pairs = with_labels(pairs, row=own_index(a), match=own_index(b))
    pairs.attrs["unmatched"] = model.read(UNMATCHED, 0, model.n_rows)["row"].to_pylist()
    if "row_label" in pairs:
        pairs.attrs["unmatched_labels"] = labels_at(own_index(a), pairs.attrs["unmatched"]).tolist()
    pairs.attrs |= {key: model.summary[key] for key in ("balance", "effects", "effective_controls")}
    return pairs


@polars_for_polars
def matched_table(a: Any, b: Any, pairs: pd.DataFrame) -> pd.DataFrame:
    """Stack the matched rows of `a` and `b`, for a weighted analysis of your own.

    Parameters
    ----------
    a, b : frame or array
        The rows that were matched, in the same order. They may have more columns now.
    pairs : DataFrame
        What `match` returned, or some of its rows.

    Returns
    -------
    DataFrame
        Each treated row followed by its controls, so a reused control appears once for each use.
        `subclass` is the treated row's position, `treated` tells the sides apart, `row` is the
        position in `a` or `b`, and `weight` is 1 for a treated row and for its controls together.
        The tables' own columns follow. One that has such a name gets an underscore.

    Examples
    --------
    >>> a, b = people.iloc[[1, 3]], people.iloc[[0, 2, 5, 7]]
    >>> matched_table(a, b, match(a, b)).iloc[:, :4]
       subclass  treated  row  weight
    0         0     True    0     1.0
    1         0    False    0     1.0
    2         1     True    1     1.0
    3         1    False    1     1.0
    """
    ours = stacked(pairs["row"].to_numpy(), pairs["match"].to_numpy())
    sides = []
    for name, table, is_on_side in (("a", a, ours["treated"]), ("b", b, ~ours["treated"])):
        frame = table.lazy().collect() if is_polars(table) else as_table(table)
        frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame
        if not isinstance(frame, pd.DataFrame | np.ndarray):
            raise InputError(f"{name} must be a frame or an array. Read the table first.")
        if (rows := ours["row"][is_on_side]).max(initial=-1) >= len(frame):
            raise InputError(
                f"The pairs name row {rows.max():,} of {name}, which has {len(frame):,} rows. Give "
                "the tables that were matched, in the same order."
            )
        sides.append(pd.DataFrame(frame).iloc[rows].set_axis(np.flatnonzero(is_on_side)))
    theirs = pd.concat(sides).sort_index().reset_index(drop=True)
    names = {name: free_name(name, {*ours, *theirs}) for name in ours if name in theirs}
    return pd.concat([pd.DataFrame(ours), theirs.rename(columns=names)], axis=1)


def _names(given: Any) -> list[str]:
    names = () if given is None else given if pd.api.types.is_list_like(given) else [given]
    return [str(name).strip() for name in names]


def _with_outcomes(declared: Schema, outcomes: Any) -> Schema:
    columns = {column.name: column for column in declared.columns}
    for name in _names(outcomes):
        columns[name] = dataclasses.replace(columns.get(name, Column(name)), weight=0.0)
    return dataclasses.replace(declared, columns=tuple(columns.values()))
