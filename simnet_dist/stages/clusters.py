"""The clustering stage: `clusters.parquet`, `medoids.csv`, and a model that assigns new rows."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.distance import own_matrix
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.sources import MOST_CELLS, ComputedDistances, Distances, StoredDistances
from simnet_dist.errors import InputError
from simnet_dist.estimators.kmedoids import KMedoids
from simnet_dist.medoids import profiles
from simnet_dist.medoids.fit import fit
from simnet_dist.medoids.memory import search_bytes
from simnet_dist.medoids.model import MedoidModel
from simnet_dist.medoids.partition import Partition
from simnet_dist.medoids.problem import TooFewRowsError
from simnet_dist.medoids.refinement import Budget
from simnet_dist.medoids.search import WHOLE_ROWS, sample_size
from simnet_dist.medoids.silhouette import (
    EXACT_ROWS,
    SAMPLED_ROWS,
    exact_silhouette,
    sampled_silhouette,
)
from simnet_dist.medoids.swaps import MOST_TABLE_CELLS
from simnet_dist.options.clusters import FULL_PASS_ROWS, ClusterOptions, MedoidOptions
from simnet_dist.options.run import RunConfig
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table, gather
from simnet_dist.stages.calibration import Costs
from simnet_dist.stages.cost import Shape, Work
from simnet_dist.stages.matrix import check_matrix
from simnet_dist.stages.stage import Metrics, Stage, StageContext, content_of, output_form
from simnet_dist.store import chunks, files, output
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.store.matrix import ARRAY, StoredMatrix, steps_of
from simnet_dist.store.run_folder import RunFolder
from simnet_dist.table.decode import decode

_PASSES_OVER_A_GIVEN_MATRIX = 5
_MOST_PROFILES = 200
_PLOTTED_ROWS = 1_000


def cluster(context: StageContext) -> Metrics:
    """Cluster all rows of the table. The metrics are:

    - `rows`, `k`, `method`, and `distances`: "computed", "stored" or "own";
    - `weighted`: whether row weights count in every share, mean and median;
    - `loss` and `mean_distance`: the weighted sum and mean of the distances to the medoids;
    - `silhouette`: `mean`, the interval `low` to `high`, the `rows` scored, and `exact`;
    - `curve`: with k "auto", each `k` tried, its `silhouette`, `low`, `high` and `mean_distance`;
    - `clusters`: the 200 largest, each with `cluster`, `row`, `size`, `share`, `mean_distance`,
      `max_distance`, `silhouette`, the `medoid`'s values, and the `columns` that set it apart;
    - `sample`: the `rows` and `clusters` of up to 1,000 random rows, by cluster and distance.
    """
    table, options, executor = context.table, context.config.clusters, context.executor
    # Missing values in the table say nothing about the user's own distances, unless they ask.
    if options.distances and options.min_coverage == "auto":
        options = options.model_copy(update={"min_coverage": 0.0})
    source, origin = _source(context)
    model = fit(table, MedoidOptions(**dict(options)), executor, seed=context.seed, source=source)
    partition = model.partition
    assert partition
    originals = decode(table.schema, model.values)
    _write_rows(context, partition)
    _write_medoids(context, partition, originals)
    _save_model(context, options, model)

    members = partition.sample(context.seed, executor)
    if table.n_rows <= EXACT_ROWS:
        found = exact_silhouette(partition, executor)
    else:
        found = sampled_silhouette(partition, members, SAMPLED_ROWS, context.seed, executor)
    return files.plain(
        {
            "rows": table.n_rows,
            "k": len(partition.medoids),
            "method": options.method,
            "distances": origin,
            "weighted": partition.problem.is_weighted,
            "loss": partition.loss,
            "mean_distance": partition.loss / partition.masses.sum(),
            "silhouette": {n: getattr(found, n) for n in ("mean", "low", "high", "rows", "exact")},
            "curve": model.curve,
            "clusters": _profiles(context, partition, members, originals, found.by_cluster),
            "sample": _plotted_rows(context, partition, members),
        }
    )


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
    k = 1 if options.k == "auto" else options.k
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
    parameters = options.model_dump(exclude={"k", "distances"})
    estimator = KMedoids(options.k, random_state=context.seed, **parameters)
    if options.distances:
        estimator.metric, estimator.n_features_in_ = "precomputed", context.table.n_rows
        model = replace(model, schema=None, values=model.values[:, :0])
    context.save_model(estimator, model)


def _source(context: StageContext) -> tuple[Distances | None, str]:
    if own := context.config.clusters.distances:
        return own_matrix.stored_distances(own, context.executor), "own"
    if (store := context.stored_matrix()) is None:
        return None, "computed"
    schema = context.table.schema
    if schema.similarity or any(column.similarity for column in schema.inputs):
        return StoredDistances(store), "stored"  # a user's function is too slow to call again
    dtype = chunks.open_to_read(files.join(store.url, ARRAY)).dtype.name
    rounded = ComputedDistances(Metric(schema), None if store.is_exact else steps_of(dtype))
    return StoredDistances(store, rounded), "stored"


def _write_rows(context: StageContext, partition: Partition) -> None:
    table = context.table
    arrays = {"cluster": partition.labels, "distance": partition.distances}
    if table.ids is not None and table.schema.id_column:
        arrays[output.free_name(table.schema.id_column, ["row", *arrays])] = table.ids
    task = partial(_read_columns, arrays)
    context.write_output("clusters.parquet", task, table.n_rows, label="Writing clusters")


def _read_columns(arrays: dict[str, RowArray], start: int, stop: int) -> dict[str, np.ndarray]:
    return {"row": np.arange(start, stop)} | {n: a.read(start, stop) for n, a in arrays.items()}


def _write_medoids(context: StageContext, partition: Partition, originals: pd.DataFrame) -> None:
    table = context.table
    frame = profiles.measure_clusters(partition)[["cluster", "row", "size"]]
    theirs: dict[str, Any] = dict(originals.reset_index(drop=True).items())
    if table.ids is not None and table.schema.id_column:
        ids = gather(table.ids, partition.medoids.numbers, context.executor)
        theirs = {table.schema.id_column: ids, **theirs}
    names = {
        name: output.free_name(name, [*frame, *(theirs if name in frame else ())])
        for name in theirs
    }
    renamed = pd.DataFrame({names[name]: values for name, values in theirs.items()})
    both = pd.concat([frame, renamed], axis=1)
    output.write_rows(context.url("medoids.csv"), [both], exact_csv=context.config.exact_csv)


def _profiles(
    context: StageContext,
    partition: Partition,
    members: Rows,
    originals: pd.DataFrame,
    silhouettes: np.ndarray,
) -> list[dict[str, Any]]:
    frame = profiles.measure_clusters(partition).assign(silhouette=silhouettes)
    cards = frame.nlargest(_MOST_PROFILES, "size").sort_index().to_dict("records")
    schema, seed = context.table.schema, context.seed
    describe = partial(profiles.distinctive_columns, schema, partition, members, seed)
    for card in cards:
        index = card["cluster"]
        card["medoid"] = {n: profiles.plain_value(v.iloc[index]) for n, v in originals.items()}
        card["columns"] = describe(index)
    return cards


def _plotted_rows(context: StageContext, partition: Partition, members: Rows) -> dict[str, Any]:
    odds = members.weights / stream(context.seed, "plot").exponential(size=len(members))
    drawn = members[np.sort(np.argsort(-odds)[:_PLOTTED_ROWS])]
    distances = gather(partition.distances, drawn.numbers, context.executor)
    drawn = drawn[np.lexsort((distances, drawn.classes))]
    return {"rows": drawn.numbers, "clusters": drawn.classes}


def _work(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    options, n_rows, width = config.clusters, shape.n_rows, shape.width
    k = min(10 if options.k == "auto" else options.k, n_rows)
    serial, shared = _medoid_search(n_rows, k, options.method, options.effort, costs)
    if options.k == "auto":  # a dozen searches and silhouettes on one sample
        shared += min(n_rows, 2500) ** 2 * (costs.distance + 3e-7 * costs.second)
    n_members = min(n_rows, max(30_000, 8 * k))
    n_scored = n_rows if n_rows <= EXACT_ROWS else SAMPLED_ROWS
    shared += n_scored * (n_members * costs.distance + 3e-8 * k * costs.second)
    shared += n_rows * (k * costs.distance + 6 * costs.row_read)
    shared += 2 * _matrix_bytes_read(shape, config) * costs.matrix_byte_read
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


def _parameters(config: RunConfig, earlier: Collection[str]) -> dict[str, Any]:
    reads_matrix = "matrix" in earlier and config.matrix.mode != "never"
    own, dtype = config.clusters.distances, config.matrix.dtype if reads_matrix else "float32"
    others = {"seed": config.seed, "exact_csv": config.exact_csv} | output_form(config)
    return config.clusters.chosen() | others | {"distances": content_of(own) if own else dtype}


STAGE = Stage(cluster, _work, _parameters, ("clusters.parquet", "medoids.csv"), check=_check)
