"""The function `match`."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from simnet_dist.compute.tasks import resolve_seed
from simnet_dist.distance.fitting import fit_table
from simnet_dist.gower.estimator import Gower, job_schema
from simnet_dist.matching.fit import fit
from simnet_dist.matching.model import PAIRS, UNMATCHED
from simnet_dist.matching.options import MatchOptions
from simnet_dist.method.estimator import as_input, executor_for, labels_at, own_index, with_labels
from simnet_dist.table.options import TableOptions
from simnet_dist.table.schema_file import with_target
from simnet_dist.table.sources import IS_FIRST, TwoTables


def match(
    a: Any,
    b: Any,
    metric: Gower | None = None,
    ratio: int = 1,
    replace: bool = False,
    exact: str | Sequence[str] | None = None,
    caliper: float | None = None,
    *,
    random_state: Any = 0,
    n_jobs: int | None = None,
    client: Any = None,
    work_dir: Any = None,
) -> pd.DataFrame:
    """Pair the rows of `a` with rows of `b`, so that the total Gower distance is least.

    As many rows as possible are matched, and the total is within 0.4% of the optimum. No matrix
    is held.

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
        Whether a row of `b` may serve several rows of `a`. Each then gets its nearest.
    exact : str or list of str, optional
        Columns in which a pair must agree. Two missing values agree.
    caliper : float, optional
        The largest distance of a pair.
    random_state : int, default=0
        Breaks ties.
    n_jobs, client, work_dir
        As for `Gower`.

    Returns
    -------
    DataFrame
        `row` and `match` are positions in `a` and `b`, and `distance` is theirs. Rows of `a`
        without a match are warned of, and listed in ``attrs["unmatched"]``.
        ``pd.DataFrame(pairs.attrs["balance"])`` compares the sides before and after.
        If either frame has an index of its own, `row_label`, `match_label` and
        ``attrs["unmatched_labels"]`` have the labels, for `.loc`.

    Examples
    --------
    >>> match(people.iloc[[1, 3, 4]], people.iloc[[0, 2, 5, 7]], exact="town").round(2)
       row  match  distance  row_label  match_label
    0    0      0      0.01          1            0
    1    1      1      0.03          3            2
    2    2      2      0.04          4            5
    """
    names: Any = () if exact is None else exact if pd.api.types.is_list_like(exact) else [exact]
    given = {"ratio": ratio, "replace": replace, "caliper": caliper}
    options = MatchOptions.from_parameters(given | {"exact": [str(n).strip() for n in names]})
    seed, tables = resolve_seed(random_state), TwoTables(map(as_input, (a, b)))
    with executor_for(client, n_jobs, work_dir, metric) as executor:
        table = fit_table(
            tables,
            with_target(job_schema(metric, tables[0]), IS_FIRST),
            executor,
            read=TableOptions(infer_words=True),
        )
        model = fit(table, options, executor, seed=seed)
    pairs = model.read(PAIRS, 0, model.n_rows).to_pandas()
    pairs["match"] -= model.n_rows
    pairs = with_labels(pairs, row=own_index(a), match=own_index(b))
    pairs.attrs["unmatched"] = model.read(UNMATCHED, 0, model.n_rows)["row"].to_pylist()
    if "row_label" in pairs:
        pairs.attrs["unmatched_labels"] = labels_at(own_index(a), pairs.attrs["unmatched"]).tolist()
    pairs.attrs["balance"] = model.summary["balance"]
    return pairs
