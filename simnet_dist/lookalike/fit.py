"""Train the classifier on the seeds against a sample of the pool, and score the whole pool."""

from dataclasses import replace
from functools import partial

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.errors import InputError
from simnet_dist.linear.heads import LinearHead
from simnet_dist.lookalike.model import N_FOLDS, LookalikeModel, Scorer, folds_of
from simnet_dist.lookalike.pool import Pool, without_separating
from simnet_dist.network.fit import Training
from simnet_dist.network.heads import Head, Readout
from simnet_dist.network.learning_curve import entropy
from simnet_dist.network.model import NetworkModel
from simnet_dist.network.options import NetworkOptions
from simnet_dist.network.sample import sample_size
from simnet_dist.network.similarity import Neurons
from simnet_dist.network.target import find_labels
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.column import Column
from simnet_dist.table.sampling import class_counts, sample_rows
from simnet_dist.table.splitting import find_split
from simnet_dist.table.table import Rows, Table, gather

_POOL_ROWS_PER_SEED, _FEWEST_POOL_ROWS = 20, 2_000
_TOLERANCE = 1e-6
_LEAST_GAIN = 0.01  # as a share of the loss without a model


def fit(table: Table, executor: Executor, *, seed: int) -> LookalikeModel:
    """`table` has the seeds and then the pool, and its target tells which is which."""
    first_code = int(table.read(0, 1).classes[0])
    n_seeds = int(class_counts(table, executor)[:, first_code].sum())
    n_pool, generator = table.n_rows - n_seeds, stream(seed, "lookalikes")
    sizes = count_learned(n_seeds, n_pool, table.schema.width)
    plain = Table(table.schema, table.values, weight=table.weight, group=table.group)
    seeds = plain.take(sample_rows(n_seeds, sizes[0], generator), executor)
    places = sample_rows(n_pool, sizes[1], generator)
    others = plain.take(n_seeds + places, executor)
    pool = Pool.of(table, n_seeds, others, executor)
    others = pool.without_seeds(others, gather(pool.ids, places, executor) if pool.ids else None)
    if not len(others):
        raise InputError("The pool has no rows but the seeds. Give the seeds first, then the pool.")
    schema = without_separating(table.schema, seeds, others, pool, executor)
    rows = Rows.join([others, seeds])
    learning = Table.in_memory(
        replace(schema, target=Column("(seed)", "categorical", levels=("no", "yes"))),
        values=rows.values,
        weight=rows.weights,
        group=rows.groups,
        target=(rows.numbers < n_seeds).astype(float),
    )
    # The order of two joined tables says nothing of time.
    split = replace(find_split(learning, executor), time=None, time_slot=None)
    training = Training(learning, find_labels(learning, executor), seed, executor, split)
    network = training.fit(NetworkOptions())
    assert isinstance(network, NetworkModel)
    _warn_of_chance(network, training.sample)
    task = partial(_cross_fit, network.neurons(table), network.head, network.settings["C"], seed)
    sample = replace(training.sample, groups=rows.groups)  # all are in it, in order
    scorer = training.on_worker(task, "Fitting a head for each fold", sample)
    scores = executor.allocate((n_pool,), np.float64)
    list(executor.map_blocks(partial(_score_block, scorer, pool, scores), n_pool, label="Scoring"))
    return LookalikeModel(network, table, seeds, pool, scores)


def count_learned(n_seeds: int, n_pool: int, width: int) -> tuple[int, int]:
    """Count the seeds and the pool's rows that the classifier learns from."""
    size = sample_size(width)
    n_seeds = min(n_seeds, size // 2)
    return n_seeds, min(
        n_pool, size - n_seeds, max(_POOL_ROWS_PER_SEED * n_seeds, _FEWEST_POOL_ROWS)
    )


def _warn_of_chance(network: NetworkModel, sample: Rows) -> None:
    by_chance = entropy(np.average(sample.classes, weights=sample.weights))
    best = min((trial["log_loss"] for trial in network.validation), default=by_chance)
    if best > (1 - _LEAST_GAIN) * by_chance:
        progress.warn(
            "On validation rows, the columns hardly tell the seeds from the pool, so the ranking "
            "may be no better than chance. Give more seeds, or columns in which they stand out."
        )


def _cross_fit(neurons: Neurons, whole: Head, C: float, seed: int, sample: Rows) -> Scorer:
    """Refit the head without each fold's pool rows, which it would have learned to score low.

    The intercepts are for as many seeds as other rows, so no score depends on the pool's size.
    """
    readout = Readout.on_layer("logistic", neurons, sample, NetworkOptions().resolved(), seed)
    folds, is_seed, heads = folds_of(sample), sample.classes == 1, []
    totals = np.bincount(sample.classes, sample.weights)
    for fold in range(N_FOLDS):
        kept, head = sample.weights * ~is_seed * (folds != fold), whole
        if 0 < kept.sum() < totals[0]:
            weights = np.where(is_seed, sample.weights, kept * totals[0] / kept.sum())
            head = replace(readout, rows=readout.rows.weighted(weights)).fit(C, whole, _TOLERANCE)
        assert isinstance(head, LinearHead)
        heads.append(head)
    coefficients = np.array([head.coefficients[:, 0] for head in heads])
    intercepts = np.concatenate([head.intercept for head in heads])
    return Scorer(neurons, coefficients, intercepts + np.log(totals[0] / totals[1]))


def _score_block(scorer: Scorer, pool: Pool, scores: RowArray, start: int, stop: int) -> None:
    rows, block = pool.read(start, stop), np.full(stop - start, np.nan)
    block[rows.numbers - start] = scorer(rows)
    scores.write(start, block)
