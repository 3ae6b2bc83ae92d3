"""The one rule by which rows are set aside: for final scores, for tuning and for calibration.

Rows that are set aside should differ from the learning rows as new rows will. So a unit, which is
the rows of one entity or else a row and its copies, stays on one side, and where there is a time
the latest rows are set aside. The rule and its cuts come from a bounded sample, and the workers
apply them block by block.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any, Self

import numpy as np
import pandas as pd

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.column import Column
from simnet_dist.table.entities import as_keys
from simnet_dist.table.infer import FEWEST_TO_DECIDE, ROW_LABELS, has_counter_name
from simnet_dist.table.sampling import Urls, sample_rows, split_by_sides, split_table
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import RowView, Table, gather, hash_values
from simnet_dist.table.types import type_of

Fetch = Callable[[RowArray], np.ndarray]

_MOST_SAMPLED_ROWS, _MOST_SAMPLED_CELLS, _FEWEST_SAMPLED_ROWS = 50_000, 2**22, 2_000
_USUAL_SHARE, _LEAST_HELD_SHARE, _LEAST_LEARNING_SHARE = 0.2, 0.02, 0.25
_LEAST_ORDER = 0.98  # the rank correlation of a date with the rows' order
_FEWEST_ORDERED_ROWS, _FEWEST_DATES = 50, 3
_BIRTH = re.compile(r"(?i)birth|(^|[\W_])(dob|born)($|[\W_])")
_N_BLOCKS, _N_PERIODS = 5, 20
_FEW_UNITS = 0.8  # as a share of the rows
_MOST_TIME_FOLDS = 3  # earlier ones would have too little to learn from
# Of the latest rows. An entity that is held out takes its earlier rows away from learning.
_LATE_ENTITY_SHARE = 1 / 3
_FEWEST_OF_A_COMMON_ROW, _COMMON_SHARE = 5, 0.05


@dataclass(frozen=True, eq=False)
class Keys:
    """What decides the side of each of some rows."""

    units: np.ndarray  # NaN for a row that is tied to no other
    times: np.ndarray  # NaN if it is not known, which counts as early
    classes: np.ndarray  # 0 for all where the target is numbers; NaN without a target

    def __getitem__(self, places: Any) -> "Keys":
        return Keys(self.units[places], self.times[places], self.classes[places])

    @property
    def members(self) -> np.ndarray:
        """Each row's unit, numbered from 0."""
        codes = pd.factorize(self.units)[0]
        return np.where(codes < 0, codes.max(initial=-1) + np.cumsum(codes < 0), codes)

    def with_every_class(self, learning: np.ndarray) -> np.ndarray:
        """Add to the `learning` rows the units of the classes that they lack."""
        members, is_lacking = self.members, ~np.isin(self.classes, self.classes[learning])
        return learning | np.isin(members, members[is_lacking])


@dataclass(frozen=True, eq=False)
class Partition:
    """A sample's folds. Each mask has a line for each fold, and a column for each row."""

    learning: np.ndarray
    held: np.ndarray
    members: np.ndarray  # rows that err together share a number: a unit's, or a short period's
    is_by_time: bool
    time_slot: int | None = None  # where that time is an input

    @property
    def is_related(self) -> bool:
        """Whether the rows are much less evidence than so many independent ones."""
        return self.members.max() < _FEW_UNITS * len(self.members) or self.is_by_time

    @property
    def blocks(self) -> np.ndarray | None:
        """A few parts of the held rows, which tell no more of each other than of new rows."""
        if self.is_by_time:
            return self.held.argmax(axis=0)
        return self.members % _N_BLOCKS if self.members.max() + 1 < len(self.members) else None


@dataclass(frozen=True)
class Split:
    """What keeps rows together, and what orders them. `Split()` is a stratified random split."""

    entity: str | None = None  # a column's name, or "groups" for an array
    is_by_id: bool = False  # the entities are the table's ids
    has_copies: bool = False
    common: tuple[float, ...] = ()  # keys of rows that are equal so often that new rows will be too
    time: str | None = None  # a column's name, or "time" for an array
    time_slot: int | None = None

    @property
    def is_random(self) -> bool:
        return not (self.entity or self.has_copies or self.time)

    def keys(self, table: Table, fetch: Fetch) -> Keys:
        """The keys of the rows that `fetch` reads from an array."""
        assert table.target is not None
        target = fetch(table.target)
        units, times = np.full((2, len(target)), np.nan)
        values: Any = fetch(table.values) if self.has_copies or self.time_slot is not None else None
        if self.entity and (
            ids := table.ids if self.is_by_id else table.group
        ):  # a test table may lack ids
            units = _id_keys(fetch(ids)) if self.is_by_id else fetch(ids)
        if self.has_copies:
            contents = as_keys(hash_values(_contents(table.schema, values, target)))
            units = np.where(np.isnan(units) & ~np.isin(contents, self.common), contents, units)
        if self.time:
            times = fetch(table.time) if table.time else values[:, self.time_slot]
        first = target.reshape(len(target), -1)[:, 0]
        return Keys(units, times, first if _has_classes(table.schema) else 0.0 * first)

    def with_units(self, table: Table) -> Table:
        """The table whose rows have their units as `groups`, if any are tied."""
        is_tied = self.entity or self.has_copies
        return replace(table, group=_Units(self, _light(table)) if is_tied else None)

    def folds(
        self, keys: Keys, strata: np.ndarray, count: int, generator: np.random.Generator
    ) -> Partition:
        """Deal a sample into at most `count` folds. By time, each learns from earlier rows only."""
        members = keys.members
        if self.time:
            learning, held = np.zeros((2, _MOST_TIME_FOLDS, len(members)), bool)
            is_left = np.ones(len(members), bool)
            for fold in range(_MOST_TIME_FOLDS):
                share = _USUAL_SHARE / (1 - fold * _USUAL_SHARE)
                cut = _Cut.choose(self, keys[is_left], share, generator)
                learning[fold, is_left], held[fold, is_left] = cut.sides(keys[is_left], 0)
                is_left &= ~(keys.times >= cut.time)
            learning = np.array([keys.with_every_class(rows) for rows in learning])
            held &= ~learning
            ranks = np.searchsorted(np.sort(keys.times), keys.times)
            periods = ranks * _N_PERIODS // len(ranks)
            if (is_used := held.any(axis=1)).any():
                return Partition(learning[is_used], held[is_used], periods, True, self.time_slot)
        numbers = _deal(_unit_strata(members, strata), count, generator)[members]
        learning = np.array([keys.with_every_class(numbers != fold) for fold in range(count)])
        return Partition(learning, ~learning, members, is_by_time=False)

    def divide(
        self, table: Table, share: float, seed: int, executor: Executor, urls: Urls = (None, None)
    ) -> tuple[Table, Table]:
        """Learning rows, and about `share` to hold out. Rows that suit neither side are in none."""
        whole = replace(table, origin=None)
        if self.is_random:
            parts = split_table(whole, share, seed, executor, urls)
        else:
            places = _sample_places(table)
            keys = self.keys(table, lambda array: gather(array, places, executor))
            is_whole, generator = len(places) == table.n_rows, stream(seed, "split")
            cut = _Cut.choose(self, keys, share, generator, is_whole=is_whole)
            sides = partial(_sides, self, cut, _light(table).shared(executor))
            parts = split_by_sides(whole, sides, executor, urls)
        learning, held = (
            replace(part, origin=RowView(table.origin, part.origin))
            if table.origin and part.origin
            else part
            for part in parts
        )
        return learning, held


def find_split(
    table: Table, executor: Executor, *, time: str | None = None, is_grouped: bool = False
) -> Split:
    """Decide how to split a table with a target. `is_grouped` says that the user gave the entity.

    What was only inferred is dropped if it would leave too few rows on either side.
    """
    if table.target is None or table.n_rows < 2:
        return Split()
    places, schema = _sample_places(table), table.schema
    sampled = {id(a): gather(a, places, executor) for a in table.arrays.values()}
    values, target = sampled[id(table.values)], sampled[id(table.target)]

    def keys(split: Split) -> Keys:
        return split.keys(table, lambda array: sampled[id(array)])

    def share_tied(split: Split) -> float:
        units = keys(split).units
        wanted, counts = np.unique(units[~np.isnan(units)], return_counts=True)
        totals = counts
        if len(places) < table.n_rows and len(wanted):
            task = partial(_count_units, split, _light(table).shared(executor), wanted)
            totals = executor.reduce_blocks(task, add, table.n_rows, label="Comparing rows")
        return counts[totals > 1].sum() / len(places)

    copies = _copy_rule(schema, values, target, table.n_rows)
    copied = share_tied(copies) if copies.has_copies else 0.0
    untied = copies if copied else Split()
    ties = [untied, Split()]
    if entity := _entity_rule(table):
        tied = replace(untied, entity=entity.entity, is_by_id=entity.is_by_id)
        if is_grouped:
            ties = [tied]
        elif share_tied(entity) > copied / 2:  # else the copies have ids of their own
            ties.insert(0, tied)
    orders: list[tuple[str | None, int | None]] = [*dates_in_order(schema, values), (None, None)]
    if time or table.time:
        orders = [(time, time_slot(schema, time)) if time else ("time", None)]
    for tie in ties:
        for name, slot in orders:
            split = replace(tie, time=name, time_slot=slot)
            if split.is_random or _leaves_both_sides(split, keys(split)):
                return split
    named = " and ".join(quote(name) for name in (split.entity, split.time) if name)
    raise InputError(
        f"A split by {named} leaves too few rows to learn from or to score on. It needs several "
        "different values, and each class among the learning rows. Choose another column, or "
        "split at random (--split random)."
    )


def time_slot(schema: Schema, name: str) -> int:
    """The slot of the column that the user named as the time."""
    found = {column.name: (column, slot) for column, slot in schema.input_slots}
    if name not in found:
        raise InputError(f"The time column {quote(name)} is no input. {suggest(name, found)}")
    column, slot = found[name]
    if not type_of(column).has_scale:
        raise InputError(
            f"The time column {quote(name)} is {column.type}, so its values have no order. "
            "Declare it datetime, numeric or ordinal (--type)."
        )
    return slot


def _entity_rule(table: Table) -> Split | None:
    schema = table.schema
    if table.group:
        return Split(entity=schema.group_column or "groups")
    # An id may repeat only after the first rows, as where monthly exports are stacked.
    column = next((c for c in schema.columns if c.name == schema.id_column), Column(""))
    is_counter = column.reason == ROW_LABELS or has_counter_name(column.name)
    is_id = table.ids and column.type == "ignore" and not is_counter
    return Split(entity=column.name, is_by_id=True) if is_id else None


def _id_keys(ids: np.ndarray) -> np.ndarray:
    keys = as_keys(pd.util.hash_array(ids, categorize=False))
    return np.where(ids == "", np.nan, keys) if ids.dtype == object else keys


def _copy_rule(schema: Schema, values: np.ndarray, target: np.ndarray, n_rows: int) -> Split:
    """Tie equal rows, unless the columns have so few values that new rows will be equal too."""
    contents, chance = _contents(schema, values, target), float(n_rows)
    keys, firsts, members, counts = np.unique(as_keys(hash_values(contents)), True, True, True)
    for cells in contents.T:  # the equals that a row would have if the columns were independent
        if chance >= 1:
            # Copies must not make a measurement look like one of a few values.
            cells = cells[firsts] if (cells % 1 > 0).any() else cells
            sizes = np.unique(cells, return_counts=True)[1]
            chance *= int(sizes @ (sizes - 1)) / max(len(cells) * (len(cells) - 1), 1)
    if chance >= 1:
        return Split()
    is_common = counts >= max(_COMMON_SHARE * len(members), FEWEST_TO_DECIDE)
    if _has_classes(schema):  # copies would agree on their class
        is_known = ~np.isnan(target)
        pairs = np.unique(np.column_stack([members, target])[is_known], axis=0)
        is_mixed = np.bincount(pairs[:, 0].astype(np.intp), minlength=len(keys)) > 1
        is_common |= is_mixed & (counts >= _FEWEST_OF_A_COMMON_ROW)
    return Split(has_copies=True, common=tuple(keys[is_common].tolist()))


def _contents(schema: Schema, values: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The cells that copies share. Split by class too, a row would teach its equals' opposite."""
    is_used = np.repeat([column.weight > 0 for column in schema.inputs], np.diff(schema.offsets))
    used = values if is_used.all() else values[:, is_used]
    return used if _has_classes(schema) else np.column_stack([used, target])


def dates_in_order(schema: Schema, values: np.ndarray) -> list[tuple[str, int]]:
    """The dates in use that rise or fall with these rows."""
    found = []
    for column, slot in schema.input_slots:
        if not (type_of(column).is_date and column.weight) or _BIRTH.search(column.name):
            continue
        dates = values[~np.isnan(values[:, slot]), slot]
        is_filled = len(dates) >= max(_FEWEST_ORDERED_ROWS, len(values) / 2)
        if is_filled and len(np.unique(dates)) >= _FEWEST_DATES:
            orders = [np.argsort(sign * dates, kind="stable") for sign in (1, -1)]
            if np.corrcoef(np.arange(len(dates)), orders)[0, 1:].max() >= _LEAST_ORDER:
                found.append((column.name, slot))
    return found


def _leaves_both_sides(split: Split, keys: Keys) -> bool:
    keys = keys[~np.isnan(keys.classes)]
    cut = _Cut.choose(split, keys, _USUAL_SHARE, stream(0, "split"))
    learning, held = (side.sum() / max(len(side), 1) for side in cut.sides(keys, 0))
    return bool(held >= _LEAST_HELD_SHARE and learning >= _LEAST_LEARNING_SHARE)


@dataclass(frozen=True, eq=False)
class _Cut:
    """Where a table is cut. A sample's units are listed, and all others are drawn by their key."""

    time: float  # the first that is held out; -inf without a time
    units: np.ndarray
    are_held: np.ndarray
    are_learned: np.ndarray  # whatever their time, since their class has no other learning row
    lone_rows: np.ndarray | None  # of a whole table, the untied rows that are held out
    chance: float  # for any other unit to be held out
    classes: np.ndarray  # that have learning rows; the rows of any other stay with those
    salt: int

    @classmethod
    def choose(
        cls,
        split: Split,
        keys: Keys,
        share: float,
        generator: np.random.Generator,
        *,
        is_whole: bool = True,
    ) -> Self:
        """Cut off `share` of a sample, which may be the whole table."""
        members, time, chance = keys.members, -np.inf, share
        is_labelled = ~np.isnan(keys.classes)
        sizes = np.bincount(members, is_labelled)
        if split.time:
            time = _latest(keys.times[is_labelled], share)
            late = np.bincount(members, is_labelled & (keys.times >= time))
            chance = _LATE_ENTITY_SHARE if split.entity else 1.0
            # New units come first, since they take no rows away. A sample cannot tell which are.
            is_new = (late == sizes) & (is_whole or not split.entity)
            before = _rows_before(np.lexsort((generator.random(len(late)), ~is_new)), late)
            are_held = (late > 0) & (is_new | (before < _LATE_ENTITY_SHARE * late.sum()))
            learning = ~are_held[members] & ~(keys.times >= time)
        else:
            strata = _unit_strata(members, np.nan_to_num(keys.classes, nan=-1) + 1)
            totals = np.bincount(strata, sizes)
            before = _rows_before(np.lexsort((generator.random(len(sizes)), strata)), sizes)
            before -= (totals.cumsum() - totals)[strata]
            are_held = before + sizes / 2 < share * totals[strata]
            learning = ~are_held[members]
        added = keys[is_labelled].with_every_class(learning[is_labelled]) & ~learning[is_labelled]
        are_learned = np.bincount(members[is_labelled], added, len(sizes)) > 0
        is_tied = ~np.isnan(keys.units)
        units, firsts = np.unique(keys.units[is_tied], return_index=True)
        listed = members[is_tied][firsts]
        lone_rows = np.flatnonzero(are_held[members] & ~is_tied) if is_whole else None
        is_lone = ~is_tied[is_labelled] & added
        classes = np.setdiff1d(keys.classes[is_labelled], keys.classes[is_labelled][is_lone])
        salt = int(generator.integers(2**31))
        sides = are_held[listed], are_learned[listed]
        return cls(time, units, *sides, lone_rows, chance, classes, salt)

    def sides(self, keys: Keys, start: int) -> tuple[np.ndarray, np.ndarray]:
        """Mark the learning and the held-out rows among consecutive ones from `start` on."""
        rows, is_lone = start + np.arange(len(keys.units)), np.isnan(keys.units)
        salted = np.column_stack([np.where(is_lone, rows, keys.units), 0.0 * rows + self.salt])
        is_held = hash_values(salted) / 2.0**64 < self.chance
        if self.lone_rows is not None:
            is_held = np.isin(rows, self.lone_rows)
        is_listed = np.isin(keys.units, self.units)
        is_held = np.where(is_listed, np.isin(keys.units, self.units[self.are_held]), is_held)
        is_late, is_early = np.ones((2, len(rows)), bool)
        if self.time > -np.inf:
            is_late = keys.times >= self.time
            is_early = ~is_late
            # Only an entity's earlier rows are worth giving up for its later ones.
            is_held = np.where(is_lone | (~is_listed & (self.chance == 1)), is_late, is_held)
        is_needed = np.isin(keys.units, self.units[self.are_learned])
        is_needed |= ~np.isin(keys.classes, self.classes)
        is_labelled = ~np.isnan(keys.classes)
        learning = is_labelled & (is_needed | (is_early & ~is_held))
        return learning, is_labelled & ~learning & is_held & is_late


def _latest(times: np.ndarray, share: float) -> float:
    """The time from which on about `share` of the rows lie. Equal times stay on one side."""
    distinct, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    if len(distinct) < 2:
        return np.inf
    from_each = counts[::-1].cumsum()[-2::-1]
    return float(distinct[1 + np.abs(from_each - share * len(times)).argmin()])


def _rows_before(order: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    before = np.empty(len(sizes))
    before[order] = sizes[order].cumsum() - sizes[order]
    return before


def _unit_strata(members: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Each unit's stratum: the rarest among its rows."""
    strata = strata.astype(np.intp)
    order = np.lexsort((np.bincount(strata)[strata], members))
    return strata[order[np.unique(members[order], return_index=True)[1]]]


def _deal(strata: np.ndarray, n_folds: int, generator: np.random.Generator) -> np.ndarray:
    """Each unit's stratified fold. A stratum's only unit has none (-1), so it is always learned."""
    order = np.lexsort((generator.random(len(strata)), strata))
    order = order[np.bincount(strata)[strata[order]] > 1]
    folds = np.full(len(strata), -1)
    folds[order] = np.arange(len(order)) % n_folds
    return folds


def _has_classes(schema: Schema) -> bool:
    return bool(schema.target and schema.target.levels is not None)


def _sample_places(table: Table) -> np.ndarray:
    """The rows that decide. No run's seed counts, so that a table has one rule."""
    size = _MOST_SAMPLED_CELLS // max(table.schema.width, 1)
    size = min(max(size, _FEWEST_SAMPLED_ROWS), _MOST_SAMPLED_ROWS)
    return sample_rows(table.n_rows, size, stream(0, "split rule"))


def _light(table: Table) -> Table:
    """The table with as much of its schema as keys need, which is small enough for tasks."""
    inputs = zip(table.schema.inputs, np.diff(table.schema.offsets), strict=True)
    slots = [Column("", "numeric", c.weight) for c, width in inputs for _ in range(width)]
    target = Column("", levels=() if _has_classes(table.schema) else None)
    return replace(table, schema=Schema(tuple(slots), target), weight=None, origin=None)


def _sides(split: Split, cut: _Cut, table: Table, start: int, stop: int) -> Any:
    return cut.sides(split.keys(table, lambda array: array.read(start, stop)), start)


def _count_units(split: Split, table: Table, wanted: np.ndarray, start: int, stop: int) -> Any:
    units = np.sort(split.keys(table, lambda array: array.read(start, stop)).units)
    places = np.searchsorted(wanted, units).clip(max=len(wanted) - 1)
    return np.bincount(places[wanted[places] == units], minlength=len(wanted))


@dataclass(frozen=True, eq=False)
class _Units:
    """A table's units as an array, which computes them as they are read."""

    split: Split
    table: Table

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.table.n_rows,)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.split.keys(self.table, lambda array: array.read(start, stop)).units

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.split.keys(self.table, lambda array: array.take(rows)).units

    def write(self, start: int, block: np.ndarray) -> None:
        raise TypeError("a view cannot be written")
