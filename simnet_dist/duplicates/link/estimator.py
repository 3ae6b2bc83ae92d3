"""The function `link`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.tasks import resolve_seed
from simnet_dist.distance.fitting import fit_table
from simnet_dist.duplicates.fit import fit
from simnet_dist.duplicates.link.pairs import across, links_in
from simnet_dist.duplicates.options import DuplicateOptions
from simnet_dist.duplicates.origins import Files
from simnet_dist.errors import InputError, quote
from simnet_dist.gower.estimator import Gower, job_schema
from simnet_dist.method.estimator import as_input, executor_for, own_index, with_labels
from simnet_dist.method.polars import polars_for_polars
from simnet_dist.table.options import TableOptions
from simnet_dist.table.sources import TwoTables
from simnet_dist.table.stacked import FILE


@polars_for_polars
def link(
    a: Any,
    b: Any,
    metric: Gower | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    return_doubtful: bool = False,
    random_state: Any = 0,
    n_jobs: int | None = None,
    client: Any = None,
    work_dir: Any = None,
) -> pd.DataFrame | tuple[pd.DataFrame, pd.DataFrame]:
    """Find the rows of `a` and `b` that describe the same thing, without labels or rules.

    The data decide whether a row can have one partner or many. A row may have none.

    Parameters
    ----------
    a, b : table
        Frames or files. Their columns may have other names, or be in one of them only.
    metric : Gower, optional
        Declares types and weights, by the names in `a`.
    columns : dict, optional
        For a column of `a`, the name that it has in `b`. Columns are otherwise paired if their
        names, or their words, are plainly the same.
    return_doubtful : bool, default=False
        Also return the pairs that a person should look at.
    random_state : int, default=0
        Breaks ties, and draws the samples.
    n_jobs, client, work_dir
        As for `Gower`.

    Returns
    -------
    links : DataFrame
        `row` and `match` are positions in `a` and `b`, and `probability` is that of their being
        the same. If either frame has an index of its own, `row_label` and `match_label` have the
        labels, for `.loc`. ``attrs["repeats"]`` says for `a` and for `b` whether it can hold
        several partners of one row.
    doubtful : DataFrame
        With `return_doubtful`: the same columns, and whether the pair `is_linked`.

    Examples
    --------
    >>> import pandas as pd
    >>> ours = pd.DataFrame({"title": ["Acme KX-450 cordless phone", "Brio oak desk lamp"]})
    >>> theirs = pd.DataFrame({"name": ["Garden hose", "Cordless phone, Acme KX450"]})
    >>> link(ours, theirs, columns={"title": "name"})[["row", "match"]]
       row  match
    0    0      1
    """
    if not isinstance(columns, Mapping | None):
        raise InputError(f"columns must map names in a to names in b, and not be {quote(columns)}.")
    pairs = {str(ours).strip(): str(theirs).strip() for ours, theirs in (columns or {}).items()}
    read = TableOptions(infer_text=True, stack=True, pairs=pairs, find_pairs=True)
    seed, tables = resolve_seed(random_state), TwoTables(map(as_input, (a, b)))
    with executor_for(client, n_jobs, work_dir, metric) as executor:
        table = fit_table(tables, job_schema(metric, tables[0]), executor, read=read)
        model = fit(table, DuplicateOptions(), executor, seed=seed, source=FILE)
        n_first = int(Files.of(table, executor).starts[1])
        links = pd.DataFrame(links_in(model.rows, n_first, 0, table.n_rows))

    def in_own_tables(found: pd.DataFrame) -> pd.DataFrame:
        found = found.assign(match=found["match"] - n_first)
        return with_labels(found, row=own_index(a), match=own_index(b))

    links = in_own_tables(links.sort_values(["row", "match"], ignore_index=True))
    links.attrs["repeats"] = model.repeats[:2]
    if not return_doubtful:
        return links
    doubtful = pd.DataFrame(across(model.doubtful, n_first)).drop(columns="distance")
    names = {"other": "match", "same_group": "is_linked"}
    return links, in_own_tables(doubtful.astype({"other": np.int64}).rename(columns=names))
