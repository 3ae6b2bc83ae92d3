"""The clustering stage: `clusters.parquet`, `medoids.csv`, and a model that assigns new rows."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.cluster import profiles
from simnet_dist.cluster.choice import (
    EXACT_ROWS,
    SAMPLED_ROWS,
    exact_silhouette,
    sampled_silhouette,
)
from simnet_dist.cluster.estimator import KMedoids
from simnet_dist.cluster.fit import fit
from simnet_dist.cluster.like import EarlierRun, compare_with_earlier
from simnet_dist.cluster.model import MedoidModel
from simnet_dist.cluster.names import cluster_names, make_names
from simnet_dist.cluster.options import FULL_PASS_ROWS, ClusterOptions, MedoidOptions
from simnet_dist.cluster.own_distances import stored_distances
from simnet_dist.cluster.problem import MedoidProblem, Partition, TooFewRowsError
from simnet_dist.cluster.search import WHOLE_ROWS, Budget, sample_size, search_bytes
from simnet_dist.cluster.segments import describe_segments
from simnet_dist.cluster.stability import MOST_CLUSTERS, measure_stability
from simnet_dist.cluster.swaps import MOST_TABLE_CELLS
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.sources import MOST_CELLS, ComputedDistances, Distances, StoredDistances
from simnet_dist.errors import InputError
from simnet_dist.gower.matrix.stage import check_matrix
from simnet_dist.method.cost import Costs, Shape, Work
from simnet_dist.method.run_folder import RunFolder
from simnet_dist.method.stage import (
    Growth,
    Metrics,
    RefitNeeded,
    Stage,
    StageContext,
    content_of,
    output_form,
    rows_between,
)
from simnet_dist.run.config import RunConfig
from simnet_dist.store import files, output
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray, open_to_read
from simnet_dist.store.matrix import ARRAY, StoredMatrix, steps_of
from simnet_dist.table.encoding import decode, plain_value
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table, gather
from simnet_dist.table.types import width_of

_MOST_CARDS = 200
_MOST_SEGMENTS = 20
_PLOTTED_ROWS = 1_000

_PASSES_OVER_A_GIVEN_MATRIX = 5


def describe_clusters(
    context: StageContext, model: MedoidModel, options: MedoidOptions, inherited: dict[int, str]
) -> Metrics:
    """`inherited` are the names that an earlier run gave. The metrics are:

    - `silhouette`: `mean`, the interval `low` to `high`, the `rows` scored, and `exact`;
    - `stability`, for 2 to 200 clusters: the `mean`, whether the `groups` are "clear", "weak" or
      "none", and a sample's `silhouette` beside that of its `shuffled` columns;
    - `clusters`: the 200 largest, each with `cluster`, `name`, `row`, `size`, `share`,
      `mean_distance`, `max_distance`, `silhouette`, `stability`, the `medoid`'s values, and the
      `columns` that set it apart;
    - `segments`: the 20 largest `clusters`, and the `columns` of `describe_segments`;
    - `sample`: the `rows` and `clusters` of up to 1,000 random rows, by cluster and distance.
    """
    table, partition, seed, executor = (
        context.table,
        model.partition,
        context.seed,
        context.executor,
    )
    assert partition
    members = partition.sample(seed, executor)
    if table.n_rows <= EXACT_ROWS:
        found = exact_silhouette(partition, executor)
    else:
        found = sampled_silhouette(partition, members, SAMPLED_ROWS, seed, executor)
    schema = None if options.distances else model.schema
    stability = measure_stability(partition, members, schema, options, seed, executor)
    frame = profiles.measure_clusters(partition).assign(
        cluster=model.clusters,
        silhouette=found.by_cluster,
        stability=stability and stability.by_cluster,
    )
    cards = frame.nlargest(_MOST_CARDS, "size").sort_index().to_dict("index")
    originals = decode(table.schema, model.values)
    for place, card in cards.items():
        card["medoid"] = {n: plain_value(v.iloc[place]) for n, v in originals.items()}
        card["columns"] = profiles.distinctive_columns(
            table.schema, partition, members, seed, place
        )
    names = make_names(list(cards.values()), inherited)
    shown = sorted(frame.nlargest(_MOST_SEGMENTS, "size").index)
    return {
        "silhouette": {n: getattr(found, n) for n in ("mean", "low", "high", "rows", "exact")},
        "stability": stability
        and {n: getattr(stability, n) for n in ("mean", "groups", "silhouette", "shuffled")},
        "clusters": [card | {"name": names[card["cluster"]]} for card in cards.values()],
        "segments": {
            "clusters": model.clusters[shown],
            "columns": describe_segments(table, partition, members, shown, executor),
        },
        "sample": _plotted_rows(context, partition, members, model.clusters),
    }


def _plotted_rows(
    context: StageContext, partition: Partition, members: Rows, clusters: np.ndarray
) -> dict[str, Any]:
    odds = members.weights / stream(context.seed, "plot").exponential(size=len(members))
    drawn = members[np.sort(np.argsort(-odds)[:_PLOTTED_ROWS])]
    distances = gather(partition.distances, drawn.numbers, context.executor)
    drawn = drawn[np.lexsort((distances, drawn.classes))]
    return {"rows": drawn.numbers, "clusters": clusters[drawn.classes]}


def count_work(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    options, n_rows, width = config.clusters, shape.n_rows, shape.width
    k = min(sum(options.k_range) // 2, n_rows)
    serial, shared = _medoid_search(n_rows, k, options.method, options.effort, costs)
    if isinstance(options.k, str):  # a dozen searches and silhouettes on one sample
        shared += min(n_rows, 2500) ** 2 * (costs.distance + 3e-7 * costs.second)
    n_members = min(n_rows, max(30_000, 8 * k))
    n_scored = n_rows if n_rows <= EXACT_ROWS else SAMPLED_ROWS
    shared += n_scored * (n_members * costs.distance + 3e-8 * k * costs.second)
    shared += n_rows * (k * costs.distance + 6 * costs.row_read)
    shared += 2 * _matrix_bytes_read(shape, config) * costs.matrix_byte_read
    shared += (k <= MOST_CLUSTERS) * min(n_rows, max(1500, 15 * k)) ** 2 * 1e-7 * costs.second
    profile = 5e-3 + width * (1e-4 + 3e-8 * min(n_rows, 1000 + n_rows / k, 2000))
    serial += min(k, 200) * profile * costs.second + 2 * costs.first_call
    held = search_bytes(n_rows, k, options.method, width=width, is_read=bool(options.distances))
    return Work(
        shape.tasks(8),
        shared,
        serial,
        held_bytes=max(held, 16 * n_members * width),
        disk_bytes=10 * n_rows + width * (14 * k + 190 * min(k, 200)),
        remedy="ask for fewer clusters with -k"
        + ", or use --method auto" * (options.method != "auto"),
    )


def _medoid_search(
    n_rows: int, k: int, method: str, effort: float, costs: Costs
) -> tuple[float, float]:
    """The seconds in one process, and those that workers share."""

    def passes(count: float, n_candidates: float, n_loss_rows: float) -> float:
        pairs = n_candidates * n_loss_rows
        computed = count + 1 if pairs > MOST_CELLS else 1
        return pairs * (computed * costs.distance + count * 5e-10 * costs.second)

    def solved(size: int, count: float) -> float:
        swap = 1e-8 * size * costs.second + k * costs.distance * 30
        if k * size > MOST_TABLE_CELLS:  # each swap computes distances to all medoids again
            swap += k * costs.row_read
        return passes(count, size, size) + 2 * k * swap

    sample = min(n_rows, sample_size(k, method))
    if method == "clara":
        scoring = n_rows * (k * costs.distance + costs.row_read)
        return 0, 5 * effort * (solved(sample, 1.5 * k) + scoring)
    if method != "auto":
        return solved(n_rows, 1.6 * k + 1 if method == "pam" else 4 * max(effort, 1)), 0
    if n_rows <= max(WHOLE_ROWS, sample):
        return solved(n_rows, 4 * max(3 * effort, 1)), 0
    budget, is_finished = Budget.plan(k, effort), n_rows <= FULL_PASS_ROWS and effort >= 1
    rounds = 2 if is_finished else min(budget.rounds, 4)
    offered = min(budget.distant_rows + 2 * k * budget.shortlist, n_rows)
    serial = solved(sample, 4) + rounds * passes(2, offered, min(budget.loss_rows, n_rows))
    serial += is_finished * passes(effort**0.5, n_rows, n_rows)
    row = (
        (2 * k + budget.rows_per_cluster) * costs.distance
        + 2 * costs.row_read
        + 1e-6 * costs.second
    )
    shared = rounds * (min(n_rows, budget.rows_per_round) * row + 3e-4 * k * costs.second)
    return serial, shared + n_rows * (k * costs.distance + 6 * costs.row_read)


def _matrix_bytes_read(shape: Shape, config: RunConfig) -> int:
    """Clustering reads the run's matrix once, and a later command verifies it first."""
    if own := config.clusters.distances:
        return _PASSES_OVER_A_GIVEN_MATRIX * files.size(own)
    stored = "matrix" in shape.planned and check_matrix(shape.n_rows, config.matrix, config.out)
    folder = RunFolder.read(config.out)
    if stored or config.matrix.mode == "never" or not folder.is_done("matrix"):
        return stored
    url = folder.path("matrix.zarr")
    return 2 * files.size(url) if files.exists(url) else 0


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
    is_used = np.repeat([c.weight > 0 for c in columns], [width_of(c) for c in columns])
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
        return stored_distances(own, context.executor), "own"
    if (store := context.stored_matrix(context.config.clusters.default_gaps)) is None:
        return None, "computed"
    if schema.similarity or any(column.similarity for column in schema.inputs):
        return StoredDistances(store), "stored"  # a user's function is too slow to call again
    dtype = open_to_read(files.join(store.url, ARRAY)).dtype.name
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
