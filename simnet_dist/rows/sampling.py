"""Seeded samples and splits of an encoded table, without gathering it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.rows.table import Table
from simnet_dist.store import chunks, files
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, RowArray, row_blocks

_ROWS_PER_COPY = 4 * BLOCK_ROWS


def sample_rows(n_rows: int, size: int, generator: np.random.Generator) -> np.ndarray:
    """Sorted row numbers, drawn uniformly without replacement; all rows if there are few."""
    if size >= n_rows:
        return np.arange(n_rows)
    return np.sort(generator.choice(n_rows, size, replace=False))


def class_counts(table: Table, executor: Executor) -> np.ndarray:
    """Labelled rows per row block and class. A numeric target counts as one class."""
    task = partial(_count_classes, *_strata(table))
    if isinstance(table.target, MemoryArray):  # it would travel whole with each task
        return np.array([task(*block) for block in row_blocks(table.n_rows)])
    return np.array(list(executor.map_blocks(task, table.n_rows)))


def stratified_rows(
    table: Table, quotas: np.ndarray, generator: np.random.Generator, executor: Executor
) -> np.ndarray:
    """Sorted row numbers with `quotas[c]` rows of class c, or all of a smaller class."""
    counts = class_counts(table, executor)
    chosen = np.zeros_like(counts)
    for label, ends in enumerate(counts.cumsum(axis=0).T):
        ranks = sample_rows(int(ends[-1]), int(quotas[label]), generator)
        chosen[:, label] = np.diff(np.searchsorted(ranks, ends), prepend=0)
    pick = partial(_pick_rows, *_strata(table), int(generator.integers(2**31)), False)
    items = [(block, quota) for block, quota in enumerate(chosen) if quota.any()]
    return np.concatenate([np.empty(0, np.int64), *executor.map(pick, items)])


def split_table(
    table: Table,
    held_share: float,
    seed: int,
    executor: Executor,
    urls: tuple[str | None, str | None] = (None, None),
) -> tuple[Table, Table]:
    """Learning and held-out rows, stratified and in table order, without unlabelled rows.

    Every class keeps at least one learning row. Both parts keep the table's schema.
    """
    counts = class_counts(table, executor)
    totals = counts.sum(axis=0)
    wanted = np.minimum(np.round(totals * held_share), np.maximum(totals - 1, 0)).astype(np.int64)
    held = np.diff(counts.cumsum(axis=0) * wanted // np.maximum(totals, 1), axis=0, prepend=0)
    parts = []
    for is_rest, sizes, url in zip((True, False), (counts - held, held), urls, strict=True):
        pick = partial(_pick_rows, *_strata(table), seed, is_rest)
        parts.append(_copy_rows(table, pick, held, sizes.sum(axis=1), executor, url))
    return parts[0], parts[1]


def _strata(table: Table) -> tuple[RowArray, int]:
    if table.target is None or table.schema.target is None:
        raise ValueError("the table has no target")
    return table.target, max(1, len(table.schema.target.levels or ()))


def _read_classes(target: RowArray, n_classes: int, start: int, stop: int) -> np.ndarray:
    values = target.read(start, stop)
    return np.where(np.isnan(values), -1, values if n_classes > 1 else 0).astype(np.int64)


def _count_classes(target: RowArray, n_classes: int, start: int, stop: int) -> np.ndarray:
    classes = _read_classes(target, n_classes, start, stop)
    return np.bincount(classes[classes >= 0], minlength=n_classes)


def _pick_rows(
    target: RowArray, n_classes: int, seed: int, is_rest: bool, item: tuple[int, np.ndarray]
) -> np.ndarray:
    """A block's quota of random rows per class or, with `is_rest`, its other labelled rows."""
    block, quotas = item
    start = block * BLOCK_ROWS
    classes = _read_classes(target, n_classes, start, start + BLOCK_ROWS)
    order = np.lexsort((stream(seed, "pick", block).random(len(classes)), classes))
    ranked = classes[order]
    is_picked = np.arange(len(order)) - np.searchsorted(ranked, ranked) < quotas[ranked]
    return start + np.sort(order[(is_picked != is_rest) & (ranked >= 0)])


def _copy_rows(
    table: Table,
    pick: Callable[[Any], np.ndarray],
    quotas: np.ndarray,
    sizes: np.ndarray,
    executor: Executor,
    url: str | None,
) -> Table:
    ends = sizes.cumsum()
    n_rows = int(ends[-1])
    if url:
        chunks.create_group(url)
    layouts = {name: (array.shape[1:], array.dtype) for name, array in table.arrays.items()}
    copies = {
        name: executor.allocate((n_rows, *tail), dtype, url and files.join(url, name))
        for name, (tail, dtype) in {"origin": ((), np.dtype(np.int64)), **layouts}.items()
    }
    items = []
    for start in range(0, n_rows, _ROWS_PER_COPY):
        stop = min(start + _ROWS_PER_COPY, n_rows)
        first, last = np.searchsorted(ends, [start, stop - 1], side="right")
        blocks = [(block, quotas[block]) for block in range(first, last + 1)]
        items.append((start, stop, start - int(ends[first] - sizes[first]), blocks))
    task = partial(_copy_range, table.arrays, copies, pick)
    list(executor.map(task, items, label="Splitting", unit="rows", size=lambda i: i[1] - i[0]))
    return Table(table.schema, **copies)


def _copy_range(
    sources: dict[str, RowArray],
    copies: dict[str, RowArray],
    pick: Callable[[Any], np.ndarray],
    item: tuple[int, int, int, list[tuple[int, np.ndarray]]],
) -> None:
    start, stop, skipped, blocks = item
    rows = np.concatenate([pick(block) for block in blocks])[skipped : skipped + stop - start]
    for name, copy in copies.items():
        copy.write(start, sources[name].take(rows) if name in sources else rows)
