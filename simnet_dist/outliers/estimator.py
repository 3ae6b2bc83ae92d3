"""The function `outlier_scores`."""

from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.tasks import resolve_seed
from simnet_dist.distance.fitting import fit_table
from simnet_dist.errors import InputError
from simnet_dist.gower.estimator import Gower, job_schema
from simnet_dist.method.estimator import as_input, executor_for, own_index, with_labels
from simnet_dist.method.polars import polars_for_polars
from simnet_dist.outliers.fit import fit
from simnet_dist.outliers.options import OutlierOptions
from simnet_dist.table.read import encode


@polars_for_polars
def outlier_scores(
    X: Any,
    metric: Gower | None = None,
    n_neighbors: int | None = None,
    *,
    reference: Any = None,
    learn_weights: bool = True,
    by_column: bool = False,
    as_frame: bool = False,
    random_state: Any = 0,
    n_jobs: int | None = None,
    client: Any = None,
    work_dir: Any = None,
) -> np.ndarray | pd.DataFrame:
    """Score how strange each row is, from 0 to 1. Higher is stranger.

    The default score finds extreme values, small clumps, rows that stand apart from their own
    group, and values that do not belong together. What a row lacks adds nothing.

    Parameters
    ----------
    X : table
        A frame, an array or a file.
    metric : Gower, optional
        Declares types and weights. Missing values count as expected, unless it sets `gaps`.
    n_neighbors : int, optional
        Score each row by its mean Gower distance to so many nearest rows instead.
    reference : table, optional
        Find the nearest rows here and not in `X`: by default one, which gives the distance to the
        closest record. Types and ranges are then fitted on this table.
    learn_weights : bool, default=True
        If False, keep the metric as given, and score by the mean distance to 10 nearest rows.
    by_column : bool, default=False
        Split each score into the parts that the columns add.
    as_frame : bool, default=False
        Return a frame with the `score` and the position of the `nearest` row. If the table that
        is searched has an index of its own, `nearest_label` is for `.loc`. The default score
        searches a sample of a large table.
    random_state : int, default=0
        Draws the rows that the default score compares with, and breaks ties between neighbours.
    n_jobs, client, work_dir
        As for `Gower`.

    Returns
    -------
    float32 ndarray of shape (rows,), or with `by_column` or `as_frame` a DataFrame
        A frame has the index of `X`. With ``gaps="skip"``, a mean distance is NaN for a row that
        can be compared with no other.

    Examples
    --------
    >>> odd = people.assign(town=["Ely"] * 4 + ["Rye"] * 3 + ["Ely"])
    >>> int(outlier_scores(odd).argmax())
    7
    >>> outlier_scores(odd, n_neighbors=2, by_column=True).loc[7].idxmax()
    'age'
    >>> outlier_scores(odd[6:], reference=people).round(2)
    array([0.  , 0.44], dtype=float32)
    """
    if by_column and as_frame:
        raise InputError("by_column gives a frame already. Leave out as_frame.")
    options = OutlierOptions.from_parameters(
        {"n_neighbors": n_neighbors, "learn_weights": learn_weights}
    )
    seed, searched = resolve_seed(random_state), as_input(X if reference is None else reference)
    with executor_for(client, n_jobs, work_dir, metric) as executor:
        is_robust = not options.is_plain(has_query=reference is not None)
        table = fit_table(searched, job_schema(metric, searched), executor, is_robust=is_robust)
        query = None if reference is None else encode(as_input(X), table.schema, executor)
        model = fit(table, options, executor, seed=seed, by_column=by_column, query=query)
        n_rows, index = (query or table).n_rows, X.index if isinstance(X, pd.DataFrame) else None
        if model.parts is not None:
            names = [column.name for column in table.schema.inputs]
            return pd.DataFrame(model.parts.read(0, n_rows), index, names)
        scores = model.scores.read(0, n_rows)
        if not as_frame:
            return scores
        nearest = model.nearest.read(0, n_rows)[:, 0]
    frame = pd.DataFrame({"score": scores, "nearest": nearest}, index)
    return with_labels(frame, nearest=own_index(searched))
