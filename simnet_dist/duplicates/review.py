"""What the stages of duplicates and links share: the search, its cost, and the pairs to review."""

import numpy as np

from simnet_dist.duplicates.fit import fit
from simnet_dist.duplicates.model import DuplicateModel
from simnet_dist.duplicates.options import DuplicateOptions
from simnet_dist.duplicates.origins import Files, source_of
from simnet_dist.method.results import Columns, Ids, records, with_values
from simnet_dist.method.stage import Metrics, StageContext
from simnet_dist.store import files, output
from simnet_dist.table.stacked import FILE
from simnet_dist.table.table import gather

_SHOWN_PAIRS = 10


def search(context: StageContext, options: DuplicateOptions) -> tuple[DuplicateModel, Metrics]:
    """Group the rows. The metrics are the `rows`, the `candidates`, whether the fit `is_clear`,
    the `sources` with whether each has `repeats`, and a `histogram` of the links' distances.
    """
    table, source = context.table, source_of(context.table, options.source)
    model = fit(
        table,
        options,
        context.executor,
        seed=context.seed,
        source=source.name if source else None,
        work_url=files.join(context.work_url, "steps"),
    )
    names = (source and source.levels) or ()
    return model, {
        "rows": table.n_rows,
        "candidates": model.n_candidates,
        "is_clear": model.is_clear,
        "sources": [{"name": n, "repeats": r} for n, r in zip(names, model.repeats, strict=False)],
        "histogram": {"of": "Gower distance", "unit": "links", "counts": model.link_counts},
    }


def described(context: StageContext, lines: Columns, origins: Files) -> Columns:
    """Add the file, id and values of the rows that `lines["row"]` numbers."""
    table, executor = context.table, context.executor
    lines = with_values(Ids.of(table, executor).added(origins.added(lines)), table, executor)
    return {name: cells for name, cells in lines.items() if name != FILE}


def write_doubtful(
    context: StageContext, model: DuplicateModel, pairs: Columns, origins: Files
) -> list[dict[str, object]]:
    """Write `doubtful.csv`, with a line for each row of the `pairs`, and return its first lines."""
    rows = np.column_stack([pairs["row"], pairs["other"]]).ravel()
    groups = gather(model.rows, rows, context.executor)[:, 0].astype(np.int64)
    lines = {"pair": np.arange(len(rows)) // 2 + 1, "row": rows, "group": groups}
    lines |= {name: pairs[name].repeat(2) for name in pairs if name not in ("row", "other")}
    lines = described(context, lines, origins)
    output.write_rows(context.url("doubtful.csv"), [lines], exact_csv=context.config.exact_csv)
    return records(lines, 2 * _SHOWN_PAIRS)
