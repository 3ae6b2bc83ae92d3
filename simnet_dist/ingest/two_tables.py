"""Two tables read as one, so that types and ranges come from both."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError
from simnet_dist.ingest.source import Batches, Piece, Result, Source, batch_length
from simnet_dist.table.cells import listed
from simnet_dist.table.frames import Batch
from simnet_dist.table.infer import has_id_name
from simnet_dist.table.plan import Head
from simnet_dist.table.reading import Remarks

IS_FIRST = "(in the first table)"  # the column that is added


class TwoTables(list[Any]):
    """Two of anything that is a table, for `fit_table`. The first one's rows come first."""


class JoinedSource(Source):
    """The columns that both sources have, and those of either that are `declared`."""

    def __init__(self, first: Source, second: Source, declared: Collection[str]) -> None:
        if first.label == second.label:
            first.label, second.label = "the first table", "the second table"
        self._sources, self.label = (first, second), f"{first.label} followed by {second.label}"
        shared = set(first.names) & set(second.names)
        if not shared:
            raise InputError(
                f"No column is in both {first.label} and {second.label}. Give the same columns "
                "the same names."
            )
        names = dict.fromkeys([*first.names, *second.names, IS_FIRST])
        self.names = [name for name in names if name in {*shared, *declared, IS_FIRST}]
        self.is_local = first.is_local and second.is_local
        self.remarks = Remarks()
        for source in self._sources:
            self.remarks.notices += source.remarks.notices
            self.remarks.warnings += source.remarks.warnings
            if left_out := [name for name in source.names if name not in self.names]:
                self.remarks.warnings.append(
                    f"Only {source.label} has {listed(left_out)}, which is left out."
                )

    def estimate_rows(self) -> int:
        return sum(source.estimate_rows() for source in self._sources)

    def stop_splitting(self) -> None:
        for source in self._sources:
            source.stop_splitting()

    def batches(self, names: Sequence[str], n_rows: int | None = None) -> Batches:
        for source, side in self._sides():
            with closing(source.batches(side.stored(names), n_rows)) as batches:
                yield from (side.completed(batch, names) for batch in batches)

    def scan(
        self, task: Callable[[Piece], Result], executor: Executor
    ) -> Iterator[tuple[str, Result]]:
        for source, side in self._sides():
            yield from source.scan(partial(_on_side, task, side), executor)

    def describe(self, batch: Batch) -> Head:
        """Each table may count its ids from 1, so they are judged by the longer one alone."""
        ids, heads = list(filter(has_id_name, batch)), []
        for source, side in self._sides():
            if not (head := source.head(side.stored(ids))):
                raise InputError(f"The table is empty: {source.label} has no data rows.")
            heads.append(head)
        longer = max(heads, key=batch_length)
        batch = batch | {name: longer[name] for name in ids if name in longer}
        first, second = (source.describe(batch) for source in self._sources)
        untyped = {*first.untyped, *second.untyped} - {IS_FIRST}
        return replace(first, label=self.label, untyped=untyped)

    def _sides(self) -> Iterator[tuple[Source, "_Side"]]:
        return ((s, _Side(s.names, s is self._sources[0])) for s in self._sources)


@dataclass(frozen=True)
class _Side:
    names: list[str]
    is_first: bool
    piece: Any = None

    def stored(self, names: Sequence[str]) -> list[str]:
        own = set(self.names)
        return [name for name in names if name in own] or self.names[:1]

    def completed(self, batch: Batch, names: Sequence[str]) -> Batch:
        n_rows = batch_length(batch)
        batch = batch | {IS_FIRST: pa.repeat(self.is_first, n_rows)}
        return {name: batch[name] if name in batch else pa.nulls(n_rows) for name in names}

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        batches = self.piece.batches(self.stored(names), remarks)
        return (self.completed(batch, names) for batch in batches)


def _on_side(task: Callable[[Piece], Result], side: _Side, piece: Piece) -> Result:
    return task(replace(side, piece=piece))
