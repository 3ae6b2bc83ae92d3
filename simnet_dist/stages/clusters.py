"""The clustering stage: `clusters.parquet`, `medoids.csv`, and a model that assigns new rows."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.executor import Executor
from simnet_dist.distance import own_matrix
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.sources import ComputedDistances, Distances, StoredDistances
from simnet_dist.errors import InputError
from simnet_dist.estimators.kmedoids import KMedoids
from simnet_dist.medoids.fit import fit
from simnet_dist.medoids.model import MedoidModel
from simnet_dist.medoids.partition import Partition
from simnet_dist.medoids.problem import MedoidProblem, TooFewRowsError
from simnet_dist.options.clusters import ClusterOptions, MedoidOptions
from simnet_dist.options.run import RunConfig
from simnet_dist.report.names import cluster_names
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table, gather
from simnet_dist.stages.appending import rows_between
from simnet_dist.stages.cluster_cards import describe_clusters
from simnet_dist.stages.cluster_cost import count_work
from simnet_dist.stages.growth import Growth, RefitNeeded
from simnet_dist.stages.like import EarlierRun, compare_with_earlier
from simnet_dist.stages.stage import Metrics, Stage, StageContext, content_of, output_form
from simnet_dist.store import chunks, files, output
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.store.matrix import ARRAY, StoredMatrix, steps_of
from simnet_dist.table.decode import decode
from simnet_dist.table.schema import Schema


def cluster(context: StageContext) -> Metrics:
    """Cluster all rows of the table. Beside those of `describe_clusters`, the metrics are:

    - `rows`, `k`, `method`, and `distances`: "computed", "stored" or "own";
    - `weighted`: whether row weights count in every share, mean and median;
    - `loss` and `mean_distance`: the weighted sum and mean of the distances to the medoids;
    - `curve`: with k "auto", each `k` tried, its `silhouette`, `low`, `high` and `mean_distance`;
    - `like`, after an earlier run: see `compare_with_earlier`.
    """
    options = MedoidOptions(**dict(context.config.clusters))
    table, executor = context.table_with(options.default_gaps), context.executor
    # Missing values in the table say nothing about the user's own distances, unless they ask.
    if options.distances and options.min_coverage == "auto":
        options = options.model_copy(update={"min_coverage": 0.0})
    source, origin = _source(context, table.schema)
    run = EarlierRun.open(context.config) if options.like else None
    earlier = run.medoids_for(table.schema) if run else None
    model = fit(table, options, executor, seed=context.seed, source=source, earlier=earlier)
    partition = model.partition
    assert partition
    _write_rows(context, partition, model.clusters)
    _write_medoids(context, context.url("medoids.csv"), model, partition.sizes)
    _save_model(context, options, model)
    metrics = {
        "rows": table.n_rows,
        "k": len(partition.medoids),
        "method": options.method,
        "distances": origin,
        "weighted": partition.problem.is_weighted,
        "loss": partition.loss,
        "mean_distance": partition.loss / partition.masses.sum(),
        "curve": model.curve,
    }
    inherited = {}
    if run and earlier:
        metrics["like"] = compare_with_earlier(context, run, partition.labels, model.clusters)
        inherited = cluster_names(run.folder)
    return files.plain(metrics | describe_clusters(context, model, options, inherited))


def _check(table: Table, config: RunConfig, executor: Executor) -> None:
    """Refuse a matrix of the wrong size, or more clusters than there are distinct rows."""
    options = config.clusters
    if options.distances:
        size = StoredMatrix.open(options.distances).n_rows
        if size != table.n_rows:
            raise InputError(
                f"{options.distances} has {size:,} rows, but the table has {table.n_rows:,}. "
                "Give a matrix with one row and one column for each row of the table."
            )
    k = 1 if options.k == "auto" else options.k_range[0]
    available = table.n_rows if options.distances else _count_distinct(table, k, executor)
    if available < k:
        raise TooFewRowsError(k, available)


def _count_distinct(table: Table, enough: int, executor: Executor) -> int:
    """Counting stops at `enough`, which the first block nearly always holds."""
    columns = table.schema.inputs
    is_used = np.repeat([c.weight > 0 for c in columns], [c.width for c in columns])
    is_used |= table.schema.similarity is not None
    task = partial(_distinct_rows, is_used, enough)
    seen = task(table.read(0, BLOCK_ROWS))
    if len(seen) < enough and table.n_rows > BLOCK_ROWS:
        for found in table.map_blocks(task, executor, most_per_task=8):
            if len(seen := seen | found) >= enough:
                break
    return len(seen)


def _distinct_rows(is_used: np.ndarray, most: int, block: Rows) -> set[bytes]:
    rows = block.values[np.ix_(block.weights > 0, is_used)]
    canonical = np.where(np.isnan(rows), np.nan, rows + 0.0)  # one NaN, and no -0.0
    return set(sorted({row.tobytes() for row in canonical})[:most])


def _save_model(context: StageContext, options: ClusterOptions, model: MedoidModel) -> None:
    parameters = options.model_dump(include={"method", "effort", "min_coverage"})
    estimator = KMedoids(options.k, random_state=context.seed, **parameters)
    if options.distances:
        estimator.metric, estimator.n_features_in_ = "precomputed", context.table.n_rows
        model = replace(model, schema=None, values=model.values[:, :0])
    context.save_model(estimator, model)


def _source(context: StageContext, schema: Schema) -> tuple[Distances | None, str]:
    if own := context.config.clusters.distances:
        return own_matrix.stored_distances(own, context.executor), "own"
    if (store := context.stored_matrix(context.config.clusters.default_gaps)) is None:
        return None, "computed"
    if schema.similarity or any(column.similarity for column in schema.inputs):
        return StoredDistances(store), "stored"  # a user's function is too slow to call again
    dtype = chunks.open_to_read(files.join(store.url, ARRAY)).dtype.name
    rounded = ComputedDistances(Metric(schema), None if store.is_exact else steps_of(dtype))
    return StoredDistances(store, rounded), "stored"


def _write_rows(context: StageContext, partition: Partition, clusters: np.ndarray) -> None:
    table = context.table
    arrays = {"cluster": partition.labels, "distance": partition.distances}
    if table.ids is not None and table.schema.id_column:
        arrays[output.free_name(table.schema.id_column, ["row", *arrays])] = table.ids
    task = partial(_read_columns, arrays, clusters)
    context.write_output("clusters.parquet", task, table.n_rows, label="Writing clusters")


def _read_columns(
    arrays: dict[str, RowArray], clusters: np.ndarray, start: int, stop: int
) -> dict[str, np.ndarray]:
    columns = {"row": np.arange(start, stop)} | {n: a.read(start, stop) for n, a in arrays.items()}
    return columns | {"cluster": clusters[columns["cluster"]]}


def _write_medoids(context: StageContext, url: str, model: MedoidModel, sizes: np.ndarray) -> None:
    table = context.table
    frame = pd.DataFrame({"cluster": model.clusters, "row": model.indices, "size": sizes})
    # From the table, because a saved model holds only the values that it compares.
    originals = decode(table.schema, gather(table.values, model.indices, context.executor))
    theirs: dict[str, Any] = dict(originals.reset_index(drop=True).items())
    if table.ids is not None and table.schema.id_column:
        ids = gather(table.ids, model.indices, context.executor)
        theirs = {table.schema.id_column: ids, **theirs}
    names = {
        name: output.free_name(name, [*frame, *(theirs if name in frame else ())])
        for name in theirs
    }
    renamed = pd.DataFrame({names[name]: values for name, values in theirs.items()})
    both = pd.concat([frame, renamed], axis=1)
    output.write_rows(url, [both], exact_csv=context.config.exact_csv)


def _extend(growth: Growth) -> Metrics:
    """New rows join their nearest medoid. What describes the clusters stays, but for the sizes."""
    before, table, first_row = growth.metrics, growth.table, growth.first_row
    if before["distances"] == "own":
        raise RefitNeeded("The run was clustered on your own distances, which new rows lack.")
    growth.extend_output("clusters.parquet", growth.model_columns(), label="Assigning rows")
    model, new = growth.model, rows_between(table, first_row, table.n_rows)
    source = ComputedDistances(Metric(model.schema, query_schema=new.schema))
    problem = MedoidProblem.create(new, source, growth.executor)
    added = Partition.assign(problem, model.medoids, growth.executor)
    with files.reading(growth.url("medoids.csv")) as file:
        sizes = pd.read_csv(file, usecols=["size"])["size"].to_numpy() + added.sizes
    _write_medoids(growth, growth.staging.path("medoids.csv"), model, sizes)
    mass = before["loss"] / before["mean_distance"] if before["loss"] else before["rows"]
    whole, loss = mass + added.masses.sum(), before["loss"] + added.loss
    for card in before["clusters"]:
        at, own = np.searchsorted(model.clusters, card["cluster"]), card["share"] * mass
        grown = own + added.masses[at]
        card["mean_distance"] = (card["mean_distance"] * own + added.losses[at]) / (grown or 1)
        card["max_distance"] = max(card["max_distance"], added.radii[at])
        card["size"], card["share"] = sizes[at], grown / whole
    totals = {"rows": table.n_rows, "loss": loss, "mean_distance": loss / whole}
    return totals | {"clusters": before["clusters"]}


def _parameters(config: RunConfig, earlier: Collection[str]) -> dict[str, Any]:
    reads_matrix = "matrix" in earlier and config.matrix.mode != "never"
    own, dtype = config.clusters.distances, config.matrix.dtype if reads_matrix else "float32"
    others = {"seed": config.seed, "exact_csv": config.exact_csv} | output_form(config)
    chosen = {key: value for key, value in config.clusters.chosen().items() if key != "names"}
    if config.clusters.like:
        chosen["like"] = EarlierRun.open(config).checksum
    return chosen | others | {"distances": content_of(own) if own else dtype}


STAGE = Stage(
    cluster,
    count_work,
    _parameters,
    ("clusters.parquet", "medoids.csv", "moves.parquet"),
    check=_check,
    extend=_extend,
)
