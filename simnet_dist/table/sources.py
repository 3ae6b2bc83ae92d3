"""What every source of rows offers; a source in memory; and several sources read as one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError
from simnet_dist.table import frames
from simnet_dist.table.cells import listed
from simnet_dist.table.frames import Batch
from simnet_dist.table.infer import has_counter_name, has_id_name
from simnet_dist.table.plan import Head
from simnet_dist.table.reading import SAMPLE_ROWS, Remarks, check_width, unique_names

Result = TypeVar("Result")
Batches = Generator[Batch, None, None]
Labelled = Generator[tuple[str, Batch], None, None]

IS_FIRST = "(in the first table)"  # the column that is added


class BadSplit(Exception):
    """A file was cut inside a quoted cell, so it has to be read from start to end."""


class LateKey(Exception):
    """A JSON record has a key that the file's first records lack, so all keys must be sought."""


class Piece(Protocol):
    """Consecutive rows that one task can read without the others."""

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        """The named columns, a bounded number of rows at a time.

        A `RowError` counts rows from the start of the batch that would have come next.
        """


class Source(ABC):
    label: str
    names: list[str]
    remarks: Remarks
    # Small enough, or at hand already, so that it is parsed in the calling process.
    is_local: bool

    @abstractmethod
    def batches(self, names: Sequence[str], n_rows: int | None = None) -> Batches:
        """Rows in order, in the calling process: all, or at least the first `n_rows`."""

    @abstractmethod
    def scan(
        self, task: Callable[[Piece], Result], executor: Executor
    ) -> Iterator[tuple[str, Result]]:
        """For each piece in order, the name of its file and the task's result."""

    @abstractmethod
    def describe(self, batch: Batch) -> Head: ...

    def look_through(
        self, names: Sequence[str], look: Callable[[Iterable[Batch]], Result], executor: Executor
    ) -> Iterator[Result]:
        """Apply `look` to consecutive stretches of rows, on the workers if the source is large."""
        yield look(self.batches(names))

    def add_empty(self, name: str) -> None:
        """Offer a further column, in which every cell is missing."""
        self.names = [*self.names, name]

    def estimate_rows(self) -> int:
        """Estimate the row count from file sizes. Other sources have no estimate."""
        raise NotImplementedError

    def stop_splitting(self) -> None:  # noqa: B027
        """Make each file one piece. Only files raise `BadSplit`."""

    def retry_unsplit(self, read: Callable[[], Result]) -> Result:
        """Call `read`, and again on whole files if one was cut inside a quoted cell."""
        try:
            return read()
        except BadSplit:
            self.stop_splitting()
            return read()

    def labelled_batches(self, names: Sequence[str], n_rows: int | None = None) -> Labelled:
        """`batches`, each with the name of its file."""
        with closing(self.batches(names, n_rows)) as batches:
            yield from ((self.label, batch) for batch in batches)

    def first_batches(self, names: Sequence[str], n_rows: int) -> list[tuple[str, Batch]]:
        """The first rows, as labelled batches."""
        found, count = [], 0
        with closing(self.labelled_batches(names, n_rows)) as batches:
            for label, batch in batches:
                found.append((label, {name: batch[name][: n_rows - count] for name in batch}))
                count += batch_length(found[-1][1])
                if count >= n_rows:
                    break
        return found

    def head(self, names: Sequence[str], n_rows: int = SAMPLE_ROWS) -> Batch:
        """The first rows; no columns if there are no rows."""
        found = [batch for _, batch in self.first_batches(names, n_rows)]
        if not any(map(batch_length, found)):
            return {}
        return {name: frames.join_cells([batch[name] for batch in found]) for name in names}


def batch_length(batch: Batch) -> int:
    return len(next(iter(batch.values()), ()))


@dataclass
class FramePiece:
    """Columns in their own form, converted to Arrow only if they are asked for."""

    columns: dict[str, Any]
    converted: Batch = field(default_factory=dict)
    untyped: set[str] = field(default_factory=set)

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        for name in names:
            if name not in self.converted:
                self.converted[name], is_untyped = frames.to_arrow(self.columns[name], name)
                if is_untyped:
                    self.untyped.add(name)
        yield {name: self.converted[name] for name in names}


class FirstRows(Source):
    """The start of another source, in memory. A fault is reported by its own file and row."""

    is_local = True

    def __init__(self, source: Source, names: list[str]) -> None:
        self.label, self.names, self.remarks = source.label, names, Remarks()
        self._source, self._batches = source, source.first_batches(names, SAMPLE_ROWS)

    def batches(self, names: Sequence[str], n_rows: int | None = None) -> Batches:
        yield from ({name: batch[name] for name in names} for _, batch in self._batches)

    def scan(
        self, task: Callable[[Piece], Result], executor: Executor
    ) -> Iterator[tuple[str, Result]]:
        return ((label, task(FramePiece({}, batch))) for label, batch in self._batches)

    def describe(self, batch: Batch) -> Head:
        return self._source.describe(batch)


class MemorySource(Source):
    """A pandas or Polars frame, an Arrow table or an array."""

    is_local = True

    def __init__(self, data: Any, label: str | None = None) -> None:
        names, columns = frames.split_columns(data)
        self.is_array = names is None
        self.label = label or ("the array" if self.is_array else "the frame")
        check_width(len(columns), self.label)
        self.remarks = Remarks()
        self._columns = columns
        self.rename(unique_names(names or list(map(str, range(len(columns)))), self.remarks))

    def rename(self, names: list[str]) -> None:
        self.names = names
        self._piece = FramePiece(dict(zip(names, self._columns, strict=True)))

    def add_empty(self, name: str) -> None:
        self._columns = [*self._columns, np.full(len(self._columns[0]), np.nan)]
        self.rename([*self.names, name])

    def batches(self, names: Sequence[str], n_rows: int | None = None) -> Batches:
        yield from self._piece.batches(names, self.remarks)

    def scan(
        self, task: Callable[[Piece], Result], executor: Executor
    ) -> Iterator[tuple[str, Result]]:
        yield self.label, task(self._piece)

    def describe(self, batch: Batch) -> Head:
        return Head(self.label, batch, self._piece.untyped)


class TwoTables(list[Any]):
    """Two of anything that is a table, for `fit_table`. The first one's rows come first."""


@dataclass(frozen=True)
class Side:
    """One of several tables that are read as one, or a piece of it."""

    own_names: dict[str, str]  # of its columns, by their common names
    mark: str  # the column that is added
    value: bool | str  # which all its rows have there
    piece: Any = None

    def stored(self, names: Sequence[str]) -> list[str]:
        own = self.own_names
        return [own[name] for name in names if name in own] or list(own.values())[:1]

    def completed(self, batch: Batch, names: Sequence[str]) -> Batch:
        n_rows = batch_length(batch)
        batch = {name: batch[own] for name, own in self.own_names.items() if own in batch}
        batch[self.mark] = pa.repeat(self.value, n_rows)
        return {name: batch[name] if name in batch else pa.nulls(n_rows) for name in names}

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        batches = self.piece.batches(self.stored(names), remarks)
        return (self.completed(batch, names) for batch in batches)


class SeveralSources(Source):
    """The rows of some sources in turn. A column that one lacks is missing in its rows."""

    def __init__(self, sides: list[tuple[Source, Side]]) -> None:
        self.sides, (_, first) = sides, sides[0]
        self.label = " followed by ".join(source.label for source, _ in sides[:2])
        self.label += f" and {len(sides) - 2:,} more" * (len(sides) > 2)
        self.names = list(dict.fromkeys([*(n for _, s in sides for n in s.own_names), first.mark]))
        self.is_local = all(source.is_local for source, _ in sides)
        self.remarks = Remarks()
        for source, _ in sides:
            self.remarks.extend(source.remarks)

    def estimate_rows(self) -> int:
        return sum(source.estimate_rows() for source, _ in self.sides)

    def stop_splitting(self) -> None:
        for source, _ in self.sides:
            source.stop_splitting()

    def batches(self, names: Sequence[str], n_rows: int | None = None) -> Batches:
        for source, side in self.sides:
            with closing(source.batches(side.stored(names), n_rows)) as batches:
                yield from (side.completed(batch, names) for batch in batches)

    def scan(
        self, task: Callable[[Piece], Result], executor: Executor
    ) -> Iterator[tuple[str, Result]]:
        for source, side in self.sides:
            yield from source.scan(partial(_on_side, task, side), executor)

    def describe(self, batch: Batch) -> Head:
        """Describe the first rows. Each table may count ids from 1, so take the longest one's."""
        ids = [name for name in batch if has_id_name(name) or has_counter_name(name)]
        heads, untyped = [], set()
        for source, side in self.sides:
            if not (head := source.head(side.stored(ids))):
                raise InputError(f"The table is empty: {source.label} has no data rows.")
            heads.append(side.completed(head, [n for n in ids if n in side.own_names]))
            own = set(source.describe(batch).untyped)
            untyped |= {name for name, stored in side.own_names.items() if stored in own}
        for head in sorted(heads, key=batch_length):
            batch = batch | head
        return replace(self.sides[0][0].describe(batch), label=self.label, untyped=untyped)


class JoinedSource(SeveralSources):
    """The columns that both sources have, and those of either that are `declared`."""

    def __init__(self, first: Source, second: Source, declared: Collection[str]) -> None:
        if first.label == second.label:
            first.label, second.label = "the first table", "the second table"
        shared = set(first.names) & set(second.names)
        if not shared:
            raise InputError(
                f"No column is in both {first.label} and {second.label}. Give the same columns "
                "the same names."
            )
        super().__init__(
            [(s, Side({n: n for n in s.names}, IS_FIRST, s is first)) for s in (first, second)]
        )
        self.names = [name for name in self.names if name in {*shared, *declared, IS_FIRST}]
        for source in (first, second):
            if left_out := [name for name in source.names if name not in self.names]:
                self.remarks.warnings.append(
                    f"Only {source.label} has {listed(left_out)}, which is left out."
                )


def _on_side(task: Callable[[Piece], Result], side: Side, piece: Piece) -> Result:
    return task(replace(side, piece=piece))
