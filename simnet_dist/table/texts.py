"""The cells of `text` and `words` columns as strings, whichever way they are encoded.

A column of few different cells has levels, like a category. Beyond that no process could list them,
so each cell is spelt out in its row: a hash of the whole cell, then `Column.text_slots` slots of
its UTF-8 bytes. Either way, cells are equal if their first slots are.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.table.column import Column

MOST_LISTED = 100_000  # different cells that are kept as levels
_MOST_LISTED_BYTES = 2**26
CUT = "…"  # ends a cell that is longer than its slots

_SLOT_BYTES, _MOST_SLOTS = 7, 72
_EXPONENT = 0x40  # a slot's eighth byte, with which any others make a finite number
_HASH_BITS = 52  # so that a slot holds a hash exactly
_BYTES_AT_ONCE = 2**16

_ACCENTS = re.compile("[\u0300-\u036f]")  # other scripts' combining marks are letters
_STROKED = str.maketrans("øłđħŧ\u0131", "oldhti")


def fold(text: str) -> str:
    """Remove case and accents from a text."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare.translate(_STROKED))


def folded(texts: pa.Array) -> pa.Array:
    """`fold` each text. Null stays null."""
    lower, is_other = pc.ascii_lower(texts), pc.invert(pc.string_is_ascii(texts)).fill_null(False)
    if not is_other.true_count:
        return lower
    others = pa.array(map(fold, texts.filter(is_other).to_pylist()), texts.type)
    return pc.replace_with_mask(lower, is_other, others)


def texts_of(column: Column, cells: np.ndarray) -> pa.Array:
    """The string in each row of a column's (rows, slots) cells, or null where it is missing."""
    is_missing = np.isnan(cells[:, 0])
    if not column.text_slots:
        used, places = np.unique(cells[~is_missing, 0].astype(np.int64), return_inverse=True)
        index = np.zeros(len(cells), np.int64)
        index[~is_missing] = places
        levels = pa.array(map((column.levels or ()).__getitem__, used.tolist()), pa.large_string())
        return levels.take(pa.array(index, mask=is_missing))
    slots = np.array(cells[:, 1:], "<f8", order="C")
    slots[is_missing] = 0
    content = slots.view(np.uint8).reshape(*slots.shape, 8)[:, :, :_SLOT_BYTES]
    content = content.reshape(len(cells), column.text_slots * _SLOT_BYTES)
    is_used = content != 0
    offsets = np.append(0, np.count_nonzero(is_used, axis=1).cumsum())
    buffers = np.packbits(~is_missing, bitorder="little"), offsets, content[is_used]
    return pa.Array.from_buffers(pa.large_string(), len(cells), list(map(pa.py_buffer, buffers)))


def widened(texts: pa.Array) -> pa.Array:
    """Cast to large strings. Arrow's string functions misread the plain cast of a slice."""
    is_whole = not texts.offset or texts.type == pa.large_string()
    return (texts if is_whole else pa.concat_arrays([texts])).cast(pa.large_string())


def utf8_of(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The texts' bytes end to end, and each one's count of them. Null has none."""
    texts = widened(texts).fill_null("")
    if not len(texts):
        return np.empty(0, np.uint8), np.empty(0, np.int64)
    offsets = np.frombuffer(texts.buffers()[1], np.int64)[texts.offset :][: len(texts) + 1]
    return np.frombuffer(texts.buffers()[2], np.uint8)[offsets[0] : offsets[-1]], np.diff(offsets)


def are_too_many(distinct: pa.Array) -> bool:
    """Whether a column with these different cells should be spelt out."""
    return len(distinct) > MOST_LISTED or len(utf8_of(distinct)[0]) > _MOST_LISTED_BYTES


def slots_for(longest: int) -> int:
    """Choose `text_slots` for cells of up to so many bytes, with room for longer new ones."""
    return min(int(1.25 * longest) // _SLOT_BYTES + 1, _MOST_SLOTS)


def capacity(column: Column) -> int:
    """The bytes of the longest cell that a spelt-out column holds whole."""
    return column.text_slots * _SLOT_BYTES


def spell_out(texts: pa.Array, out: np.ndarray) -> None:
    """Fill `out`, of shape (1 + text_slots, rows)."""
    n_slots, (content, sizes) = len(out) - 1, utf8_of(texts)
    room = n_slots * _SLOT_BYTES
    hashes = hash_texts(texts) >> np.uint64(64 - _HASH_BITS)
    if (is_long := sizes > room).any():
        long = texts.filter(is_long).to_pylist()
        starts = (text.encode()[: room - len(CUT.encode())] for text in long)
        cut = pa.array((start.decode(errors="ignore") + CUT for start in starts), texts.type)
        content, sizes = utf8_of(pc.replace_with_mask(texts, pa.array(is_long), cut))
    padded = np.zeros((len(texts), room), np.uint8)
    padded[np.arange(room, dtype=np.int16) < sizes.astype(np.int16)[:, None]] = content
    slots = np.full((len(texts), n_slots, 8), _EXPONENT, np.uint8)
    slots[:, :, :_SLOT_BYTES] = padded.reshape(len(texts), n_slots, _SLOT_BYTES)
    out[0], out[1:] = hashes, slots.view("<f8")[:, :, 0].T
    if texts.null_count:
        out[:, texts.is_null().to_numpy(zero_copy_only=False)] = np.nan


def hash_texts(texts: pa.Array) -> np.ndarray:
    """Hash each text to 64 bits, without making Python strings. Null is as the empty text."""
    found = [np.empty(0, np.uint64)]
    for content, sizes in map(utf8_of, batches(texts)):
        ends = sizes.cumsum()
        places = np.arange(len(content)) - np.repeat(ends - sizes, sizes)
        factors = pd.util.hash_array(np.arange(1, sizes.max() + 1))
        sums = np.append(np.uint64(0), (factors[places] * content).cumsum())
        found.append(pd.util.hash_array(sums[ends] - sums[ends - sizes]))
    return np.concatenate(found)


def batches(texts: pa.Array) -> Iterator[pa.Array]:
    """Slice texts so that arrays with a number for each byte stay in the processor's cache."""
    texts = widened(texts)
    sizes = pc.binary_length(texts).fill_null(0).to_numpy() + 1
    firsts = np.unique(sizes.cumsum() // _BYTES_AT_ONCE, return_index=True)[1].tolist()
    return (texts[a:b] for a, b in pairwise([*firsts, len(texts)]))
