"""Texts as sparse vectors of their words and parts of words, weighted by rarity.

A feature is a hash of a word, or of three consecutive characters of a word with a space at either
end. So no vocabulary is needed, and any process gives a text the same vector.
"""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from simnet_dist.table.column import Column
from simnet_dist.table.texts import batches, folded, utf8_of, widened

HASH_BITS = 31
N_HASHES = 2**HASH_BITS - 1
MOST_FEATURES = 256  # of a text; a longer one is compared by those with the lowest hashes
# What fewer texts have is simply rare. It is not saved, since it could tell of a single person.
FEWEST_TEXTS = 5
_MOST_COUNTED = 50_000
_MOST_FITTED_BYTES = 2**23
_WEIGHT_STEPS = 16  # weights are whole numbers, so that their sums are exact in any order
_SPACE = ord(" ")
_FACTORS = np.array([0x9E3779B1, 0x7FEB352D, 0x846CA68B], np.uint32)


def split_words(texts: pa.Array) -> pa.Array:
    """Fold the texts, and leave only words and spaces. KX-450 is one word, and so is O'Neil."""
    plain = folded(widened(texts))
    words = pc.replace_substring_regex(plain, "[-./'\u2019]+", "")
    if pc.all(pc.string_is_ascii(words), min_count=0).as_py():  # Unicode's classes compile slowly
        words = pc.replace_substring_regex(words, "[^A-Za-z0-9 ]+", " ")
    else:
        words = pc.replace_substring_regex(words, r"[^\pL\pM\pN ]+", " ")
        words = pc.replace_substring_regex(words, r"(\p{Han})", r" \1 ")  # Chinese has no spaces
    has_none = pc.equal(pc.ascii_trim(words, " "), "")
    return pc.if_else(has_none, plain, words) if has_none.true_count else words


def features(
    texts: pa.Array, *, words: bool = True, parts: bool = True, most: int | None = None
) -> "scipy.sparse.csr_array":
    """Mark each text's `words` and their `parts`, or the `most` lowest hashes. Null has none."""
    hashes, counts = [np.empty(0, np.int32)], [np.zeros(1, np.int64)]
    for batch in batches(texts):
        keys = np.sort(_keys(split_words(batch), words, parts))
        keys = keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]
        starts = keys.searchsorted(np.arange(len(batch) + 1) << HASH_BITS)
        sizes = np.diff(starts)
        if most and sizes.max() > most:
            keys = keys[np.arange(len(keys)) - np.repeat(starts[:-1], sizes) < most]
        hashes.append((keys & N_HASHES).astype(np.int32))
        counts.append(sizes.clip(max=most) if most else sizes)
    indices, starts = np.concatenate(hashes), np.concatenate(counts).cumsum()
    starts = starts.astype(np.int32) if len(indices) < N_HASHES else starts
    marks = np.ones(len(indices), np.int32)
    return scipy.sparse.csr_array((marks, indices, starts), (len(texts), N_HASHES))


def _keys(texts: pa.Array, words: bool, parts: bool) -> np.ndarray:
    """Each feature's row and hash in one number, with repeats."""
    nothing, space = (pa.scalar(text, texts.type) for text in ("", " "))
    padded = pc.binary_join_element_wise(nothing, texts.fill_null(""), nothing, space)
    codes, sizes = utf8_of(padded)
    if codes.max() >= 128:
        codes = np.frombuffer(codes.tobytes().decode().encode("utf-32-le"), np.uint32)
        sizes = pc.utf8_length(padded).to_numpy()
    is_inside = codes[1:-1] != _SPACE
    codes = codes.astype(np.uint32)
    trigrams = codes[:-2] * _FACTORS[0] + codes[1:-1] * _FACTORS[1] + codes[2:] * _FACTORS[2]
    hashes = _mixed(trigrams[is_inside])
    rows = np.repeat(np.arange(len(texts)) << HASH_BITS, sizes)[1:-1][is_inside]
    keys = [rows | hashes % N_HASHES] if parts else []
    if words:
        firsts = np.flatnonzero(codes[:-2][is_inside] == _SPACE)
        sums = np.add.reduceat(hashes, firsts, dtype=np.uint32)
        keys.append(rows[firsts] | _mixed(sums) % N_HASHES)
    return np.concatenate(keys)


def _mixed(hashes: np.ndarray) -> np.ndarray:
    for factor in _FACTORS[1:]:
        hashes = (hashes ^ hashes >> 16) * factor
    return hashes ^ hashes >> 16


@dataclass(frozen=True)
class Rarity:
    """The weight of each feature: its squared inverse document frequency."""

    saved: str  # in Base64: the count of texts, the common hashes, and the texts that have each

    @classmethod
    def fit(cls, texts: pa.Array) -> Self:
        """Count the features in a bounded sample of texts. Equal texts count once."""
        texts = texts.drop_null().unique()
        n_bytes = pc.sum(pc.binary_length(texts), min_count=0).as_py()
        if n_bytes > _MOST_FITTED_BYTES:
            texts = texts.take(np.arange(0, len(texts), -(-n_bytes // _MOST_FITTED_BYTES)))
        hashes, counts = np.unique(features(texts).indices, return_counts=True)
        kept = np.flatnonzero(counts >= FEWEST_TEXTS)
        kept = np.sort(kept[np.argsort(-counts[kept], kind="stable")[:_MOST_COUNTED]])
        numbers = np.concatenate([[len(texts)], hashes[kept], counts[kept]]).astype("<i4")
        return cls(base64.b64encode(numbers.tobytes()).decode())

    @staticmethod
    def of(column: Column) -> "Rarity":
        """A column's fitted rarity. Without one, all features weigh the same."""
        return _rarity(column.rarity or "AAAAAA==")

    def __reduce__(self) -> tuple[object, ...]:
        return _rarity, (self.saved,)

    @cached_property
    def _weights(self) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
        """The places of the common hashes; their weights, and then that of any other."""
        numbers = np.frombuffer(base64.b64decode(self.saved), "<i4")
        hashes, counts = numbers[1:].reshape(2, -1)
        n_texts, counts = numbers[0], np.append(counts, FEWEST_TEXTS / 2)
        idf = 1 + np.log(np.maximum((1 + n_texts) / (1 + counts), 1))
        return place_finder(hashes), np.rint(_WEIGHT_STEPS * idf**2).astype(np.int32)

    @property
    def highest(self) -> int:
        """The weight of a rare feature."""
        return int(self._weights[1][-1])

    def vectors(
        self, texts: pa.Array, *, parts: bool = True, most: int = MOST_FEATURES
    ) -> "scipy.sparse.csr_array":
        """The texts' features with their weights."""
        marks, (places, weights) = features(texts, parts=parts, most=most), self._weights
        marks.data = weights[places(marks.indices)]
        return marks


@lru_cache(maxsize=32)
def _rarity(saved: str) -> Rarity:
    return Rarity(saved)


def place_finder(known: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Make a function that finds hashes among the `known`. Any other comes just after them."""
    index = pd.Index(known)
    index.get_indexer(pd.Index(np.full(1, -1, known.dtype)))  # its table, before threads share it

    def places(hashes: np.ndarray) -> np.ndarray:
        found = index.get_indexer(pd.Index(hashes, copy=False)).astype(np.int32)
        found[found < 0] = len(known)
        return found

    return places


def totals(vectors: "scipy.sparse.csr_array") -> np.ndarray:
    """The sum of each row's weights, as float64."""
    sums, is_filled = np.zeros(vectors.shape[0]), np.diff(vectors.indptr) > 0
    sums[is_filled] = np.add.reduceat(vectors.data, vectors.indptr[:-1][is_filled])
    return sums
