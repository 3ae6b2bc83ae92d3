"""The duplicates stage: `duplicates.parquet` and `doubtful.csv`."""

from functools import partial

import numpy as np

from simnet_dist.duplicates.candidates import n_partners
from simnet_dist.duplicates.fit import fit
from simnet_dist.duplicates.options import DuplicateOptions
from simnet_dist.method.cost import FEWER_COLUMNS, Shape, Work
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import Columns, Ids, histogram, records, with_values
from simnet_dist.method.stage import Metrics, Stage, StageContext
from simnet_dist.store import output
from simnet_dist.store.arrays import RowArray

_MOST_LISTED = 50_000  # pairs, which is more than anybody reviews
_SHOWN_PAIRS, _SHOWN_GROUPS, _SHOWN_MEMBERS = 10, 5, 4


def find_groups(context: StageContext) -> Metrics:
    """Write each row's group, and the doubtful pairs with their values, a line for each row.

    The metrics are the `rows`, all `groups`, the `repeated_groups` of several rows, the size of
    the `largest`, the `candidates`, the given `radius` or else the `needed_bits`, the `reach` that
    95% of the links stay within, the `doubtful_pairs`, `examples` of groups and of `doubtful`
    pairs, and a `histogram` of the links' distances.
    """
    table, config, executor = context.table, context.config, context.executor
    options = config.section(DuplicateOptions)
    model = fit(table, options, executor, seed=context.seed)
    ids, groups, sizes = Ids.of(table, executor), model.groups, np.bincount(model.groups)
    task = partial(_group_columns, executor.share(np.column_stack([groups, sizes[groups]])), ids)
    context.write_output("duplicates.parquet", task, table.n_rows, label="Writing groups")

    pairs = {name: cells[:_MOST_LISTED] for name, cells in model.doubtful.items()}
    rows = np.column_stack([pairs.pop("row"), pairs.pop("other")]).ravel()
    lines = {"pair": np.arange(len(rows)) // 2 + 1, "row": rows, "group": groups[rows]}
    lines |= {name: cells.repeat(2) for name, cells in pairs.items()}
    doubtful = with_values(ids.added(lines), table, executor)
    output.write_rows(context.url("doubtful.csv"), [doubtful], exact_csv=config.exact_csv)

    largest = np.argsort(-sizes, kind="stable")[:_SHOWN_GROUPS]
    members = [np.flatnonzero(groups == g)[:_SHOWN_MEMBERS] for g in largest[sizes[largest] > 1]]
    rows = np.concatenate([rows[:0], *members])
    examples = {"group": groups[rows], "size": sizes[groups[rows]], "row": rows}
    links = model.link_distances
    return {
        "rows": table.n_rows,
        "groups": len(sizes),
        "repeated_groups": np.count_nonzero(sizes > 1),
        "largest": sizes.max(),
        "candidates": model.n_candidates,
        "radius": options.radius,
        "needed_bits": model.needed_bits,
        "reach": np.nanquantile(links, 0.95) if len(links) else None,
        "doubtful_pairs": len(model.doubtful["row"]),
        "examples": records(with_values(ids.added(examples), table, executor), len(rows)),
        "doubtful": records(doubtful, 2 * _SHOWN_PAIRS),
        "histogram": {"of": "Gower distance", "unit": "links", "counts": histogram(links)},
    }


def _group_columns(groups: RowArray, ids: Ids, start: int, stop: int) -> Columns:
    group, size = groups.read(start, stop).T
    return ids.numbered(start, stop, {"group": group, "size": size})


def _work(shape: Shape, config: RunOptions) -> Work:
    n_rows, n_columns = shape.n_rows, len(shape.table.schema.inputs)
    n_pairs = 0.7 * n_rows * n_partners(n_rows)
    return Work(
        5 * shape.workers + shape.tasks(1),
        seconds=4 + n_columns * (1e-5 * n_rows + 4e-7 * n_pairs),
        held_bytes=n_rows * (16 * shape.width + 60 * n_columns) + 50 * n_pairs,
        disk_bytes=12 * n_rows,
        scratch_bytes=n_rows * (shape.row_bytes + 12 * n_columns) + 6 * n_pairs,
        remedy=f"{FEWER_COLUMNS}, or divide the table by a column in which duplicates agree",
    )


STAGE = Stage(
    find_groups,
    _work,
    lambda config, _: config.deciding(DuplicateOptions, "seed", "exact_csv", "parts"),
    ("duplicates.parquet", "doubtful.csv"),
)
