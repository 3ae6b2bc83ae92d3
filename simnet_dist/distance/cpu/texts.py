"""Columns of text and words inside a tree's search.

A cell is a list of symbols: its letters, or the features of its words. A query is spread into a
table by symbol, so that a pair takes one look-up for each symbol of the packed row. The distances
have the same bits as those of the comparers in `columns.py`.

Most pairs are ruled out before that, 64 at a time, by their block's sketch. It has a vector for
each bucket of symbols, whose bits are the places of those letters in a short text, or else tell
which of those features a cell may have.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from simnet_dist.compute.jit import UNCOUNTED, inlined, kernel
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.columns import WordColumn
from simnet_dist.distance.cpu.lanes import (
    LANES,
    count_bits,
    greater,
    item,
    load,
    prefetch,
    put,
    ratio,
    repeat,
    where_zero,
)
from simnet_dist.distance.cpu.packed import aligned
from simnet_dist.distance.layout import Layout, Missing
from simnet_dist.table.words import place_finder, totals

_COLUMN = np.dtype(
    [
        ("is_words", "i8"),
        ("weight", "i8"),
        ("share", "f8"),  # of all columns' weight
        ("missing_units", "i8"),
        ("missing_weight", "i8"),
        ("sketch", "i8"),  # the number of its first block's, or -1 if most texts are too long
    ]
)
_BUCKETS = _BITS = 32
# After the buckets come a text's places, and its length or the root of a cell's size. A size of 0
# marks a cell that is missing or too long.
_PLACES, _SIZES, _SKETCH = range(_BUCKETS * LANES, (_BUCKETS + 3) * LANES, LANES)
_MARGIN = 2e-6  # more than rounding can move a distance and its bound apart
_SYMBOLS_AT_ONCE = 2**18
_ROUNDING = 1 + 1e-6  # more than float32 can take off a ratio
_NONE, _ONE, _ALL, _TOP = np.array([0, 1, 2**64 - 1, 63], np.uint64)


class _Cells(NamedTuple):
    """The different cells of some rows, for all columns."""

    of_rows: np.ndarray  # (rows, columns), with -1 for a missing value
    starts: np.ndarray
    symbols: np.ndarray
    sizes: np.ndarray  # a length, or a sum of weights; at least 1


class Texts(NamedTuple):
    """Packed rows and queries, with the scratch to compare them. It is for one thread."""

    columns: np.ndarray
    packed: _Cells
    sketches: np.ndarray
    queries: _Cells
    query_weights: np.ndarray  # of each of their symbols
    weights: np.ndarray  # by feature, in the current query
    masks: np.ndarray  # by letter: its places in the current query, 64 to a word
    deltas: np.ndarray  # two for each word of a mask
    sums: np.ndarray  # of the current block: its distance sums, then its weight sums

    def from_query(self, first: int) -> "Texts":
        return self._replace(queries=self.queries._replace(of_rows=self.queries.of_rows[first:]))


class PackedTexts:
    """The text columns of `values[order]`. Threads may share them."""

    def __init__(self, layout: Layout, values: np.ndarray, order: np.ndarray) -> None:
        self._columns = np.zeros(len(layout.texts), _COLUMN)
        self._numberings, self._n_symbols, parts = [], [0, 0], []  # letters, and features
        for j, (index, comparer) in enumerate(layout.texts.items()):
            is_words, weight = isinstance(comparer, WordColumn), layout.weights[index]
            _, *missing = layout.missing.get(index, Missing(0, 0, 0))
            self._columns[j] = is_words, weight, weight / layout.weights.sum(), *missing, -1
            cells, back = comparer.symbols(values)
            known = pd.unique(cells.indices)
            self._numberings.append((place_finder(known), self._n_symbols[is_words]))
            self._n_symbols[is_words] += len(known) + 1
            back, met = pd.factorize(back[order])  # so that a block's cells are side by side
            parts.append((cells[met], back, np.isnan(values[:, comparer.slots.start])[order]))
        self._cells = self._joined(parts)
        n_blocks = -(-len(order) // LANES)
        is_short = [np.median(np.diff(cells.indptr)[back]) <= _BITS for cells, back, _ in parts]
        sketched = np.flatnonzero(self._columns["is_words"] | is_short)
        self._columns["sketch"][sketched] = n_blocks * np.arange(len(sketched))
        self._sketches = aligned(n_blocks * len(sketched), _SKETCH, np.int32)
        self._sketches[:] = 0
        _sketch(self._columns, self._cells, self._sketches)

    def asked_by(self, layout: Layout, a: np.ndarray) -> Texts:
        parts = [(*c.symbols(a), np.isnan(a[:, c.slots.start])) for c in layout.texts.values()]
        is_edited = self._columns["is_words"] == 0
        lengths = (np.diff(cells.indptr).max() for cells, _, _ in parts)
        n_words = max(1, -(-int(max(is_edited * list(lengths))) // 64))
        return Texts(
            self._columns,
            self._cells,
            self._sketches,
            self._joined(parts),
            np.concatenate([cells.data for cells, _, _ in parts], dtype=np.int16),
            np.zeros(self._n_symbols[True], np.int16),
            np.zeros((self._n_symbols[False], n_words), np.uint64),
            np.empty(2 * n_words, np.uint64),
            np.empty(2 * LANES, layout.word),
        )

    def _joined(
        self, parts: list[tuple["scipy.sparse.csr_array", np.ndarray, np.ndarray]]
    ) -> _Cells:
        """Join each column's cells, which of them each row has, and which rows have none."""
        starts = np.concatenate([[0], *(np.diff(cells.indptr) for cells, _, _ in parts)]).cumsum()
        of_rows = np.empty((len(parts[0][1]), len(parts)), np.int64)
        symbols, sizes, first = np.empty(starts[-1], np.int32), [], 0
        for j, (cells, back, is_missing) in enumerate(parts):
            places, first_symbol = self._numberings[j]
            of_rows[:, j] = np.where(is_missing, -1, first + back)
            for part in spans(cells.nnz, _SYMBOLS_AT_ONCE):
                symbols[starts[first] :][part] = first_symbol + places(cells.indices[part])
            sizes.append(totals(cells) if self._columns["is_words"][j] else np.diff(cells.indptr))
            first += cells.shape[0]
        return _Cells(of_rows, starts, symbols, np.concatenate(sizes, dtype=np.float64).clip(1))


@inlined
def _bit_of(feature: int) -> int:
    return 1 << (feature // _BUCKETS & _BITS - 1)


@kernel(**UNCOUNTED)
def _sketch(columns: np.ndarray, cells: _Cells, sketches: np.ndarray) -> None:
    for row in range(len(cells.of_rows)):
        for j in range(len(columns)):
            column, cell = columns[j], item(cells.of_rows, row * len(columns) + j)
            if cell < 0 or column.sketch < 0:
                continue
            start, size = item(cells.starts, cell), item(cells.sizes, cell)
            length = item(cells.starts, cell + 1) - start
            if length > _BITS and not column.is_words:
                continue
            lane = (column.sketch + row // LANES) * _SKETCH + row % LANES
            for place in range(length):
                symbol = item(cells.symbols, start + place)
                at = lane + (symbol & _BUCKETS - 1) * LANES
                bit = _bit_of(symbol) if column.is_words else 1 << place
                put(sketches, at, item(sketches, at) | bit)
            if column.is_words:
                put(sketches, lane + _SIZES, np.int32(np.sqrt(size)))
            else:
                put(sketches, lane + _SIZES, length)
                put(sketches, lane + _PLACES, (1 << length) - 1)


@inlined
def set_query(texts: Texts, i: int, is_on: bool) -> None:
    """Spread query i into the tables, or clear it from them."""
    queries, masks, n_columns = texts.queries, texts.masks, len(texts.columns)
    for j in range(n_columns):
        cell = item(queries.of_rows, i * n_columns + j)
        if cell < 0:
            continue
        start = item(queries.starts, cell)
        for place in range(item(queries.starts, cell + 1) - start):
            symbol = item(queries.symbols, start + place)
            if texts.columns[j].is_words:
                put(texts.weights, symbol, item(texts.query_weights, start + place) * is_on)
            else:
                at = symbol * masks.shape[1] + (place >> 6)
                put(masks, at, item(masks, at) | _ONE << np.uint64(place & 63) if is_on else _NONE)


@inlined
def _step(matches: Any, up: Any, down: Any, more: Any, less: Any) -> tuple[Any, ...]:
    """Advance a word of cells in the table of edit distances by a letter, as in Myers (1999).

    `up` and `down` mark the cells that are 1 above or below the cell before, and `more` and `less`
    carry from the previous word. Returns all four anew, with the carries in their top bits, and
    then the cells that equal the last on their diagonal.
    """
    matches = matches | less
    same = ((matches & up) + up ^ up) | matches | down
    rises, falls = down | ~(same | up), same & up
    moved = rises + rises | more
    return falls + falls | less | ~(same | moved), moved & same, rises, falls, same


@inlined
def _least_edit_distance(sketch: np.ndarray, symbols: np.ndarray, start: int, stop: int) -> Any:
    """Find 64 edit distances at once. Letters that share a bucket match, which only lowers them."""
    zero, sizes, length = repeat(0, sketch), load(sketch, _SIZES), repeat(stop - start, sketch)
    up, down, at = ~zero, zero, start
    while at < stop:  # a step is too long for the processor to see many loads ahead
        prefetch(sketch, (item(symbols, at) & _BUCKETS - 1) * LANES)
        at += 1
    while start < stop:
        matches = load(sketch, (item(symbols, start) & _BUCKETS - 1) * LANES)
        up, down, _, _, _ = _step(matches, up, down, repeat(1, sketch), zero)
        start += 1
    places = load(sketch, _PLACES)
    edits = length + count_bits(up & places) - count_bits(down & places)
    return ratio(edits - where_zero(sizes, edits), greater(sizes, length))


@inlined
def _most_cosine(texts: Texts, sketch: np.ndarray, start: int, stop: int) -> Any:
    """Bound 64 cosines, each times the root of the query's size. A size of 0 gives no number."""
    unshared, total = repeat(0, sketch), 0
    while start < stop:
        symbol, weight = item(texts.queries.symbols, start), item(texts.query_weights, start)
        found = load(sketch, (symbol & _BUCKETS - 1) * LANES) & repeat(_bit_of(symbol), sketch)
        unshared += where_zero(found, repeat(weight, sketch))
        start, total = start + 1, total + weight
    return ratio(repeat(total, sketch) - unshared, load(sketch, _SIZES))


@inlined
def least_added(texts: Texts, i: int, block: int, like: Any) -> Any:
    """Bound what the texts add to query i's distances to a block. The result is `like` those."""
    queries, n_columns, zero = texts.queries, len(texts.columns), repeat(0, like)
    added = repeat(-_MARGIN, like)
    for j in range(n_columns):
        column, cell = texts.columns[j], item(queries.of_rows, i * n_columns + j)
        if cell < 0 or column.sketch < 0:
            continue
        sketch = texts.sketches[np.uint64(column.sketch + block)]
        start, stop = item(queries.starts, cell), item(queries.starts, cell + 1)
        if column.is_words:
            scale = repeat(1 / np.sqrt(item(queries.sizes, cell)), like)
            distances = repeat(1, like) - _most_cosine(texts, sketch, start, stop) * scale
        else:
            distances = _least_edit_distance(sketch, queries.symbols, start, stop)
        added += greater(distances, zero) * repeat(column.share, like)  # NaN gives 0
    return greater(added, zero)


@inlined
def _edits(texts: Texts, length: int, start: int, stop: int, most: float) -> Any:
    """Count the edits from the query to some packed letters, or stop at more than `most`.

    The count follows the diagonal that ends in the table's last cell, along which it never falls.
    """
    masks, deltas, n_words = texts.masks, texts.deltas, length + 63 >> 6
    for word in range(1, n_words):
        put(deltas, 2 * word, _ALL)
        put(deltas, 2 * word + 1, _NONE)
    place = length - (stop - start)  # of that diagonal, in the query
    edits: Any = abs(place)
    up, down, limit = _ALL, _NONE, np.int64(most)
    while start < stop and edits <= limit:
        at = item(texts.packed.symbols, start) * masks.shape[1]
        up, down, more, less, same = _step(item(masks, at), up, down, _ONE, _NONE)
        word = 1
        while word < n_words:
            old = item(deltas, 2 * word), item(deltas, 2 * word + 1)
            above, below, more, less, later = _step(
                item(masks, at + word), *old, more >> _TOP, less >> _TOP
            )
            put(deltas, 2 * word, above)
            put(deltas, 2 * word + 1, below)
            same, word = later if word == place >> 6 else same, word + 1
        edits += np.int64(~same >> np.uint64(place & 63)) & (place >= 0)
        start, place = start + 1, place + 1
    return edits


@inlined
def with_texts(texts: Texts, i: int, place: int, farthest: float, undefined: float) -> Any:
    """Return the distance of query i to a row of the current block, or else one beyond `farthest`.

    The block's weight sums include the whole weight of these columns.
    """
    queries, packed, n_columns = texts.queries, texts.packed, len(texts.columns)
    lane = place & LANES - 1
    distance_sum, weight_sum = np.int64(item(texts.sums, lane)), item(texts.sums, LANES + lane)
    for j in range(n_columns):
        column, ours = texts.columns[j], item(queries.of_rows, i * n_columns + j)
        theirs = item(packed.of_rows, place * n_columns + j)
        if ours < 0 or theirs < 0:
            distance_sum += column.missing_units
            weight_sum += column.missing_weight - column.weight
            continue
        start, stop = item(packed.starts, theirs), item(packed.starts, theirs + 1)
        our_size, size = item(queries.sizes, ours), item(packed.sizes, theirs)
        if column.is_words:
            shared = 0
            while start < stop:
                shared += item(texts.weights, item(packed.symbols, start))
                start += 1
            distance = 1 - shared / np.sqrt(our_size * size)
        else:
            longer = our_size if our_size > size else size
            spare = _ROUNDING * farthest * weight_sum - distance_sum + 1
            most = longer if spare > column.weight else longer * spare / column.weight
            length = item(queries.starts, ours + 1) - item(queries.starts, ours)
            distance = _edits(texts, length, start, stop, most) / longer
        distance_sum += np.int64(np.rint(distance * column.weight))
    return (
        np.float32(distance_sum) / np.float32(weight_sum) if weight_sum else np.float32(undefined)
    )
