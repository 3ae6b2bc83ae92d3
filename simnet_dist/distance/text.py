"""Edit distance for columns of names and addresses."""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

_ACCENTS = re.compile("[\u0300-\u036f]")  # other scripts' combining marks are letters
_STROKED = str.maketrans("øłđħŧ\u0131", "oldhti")
_MULTIPLIERS = np.uint32(0x9E3779B1) ** np.arange(1, 7, dtype=np.uint32)


def fold(text: str) -> str:
    """Without case and accents."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare.translate(_STROKED))


def abridge(text: str, size: int) -> str:
    """About `size` characters of a longer text, in their order.

    Each is chosen by a hash of its neighbours, so texts that share passages keep the same ones,
    wherever those stand. A checksum at the end keeps different texts apart.
    """
    if len(text) <= size:
        return text
    content = text.encode("utf-32-le")
    codes = np.frombuffer(content, np.uint32)
    places = np.unique(np.convolve(codes, _MULTIPLIERS, "same"), return_index=True)[1][:size]
    return codes[np.sort(places)].tobytes().decode("utf-32-le") + f"{zlib.crc32(content):08x}"


@dataclass(frozen=True, eq=False)
class TextColumn:
    """Levenshtein's distance over the longer length. A slot holds a position in `levels`.

    A pair takes time by the product of its lengths, so texts may be abridged to the `longest`.
    """

    levels: Sequence[str]
    slot: int
    longest: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.levels, self.slot, self.longest)

    def paired(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        codes_a, codes_b = a[:, self.slot], b[:, self.slot]
        distances = np.minimum(np.abs(codes_a - codes_b), 1)
        if (differs := distances > 0).any():
            (ours, our_sizes), (theirs, sizes) = (
                self._texts(c[differs]) for c in (codes_a, codes_b)
            )
            edits = process.cpdist(ours, theirs, scorer=Levenshtein.distance)
            distances[differs] = edits / np.maximum(our_sizes, sizes)
        return distances

    def pairwise(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Each pair of distinct values is compared once."""
        (in_a, back_a), (in_b, back_b) = (
            np.unique(rows[:, self.slot], return_inverse=True) for rows in (a, b)
        )
        distances = np.full((len(in_a), len(in_b)), np.nan)  # NaN sorts last
        (ours, our_sizes), (theirs, sizes) = (self._texts(c[~np.isnan(c)]) for c in (in_a, in_b))
        if ours and theirs:
            edits = process.cdist(ours, theirs, scorer=Levenshtein.distance)
            longer = np.maximum(our_sizes[:, None], sizes)
            np.divide(edits, longer, out=distances[: len(ours), : len(theirs)])
        return distances.take(back_b, axis=1).take(back_a, axis=0)

    @cached_property
    def _folded(self) -> tuple[np.ndarray, np.ndarray]:
        """Filled as levels are met: a size of 0 marks one that has not been."""
        return np.empty(len(self.levels), object), np.zeros(len(self.levels), np.int32)

    def _texts(self, codes: np.ndarray) -> tuple[list[str], np.ndarray]:
        (texts, sizes), codes = self._folded, codes.astype(np.int64)
        if len(new := np.unique(codes[sizes[codes] == 0])):
            folded = [fold(self.levels[code]) for code in new.tolist()]
            if self.longest:
                folded = [abridge(text, self.longest) for text in folded]
            texts[new] = folded
            sizes[new] = [len(text) or 1 for text in folded]
        return texts[codes].tolist(), sizes[codes]
