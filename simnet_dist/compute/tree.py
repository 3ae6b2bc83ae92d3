"""A binary tree over numbered values, whose shape does not depend on who adds up which part."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

# The numbers from `start` to `stop`, and their combined value.
Node = tuple[int, int, Any]


@dataclass(frozen=True)
class Tree:
    """Joins 0 with 1 and 2 with 3, then those pairs, and so on, up to `n_leaves`."""

    combine: Callable[[Any, Any], Any]
    n_leaves: int

    def grow(self, function: Callable[[Any], Any], leaves: tuple[int, Iterable[Any]]) -> list[Node]:
        """The whole subtrees among some consecutive items, given with the first one's number."""
        first, items = leaves
        return self.join([], ((i, i + 1, function(item)) for i, item in enumerate(items, first)))

    def join(self, left: list[Node], right: Iterable[Node]) -> list[Node]:
        nodes: list[Node] = []
        for start, stop, value in chain(left, right):
            while nodes and self._are_siblings(nodes[-1][0], start, stop):
                start, _, earlier = nodes.pop()
                value = self.combine(earlier, value)
            nodes.append((start, stop, value))
        return nodes

    def _are_siblings(self, start: int, middle: int, stop: int) -> bool:
        span = 2 * (middle - start)
        return start % span == 0 and stop == min(start + span, self.n_leaves)


def root(nodes: list[Node]) -> Any:
    [(_, _, value)] = nodes
    return value
