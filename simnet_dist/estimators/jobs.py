"""What the jobs' Python functions share: the default metric, and reading their tables."""

from dataclasses import replace
from typing import Any

from simnet_dist.compute.executor import Executor
from simnet_dist.estimators.gower import Gower, declared_schema
from simnet_dist.ingest.declaring import job_gaps
from simnet_dist.ingest.tables import fit_table, ingest_like
from simnet_dist.rows.table import Table
from simnet_dist.table.schema import Schema


def job_schema(metric: Gower | None, X: Any) -> Schema:
    """What the metric declares. Missing values count as expected, unless it sets `gaps`."""
    declared = declared_schema(metric, X)
    return replace(declared, gaps=job_gaps(declared))


def read_table(X: Any, metric: Gower | None, executor: Executor, **options: Any) -> Table:
    """Fit the metric to a frame, an array or files. `options` are those of `fit_table`."""
    X = as_input(X)
    return fit_table(X, job_schema(metric, X), executor, **options)


def read_like(X: Any, table: Table, executor: Executor) -> Table:
    """A second table, by the types and ranges of the first."""
    return ingest_like(as_input(X), table.schema, executor)


def as_input(X: Any) -> Any:
    """Checked as an estimator's `X` is."""
    return Gower()._checked(X, reset=True)
