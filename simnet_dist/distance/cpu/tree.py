"""Rows packed for the kernel in the order of a tree, with the boxes that let a search skip most.

The distances here are those of the kernel's columns, and of text and words. Where a layout has
others, they count with their weight and no distance, so the result is a lower bound.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from simnet_dist.compute.tasks import spans
from simnet_dist.distance.cpu import boxes, kernel, walk
from simnet_dist.distance.cpu.boxes import SPLIT, grow, route
from simnet_dist.distance.cpu.lanes import LANES
from simnet_dist.distance.cpu.packed import PackedRows, Packer, aligned
from simnet_dist.distance.cpu.texts import PackedTexts, Texts
from simnet_dist.distance.cpu.walk import BOXES_PER_CHILD, CHILDREN, walk_priced
from simnet_dist.distance.layout import CODE, NUMBER_BITS, Layout

_LEAF_ROWS = 24
_ROWS_AT_ONCE = 4096
_MATCHED_PAIRS = 2048
_LEVELS_POWER = 0.35  # tuned on real and synthetic tables; 0.25 and 0.5 do nearly as well
# Work is in blocks of brute force. The nodes and blocks here are seldom in cache.
_READING_WORK, _TEXT_WORK = 4, 2
_NO_ROW = 2**NUMBER_BITS - 1
_NO_LISTING = (np.empty(0, np.int64), np.empty(0, np.int64))


class Arrangement(NamedTuple):
    order: np.ndarray  # the rows, with similar ones side by side
    depths: np.ndarray  # of the split just before each place in that order


def arrange(layout: Layout, values: np.ndarray) -> Arrangement:
    return _grow(layout, values, _LEAF_ROWS, np.zeros(1, SPLIT))


@dataclass(frozen=True, eq=False)
class Cells:
    """A tree's first splits, which send any row to one of some numbered cells."""

    layout: Layout
    splits: np.ndarray

    @classmethod
    def grown(cls, layout: Layout, sample: np.ndarray, most_rows: int) -> Self:
        """Split a sample into cells of up to `most_rows` rows, or of rows that are all alike."""
        splits = np.zeros(len(sample), SPLIT)
        depths = _grow(layout, sample, most_rows, splits).depths
        return cls(layout, splits[: np.count_nonzero(depths != depths[0])].copy())

    @classmethod
    def from_bytes(cls, layout: Layout, splits: bytes) -> Self:
        return cls(layout, np.frombuffer(splits, SPLIT).copy())

    def __len__(self) -> int:
        return len(self.splits) + 1

    def of(self, values: np.ndarray) -> np.ndarray:
        return route(_points(self.layout, values), self.splits)


class Tree:
    """One or more rows, with their `numbers` in the table's order. Threads may share it.

    `outline` is a few boxes that enclose all the rows.
    """

    def __init__(
        self, layout: Layout, values: np.ndarray, numbers: np.ndarray, arrangement: Arrangement
    ) -> None:
        order, depths = arrangement
        self._layout, self._numbers = layout, np.array(numbers[order], np.int64)
        self._packed = packed = PackedRows(Packer(layout), values.take(order, axis=0), None)
        self._values, self._order = (values, order) if layout.texts else (values[:0], order[:0])
        n_minima = boxes.n_minima(len(layout.axes))
        n_fields = n_minima + boxes.MASKS * np.count_nonzero(layout.axes["kind"] == CODE)
        starts = _box_starts(depths)
        level = np.zeros((len(starts), n_fields), layout.word)
        ends = np.append(starts, len(values))
        boxes.enclose(packed.blocks[0], packed.columns, int(layout.reach), ends, level)
        lowest = np.minimum.reduceat(self._numbers, np.arange(0, len(values), LANES))
        levels: list[np.ndarray] = []
        lowest_by_level: list[np.ndarray] = []
        while not levels or len(lowest) > 1:
            levels.insert(0, level)
            lowest_by_level.insert(0, _in_rows(lowest, CHILDREN, _NO_ROW))
            lowest, depths = lowest_by_level[0].min(axis=1), depths[starts]
            starts = _box_starts(depths)
            minima = np.minimum.reduceat(level[:, :n_minima], starts)
            level = np.hstack([minima, np.bitwise_or.reduceat(level[:, n_minima:], starts)])
        self.outline = level
        firsts = np.cumsum([0, *map(len, lowest_by_level)])
        self._tree = (_nodes(levels), np.vstack(lowest_by_level), firsts, _more_weight(layout))

    def top_k(
        self, layout: Layout, a: np.ndarray, keys: np.ndarray, own: np.ndarray, undefined: float
    ) -> int:
        """As `PreparedRows.top_k`, for keys that are equal within each row. Returns the work.

        `layout` is the tree's own, or one that knows further texts.
        """
        rows, texts = layout.coordinates(a), self._texts(layout, a)
        return self._walk(rows, texts, keys, own, undefined, _NO_LISTING)[1]

    def below(
        self,
        layout: Layout,
        a: np.ndarray,
        limits: np.ndarray,
        own: np.ndarray,
        undefined: float,
        most: int,
    ) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
        """Yield places in `a` and all their keys below `limits`, with the work that took.

        Each part has whole rows of `a`, and at most `most` keys unless one row has more.
        """
        rows, limits = layout.coordinates(a), np.array(limits, np.int64)[:, None]
        texts = self._texts(layout, a)
        counts, buffer, first = np.empty(len(a), np.int64), np.empty(most, np.int64), 0
        while first < len(a):
            listing = (counts[first:], buffer)
            rest = texts and texts.from_query(first)
            n_done, work = self._walk(
                rows[first:], rest, limits[first:], own[first:], undefined, listing
            )
            if not n_done:
                buffer = np.empty(4 * len(buffer), np.int64)
                continue
            places = np.repeat(np.arange(first, first + n_done), counts[first : first + n_done])
            yield places, buffer[: len(places)].copy(), work
            first += n_done

    @cached_property
    def _packed_texts(self) -> PackedTexts:
        return PackedTexts(self._layout, self._values, self._order)

    def _texts(self, layout: Layout, a: np.ndarray) -> Texts | None:
        return self._packed_texts.asked_by(layout, a) if layout.texts and len(a) else None

    def _walk(
        self,
        rows: np.ndarray,
        texts: Texts | None,
        keys: np.ndarray,
        own: np.ndarray,
        undefined: float,
        listing: tuple[np.ndarray, np.ndarray],
    ) -> tuple[int, int]:
        if not len(rows) == len(keys) == len(own):  # the kernel checks no bounds
            raise ValueError("keys and own must have a row for each of a")
        layout, packed = self._layout, self._packed
        scratch = _scratch(layout, len(self._tree[2]), np.int32)
        search = (keys, np.array(own, np.int64), self._numbers)
        n_done, n_read, n_compared = walk.walk(
            rows,
            packed.columns,
            layout.reach,
            packed.blocks,
            self._tree,
            scratch,
            abs(undefined),
            search,
            listing,
            texts,
        )
        return n_done, _READING_WORK * n_read + _TEXT_WORK * n_compared


class PricedTree:
    """Searches a tree of kernel columns by distance plus price. It is for one thread.

    Rows go by their places in the tree's order. `prices` may rise in place, but never fall.
    """

    def __init__(self, tree: Tree, prices: np.ndarray, farthest: float) -> None:
        layout, packed, (nodes, _, firsts, _) = tree._layout, tree._packed, tree._tree
        levels = [_in_rows(prices, LANES, np.inf)]
        self.prices = levels[0].ravel()[: len(prices)]
        for _ in firsts[1:]:
            levels.insert(0, _in_rows(levels[0].min(axis=1), CHILDREN, np.inf))
        self._layout = layout
        self._arguments = (
            packed.columns,
            layout.reach,
            packed.blocks,
            (nodes, firsts),
            _scratch(layout, len(firsts), np.float64),
            int(np.float32(farthest).view(np.int32)),
            (levels[-1], np.vstack(levels[:-1]).repeat(BOXES_PER_CHILD, axis=1)),
        )

    def cheapest(self, a: np.ndarray, offers: tuple[np.ndarray, np.ndarray, np.ndarray]) -> None:
        """Improve on (len(a), k) ascending float64 costs, int32 places and float32 distances."""
        walk_priced(self._layout.coordinates(a), *self._arguments, offers)


def within_reach(
    layout: Layout, outlines: np.ndarray, a: np.ndarray, limits: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield for each tree of the joined `outlines` the rows of `a` that it may give a lower key.

    The caller may lower `limits` between trees.
    """
    rows, scratch = layout.coordinates(a), np.empty(boxes.plan_size(len(layout.axes)), layout.word)
    marks = np.empty(len(a), np.int64)
    for part in spans(len(outlines), LANES):
        node, now = _nodes([outlines[part]]), np.array(limits, np.int64)
        walk.mark_within_reach(
            rows, layout.axes, layout.reach, node, _more_weight(layout), now, scratch, marks
        )
        reaching = np.flatnonzero(marks)
        for lane in range(0, part.stop - part.start, BOXES_PER_CHILD):
            yield reaching[marks[reaching] >> lane & 2**BOXES_PER_CHILD - 1 != 0]


def _scratch(layout: Layout, height: int, bound: type) -> tuple[np.ndarray, ...]:
    n_columns = len(layout.axes)
    return (
        np.empty(kernel.program_size(n_columns), layout.word),
        np.empty(boxes.plan_size(n_columns), layout.word),
        np.empty(n_columns),
        aligned(height, LANES, bound),
        np.empty(height, np.int64),
    )


def _more_weight(layout: Layout) -> int:
    return int(sum(layout.weights[index] for index in layout.elsewhere))


def _points(layout: Layout, values: np.ndarray) -> np.ndarray:
    """Convert rows to the float32 (rows, axes) points that splits compare."""
    axes, points = layout.axes, np.empty((len(values), len(layout.axes)), np.float32)
    with np.errstate(over="ignore"):
        for part in spans(len(values), _ROWS_AT_ONCE):
            moved = layout.coordinates(values[part]).take(axes["slot"], axis=1) - axes["origin"]
            moved *= axes["scale"]
            points[part] = np.clip(moved, -layout.reach, layout.reach, out=moved)
    return points


def _grow(layout: Layout, values: np.ndarray, most_rows: int, splits: np.ndarray) -> Arrangement:
    points, is_code = _points(layout, values), layout.axes["kind"] == CODE
    # Any two rows differ most in a category of many levels, but so do neighbours. Splitting on it
    # takes many steps and then rules out little, so it counts less the rarer a match is.
    a, b = points[np.random.default_rng(0).integers(len(points), size=(2, _MATCHED_PAIRS))]
    matching = ((a == b).sum(axis=0) + 1) / (np.isfinite(a + b).sum(axis=0) + 1)
    worth = np.where(is_code, np.minimum(2 * matching, 1) ** _LEVELS_POWER, 1)
    caps = (worth * layout.axes["weight"]).astype(np.float32)
    steps = np.where(is_code, caps, np.float32(1))
    return Arrangement(*grow(points, is_code, steps, caps, most_rows, splits))


def _box_starts(depths: np.ndarray) -> np.ndarray:
    """Cut each 64 rows, or boxes, into a child's boxes at their shallowest splits."""
    grid = _in_rows(depths.astype(np.int16), LANES, 2**8)
    grid[:, 0] = -1
    lanes = np.sort(np.argsort(grid, axis=1, kind="stable")[:, :BOXES_PER_CHILD], axis=1)
    return np.minimum(lanes + LANES * np.arange(len(grid))[:, None], len(depths) - 1).ravel()


def _nodes(levels: list[np.ndarray]) -> np.ndarray:
    """Pack each level's boxes in sets of 64, field by field."""
    sets = [_in_rows(level, LANES, 0).transpose(0, 2, 1) for level in levels]
    nodes = aligned(sum(map(len, sets)), levels[0].shape[1] * LANES, levels[0].dtype)
    np.concatenate(sets, out=nodes.reshape(len(nodes), -1, LANES))
    return nodes


def _in_rows(array: np.ndarray, size: int, filler: float) -> np.ndarray:
    padding = np.full((-len(array) % size, *array.shape[1:]), filler, array.dtype)
    return np.concatenate([array, padding]).reshape(-1, size, *array.shape[1:])
