"""The function `lookalikes`."""

from typing import Any

import pandas as pd
import pyarrow as pa

from simnet_dist.compute.tasks import resolve_seed
from simnet_dist.distance.fitting import fit_table
from simnet_dist.gower.estimator import Gower, declared_schema
from simnet_dist.lookalike.fit import fit
from simnet_dist.lookalike.options import LookalikeOptions
from simnet_dist.method.estimator import as_input, executor_for, labels_at, own_index, with_labels
from simnet_dist.method.polars import polars_for_polars
from simnet_dist.method.split_request import SplitRequest
from simnet_dist.table.schema_file import with_target
from simnet_dist.table.sources import IS_FIRST, TwoTables


@polars_for_polars
def lookalikes(
    seeds: Any,
    pool: Any,
    n: int | None = None,
    *,
    metric: Gower | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    client: Any = None,
    work_dir: Any = None,
) -> pd.DataFrame:
    """Rank the rows of `pool` by how much they look like the `seeds`.

    A similarity network learns what sets the seeds apart from the pool. Rows of the pool that are
    seeds themselves are left out.

    Parameters
    ----------
    seeds, pool : table
        Frames, arrays, Dask frames or files. Only the columns that both have are compared.
    n : int, optional
        How many rows to pick. By default all are ranked, and the first 10,000 are explained.
    metric : Gower, optional
        Declares types, and the weights from which learning starts.
    random_state : int, default=0
    n_jobs, client, work_dir
        As for `Gower`.

    Returns
    -------
    DataFrame
        The best row first. `row` is its position in `pool`. Its `score` lies between 0 and 1, and
        is above 0.5 if such rows are commoner among the seeds than in the pool. `columns` lists
        those that raised it most, and `seeds` the positions of the nearest seeds. An id column
        `x` adds `x` and `seed_x`. Where a frame has an index of its own, `row_label` and
        `seed_labels` have the labels, for `.loc`.

    Examples
    --------
    >>> picks = lookalikes(people.iloc[[0, 2]], people, n=2)
    >>> sorted(picks["row"])
    [1, 3]
    """
    options, seed = LookalikeOptions.from_parameters({"n": n}), resolve_seed(random_state)
    tables = TwoTables(map(as_input, (seeds, pool)))
    with executor_for(client, n_jobs, work_dir, metric) as executor:
        declared = with_target(declared_schema(metric, tables[0]), IS_FIRST)
        table = fit_table(tables, SplitRequest().declared(declared), executor)
        model = fit(table, executor, seed=seed)
        found = model.picks(options.n, executor)
    picks = pd.DataFrame(
        {
            name: cells.to_pylist() if pa.types.is_list(cells.type) else cells.to_pandas()
            for name, cells in found.items()
        }
    )
    if (index := own_index(seeds)) is not None:
        picks["seed_labels"] = [rows and labels_at(index, rows).tolist() for rows in picks["seeds"]]
    return with_labels(picks, row=own_index(pool))
