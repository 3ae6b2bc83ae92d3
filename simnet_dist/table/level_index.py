"""A column's levels, with lookups that are built once and then serve every batch of new rows."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.table import cells
from simnet_dist.table.numbers import parse_numbers

_MOST_TO_COPY = 1000


class Levels(tuple[str, ...]):
    """Each lookup gives the code of the first level that has a certain form."""

    @classmethod
    def of(cls, levels: Sequence[str] | None) -> "Levels":
        return levels if isinstance(levels, cls) else cls(levels or ())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (tuple(self),)  # without the lookups

    @cached_property
    def by_text(self) -> dict[str, int]:
        return _first_places(self)

    @cached_property
    def by_key(self) -> dict[str, int]:
        text = cells.texts(self)
        keys = cells.keys(text)
        return self.by_text if keys.equals(text) else _first_places(keys.to_pylist())

    @cached_property
    def by_number(self) -> dict[float, int]:
        numbers = plain_numbers(cells.texts(self))
        codes = np.flatnonzero(~np.isnan(numbers))[::-1]
        return dict(zip(numbers[codes].tolist(), codes.tolist(), strict=True))

    @cached_property
    def by_loose_spelling(self) -> dict[str, int]:
        return _first_places(list(map(loose_spelling, self)))

    def followed_by(self, added: Sequence[str]) -> Sequence[str]:
        return (*self, *added) if len(self) <= _MOST_TO_COPY else _Joined(self, tuple(added))


class _Joined(Sequence[str]):
    """Two lists of levels as one, without a copy."""

    def __init__(self, first: Sequence[str], second: Sequence[str]) -> None:
        self._first, self._second = first, second

    def __len__(self) -> int:
        return len(self._first) + len(self._second)

    def __iter__(self) -> Iterator[str]:
        return chain(self._first, self._second)

    def __getitem__(self, index: Any) -> Any:
        place, n_first = range(len(self))[index], len(self._first)
        if isinstance(place, range):
            return tuple(self[code] for code in place)
        return self._first[place] if place < n_first else self._second[place - n_first]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))


def plain_numbers(text: pa.Array) -> np.ndarray:
    """NaN for all but digits with a sign and a point."""
    return parse_numbers(pc.if_else(cells.matches(text, r"^-?\d{1,15}(\.\d+)?$"), text, None))


def loose_spelling(level: str) -> str:
    """Without case, spacing or a final full stop."""
    return re.sub(r"[\s\u200b\ufeff]+|\.$", "", unicodedata.normalize("NFKC", level)).casefold()


def _first_places(forms: Sequence[str]) -> dict[str, int]:
    return dict(zip(reversed(forms), range(len(forms) - 1, -1, -1), strict=True))
