"""Cells that hold several labels.

The first slot counts a cell's labels. One slot per 32 levels follows, whose bit `level % 32` says
that the cell has that label. Labels outside `levels` are only counted.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from simnet_dist.errors import InputError, quote
from simnet_dist.table.reading import MOST_SET_LABELS
from simnet_dist.table.types.base import Comparison
from simnet_dist.table.types.categories import Levelled

if TYPE_CHECKING:
    import pyarrow as pa

    from simnet_dist.table.encode import Lookup
    from simnet_dist.table.reading import Remarks
    from simnet_dist.table.schema import Column

LABELS_PER_SLOT = 32


class Set(Levelled):
    distance = "1 − shared labels / labels in either (Jaccard); two empty sets drop the column"
    inferred_from = "lists, tuples and sets; numbered choices"
    is_multivalued = skips_absences = True
    most_levels = MOST_SET_LABELS

    def width(self, column: Column) -> int:
        return 1 + -(-len(column.levels or ()) // LABELS_PER_SLOT)

    def parse(self, written: pa.Array, column: Column) -> pa.Array:
        """Lists of labels as written."""
        import pyarrow as pa

        from simnet_dist.table import cells, frames

        written = frames.simplify(written)
        if not cells.is_list(written.type):
            if pa.types.is_nested(written.type):
                raise InputError(
                    f"Column {quote(column.name)} holds records, not labels. Ignore it."
                )
            written = _split_labels(cells.as_text(written), column)
        labels = super().parse(frames.simplify(written.flatten()), column).dictionary_decode()
        offsets = np.append(0, np.cumsum(written.value_lengths().fill_null(0).to_numpy()))
        return pa.LargeListArray.from_arrays(
            pa.array(offsets, pa.int64()), labels, mask=written.is_null()
        )

    def code_unseen(self, column: Column, unseen: pa.Array, remarks: Remarks) -> np.ndarray:
        """Slots are fixed, so these labels get negative codes."""
        from simnet_dist.table import cells

        keys = cells.keys(unseen)
        return -1 - cells.places(keys, keys)

    def encode(self, chunks: tuple[pa.Array, ...], lookup: Lookup | None, out: np.ndarray) -> None:
        from simnet_dist.table.encode import look_up

        lengths = np.concatenate([c.value_lengths().fill_null(-1).to_numpy() for c in chunks])
        rows = np.repeat(np.arange(len(lengths)), lengths.clip(0))
        found = look_up([chunk.flatten() for chunk in chunks], lookup)
        rows, labels = rows[~np.isnan(found)], found[~np.isnan(found)].astype(np.int64)
        lowest = int(labels.min(initial=0))
        span = int(labels.max(initial=0)) - lowest + 1
        pairs = np.unique(rows * span + labels - lowest)
        rows, labels = pairs // span, pairs % span + lowest
        out[:] = 0
        out[0] = np.bincount(rows, minlength=len(lengths))
        slots, bits = np.divmod(labels[labels >= 0], LABELS_PER_SLOT)
        np.add.at(out, (1 + slots, rows[labels >= 0]), 2.0**bits)
        out[:, lengths < 0] = np.nan

    def comparison(self, column: Column) -> Comparison:
        return Comparison("labels")

    def decode(self, column: Column, slots: np.ndarray) -> Any:
        import pandas as pd

        def labels(row: np.ndarray) -> list[str]:
            bits = row[1:].astype(np.int64)[:, None] >> np.arange(LABELS_PER_SLOT) & 1
            return [(column.levels or ())[level] for level in np.flatnonzero(bits).tolist()]

        return pd.Series([None if np.isnan(row[0]) else labels(row) for row in slots], dtype=object)


def _split_labels(text: pa.Array, column: Column) -> pa.Array:
    import pyarrow.compute as pc

    from simnet_dist.table import cells

    text = pc.if_else(cells.find_missing(text, column, words=False), None, text)
    # Python and JSON lists, as a frame's to_csv writes them
    is_bracketed = pc.match_substring_regex(text, r"^(\[.*\]|\{.*\})$")
    inner = pc.utf8_slice_codeunits(text, 1, -1)
    inner = pc.replace_substring_regex(inner, r"""^['"]|['"]$|['"](,) ?['"]""", r"\1")
    text = pc.if_else(is_bracketed, inner, text)
    if column.separator:
        return pc.split_pattern(text, column.separator)
    return pc.split_pattern_regex(text, "[;|,]")
