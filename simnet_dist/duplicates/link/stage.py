"""The link stage: `links.parquet` and `doubtful.csv`."""

from functools import partial

import numpy as np

from simnet_dist.compute.outputs import PART_ROWS, Tally
from simnet_dist.duplicates import stage as duplicates
from simnet_dist.duplicates.link.options import LinkOptions
from simnet_dist.duplicates.link.pairs import across, links_in
from simnet_dist.duplicates.options import DuplicateOptions
from simnet_dist.duplicates.origins import Files
from simnet_dist.duplicates.review import described, search, write_doubtful
from simnet_dist.errors import InputError
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import Columns, Ids, records
from simnet_dist.method.stage import Metrics, Stage, StageContext
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.table.table import sum_blocks

_SHOWN_LINKS = 5


def link_rows(context: StageContext) -> Metrics:
    """Write the links, and the doubtful pairs with their values.

    The metrics are those of `search`, with each source's `rows` and `linked` rows; the `links`;
    the listed `doubtful_pairs`; and `examples` of links and of `doubtful` pairs.
    """
    table, executor = context.table, context.executor
    model, metrics = search(context, DuplicateOptions())
    origins, rows, tally = Files.of(table, executor), executor.share(model.rows), Tally(_n_links)
    n_first = int(origins.starts[1])
    task = partial(_link_columns, rows, n_first, Ids.of(table, executor))
    blocks = {"block_rows": PART_ROWS, "most_per_task": 1, "tally": tally}
    context.write_output("links.parquet", task, table.n_rows, label="Writing links", **blocks)

    n_linked = sum_blocks(partial(_count_linked, n_first), rows, executor)
    sizes = n_first, table.n_rows - n_first
    for source, size, count in zip(metrics["sources"], sizes, n_linked.tolist(), strict=True):
        source |= {"rows": size, "linked": count}
    first = links_in(rows, n_first, 0, min(n_first, BLOCK_ROWS))
    shown = np.column_stack([first["row"], first["match"]])[:_SHOWN_LINKS].ravel()
    examples = described(context, {"link": np.arange(len(shown)) // 2 + 1, "row": shown}, origins)
    doubtful = across(model.doubtful, n_first)
    return metrics | {
        "links": tally.total,
        "doubtful_pairs": len(doubtful["row"]),
        "examples": records(examples, len(shown)),
        "doubtful": write_doubtful(context, model, doubtful, origins),
    }


def _link_columns(rows: RowArray, n_first: int, ids: Ids, start: int, stop: int) -> Columns:
    """Build a block of links, with ids. The second table numbers its own rows from 0."""
    links = ids.added(ids.added(links_in(rows, n_first, start, stop)), "match")
    return links | {"match": links["match"] - n_first}


def _n_links(links: Columns) -> int:
    return len(links["row"])


def _count_linked(n_first: int, block: np.ndarray) -> np.ndarray:
    """Count each table's linked rows: their partners are in the other."""
    partners = block[:, 2]
    return np.bincount(partners[partners >= 0] < n_first, minlength=2)


def _of_two_tables(config: RunOptions) -> RunOptions:
    if isinstance(config.table, str) or len(config.table) != 2:
        raise InputError(
            "Give two tables to link. Quote a pattern that names several files of one. For more "
            "tables, or one with a --source column, use `simnet duplicates`."
        )
    return config


STAGE = Stage(
    link_rows,
    duplicates.STAGE.work,
    lambda config, _: config.deciding(LinkOptions, "seed", "exact_csv", "parts"),
    ("links.parquet", "doubtful.csv"),
    implies=_of_two_tables,
)
