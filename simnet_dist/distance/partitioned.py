"""The tree search of a table that no process holds, through partitions stored in files.

1. A sample's first splits divide all possible rows into cells. Tasks sort the rows into them.
2. Consecutive cells make a partition, which is stored with its tree's order and its outline.
3. A task takes the queries of some cells. It searches the partition where each belongs, and then
   reads only those others whose outline is nearer to some query than its neighbours so far.
4. Tasks gather the pairs of consecutive queries.

Each task leaves one file, and is skipped if that is there.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import groupby
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.cpu import Arrangement, Cells, arrange, within_reach
from simnet_dist.distance.pruned import PrunedRows, ranks_of, spread_over
from simnet_dist.distance.search import Keep, Pairs, Search, ids_in_arrow
from simnet_dist.store import files
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, RowArray
from simnet_dist.store.pieces import count_rows, read_pieces, split_by, write_pieces
from simnet_dist.table.table import gather

# Raise it when the files, splits or boxes change: unfinished work of another form is then ignored.
_FORM = "partitions-1"
_SAMPLED_PER_PARTITION = 256
_MOST_SAMPLED = 2**18
_TASKS_PER_THREAD = 4
_FEWEST_ROWS = 64


@dataclass(frozen=True)
class Sizes:
    """The most rows in each step's task. They are stored, so that any workers can resume."""

    sorting: int
    partition: int
    searching: int
    gathering: int  # a power of two, like a batch

    @classmethod
    def fitting(
        cls, width: int, per_query: float, id_bytes: int, n_queries: int, memory: int, threads: int
    ) -> "Sizes":
        row, pair = 8 * width + 16 + id_bytes, 72 + id_bytes
        by_share = max(n_queries // (_TASKS_PER_THREAD * threads), BLOCK_ROWS)
        gathering = max(1, min(memory / (pair * per_query), by_share))
        return cls(
            sorting=max(1, memory // (3 * row * BLOCK_ROWS)) * BLOCK_ROWS,
            partition=max(_FEWEST_ROWS, memory // 4 // (4 * row)),
            searching=max(1, min(int(0.75 * memory / (2 * row + pair * per_query)), by_share)),
            gathering=2 ** int(math.log2(gathering)),
        )


class _Part(NamedTuple):
    """Some of the rows of consecutive cells, in the order of the files that hold them."""

    number: int
    cells: slice
    rows: slice

    @property
    def n_rows(self) -> int:
        return self.rows.stop - self.rows.start


def run(
    search: Search,
    batches: list[slice],
    executor: Executor,
    keep: Keep,
    folder: str,
    id_bytes: int = 0,
) -> Iterator[Any]:
    """Yield what `keep` makes of each query batch, resuming from the files in `folder`."""
    search, folder = search.shared(executor), files.join(folder, _FORM)
    job = _Job(search, folder, _plan(search, folder, executor, id_bytes))
    counts = query_counts = job.sort_all("rows", search.values, search.ids, executor)
    partitions = _parts(counts, job.sizes.partition)
    job.run_unfinished("partition", job.build, partitions, executor, "Building trees")
    if not files.exists(job.url("outlines")):
        outlines = np.vstack(list(executor.map(job.outline, _grouped(len(partitions)))))
        firsts = np.array([[part.cells.start] for part in partitions])
        write_pieces(job.url("outlines"), map(_as_table, (outlines, firsts)))
    if search.queries:
        query_counts = job.sort_all("queries", search.queries, None, executor)
    parts = _parts(query_counts, job.sizes.searching)
    job.run_unfinished("pairs", job.find_pairs, parts, executor, "Neighbours")
    runs = [list(run) for _, run in groupby(batches, lambda b: b.start // job.sizes.gathering)]
    for kept in executor.map(
        partial(job.gather, keep, len(parts)),
        runs,
        label="Gathering neighbours",
        unit="rows",
        size=lambda run: sum(batch.stop - batch.start for batch in run),
    ):
        yield from kept


def _plan(search: Search, folder: str, executor: Executor, id_bytes: int) -> Sizes:
    """Choose and store the task sizes and the cells, or read those of an earlier attempt."""
    url, layout = files.join(folder, "plan"), search.metric.layout
    if files.exists(url):
        return Sizes(**read_pieces(url, slice(0, 1))[0].to_pylist()[0])
    files.remove(folder)
    sizes = Sizes.fitting(
        search.metric.width,
        search.per_query,
        id_bytes,
        search.n_queries,
        executor.task_memory,
        executor.n_threads,
    )
    n_sampled = _SAMPLED_PER_PARTITION * math.ceil(search.n_rows / sizes.partition)
    n_sampled = min(
        n_sampled,
        _MOST_SAMPLED,
        max(executor.task_memory // (32 * search.metric.width), _SAMPLED_PER_PARTITION),
    )
    sample = gather(search.values, spread_over(search.n_rows, n_sampled), executor)
    # With a margin, because a cell's share of the sample is not quite its share of the table.
    most_rows = 0.85 * len(sample) * min(sizes.partition, sizes.searching) / search.n_rows
    splits = Cells.grown(layout, sample, max(int(most_rows), 16)).splits
    write_pieces(url, [pa.Table.from_pylist([asdict(sizes)]), pa.table({"": [splits.tobytes()]})])
    return sizes


def _parts(counts: np.ndarray, most_rows: int) -> list[_Part]:
    """Join small cells, and divide large ones, into parts of at most `most_rows`."""
    parts: list[_Part] = []
    first = n_held = 0
    for cell, count in enumerate([*counts.tolist(), most_rows + 1]):
        if n_held and n_held + count > most_rows:
            size = math.ceil(n_held / math.ceil(n_held / most_rows))
            for rows in spans(n_held, size):
                parts.append(_Part(len(parts), slice(first, cell), rows))
            first, n_held = cell, 0
        n_held += count
    return parts


def _grouped(n_partitions: int) -> list[range]:
    return [range(group.start, group.stop) for group in spans(n_partitions, 256)]


@dataclass(frozen=True, eq=False)
class _Job:
    """The tasks of each step, and the files that they leave."""

    search: Search
    folder: str
    sizes: Sizes

    def url(self, kind: str, number: int | None = None) -> str:
        return files.join(self.folder, kind if number is None else f"{kind}-{number}")

    def run_unfinished(
        self,
        kind: str,
        task: Callable[[_Part], None],
        parts: list[_Part],
        executor: Executor,
        label: str,
    ) -> None:
        finished = set(files.list_names(self.folder))
        waiting = [part for part in parts if f"{kind}-{part.number}" not in finished]
        deque(executor.map(task, waiting, label=label, unit="rows", size=lambda p: p.n_rows), 0)

    def sort_all(
        self, kind: str, values: RowArray, ids: RowArray | None, executor: Executor
    ) -> np.ndarray:
        """Sort the rows into their cells' files, and return each cell's row count."""
        task, runs = (
            partial(self._sort, kind, values, ids),
            spans(values.shape[0], self.sizes.sorting),
        )
        return executor.reduce(task, add, runs, label=f"Partitioning {kind}")

    def build(self, part: _Part) -> None:
        rows = self._read("rows", self.search.n_rows, part)
        rows = rows.take(np.argsort(_column(rows, "number"), kind="stable"))
        pruned = PrunedRows(self.search.metric, _matrix(rows), _column(rows, "number"))
        for name, array in pruned.arrangement._asdict().items():
            rows = rows.append_column(name, pa.array(array))
        write_pieces(self.url("partition", part.number), [_as_table(pruned.tree.outline), rows])

    def outline(self, numbers: range) -> np.ndarray:
        urls = (self.url("partition", number) for number in numbers)
        return np.vstack([_matrix(read_pieces(url, slice(0, 1))[0]) for url in urls])

    def find_pairs(self, part: _Part) -> None:
        search, layout = self.search, self.search.metric.layout
        rows = self._read("queries" if search.queries else "rows", search.n_queries, part)
        order = arrange(layout, _matrix(rows)).order  # similar queries read the same blocks
        queries = _Queries(
            search, _matrix(rows).take(order, axis=0), _column(rows, "number")[order]
        )
        del rows
        outlines, firsts = map(_matrix, read_pieces(self.url("outlines"), slice(0, 2)))
        # Of a divided cell's partitions the first, because it has the rows that win ties.
        firsts, starting = np.unique(firsts[:, 0], return_index=True)
        homes = starting[firsts.searchsorted(self._cells().of(queries.values), "right") - 1]
        for home in np.unique(homes):
            queries.visit(self.url("partition", home), np.flatnonzero(homes == home))
        for number, places in enumerate(
            within_reach(layout, outlines, queries.values, queries.limits)
        ):
            if len(places := places[homes[places] != number]):
                queries.visit(self.url("partition", number), places)
        pairs, step = queries.pairs(), self.sizes.gathering
        pieces = split_by(pairs.to_arrow(), pairs.rows // step, math.ceil(search.n_queries / step))
        write_pieces(self.url("pairs", part.number), pieces)

    def gather(self, keep: Keep, n_parts: int, batches: list[slice]) -> list[Any]:
        step = self.sizes.gathering
        wanted = slice(batches[0].start // step, math.ceil(batches[-1].stop / step))
        urls = (self.url("pairs", number) for number in range(n_parts))
        pairs = Pairs.from_arrow(
            pa.concat_tables(p for url in urls for p in read_pieces(url, wanted))
        )
        order = np.argsort(pairs.rows, kind="stable")
        rows = pairs.rows[order]
        return [
            keep(batch, pairs.take(order[slice(*rows.searchsorted([batch.start, batch.stop]))]))
            for batch in batches
        ]

    def _cells(self) -> Cells:
        [splits] = read_pieces(self.url("plan"), slice(1, 2))
        return Cells.from_bytes(self.search.metric.layout, splits[0][0].as_py())

    def _sort(self, kind: str, values: RowArray, ids: RowArray | None, run: slice) -> np.ndarray:
        url = self.url(kind, run.start // self.sizes.sorting)
        if not files.exists(url):
            block, cells = values.read(run.start, run.stop), self._cells()
            rows = _as_table(block).append_column("number", [np.arange(run.start, run.stop)])
            if ids:
                rows = rows.append_column("id", ids_in_arrow(ids.read(run.start, run.stop)))
            write_pieces(url, split_by(rows, cells.of(block), len(cells)))
        return count_rows(url)

    def _read(self, kind: str, n_rows: int, part: _Part) -> pa.Table:
        found, first = [], 0
        for number in range(math.ceil(n_rows / self.sizes.sorting)):
            count = int(count_rows(url := self.url(kind, number))[part.cells].sum())
            start, stop = max(part.rows.start - first, 0), min(part.rows.stop - first, count)
            if start < stop:
                found.append(pa.concat_tables(read_pieces(url, part.cells))[start:stop])
            first += count
        return pa.concat_tables(found).combine_chunks()


class _Queries:
    """A task's queries, and what they have found so far."""

    def __init__(self, search: Search, values: np.ndarray, numbers: np.ndarray) -> None:
        self._search, self.values, self._numbers = search, values, numbers
        self._best = np.full((len(values), search.k or 1), search.limit)
        self.limits = self._best[:, -1]  # a view, which falls as neighbours are found
        self._found: list[Pairs] = []

    def visit(self, url: str, places: np.ndarray) -> None:
        """Search one partition for the queries at `places`."""
        search, [rows] = self._search, read_pieces(url, slice(1, 2))
        arrangement = Arrangement(*(_column(rows, name) for name in Arrangement._fields))
        pruned = PrunedRows(search.metric, _matrix(rows), _column(rows, "number"), arrangement)
        queries, own = self.values.take(places, axis=0), search.own(self._numbers[places])
        at, keys, _ = pruned.search(queries, search.k, self.limits[places], own)
        theirs = pruned.places(keys)
        overlaps = search.overlaps(queries, at, MemoryArray(pruned.values), theirs)
        ids = rows["id"].take(theirs).combine_chunks() if search.ids else None
        self._found.append(Pairs(places[at], keys, overlaps, ids))
        if search.k:
            self._keep_best(places[at], keys, search.k)

    def pairs(self) -> Pairs:
        self._drop_beaten()
        pairs = self._found.pop()
        pairs.rows[:] = self._numbers[pairs.rows]
        return pairs.in_order(None)

    def _keep_best(self, places: np.ndarray, keys: np.ndarray, k: int) -> None:
        ranks = ranks_of(places)
        changed = places[ranks == 0]
        merged = np.tile(self._best[changed], 2)
        merged[:, k:] = self._search.limit
        merged[np.cumsum(ranks == 0) - 1, k + ranks] = keys
        merged.sort(axis=1)
        self._best[changed] = merged[:, :k]
        if sum(map(len, self._found)) > 1.5 * self._best.size:
            self._drop_beaten()

    def _drop_beaten(self) -> None:
        for place, part in enumerate(self._found):
            self._found[place] = part.take(np.flatnonzero(part.keys <= self.limits[part.rows]))
        self._found = [Pairs.join(self._found)]


def _as_table(matrix: np.ndarray) -> pa.Table:
    return pa.table({"values": pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])})


def _matrix(table: pa.Table) -> np.ndarray:
    lists = _whole(table["values"])
    return lists.flatten().to_numpy().reshape(len(lists), -1)


def _column(table: pa.Table, name: str) -> np.ndarray:
    return _whole(table[name]).to_numpy()


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
