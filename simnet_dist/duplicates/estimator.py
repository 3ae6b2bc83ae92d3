"""The function `find_duplicates`."""

from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.tasks import resolve_seed
from simnet_dist.distance.fitting import fit_table
from simnet_dist.duplicates.fit import fit
from simnet_dist.duplicates.options import DuplicateOptions
from simnet_dist.duplicates.origins import Files, source_of, with_source
from simnet_dist.gower.estimator import Gower, job_schema
from simnet_dist.method.estimator import as_input, executor_for, own_index, with_labels
from simnet_dist.method.polars import polars_for_polars
from simnet_dist.store.output import free_name
from simnet_dist.table.options import TableOptions
from simnet_dist.table.table import gather


@polars_for_polars
def find_duplicates(
    X: Any,
    metric: Gower | None = None,
    radius: float | str = "auto",
    *,
    source: str | None = None,
    return_doubtful: bool = False,
    random_state: Any = 0,
    n_jobs: int | None = None,
    client: Any = None,
    work_dir: Any = None,
) -> np.ndarray | tuple[np.ndarray, pd.DataFrame]:
    """Group the rows that describe the same thing, without labels or blocking rules.

    In all but small tables, the pairs to compare are found approximately, by sorting.

    Parameters
    ----------
    X : table
        A frame, an array or a file. Several files are several sources, whose columns may differ.
    metric : Gower, optional
        Declares types and weights. Words, codes and whole numbers whose type it does not declare
        are compared as "text" or "words".
    radius : "auto" or float, default="auto"
        "auto" learns from the table how close duplicates are in each column, counts a rare
        agreement above a common one, and links the pairs that are more likely duplicates than not.
        A number links the pairs within that Gower distance. Either way, two groups join only if
        their rows also suit each other on average.
    source : str, optional
        The column that says which table a row came from. The data then decide for each source
        whether it can list a thing several times.
    return_doubtful : bool, default=False
        Also return the pairs that a person should look at.
    random_state : int, default=0
        Breaks ties, and draws the sorts and samples.
    n_jobs, client, work_dir
        As for `Gower`.

    Returns
    -------
    groups : int64 ndarray of shape (rows,)
        Numbered from 0 in the order of their first rows. A row without a duplicate is a group.
    doubtful : DataFrame
        With `return_doubtful`: the positions `row` and `other`, their Gower `distance`, the
        `probability` that they are duplicates, whether they ended in the `same_group`, and ids.
        For a frame with an index of its own, `row_label` and `other_label` have the rows' labels.
        For several files, `file`, `file_row`, `other_file` and `other_file_row` locate them.

    Examples
    --------
    >>> import pandas as pd
    >>> guests = pd.DataFrame({
    ...     "name": ["Zoë Marlow", "Tom Ashby", "zoe marlowe", "Ines Duarte", "Raj Patel"],
    ...     "street": ["4 Mill Lane", "19 Quay St", "4 Mill Ln", "77 Fore Hill", "2 Abbey Road"],
    ... })
    >>> find_duplicates(guests)
    array([0, 1, 0, 2, 3])
    """
    source = None if source is None else str(source).strip()
    options = DuplicateOptions.from_parameters({"radius": radius, "source": source})
    seed, X = resolve_seed(random_state), as_input(X)
    declared, read = (
        with_source(job_schema(metric, X), source),
        TableOptions(infer_text=True, stack=True),
    )
    with executor_for(client, n_jobs, work_dir, metric) as executor:
        table = fit_table(X, declared, executor, read=read)
        column = source_of(table, source)
        model = fit(table, options, executor, seed=seed, source=column.name if column else None)
        groups = model.rows.read(0, table.n_rows)[:, 0].astype(np.int64)
        if not return_doubtful:
            return groups
        index, origins = own_index(X), Files.of(table, executor)
        located = origins.added(origins.added(model.doubtful), "other")
        pairs = with_labels(pd.DataFrame(located), row=index, other=index)
        if table.ids and (name := table.schema.id_column):
            for side, label in (("row", name), ("other", f"other_{name}")):
                pairs[free_name(label, pairs)] = gather(table.ids, model.doubtful[side], executor)
        return groups, pairs
