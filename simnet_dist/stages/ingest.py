"""The first stage: `table.zarr` and its schema."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.fitting import fit_default_gaps
from simnet_dist.errors import ClusterError, InputError
from simnet_dist.ingest import ranges
from simnet_dist.ingest.configured import read_table
from simnet_dist.ingest.declaring import declared_by
from simnet_dist.ingest.description import describe_table
from simnet_dist.ingest.source_files import SourceFile, list_source
from simnet_dist.options.run import RunConfig, Source
from simnet_dist.rows.sampling import store_class_counts
from simnet_dist.stages.calibration import Costs
from simnet_dist.stages.cost import FEWER_COLUMNS, Shape, Work
from simnet_dist.stages.stage import Metrics, Stage, StageContext, write_schema
from simnet_dist.store import files
from simnet_dist.table.reading import SAMPLE_ROWS

FILE_LIST = "files.json"


def ingest_table(context: StageContext) -> Metrics:
    """Write `table.zarr` and the fitted schema; describe the columns."""
    config = context.config
    with unchanged(config.table, context.parameters["table"], context.executor) as digests:
        url = context.url("table.zarr")
        table = read_table(config.table, config.read, config.target, context.executor, url)
    store_class_counts(table, context.executor)
    # Any command may share this table later, and each stage takes its own rule from the schema.
    declared = declared_by(config.read, config.target)
    write_schema(context.work_url, fit_default_gaps(table, declared, context.executor).schema)
    records = file_records(digests, (0, table.n_rows))
    files.write_json(files.join(context.work_url, FILE_LIST), records)
    return describe_table(table, context.executor)


def file_records(
    digests: Collection[tuple[SourceFile, str]], rows: tuple[int, int] | None
) -> list[dict[str, Any]]:
    """By which an update knows what it has. Only of a single file are the `rows` known."""
    rows = rows if len(digests) == 1 else None
    return [{"file": f.label, "version": f.version, "digest": d, "rows": rows} for f, d in digests]


@contextmanager
def unchanged(
    source: Source, content: str, executor: Executor
) -> Iterator[list[tuple[SourceFile, str]]]:
    """A file that changes while it is read can give a table that never existed.

    Yields a list that ends up with each file and its fingerprint.
    """
    digests: list[tuple[SourceFile, str]] = []

    def check() -> None:
        hashes = ranges.hash_like(content, listed := list_source(source), executor)
        digests.extend(zip(listed, hashes.by_file, strict=True))
        if hashes.whole != content:
            raise InputError(
                f"{source} changed while it was being read. Run again when it is complete."
            )

    try:
        yield digests
    except ClusterError:  # the workers cannot check either
        raise
    except Exception:
        check()
        raise
    check()


def _work(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    """The first rows cost the most: they are read for the checks, and their types are inferred."""
    n_rows, n_first = shape.n_rows, min(shape.n_rows, SAMPLE_ROWS)
    row_seconds = 0.3 * costs.parsed_row + costs.row_written + 2 * costs.row_read
    return Work(
        shape.tasks(4),
        shared_seconds=n_rows * row_seconds,
        serial_seconds=1.8 * n_first * costs.parsed_row + costs.first_call,
        held_bytes=shape.width * (32 * n_first + 30_000),
        task_bytes=min(16 * n_rows * shape.width, shape.task_memory / 2),
        disk_bytes=n_rows * costs.row_bytes + 700 * shape.width,
        remedy=f"{FEWER_COLUMNS}, or take fewer rows",
    )


def _parameters(config: RunConfig, earlier: Collection[str]) -> dict[str, Any]:
    schema = config.read.schema_file
    read = config.read.chosen() | {"schema": schema and files.digest(schema)}
    return {"target": config.target, **read}


STAGE = Stage(
    ingest_table, _work, _parameters, ("table.zarr",), needs=(), reads="table", prepares_rows=True
)
