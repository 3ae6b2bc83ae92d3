"""A fitted ranking of a pool: its scores, its best rows, and what is behind each."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from scipy.special import expit

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.index import Index
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.search import ids_in_arrow
from simnet_dist.linear.heads import Featurise
from simnet_dist.lookalike.pool import Pool
from simnet_dist.method.results import Columns
from simnet_dist.method.stage import rows_between
from simnet_dist.network.comparables import Search
from simnet_dist.network.contributions import Contributions
from simnet_dist.network.model import NetworkModel
from simnet_dist.network.similarity import Neurons
from simnet_dist.store.arrays import MemoryArray, RowArray
from simnet_dist.store.output import free_name
from simnet_dist.table.table import Rows, Table, gather, hash_values

N_FOLDS = 10
EXPLAINED_BY_DEFAULT = 10_000
_MOST_NAMED = 3  # columns, and seeds
_LEAST_NAMED_SHARE = 0.1  # of the leading column's push
_ROWS_AT_ONCE = 512


def folds_of(rows: Rows) -> np.ndarray:
    """Deal rows into folds by their entity, or else by their values, since like rows err alike."""
    keys = hash_values(rows.values)
    if rows.groups is not None:
        keys = np.where(np.isnan(rows.groups), keys, hash_values(rows.groups[:, None]))
    return (keys % N_FOLDS).astype(np.intp)


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores each row by the head that learned from none of the pool's rows in its fold."""

    neurons: Neurons
    coefficients: np.ndarray  # (folds, prototypes)
    intercepts: np.ndarray

    def __call__(self, rows: Rows) -> np.ndarray:
        folds, products = folds_of(rows), np.empty(len(rows))
        for part in spans(len(rows), _ROWS_AT_ONCE):
            features = self.neurons(rows.values[part])
            products[part] = np.einsum("ij,ij->i", features, self.coefficients[folds[part]])
        return expit(products + self.intercepts[folds])


@dataclass(frozen=True, eq=False)
class LookalikeModel:
    network: NetworkModel
    table: Table  # the seeds, followed by the pool
    seeds: Rows  # all, or a sample
    pool: Pool
    scores: RowArray  # of the pool's rows; NaN for one that is a seed

    @property
    def n_seeds(self) -> int:
        return self.table.n_rows - self.pool.n_rows

    @property
    def pool_table(self) -> Table:
        return rows_between(self.table, self.n_seeds, self.table.n_rows)

    def picks(self, n: int | None, executor: Executor, most: int | None = None) -> Columns:
        """List the `n` best rows, with what is behind each. Of equal rows, the earlier comes first.

        Without `n`, the `most` best or else all are listed, and only the first are explained.
        """
        size, n_pool = n or most or self.pool.n_rows, self.pool.n_rows
        task, merge = partial(_block_scores, self.scores), partial(_merge, size)
        rows, scores = _first(size, *executor.reduce_blocks(task, merge, n_pool, label="Ranking"))
        columns, seeds = self._explain(rows[: n or EXPLAINED_BY_DEFAULT], executor)
        schema, ids = self.table.schema, self.table.ids
        picks = {
            "row": pa.array(rows),
            "score": pa.array(scores),
            "columns": _lists(pa.array([c.name for c in schema.inputs]), columns, len(rows)),
            "seeds": _lists(pa.array(self.seeds.numbers), seeds, len(rows)),
        }
        if ids and (name := schema.id_column):
            own, of_seeds = (
                ids_in_arrow(gather(ids, places, executor))
                for places in (self.n_seeds + rows, self.seeds.numbers)
            )
            picks[free_name(name, picks)] = own
            picks[free_name(f"seed_{name}", picks)] = _lists(of_seeds, seeds, len(rows))
        return picks

    def _explain(self, rows: np.ndarray, executor: Executor) -> Iterator[np.ndarray]:
        network, schema = self.network, self.table.schema
        index = Index(Metric(network.search_schema, schema), MemoryArray(self.seeds.values))
        explain = _Explainer(
            Contributions.of(network, self.table),
            network.neurons(self.table),
            network.head.decide,
            Search(index, min(_MOST_NAMED, len(self.seeds))),
        )
        picked = Table.in_memory(schema, values=gather(self.pool.values, rows, executor))
        blocks = picked.map_blocks(explain, executor, block_rows=_ROWS_AT_ONCE, label="Explaining")
        return map(np.concatenate, zip(*blocks, strict=True))


@dataclass(frozen=True, eq=False)
class _Explainer:
    contributions: Contributions
    neurons: Neurons
    decide: Featurise
    search: Search

    def __call__(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Find the columns that push most towards the seeds, and the nearest seeds; -1 is none."""
        signs = np.where(self.decide(self.neurons(rows.values)) > 0, 1, -1)
        pushes = signs * self.contributions(rows.values)[:, :-1]  # those are for the likelier class
        order = np.argsort(-pushes, axis=1, kind="stable")[:, :_MOST_NAMED]
        pushes = np.take_along_axis(pushes, order, 1)
        is_named = pushes > np.maximum(_LEAST_NAMED_SHARE * pushes[:, :1], 1e-9)
        return np.where(is_named, order, -1), self.search(rows.values)[1]


def _lists(items: pa.Array, places: np.ndarray, n_rows: int) -> pa.Array:
    """List the `items` at each row's places. Rows beyond those get null."""
    starts = np.append(0, (places >= 0).sum(axis=1).cumsum())
    lists = pa.ListArray.from_arrays(pa.array(starts, pa.int32()), items.take(places[places >= 0]))
    return pa.concat_arrays([lists, pa.nulls(n_rows - len(places), lists.type)])


_Ranked = tuple[np.ndarray, np.ndarray]


def _block_scores(scores: RowArray, start: int, stop: int) -> _Ranked:
    block = scores.read(start, stop)
    kept = np.flatnonzero(~np.isnan(block))
    return start + kept, block[kept]


def _merge(n: int, earlier: _Ranked, later: _Ranked) -> _Ranked:
    rows, scores = map(np.concatenate, zip(earlier, later, strict=True))
    return _first(n, rows, scores) if len(rows) > n else (rows, scores)


def _first(n: int, rows: np.ndarray, scores: np.ndarray) -> _Ranked:
    order = np.argsort(-scores, kind="stable")[:n]
    return rows[order], scores[order]
