"""Cells that hold several labels.

The first slot counts a cell's labels. One slot per 32 levels follows, whose bit `level % 32` says
that the cell has that label. Labels outside `levels` are only counted.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from simnet_dist.table.types.base import Comparison
from simnet_dist.table.types.categories import Levelled

if TYPE_CHECKING:
    from simnet_dist.table.schema import Column

LABELS_PER_SLOT = 32


class Set(Levelled):
    is_multivalued = skips_absences = True

    def width(self, column: Column) -> int:
        return 1 + -(-len(column.levels or ()) // LABELS_PER_SLOT)

    def comparison(self, column: Column) -> Comparison:
        return Comparison("labels")
