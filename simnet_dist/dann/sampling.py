"""Bounded samples of a table, from which strips draw their pairs.

A strip trains on one pool. A small table is its own only pool. For a larger one the workers
pick rows from every block, and each pool gets a share of every class, so pairs cross blocks
however the file is sorted. Rare classes get extra rows, and weights that undo the oversampling.

Every prefix of a sample has its share of each class. Its target is class codes, or a matrix of
numeric annotations.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.errors import InputError
from simnet_dist.table.sampling import class_counts, sample_rows, stratified_rows
from simnet_dist.table.table import Rows, Table

_CELLS_PER_PASS = 2**23  # what one pass over the table may gather: 64 MiB
FEWEST_VALIDATION_ROWS = 4
_ROWS_FOR_A_FULL_SHARE = 64


@dataclass(frozen=True)
class Sizes:
    pool_rows: int
    validation_rows: int
    most_pools: int


def count_classes(table: Table) -> int:
    """The number of classes, or 0 where the table has no target or a numeric one."""
    target = table.schema.target
    return len(target.levels or ()) if target and table.target is not None else 0


def has_classes(rows: Rows) -> bool:
    return rows.target is not None and rows.target.ndim == 1


def draw_pairs(pool: Rows, size: int, sampling: str, generator: np.random.Generator) -> np.ndarray:
    """Draw `size` row indices with replacement. Consecutive ones form the pairs.

    "balanced" makes all classes equally likely. So does "tempered", except that a class of
    very few rows is drawn in proportion to them: a network would memorise those.
    """
    chances = pool.weights
    if sampling != "uniform" and has_classes(pool):
        labels, most = pool.classes, 1 if sampling == "balanced" else _ROWS_FOR_A_FULL_SHARE
        shares = np.minimum(np.bincount(labels), most)
        chances = chances * shares[labels] / np.bincount(labels, chances)[labels]
    counts = generator.multinomial(size, chances / chances.sum())
    return generator.permutation(np.repeat(np.arange(len(pool)), counts))


def draw_samples(
    table: Table, validation: Table | float, sizes: Sizes, seed: int, executor: Executor
) -> Iterator[Rows]:
    """The validation sample, then the pools. A float is the share of `table` to validate on.

    Where too few rows could be set aside, the first pool serves for validation too.
    """
    counts = _class_sizes(table, executor)
    held = np.zeros_like(counts)
    if not isinstance(validation, Table):
        held = _quotas(_held_out_counts(counts, validation), sizes.validation_rows)
    available = counts - held if held.sum() >= FEWEST_VALIDATION_ROWS else counts
    quotas = _quotas(available, sizes.pool_rows)
    n_pools = min(sizes.most_pools, int(np.max(-(-available // np.maximum(quotas, 1)))))
    per_pass = max(1, _CELLS_PER_PASS // (int(quotas.sum()) * (table.schema.width + 2)))
    set_aside = None
    for first in range(0, n_pools, per_pass):
        n_drawn_pools = min(per_pass, n_pools - first)
        wanted = np.minimum(counts, held + n_drawn_pools * quotas)
        drawn = _gather(table, wanted, stream(seed, "pools", first), executor)
        if first == 0 and isinstance(validation, Table):
            yield _given_validation(validation, sizes.validation_rows, seed, executor)
        elif first == 0:
            set_aside = _set_aside(drawn, held / np.maximum(wanted, 1), counts)
            yield set_aside or _next_pool(drawn, quotas, 0, available)
        if set_aside:
            drawn = drawn[~np.isin(drawn.numbers, set_aside.numbers)]
        for turn in range(n_drawn_pools):
            yield _next_pool(drawn, quotas, turn, available)


def _set_aside(drawn: Rows, shares: np.ndarray, counts: np.ndarray) -> Rows | None:
    """Hold out a share of each drawn class; None if that is too little to validate on."""
    sizes = np.bincount(_strata(drawn), minlength=len(counts))
    held = _held_out_counts(sizes, shares)
    is_enough = min(held.sum(), (sizes - held).sum()) >= FEWEST_VALIDATION_ROWS
    is_varied = np.count_nonzero(held) >= min(2, len(counts))
    return _next_pool(drawn, held, 0, counts) if is_enough and is_varied else None


def _given_validation(table: Table, size: int, seed: int, executor: Executor) -> Rows:
    counts = _class_sizes(table, executor)
    quotas = _quotas(counts, size)
    return _next_pool(
        _gather(table, quotas, stream(seed, "validation"), executor), quotas, 0, counts
    )


def _class_sizes(table: Table, executor: Executor) -> np.ndarray:
    if count_classes(table):
        counts = class_counts(table, executor).sum(axis=0)
    else:
        counts = np.array([table.n_rows])
    _check_size(int(counts.sum()))
    return counts


def _check_size(n_rows: int) -> None:
    if n_rows < 2:
        raise InputError(
            f"A DANN learns from pairs of rows, and there is only {n_rows} sample to use. "
            "Rows without a label or with weight 0 do not count."
        )


def _quotas(counts: np.ndarray, size: int) -> np.ndarray:
    """Rows per class: half of `size` in proportion to the classes, and half in equal parts."""
    if counts.sum() <= size:
        return counts
    shares = (counts / counts.sum() + 1 / np.count_nonzero(counts)) / 2
    return np.minimum(counts, np.maximum(1, size * shares).astype(np.int64))


def _held_out_counts(counts: np.ndarray, shares: np.ndarray | float) -> np.ndarray:
    """The rows to hold out of each class: its share, but never its last row."""
    return np.minimum(np.round(counts * shares), np.maximum(counts - 1, 0)).astype(np.int64)


def _strata(sample: Rows) -> np.ndarray:
    return sample.classes if has_classes(sample) else np.zeros(len(sample), np.int64)


def _gather(
    table: Table, quotas: np.ndarray, generator: np.random.Generator, executor: Executor
) -> Rows:
    """The usable rows among `quotas` per class, shuffled."""
    if count_classes(table):
        sample = table.take(stratified_rows(table, quotas, generator, executor), executor)
        sample = replace(sample, target=sample.classes.astype(np.int64))
    else:
        sample = table.take(sample_rows(table.n_rows, int(quotas[0]), generator), executor)
    is_usable = sample.weights > 0
    if sample.target is not None and not count_classes(table):
        sample = replace(sample, target=sample.target.reshape(len(sample), -1))
        is_usable &= np.isfinite(sample.classes).all(axis=1)
    _check_size(int(is_usable.sum()))
    return sample[generator.permutation(np.flatnonzero(is_usable))]


def _next_pool(drawn: Rows, quotas: np.ndarray, turn: int, counts: np.ndarray) -> Rows:
    """Each class's next `quotas` rows, starting over where a class runs out."""
    labels = _strata(drawn)
    ends = np.bincount(labels, minlength=len(quotas)).cumsum()
    groups = np.split(np.argsort(labels, kind="stable"), ends[:-1])
    places, factors, ranks = [], [], []
    for members, quota, count in zip(groups, quotas, counts, strict=True):
        if size := min(quota, len(members)):
            places.append(members[(turn * size + np.arange(size)) % len(members)])
            factors.append(np.full(size, count / quota))
            ranks.append(np.arange(size) / size)
    order = np.argsort(np.concatenate(ranks), kind="stable")
    pool = drawn[np.concatenate(places)[order]]
    return pool.weighted(pool.weights * np.concatenate(factors)[order])
