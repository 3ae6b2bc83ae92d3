"""The clustering stage: `clusters.parquet`, `medoids.csv`, and a model that assigns new rows."""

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
from simnet_dist.cluster.fit import fit
from simnet_dist.cluster.learning import Learned
from simnet_dist.cluster.like import EarlierRun, compare_with_earlier
from simnet_dist.cluster.model import MedoidModel
from simnet_dist.cluster.names import Phrase, cluster_names, find_phrases, name_clusters
from simnet_dist.cluster.options import ClusterOptions, MedoidOptions
from simnet_dist.cluster.own_distances import stored_distances
from simnet_dist.cluster.problem import MedoidProblem, Partition, TooFewRowsError
from simnet_dist.cluster.revision import MOVES, renumber_moves, without_removed
from simnet_dist.cluster.search import search_bytes
from simnet_dist.cluster.segments import MOST_SEGMENTS, outcome_fields, segment_columns
from simnet_dist.cluster.stability import measure_stability
from simnet_dist.compute.executor import Executor
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.sources import ComputedDistances, Distances, StoredDistances
from simnet_dist.errors import InputError
from simnet_dist.gower.matrix.options import MatrixOptions
from simnet_dist.gower.matrix.stage import has_fitted_metric, with_fitted_metric
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.model import compared_cells
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import Columns, Ids
from simnet_dist.method.stage import (
    ByStage,
    Metrics,
    Parameters,
    RefitNeeded,
    Stage,
    StageContext,
    content_of,
    rows_between,
)
from simnet_dist.store import files, output
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.store.chunks import Metadata
from simnet_dist.store.matrix import ARRAY, StoredMatrix, quantisation_steps, stored_gaps_rule
from simnet_dist.table.encoding import decode, plain_value
from simnet_dist.table.schema import Schema
from simnet_dist.table.schema_file import to_toml
from simnet_dist.table.table import Rows, Table, gather
from simnet_dist.table.types import width_of

METRIC = "cluster-metric.toml"
LEARNED = "learned.json"  # in the work folder of the metric stage
_MOST_CARDS = 200


def cluster(context: StageContext) -> Metrics:
    """Cluster all rows of the table. Beside those of `describe_clusters`, the metrics are:

    - `rows`, `k`, `method`, and `distances`: "computed", "stored" or "own";
    - `weighted`: whether row weights count in every share, mean and median;
    - `loss` and `mean_distance`: the weighted sum and mean of the distances to the medoids;
    - `curve`: if k was chosen, each `k` tried, its `silhouette`, `low`, `high` and
      `mean_distance`;
    - `learned`: None, or how the distance was fitted: see `learning.Learned`;
    - `like`, after an earlier run: see `compare_with_earlier`.
    """
    options = MedoidOptions(**dict(context.config.section(ClusterOptions)))
    table, executor = context.table.with_schema(clusters_schema(context)), context.executor
    # Missing values in the table say nothing about the user's own distances, unless they ask.
    if options.distances and options.min_coverage == "auto":
        options = options.model_copy(update={"min_coverage": 0.0})
    source, origin = _source(context, options, table.schema)
    run = EarlierRun.open(context.config) if options.like else None
    earlier = run.medoids_for(table.schema) if run else None
    learned, seed = _read_learned(context, table.schema), context.seed
    model = fit(
        table, options, executor, seed=seed, source=source, earlier=earlier, learned=learned
    )
    if table.schema.learned:
        files.write_bytes(context.url(METRIC), to_toml(table.schema).encode())
    partition = model.partition
    assert partition
    ids = Ids.of(table, executor)
    task = partial(_assigned_rows, partition.labels, partition.distances, model.clusters, ids)
    context.write_output("clusters.parquet", task, table.n_rows, label="Writing clusters")
    _write_medoids(context, model, partition.sizes)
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
        "learned": model.learned,
    }
    inherited = {}
    if run and earlier:
        metrics["like"] = compare_with_earlier(context, run, partition.labels, model.clusters)
        inherited = cluster_names(run.folder)
    return files.plain(metrics | describe_clusters(context, model, options, inherited))


def clusters_schema(context: StageContext) -> Schema:
    """Return the table's schema with the clusters' distance, in their stage or a later one."""
    method = context.folder.stages["clusters"].parameters["method"]
    schema = context.table_with(ClusterOptions(method=method).default_gaps).schema
    return with_fitted_metric(context, "clusters", schema)


def _read_learned(context: StageContext, schema: Schema) -> Learned | None:
    if not has_fitted_metric(context, "clusters"):
        return None
    found = files.read_json(context.url("work", "metric", LEARNED))["learned"]
    return Learned(schema, **found) if found else None


def describe_clusters(
    context: StageContext, model: MedoidModel, options: MedoidOptions, inherited: dict[int, str]
) -> Metrics:
    """Describe the clusters. `inherited` are the names that an earlier run gave. The metrics are:

    - `silhouette`: `mean`, the interval `low` to `high`, the `rows` scored, and `exact`;
    - `stability`, for 2 to 200 clusters: the `mean`, whether the `groups` are "clear", "weak" or
      "none", and a sample's `silhouette` beside that of its `shuffled` columns;
    - `clusters`: the 200 largest, each with `cluster`, `name`, `row`, `size`, `share`,
      `mean_distance`, `max_distance`, `silhouette`, `stability`, the `medoid`'s values, and the
      `columns` that set it apart;
    - `segments`: the 20 largest `clusters`, and the `columns` of `segment_columns`;
    - `sample`: the `rows` and `clusters` of up to 1,000 random rows, by cluster and distance.
    """
    table, partition, seed, executor = (
        context.table,
        model.partition,
        context.seed,
        context.executor,
    )
    assert partition
    assert model.schema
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
    numbers = {place: card["cluster"] for place, card in cards.items()}
    phrases = find_phrases(model.schema, members, numbers)
    names = name_clusters(phrases, numbers, inherited)
    cards = {place: card | {"name": names[card["cluster"]]} for place, card in cards.items()}
    return {
        "silhouette": {n: getattr(found, n) for n in ("mean", "low", "high", "rows", "exact")},
        "stability": stability
        and {n: getattr(stability, n) for n in ("mean", "groups", "silhouette", "shuffled")},
        **_profiles(context, model, members, cards, phrases),
    }


def _profiles(
    context: StageContext,
    model: MedoidModel,
    members: Rows,
    cards: dict[Any, Any],
    phrases: dict[int, list[Phrase]] | None = None,
) -> Metrics:
    """Compute the metrics that show rows or their values. `cards` are by the medoid's place."""
    table, partition, schema = context.table, model.partition, model.schema
    assert partition
    assert schema
    seed, executor, originals = context.seed, context.executor, decode(table.schema, model.values)
    for place, card in cards.items():
        card["medoid"] = {n: plain_value(v.iloc[place]) for n, v in originals.items()}
        card["columns"] = profiles.distinctive_columns(schema, partition, members, seed, place)
    drawn = profiles.plotted_rows(partition, members, seed, executor)
    sizes = pd.Series(partition.sizes)
    shown = sorted(sizes[sizes > 0].nlargest(MOST_SEGMENTS).index)
    phrases = phrases or find_phrases(schema, members, shown)
    return {
        "clusters": list(cards.values()),
        "segments": {
            "clusters": model.clusters[shown],
            "columns": segment_columns(
                schema, outcome_fields(table), partition, members, phrases, shown, executor
            ),
        },
        "sample": {"rows": drawn.numbers, "clusters": model.clusters[drawn.classes]},
    }


def _check(table: Table, config: RunOptions, executor: Executor) -> None:
    """Refuse a matrix of the wrong size, or more clusters than there are distinct rows."""
    options = config.section(ClusterOptions)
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
    """Count distinct rows up to `enough`, which the first block nearly always holds."""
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


def _save_model(context: StageContext, options: MedoidOptions, model: MedoidModel) -> None:
    if options.distances:  # such a model assigns rows by their distances, not their values
        model = replace(model, schema=None, values=model.values[:, :0])
        context.save_model(model, options, inputs={"n_features_in_": context.table.n_rows})
    else:
        context.save_model(model, options)


def _may_read_matrix(config: RunOptions, planned: ByStage) -> bool:
    return "matrix" in planned and config.section(MatrixOptions).mode != "never"


def _stored_matrix(context: StageContext, schema: Schema) -> StoredMatrix | None:
    """Open `matrix.zarr`, if this command has one that holds the schema's distances."""
    if not (
        _may_read_matrix(context.config, context.planned) and context.folder.stages["matrix"].arrays
    ):
        return None
    store = StoredMatrix.open(url := context.url("matrix.zarr"))
    if has_fitted_metric(context, "matrix"):  # it is planned only on the clusters' own metric
        return store
    has_missing = any(column.missing_share and column.weight for column in schema.inputs)
    return (
        store
        if not has_missing or schema == context.table_with(stored_gaps_rule(url)).schema
        else None
    )


def _source(
    context: StageContext, options: ClusterOptions, schema: Schema
) -> tuple[Distances | None, str]:
    """Choose the distances to cluster, and the word for them in the metrics."""
    if own := options.distances:
        return stored_distances(own, context.executor), "own"
    if (store := _stored_matrix(context, schema)) is None:
        return None, "computed"
    if schema.similarity or any(column.similarity for column in schema.inputs):
        return StoredDistances(store), "stored"  # a user's function is too slow to call again
    dtype = Metadata.read(files.join(store.url, ARRAY)).dtype.name
    rounded = ComputedDistances(
        Metric(schema), None if store.is_exact else quantisation_steps(dtype)
    )
    return StoredDistances(store, rounded), "stored"


def _assigned_rows(
    labels: RowArray, distances: RowArray, clusters: np.ndarray, ids: Ids, start: int, stop: int
) -> Columns:
    """Read a block of `clusters.parquet` from the search's own last assignment."""
    found = {"cluster": clusters[labels.read(start, stop)], "distance": distances.read(start, stop)}
    return ids.numbered(start, stop, found)


def _write_medoids(context: StageContext, model: MedoidModel, sizes: np.ndarray) -> None:
    table = context.table
    frame = pd.DataFrame({"cluster": model.clusters, "row": model.indices, "size": sizes})
    originals = decode(table.schema, _whole_medoids(context, model))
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
    output.write_rows(context.output_url("medoids.csv"), [both], exact_csv=context.config.exact_csv)


def _whole_medoids(context: StageContext, model: MedoidModel) -> np.ndarray:
    """Complete a saved model's medoids from the table: it holds only compared values."""
    values = gather(context.table.values, model.indices, context.executor)
    if model.schema is None or model.values.shape != values.shape:
        return values
    is_compared = ~np.isnan(compared_cells(model.schema, np.zeros(values.shape)))
    return np.where(is_compared, model.values, values)


def _revise(context: StageContext) -> Metrics:
    """Assign all rows again, and describe the clusters anew. Names and scores stay."""
    before, table, executor = context.metrics, context.table, context.executor
    revision = context.revision
    assert revision
    if before["distances"] == "own":
        raise RefitNeeded("The run was clustered on your own distances, which new rows lack.")
    if revision.n_removed:
        context.replace_model(without_removed(context, revision))
    model = context.model
    revision.held.append(model.values)
    source = ComputedDistances(Metric(model.schema, query_schema=table.schema))
    partition = Partition.assign(
        MedoidProblem.create(table, source, executor), model.medoids, executor
    )
    ids = Ids.of(table, executor)
    task = partial(_assigned_rows, partition.labels, partition.distances, model.clusters, ids)
    context.write_output("clusters.parquet", task, table.n_rows, label="Writing clusters")
    _write_medoids(context, model, partition.sizes)
    if files.exists(context.url(MOVES)):
        renumber_moves(context, revision)
    measured = profiles.measure_clusters(partition).assign(
        cluster=model.clusters, row=model.indices
    )
    found, earlier = measured.to_dict("records"), {c["cluster"]: c for c in before["clusters"]}
    cards = {at: earlier[c["cluster"]] | c for at, c in enumerate(found) if c["cluster"] in earlier}
    pairs = zip(model.schema.inputs, table.schema.inputs, strict=True)
    named = model.schema.with_columns(replace(own, levels=now.levels) for own, now in pairs)
    whole = replace(model, schema=named, values=_whole_medoids(context, model), partition=partition)
    totals = {"rows": table.n_rows, "loss": partition.loss}
    totals["mean_distance"] = partition.loss / partition.masses.sum()
    members = partition.sample(context.seed, executor)
    return files.plain(totals | _profiles(context, whole, members, cards))


def _extend(context: StageContext) -> Metrics:
    """New rows join their nearest medoid. What describes the clusters stays, but for the sizes."""
    before, table, first_row = context.metrics, context.table, context.first_row
    if before["distances"] == "own":
        raise RefitNeeded("The run was clustered on your own distances, which new rows lack.")
    context.write_rows("clusters.parquet", context.model.columns, label="Assigning rows")
    model, new = context.model, rows_between(table, first_row, table.n_rows)
    source = ComputedDistances(Metric(model.schema, query_schema=new.schema))
    problem = MedoidProblem.create(new, source, context.executor)
    added = Partition.assign(problem, model.medoids, context.executor)
    with files.reading(context.url("medoids.csv")) as file:
        sizes = pd.read_csv(file, usecols=["size"])["size"].to_numpy() + added.sizes
    _write_medoids(context, model, sizes)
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


def _work(shape: Shape, config: RunOptions) -> Work:
    options, n_rows, width = config.section(ClusterOptions), shape.n_rows, shape.width
    k = min(sum(options.k_range) // 2, n_rows)
    is_sampled = options.method in ("auto", "clara")
    # Sampling methods compare each row with a few sets of medoids; the others, with every row.
    n_compared = 6 * k + 1000 if is_sampled else n_rows * (k if options.method == "pam" else 2)
    held = search_bytes(n_rows, k, options.method, width=width, is_read=bool(options.distances))
    remedy = "ask for fewer clusters with -k"
    return Work(
        shape.tasks(8) if is_sampled else 1,
        seconds=4 + options.effort * (n_rows * n_compared * shape.distance_seconds + 0.01 * k),
        held_bytes=max(held, 16 * min(n_rows, max(30_000, 8 * k)) * width),
        disk_bytes=10 * n_rows + width * (14 * k + 190 * min(k, _MOST_CARDS)),
        remedy=remedy if options.method == "auto" else f"{remedy}, or use --method auto",
    )


def _parameters(config: RunOptions, earlier: ByStage) -> Parameters:
    options = config.section(ClusterOptions)
    dtype = earlier["matrix"]["dtype"] if _may_read_matrix(config, earlier) else "float32"
    return config.deciding(ClusterOptions, "seed", "exact_csv", "parts", without=["names"]) | {
        "distances": content_of(options.distances) if options.distances else dtype,
        "like": EarlierRun.open(config).checksum if options.like else None,
        "default_gaps": options.default_gaps,  # the matrix stage follows it
    }


STAGE = Stage(
    cluster,
    _work,
    _parameters,
    ("clusters.parquet", "medoids.csv", MOVES, METRIC),
    needs=("ingest", "metric"),
    check=_check,
    extend=_extend,
    revise=_revise,
)
