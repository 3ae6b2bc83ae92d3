"""Several tables as one, for linking: every column is kept, and `FILE` says where a row is from."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.table import cells, frames
from simnet_dist.table.column import Column
from simnet_dist.table.frames import Batch
from simnet_dist.table.infer import FEWEST_TO_DECIDE
from simnet_dist.table.reading import Remarks, check_width, unique_names
from simnet_dist.table.schema import Schema
from simnet_dist.table.sources import SeveralSources, Side, Source, batch_length
from simnet_dist.table.words import features

FILE = "(file)"  # the column that is added
# The overlap of two columns' words from which they are taken for one. Numbers overlap by chance.
_LEAST_OVERLAP, _LEAST_OF_NUMBERS = 0.3, 0.6


class StackedSource(SeveralSources):
    """With `pairs`, the second of two tables has other names for some of the first one's columns.

    Those that `pairs` does not list are then sought by their names and their contents.
    """

    def __init__(self, sources: Sequence[Source], pairs: Mapping[str, str] | None) -> None:
        labels = [source.label for source in sources]
        for place, source in enumerate(sources):
            if labels.count(source.label) > 1:
                source.label += f" (table {place + 1})"
        remarks, owns = Remarks(), [{name: name for name in source.names} for source in sources]
        if pairs is not None:
            first, second = sources
            owns[1] = _renamed(second.names, _all_pairs(first, second, pairs, remarks), first.names)
        super().__init__(
            [(s, Side(own, FILE, s.label)) for s, own in zip(sources, owns, strict=True)]
        )
        check_width(len(self.names), self.label)
        self.remarks.extend(remarks)
        for source, own in zip(sources, owns, strict=True):
            others = {name for other in owns if other is not own for name in other}
            if alone := [name for name in own if name not in others]:
                hint = "" if pairs is None else " If the other has it by another name, use --pair."
                self.remarks.notices.append(f"Only {source.label} has {cells.listed(alone)}.{hint}")

    def with_file_column(self, declared: Schema) -> Schema:
        """Declare `FILE`, whose codes count the tables from 0."""
        column = Column(FILE, "categorical", 0, [source.label for source, _ in self.sides])
        return replace(declared, columns=(*(c for c in declared.columns if c.name != FILE), column))

    def first_batches(self, names: Sequence[str], n_rows: int) -> list[tuple[str, Batch]]:
        """Take rows from every table, so that types suit them all."""
        starts = [(side, s.first_batches(side.stored(names), n_rows)) for s, side in self.sides]
        starts.sort(key=lambda start: sum(batch_length(batch) for _, batch in start[1]))
        found = []
        for place, (side, batches) in enumerate(starts):
            share = n_rows // (len(starts) - place)
            for label, batch in batches:
                if n_taken := min(share, batch_length(batch)):
                    taken = {name: column[:n_taken] for name, column in batch.items()}
                    found.append((label, side.completed(taken, names)))
                    share, n_rows = share - n_taken, n_rows - n_taken
        return found


def _all_pairs(
    first: Source, second: Source, given: Mapping[str, str], remarks: Remarks
) -> dict[str, str]:
    """Check the `given` pairs of names, and add those that plainly are the same column."""
    for source, names in ((first, list(given)), (second, list(given.values()))):
        for name in names:
            if name not in source.names:
                raise InputError(
                    f"The paired column {quote(name)} is not in {source.label}. Name the first "
                    f"table's column, then the second's. {suggest(name, source.names)}"
                )
            if names.count(name) > 1:
                raise InputError(f"Column {quote(name)} is paired twice. Give it one partner.")
    same = set(first.names).intersection(second.names) - {*given, *given.values()}
    ours = [name for name in first.names if name not in {*same, *given}]
    theirs = [name for name in second.names if name not in {*same, *given.values()}]
    found = dict(_alike(first, ours, second, theirs)) if ours and theirs else {}
    if found:
        listed = ", ".join(f"{quote(a)} with {quote(b)}" for a, b in found.items())
        remarks.notices.append(f"These columns are paired: {listed}. To change that, use --pair.")
    return {**{name: name for name in same}, **found, **given}


def _alike(
    first: Source, ours: list[str], second: Source, theirs: list[str]
) -> Iterator[tuple[str, str]]:
    """Yield the columns that are each other's best match, by name or by their first cells."""
    heads = first.head(ours), second.head(theirs)
    if not all(heads):
        return
    a, b = ([_Contents(name, column) for name, column in head.items()] for head in heads)
    scores = np.array([[one.likeness(other) for other in b] for one in a])
    for i, j in enumerate(scores.argmax(axis=1).tolist()):
        if scores[i, j] > 0 and scores[:, j].argmax() == i:
            yield ours[i], theirs[j]


class _Contents:
    """A column's name in plain letters, and each word's share of its different cells' words."""

    def __init__(self, name: str, column: pa.Array) -> None:
        self.name, column = re.sub(r"[\W_]", "", name).casefold(), frames.simplify(column)
        is_nested = pa.types.is_nested(column.type)
        text = cells.texts([]) if is_nested else cells.as_text(cells.distinct(column)[0])
        text = text.filter(~cells.find_missing(text, Column(name), words=True))
        self.has_letters = 2 * cells.matches(text, r"\pL").sum() > len(text)
        is_telling = self.has_letters or len(text) > FEWEST_TO_DECIDE
        words = features(text if is_telling else text[:0], parts=False).indices
        self.words, counts = np.unique(words, return_counts=True)
        self.shares = counts / counts.sum()

    def likeness(self, other: "_Contents") -> float:
        if self.name and self.name == other.name:
            return 2
        _, ours, theirs = np.intersect1d(self.words, other.words, True, return_indices=True)
        overlap = float(np.sqrt(self.shares[ours] * other.shares[theirs]).sum())
        least = _LEAST_OVERLAP if self.has_letters and other.has_letters else _LEAST_OF_NUMBERS
        return overlap if overlap >= least else 0


def _renamed(names: list[str], pairs: Mapping[str, str], taken: Sequence[str]) -> dict[str, str]:
    """Map the new names of the second table's columns to their own. The unpaired stay apart."""
    unpaired = [name for name in names if name not in pairs.values()]
    free = unique_names([*taken, *unpaired], Remarks())[len(taken) :]
    new = dict(zip(unpaired, free, strict=True)) | {own: name for name, own in pairs.items()}
    return {new[name]: name for name in names}
