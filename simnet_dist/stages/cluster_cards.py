"""What the clustering stage says of its clusters, for `metrics.json` and the report."""

from typing import Any

import numpy as np

from simnet_dist.compute.seeds import stream
from simnet_dist.medoids import profiles
from simnet_dist.medoids.model import MedoidModel
from simnet_dist.medoids.partition import Partition
from simnet_dist.medoids.segments import describe_segments
from simnet_dist.medoids.silhouette import (
    EXACT_ROWS,
    SAMPLED_ROWS,
    exact_silhouette,
    sampled_silhouette,
)
from simnet_dist.medoids.stability import measure_stability
from simnet_dist.options.clusters import MedoidOptions
from simnet_dist.report.names import make_names
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import gather
from simnet_dist.stages.stage import Metrics, StageContext
from simnet_dist.table.decode import decode

_MOST_CARDS = 200
_MOST_SEGMENTS = 20
_PLOTTED_ROWS = 1_000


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
        card["medoid"] = {n: profiles.plain_value(v.iloc[place]) for n, v in originals.items()}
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
