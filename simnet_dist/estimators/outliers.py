"""The function `outlier_scores`."""

from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.seeds import resolve_seed
from simnet_dist.estimators.base import executor_for
from simnet_dist.estimators.gower import Gower
from simnet_dist.estimators.jobs import read_like, read_table
from simnet_dist.jobs.outliers import score_rows
from simnet_dist.options.jobs import OutlierOptions


def outlier_scores(
    X: Any,
    metric: Gower | None = None,
    n_neighbors: int | None = None,
    *,
    reference: Any = None,
    by_column: bool = False,
    random_state: Any = 0,
    n_jobs: int | None = None,
    client: Any = None,
    work_dir: Any = None,
) -> np.ndarray | pd.DataFrame:
    """Score each row by its mean Gower distance to its nearest rows. Higher is stranger.

    Parameters
    ----------
    X : table
        A frame, an array or a file.
    metric : Gower, optional
        Declares types and weights. By default ``Gower(gaps="expected")``.
    n_neighbors : int, optional
        By default 10, or all other rows if there are fewer. With a `reference` 1, which gives
        the distance to the closest record.
    reference : table, optional
        Find the neighbours here and not in `X`. Types and ranges are then fitted on this table.
    by_column : bool, default=False
        Split each score into the parts that the columns add.
    random_state : int, default=0
        Breaks ties between neighbours, which can move a score's parts but never the score.
    n_jobs, client, work_dir
        As for `Gower`.

    Returns
    -------
    float32 ndarray of shape (rows,), or with `by_column` a DataFrame of shape (rows, columns)
        The score is NaN for a row that can be compared with no other.

    Examples
    --------
    >>> odd = people.assign(town=["Ely"] * 4 + ["Rye"] * 3 + ["Ely"])
    >>> int(outlier_scores(odd, n_neighbors=2).argmax())
    7
    >>> outlier_scores(odd, n_neighbors=2, by_column=True).loc[7].idxmax()
    'age'
    >>> outlier_scores(odd[6:], reference=people).round(2)
    array([0.  , 0.44], dtype=float32)
    """
    options = OutlierOptions.from_parameters({"n_neighbors": n_neighbors})
    seed = resolve_seed(random_state)
    with executor_for(client, n_jobs, work_dir, metric) as executor:
        table = read_table(X if reference is None else reference, metric, executor)
        query = None if reference is None else read_like(X, table, executor)
        found = score_rows(table, query, options, seed, executor)
        scores = found.scores(0, found.scored.n_rows)
        if query is None:
            found.warn_of_incomplete(np.argsort(-scores, kind="stable"), executor)
        if not by_column:
            return scores
        return pd.DataFrame(
            found.parts(executor)[0].read(0, found.scored.n_rows),
            X.index if isinstance(X, pd.DataFrame) else None,
            [column.name for column in table.schema.inputs],
        )
