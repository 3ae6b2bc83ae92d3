"""The lookalikes stage: `lookalikes.parquet`, `best.csv` and `scores.parquet`."""

from functools import partial

import numpy as np
import pyarrow as pa

from simnet_dist import progress
from simnet_dist.errors import InputError
from simnet_dist.lookalike.fit import count_learned, fit
from simnet_dist.lookalike.model import EXPLAINED_BY_DEFAULT
from simnet_dist.lookalike.options import LookalikeOptions
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import Columns, Ids, histogram, records, with_values
from simnet_dist.method.stage import Metrics, Stage, StageContext
from simnet_dist.network.fit import training_bytes
from simnet_dist.network.options import NetworkOptions
from simnet_dist.store import output
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.sources import IS_FIRST, TwoTables
from simnet_dist.table.table import sum_blocks

_MOST_RANKED = 1_000_000  # by default, since one process holds the ranking
_MOST_WITH_VALUES, _MOST_SHOWN = 1000, 20


def find_lookalikes(context: StageContext) -> Metrics:
    """Write the ranking, its first rows with their values, and every row's score.

    The metrics are the counts of `seeds`, of the `pool`'s rows that are no seeds, of the
    `seeds_in_pool` and of the `picks`; the `best` rows; the `columns` with their `importance`; and
    a `histogram` of the scores.
    """
    config, executor = context.config, context.executor
    model, n = fit(context.table, executor, seed=context.seed), config.section(LookalikeOptions).n
    pool, counts = model.pool_table, sum_blocks(histogram, model.scores, executor)
    task = partial(_scores, model.scores, Ids.of(pool, executor))
    context.write_output("scores.parquet", task, pool.n_rows, label="Writing scores")
    if n is None and counts.sum() > _MOST_RANKED:
        progress.notify(
            f"The best {_MOST_RANKED:,} rows are ranked, and scores.parquet has all. To rank more, "
            "pass -n."
        )
    picks = model.picks(n, executor, most=_MOST_RANKED)
    output.write_rows(context.url("lookalikes.parquet"), [picks])
    best = {name: cells[:_MOST_WITH_VALUES] for name, cells in picks.items()}
    best = with_values(best | {"row": best["row"].to_numpy()}, pool, executor)
    ranked = model.network.column_importances.sort_values(ascending=False, kind="stable")
    names, order = list(best)[len(picks) :], np.argsort(-model.network.importances, kind="stable")
    best = {name: best[name] for name in (*picks, *(names[place] for place in order))}
    output.write_rows(context.url("best.csv"), [best], exact_csv=config.exact_csv)
    return {
        "seeds": model.n_seeds,
        "pool": int(counts.sum()),
        "seeds_in_pool": pool.n_rows - int(counts.sum()),
        "picks": len(picks["row"]),
        "best": records(best, _MOST_SHOWN),
        "columns": [{"name": name, "importance": share} for name, share in ranked.items()],
        "histogram": {"of": "Score", "unit": "rows of the pool", "counts": counts},
    }


def _scores(scores: RowArray, ids: Ids, start: int, stop: int) -> Columns:
    return ids.numbered(
        start, stop, {"score": pa.array(scores.read(start, stop), from_pandas=True)}
    )


def _with_sides(config: RunOptions) -> RunOptions:
    """Make the sides the target. The user's own target is no input."""
    if isinstance(config.table, str) or len(config.table) != 2:
        raise InputError(
            "Give two tables: the seeds, and then the pool. Quote a pattern that names several "
            "files of one."
        )
    if config.target not in (None, IS_FIRST):
        ignored = [*config.read.ignore, config.target]
        config = config.model_copy(
            update={"read": config.read.model_copy(update={"ignore": ignored})}
        )
    return config.model_copy(update={"table": TwoTables(config.table), "target": IS_FIRST})


def _work(shape: Shape, config: RunOptions) -> Work:
    """Estimate for a thousand seeds, since only reading the tables tells their number."""
    n, n_rows, width = config.section(LookalikeOptions).n, shape.n_rows, shape.width
    n_learned = min(sum(count_learned(min(n_rows // 5, 1000), n_rows, width)), n_rows)
    n_picks, n_explained = (min(n or most, n_rows) for most in (_MOST_RANKED, EXPLAINED_BY_DEFAULT))
    return Work(
        8 + shape.tasks(4),
        seconds=3 + 1e-3 * n_learned + n_rows * (3e-6 + 1e-7 * width) + 2e-5 * width * n_explained,
        held_bytes=training_bytes(NetworkOptions(), n_learned, width, 2) + 64 * n_picks,
        disk_bytes=16 * n_rows + 24 * n_picks,
        scratch_bytes=8 * n_rows,
        remedy="pick fewer rows, with -n",
    )


STAGE = Stage(
    find_lookalikes,
    _work,
    lambda config, _: config.deciding(LookalikeOptions, "seed", "exact_csv", "parts"),
    ("lookalikes.parquet", "best.csv", "scores.parquet"),
    implies=_with_sides,
)
