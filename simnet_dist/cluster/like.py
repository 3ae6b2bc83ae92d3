"""The earlier run that `--like` names: its medoids and names, and who has moved since."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist import progress
from simnet_dist.cluster.model import MedoidModel
from simnet_dist.cluster.names import cluster_names
from simnet_dist.cluster.options import ClusterOptions
from simnet_dist.cluster.search import Earlier
from simnet_dist.compute.outputs import PART_ROWS, read_output
from simnet_dist.errors import InputError
from simnet_dist.method import integrity, model
from simnet_dist.method.loading import find_model
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import Columns, Ids
from simnet_dist.method.run_folder import RunFolder
from simnet_dist.method.stage import Metrics, StageContext, open_table
from simnet_dist.store import files
from simnet_dist.store.arrays import RowArray, row_blocks
from simnet_dist.table.encoding import Recoder
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import hash_ids, hash_values

_JOINED_ROWS = 8 * PART_ROWS
_MOST_FLOWS = 20
_FEW_KEPT = 0.9


@dataclass(frozen=True, eq=False)
class EarlierRun:
    folder: RunFolder  # empty beside a model that was saved alone
    model: MedoidModel
    checksum: str

    @classmethod
    def open(cls, config: RunOptions) -> "EarlierRun":
        """Open the run that `like` names, without importing any function that it names."""
        options = config.section(ClusterOptions)
        url = find_model(str(options.like))
        manifest = model.read_manifest(url)
        if files.is_within(url, config.out):
            raise InputError("--like names the run that this one would replace. Change --out.")
        part = manifest["parts"].get(name := "clusters") or manifest["parts"].get(
            name := "estimator"
        )
        state = model.load_part(url, name).get("state", {}) if part else {}
        if not {"medoid_values", "schema"} <= state.keys() or options.distances:
            raise InputError(
                f"--like needs clusters by Gower's distance, both in {url} and here. Name the "
                "folder of a simnet run or cluster, and give no --distances."
            )
        folder = RunFolder.read(url.removesuffix("/model"))
        return cls(folder, MedoidModel.from_state(state), manifest["checksum"])

    def shares_columns(self, schema: Schema) -> bool:
        assert self.model.schema
        shared = Recoder.between(self.model.schema, schema).columns
        return any(column.weight and column.name in shared for column in schema.inputs)

    def medoids_for(self, schema: Schema) -> Earlier | None:
        earlier = self.model
        assert earlier.schema
        if not self.shares_columns(schema):
            progress.warn(f"The run in {self.folder.url} shares no column, so clusters start anew.")
            return None
        values = Recoder.between(earlier.schema, schema)(earlier.values)
        next_number = earlier.next_number or len(earlier.indices)
        return Earlier(values, earlier.clusters, next_number)


def compare_with_earlier(
    context: StageContext, run: EarlierRun, labels: RowArray, clusters: np.ndarray
) -> Metrics:
    """Write `moves.parquet`. `labels` are each row's place among the `clusters`.

    The metrics are the `new` and `vanished` clusters, and where the earlier run has its rows:
    the `shared_rows`, `matched_by` "id" or "values", the share `kept`, and the largest `flows`.
    """
    before, names = set(run.model.clusters.tolist()), cluster_names(run.folder)
    gone = sorted(before.difference(clusters.tolist()))
    metrics: Metrics = {
        "new": sorted(set(clusters.tolist()) - before),
        "vanished": [{"cluster": number, "name": names.get(number)} for number in gone],
    }
    needed = ("clusters.parquet", "table.zarr", "work/ingest")
    if not all(files.exists(run.folder.path(name)) for name in needed):
        progress.notify(f"{run.folder.url} does not hold its rows, so no moves are listed.")
        return metrics
    if not integrity.are_intact(run.folder, ("ingest", "clusters"), context.executor):
        progress.warn(f"The run in {run.folder.url} is damaged or unfinished: no moves are listed.")
        return metrics
    table, executor = context.table, context.executor
    earlier, is_by_id = _earlier_clusters(context, run.folder)
    moves = partial(_moves, earlier, labels, clusters, Ids.of(table, executor))
    context.write_output(
        "moves.parquet", moves, table.n_rows, label="Listing moves", block_rows=PART_ROWS
    )
    flows = executor.reduce_blocks(partial(_flows, earlier, labels, clusters), add, table.n_rows)
    moved = Counter({pair: count for pair, count in flows.items() if pair[0] != pair[1]})
    kept = 1 - moved.total() / flows.total() if flows else None
    if (
        kept is not None
        and kept < _FEW_KEPT
        and len(clusters) == len(before)
        and not run.model.learned
    ):
        progress.warn(
            f"Only {kept:.0%} of the rows that both runs have keep their cluster. If new extremes "
            "have stretched a column, keep the earlier ranges with --schema "
            f"{run.folder.path('schema.toml')}"
        )
    largest = sorted(moved.items(), key=lambda flow: (-flow[1], flow[0]))[:_MOST_FLOWS]
    return metrics | {
        "shared_rows": flows.total(),
        "matched_by": "id" if is_by_id else "values",
        "kept": kept,
        "flows": [{"before": a, "cluster": b, "rows": count} for (a, b), count in largest],
    }


def _earlier_clusters(context: StageContext, folder: RunFolder) -> tuple[RowArray, bool]:
    """Each row's cluster in the earlier run, or -1; and whether ids told the rows apart."""
    old, new, executor = open_table(folder), context.table, context.executor
    is_by_id = old.ids is not None and new.ids is not None
    recoder = Recoder.between(old.schema, new.schema)
    shared = [
        recoder.columns[c.name][1]
        for c in new.schema.inputs
        if c.weight and c.name in recoder.columns
    ]
    slots = np.r_[tuple(shared)]
    keys = executor.allocate((old.n_rows, 2), np.int64)
    of_old = partial(_keys, old.ids if is_by_id else None, old.values, recoder, slots)
    task = partial(_store_keys, of_old, folder.path("clusters.parquet"), keys)
    list(executor.map_blocks(task, old.n_rows, block_rows=PART_ROWS, label="Reading earlier rows"))
    found = executor.allocate((new.n_rows,), np.int32)
    of_new = partial(_keys, new.ids if is_by_id else None, new.values, None, slots)
    join = partial(_look_up, of_new, keys, found)
    list(executor.map_blocks(join, new.n_rows, block_rows=_JOINED_ROWS, label="Matching rows"))
    return found, is_by_id


def _keys(
    ids: RowArray | None,
    values: RowArray,
    recoder: Recoder | None,
    slots: np.ndarray,
    start: int,
    stop: int,
) -> np.ndarray:
    """A hash of each row's id, or else of its values."""

    def of_block(start: int, stop: int) -> np.ndarray:
        if ids is not None:
            return hash_ids(ids.read(start, stop))
        block = values.read(start, stop)
        return hash_values((recoder(block) if recoder else block)[:, slots])

    blocks = (of_block(start + a, start + b) for a, b in row_blocks(stop - start))
    return np.concatenate(list(blocks)).view(np.int64)


def _store_keys(keys_of: Any, clusters_url: str, keys: RowArray, start: int, stop: int) -> None:
    clusters = read_output(clusters_url, start, stop)["cluster"].to_numpy()
    keys.write(start, np.column_stack([keys_of(start, stop), clusters]))


def _look_up(keys_of: Any, earlier: RowArray, found: RowArray, start: int, stop: int) -> None:
    """Most rows lie where they lay. Only for the others is the whole earlier table read."""
    keys, n_earlier = keys_of(start, stop), earlier.shape[0]
    clusters = np.full(len(keys), -1, np.int32)
    same_place = earlier.read(min(start, n_earlier), min(stop, n_earlier))
    unmoved = np.flatnonzero(same_place[:, 0] == keys[: len(same_place)])
    clusters[unmoved] = same_place[unmoved, 1]
    if len(open_rows := np.flatnonzero(clusters < 0)):
        codes, sought = pd.factorize(keys[open_rows])
        index, answers = pd.Index(sought), np.full(len(sought), -1, np.int32)
        for first in range(0, n_earlier, PART_ROWS):
            part = earlier.read(first, first + PART_ROWS)
            places = index.get_indexer(part[:, 0])
            answers[places[places >= 0]] = part[places >= 0, 1]
        clusters[open_rows] = answers[codes]
    found.write(start, clusters)


def _moves(
    earlier: RowArray, labels: RowArray, clusters: np.ndarray, ids: Ids, start: int, stop: int
) -> Columns:
    before, now = earlier.read(start, stop), clusters[labels.read(start, stop)]
    moved = np.flatnonzero((before >= 0) & (before != now))
    return ids.added({"row": start + moved, "before": before[moved], "cluster": now[moved]})


def _flows(
    earlier: RowArray, labels: RowArray, clusters: np.ndarray, start: int, stop: int
) -> Counter[tuple[int, int]]:
    before, now = earlier.read(start, stop), clusters[labels.read(start, stop)]
    return Counter(zip(before[before >= 0].tolist(), now[before >= 0].tolist(), strict=True))
