"""Seeded samples and splits of an encoded table, without gathering it."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from operator import add

import numpy as np

from simnet_dist.compute.cut import Run
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.store import files
from simnet_dist.store.arrays import (
    BLOCK_ROWS,
    MemoryArray,
    RowArray,
    StoredArray,
    row_blocks,
    rows_per_file,
)
from simnet_dist.store.chunks import create_group
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table, gather, sum_blocks

Urls = tuple[str | None, str | None]  # for the learning and the held-out rows
_Bounds = tuple[np.ndarray, np.ndarray]
# A block, and for each class the first rank to take and the first to leave, in a seeded order.
_Pick = tuple[int, list[int], list[int]]
# The start and stop of rows in a copy, the picked rows that precede them, and the picks.
_Range = tuple[int, int, int, list[_Pick]]
# A range's start, the picked rows that belong to it, and the arrays of some of its picks.
_Share = tuple[int, slice, dict[str, np.ndarray]]

_ARRAYS_OF_A_SPLIT = ("origin", "target")  # the target is small, and is often read alone
_COUNTS_SUFFIX = "_counts"
_MOST_COUNTED_CLASSES = 1_000  # a target with more levels is hardly classes
_BLOCKS_PER_PICK, _MOST_BLOCKS_PER_FILE = 16, 64
_ROWS_PER_COPY = 4 * BLOCK_ROWS
_FEWEST_FILES = 8  # of a copy, before one holds several blocks


def sample_rows(n_rows: int, size: int, generator: np.random.Generator) -> np.ndarray:
    """Sorted row numbers, drawn uniformly without replacement; all rows if there are few."""
    if size >= n_rows:
        return np.arange(n_rows)
    return np.sort(generator.choice(n_rows, size, replace=False))


def sample_values(values: RowArray, size: int, purpose: str, executor: Executor) -> np.ndarray:
    """Gather `size` rows in Fortran order. No run's seed counts, so that a table has one schema."""
    n_rows = values.shape[0]
    if size >= n_rows:
        return np.asfortranarray(values.read(0, n_rows))
    rows = sample_rows(n_rows, size, stream(0, purpose))
    return np.asfortranarray(gather(values, rows, executor))


def class_counts(table: Table, executor: Executor) -> np.ndarray:
    """Labelled rows per row block and class. A numeric target counts as one class."""
    target, n_classes = _strata(table)
    if isinstance(target, StoredArray) and files.exists(url := target.url + _COUNTS_SUFFIX):
        counts = StoredArray.open(url)
        return counts.read(0, counts.shape[0])
    task = partial(_count_classes, target, n_classes)
    if isinstance(target, MemoryArray):  # it would travel whole with each task
        return np.array([task(*block) for block in row_blocks(table.n_rows)])
    return np.array(list(executor.map_blocks(task, table.n_rows)))


def count_labelled(table: Table, executor: Executor) -> int:
    target, n_classes = _strata(table)
    if n_classes > _MOST_COUNTED_CLASSES:
        return table.n_rows - int(sum_blocks(_count_missing, target, executor))
    return int(class_counts(table, executor).sum())


def _count_missing(values: np.ndarray) -> int:
    return int(np.isnan(values).sum())


def store_class_counts(table: Table, executor: Executor) -> None:
    """Store the class counts beside a stored target, where `class_counts` finds them."""
    target = table.target
    if (
        isinstance(target, StoredArray)
        and table.n_rows
        and _strata(table)[1] <= _MOST_COUNTED_CLASSES
    ):
        counts = class_counts(table, executor)
        StoredArray.create(target.url + _COUNTS_SUFFIX, counts.shape, np.int64).write(0, counts)


def stratified_rows(
    table: Table, quotas: np.ndarray, generator: np.random.Generator, executor: Executor
) -> np.ndarray:
    """Sorted row numbers with `quotas[c]` rows of class c, or all of a smaller class."""
    counts = class_counts(table, executor)
    chosen = np.zeros_like(counts)
    for label, ends in enumerate(counts.cumsum(axis=0).T):
        ranks = sample_rows(int(ends[-1]), int(quotas[label]), generator)
        chosen[:, label] = np.diff(np.searchsorted(ranks, ends), prepend=0)
    pick = partial(_pick_rows, *_strata(table), int(generator.integers(2**31)))
    picks = _picks(np.flatnonzero(chosen.any(axis=1)), (0 * chosen, chosen))
    return np.concatenate([np.empty(0, np.int64), *executor.map_runs(pick, picks, table.n_rows)])


def copy_sample(
    table: Table, quotas: np.ndarray, skipped: np.ndarray, seed: int, executor: Executor
) -> Table:
    """A temporary table of `quotas[c]` random rows of class c, which the workers write.

    It has none of the rows that the same seed gives for the quotas `skipped`.
    """
    counts = class_counts(table, executor)
    firsts = _quotas_by_block(skipped, counts)
    bounds = firsts, firsts + _quotas_by_block(quotas, counts - firsts)
    names = table.arrays.keys() - {"ids", "origin", "group", "time"}
    copies = _copy_rows(table, names, bounds, seed, executor, None, is_sample=True)
    return Table(table.schema, **copies)


def split_table(
    table: Table,
    held_share: float,
    seed: int,
    executor: Executor,
    urls: Urls = (None, None),
) -> tuple[Table, Table]:
    """Learning and held-out rows, stratified and in table order, without unlabelled rows.

    Every class keeps at least one learning row. Both parts keep the table's schema, and read their
    values from it.
    """
    counts = class_counts(table, executor)
    totals = counts.sum(axis=0)
    wanted = np.minimum(np.round(totals * held_share), np.maximum(totals - 1, 0)).astype(np.int64)
    held = _quotas_by_block(wanted, counts)
    return _parts(table, table, ((held, counts), (0 * held, held)), seed, executor, urls)


def split_by_sides(
    table: Table, sides: Callable[[int, int], Sequence[np.ndarray]], executor: Executor, urls: Urls
) -> tuple[Table, Table]:
    """As `split_table`, with the learning and held-out rows that `sides` marks in each block."""
    marks = executor.allocate((table.n_rows,), np.float64)
    task = partial(_mark_sides, sides, marks)
    counts = np.array(list(executor.map_blocks(task, table.n_rows, label="Splitting")))
    by_side = Table(Schema(target=Column("", levels=("learning", "held-out"))), marks, marks)
    return _parts(
        table,
        by_side,
        [(0 * counts, counts * own) for own in np.eye(2, dtype=int)],
        0,
        executor,
        urls,
    )


def _mark_sides(
    sides: Callable[[int, int], Sequence[np.ndarray]], marks: RowArray, start: int, stop: int
) -> np.ndarray:
    masks = list(sides(start, stop))
    marks.write(start, np.select(masks, [0.0, 1.0], np.nan))
    return np.sum(masks, axis=1)


def _parts(
    table: Table, by: Table, bounds: Sequence[_Bounds], seed: int, executor: Executor, urls: Urls
) -> tuple[Table, Table]:
    learning, held_out = (
        table.part(
            table.schema, _copy_rows(table, _ARRAYS_OF_A_SPLIT, own, seed, executor, url, by)
        )
        for own, url in zip(bounds, urls, strict=True)
    )
    return learning, held_out


def copy_labelled(table: Table, executor: Executor, url: str) -> Table:
    """The rows that have a label, stored whole."""
    counts, names = class_counts(table, executor), {"origin", *table.arrays}
    return Table(table.schema, **_copy_rows(table, names, (0 * counts, counts), 0, executor, url))


def _quotas_by_block(wanted: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each block's part of the rows `wanted` of each class."""
    ends = counts.cumsum(axis=0)
    return np.diff(ends * wanted // np.maximum(ends[-1], 1), axis=0, prepend=0)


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


def _picks(blocks: np.ndarray, bounds: _Bounds) -> list[_Pick]:
    """As lists, since the driver would take seconds to pickle a long table's small arrays."""
    firsts, stops = (ranks[blocks].tolist() for ranks in bounds)
    return list(zip(blocks.tolist(), firsts, stops, strict=True))


def _pick_rows(target: RowArray, n_classes: int, seed: int, picks: Iterable[_Pick]) -> np.ndarray:
    rows = []
    for block, *bounds in picks:
        firsts, stops = np.array(bounds)
        start = block * BLOCK_ROWS
        classes = _read_classes(target, n_classes, start, start + BLOCK_ROWS)
        order = np.lexsort((stream(seed, "pick", block).random(len(classes)), classes))
        ranked = classes[order]
        ranks = np.arange(len(order)) - np.searchsorted(ranked, ranked)
        is_picked = (ranked >= 0) & (firsts[ranked] <= ranks) & (ranks < stops[ranked])
        rows.append(start + np.sort(order[is_picked]))
    return np.concatenate(rows)


def _copy_rows(
    table: Table,
    names: Collection[str],
    bounds: _Bounds,
    seed: int,
    executor: Executor,
    url: str | None,
    by: Table | None = None,
    *,
    is_sample: bool = False,
) -> dict[str, RowArray]:
    """The named arrays, for the rows whose ranks lie within `bounds`, by block and class.

    The classes are those of the table `by`, if there is one.
    """
    firsts, stops = bounds
    sizes = (stops - firsts).sum(axis=1)
    ends = sizes.cumsum()
    n_rows = int(ends[-1])
    if url:
        create_group(url)
    sources = {name: array for name, array in table.arrays.items() if name in names}
    layouts = {name: (array.shape[1:], array.dtype) for name, array in sources.items()}
    most_rows = n_rows // _FEWEST_FILES
    if not is_sample:  # one task picks a file's rows, and should not read too many blocks for it
        most_rows = min(most_rows, _MOST_BLOCKS_PER_FILE * BLOCK_ROWS * n_rows // table.n_rows)
    width = max((math.prod(tail) for tail, _ in layouts.values()), default=1)
    file_rows = rows_per_file(width, most_rows)
    copies = {
        name: executor.allocate(
            (n_rows, *tail), dtype, url and files.join(url, name), file_rows=file_rows
        )
        for name, (tail, dtype) in {"origin": ((), np.dtype(np.int64)), **layouts}.items()
        if name in names
    }
    items = []
    step = file_rows * max(1, _BLOCKS_PER_PICK * BLOCK_ROWS * n_rows // table.n_rows // file_rows)
    for start in range(0, n_rows, step):
        stop = min(start + step, n_rows)
        first, last = np.searchsorted(ends, [start, stop - 1], side="right")
        picks = _picks(first + np.flatnonzero(sizes[first : last + 1]), bounds)
        items.append((start, stop, start - int(ends[first] - sizes[first]), picks))
    pick = partial(_pick_rows, *_strata(by or table), seed)
    n_picks = max((len(picks) for *_, picks in items), default=0)
    if not is_sample and n_picks < 2 * _MOST_BLOCKS_PER_FILE:
        task = partial(_copy_range, sources, copies, max(file_rows, _ROWS_PER_COPY), pick)
        list(executor.map_ranges(task, items, table.n_rows, label="Picking rows"))
        return copies
    # A sample has few files, each from so many of a long table's blocks that tasks share them.
    n_shares = -(-n_picks // _BLOCKS_PER_PICK)
    shares = [
        (*place, picks[len(picks) * i // n_shares : len(picks) * (i + 1) // n_shares])
        for *place, picks in items
        for i in range(n_shares)
    ]
    steps = partial(_read_shares, sources, pick), add, partial(_write_shares, copies)
    list(executor.reduce_runs(*steps, shares, n_shares, table.n_rows, label="Picking rows"))
    return copies


def _read_shares(
    sources: dict[str, RowArray], pick: Callable[[list[_Pick]], np.ndarray], items: Run[_Range]
) -> list[_Share]:
    shares = []
    for start, stop, skipped, picks in items:
        if picks:
            rows = pick(picks)
            taken = {name: source.take(rows) for name, source in sources.items()}
            shares.append((start, slice(skipped, skipped + stop - start), {"origin": rows} | taken))
    return shares


def _write_shares(copies: dict[str, RowArray], shares: list[_Share]) -> None:
    start, kept, _ = shares[0]
    for name, copy in copies.items():
        copy.write(start, np.concatenate([arrays[name] for *_, arrays in shares])[kept])


def _copy_range(
    sources: dict[str, RowArray],
    copies: dict[str, RowArray],
    rows_at_once: int,
    pick: Callable[[list[_Pick]], np.ndarray],
    item: _Range,
) -> None:
    start, stop, skipped, picks = item
    rows = pick(picks)[skipped : skipped + stop - start]
    for first in range(0, len(rows), rows_at_once):
        part = rows[first : first + rows_at_once]
        for name, copy in copies.items():
            copy.write(start + first, sources[name].take(part) if name in sources else part)
