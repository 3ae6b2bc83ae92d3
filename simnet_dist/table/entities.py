"""Find the column that says which entity, such as a customer, each row belongs to."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from simnet_dist.errors import InputError
from simnet_dist.table import cells
from simnet_dist.table.column import Column
from simnet_dist.table.frames import simplify
from simnet_dist.table.infer import FEWEST_TO_DECIDE, NEARLY_ALL, ColumnSample, has_id_name
from simnet_dist.table.table import hash_ids

ENTITY = "the entity that the split keeps together"
# Such ids are keys of a lookup table, whose values new rows will have too.
_LOOKUP_NAME = re.compile(
    r"(?i)(type|category|class|status|state|region|country|city|zone|code|reason|source|channel"
    r"|date|day|week|month|time)[\W_]?(id|key)$"
)


def may_name_entities(name: str) -> bool:
    return has_id_name(name) and not _LOOKUP_NAME.search(name)


def entity_keys(ids: pa.Array) -> np.ndarray:
    """Hash ids to whole floats, the same for 7 and "7". A missing id is NaN."""
    if pa.types.is_nested(ids.type):
        raise InputError("The group column holds lists or records. Choose another.")
    values, index = cells.distinct(simplify(ids))
    text = cells.as_text(values)
    keys = as_keys(hash_ids(text.to_numpy(zero_copy_only=False)))
    keys[cells.find_missing(text, Column(""), words=True)] = np.nan
    return cells.spread(keys, index, np.nan)


def as_keys(hashes: np.ndarray) -> np.ndarray:
    """Keep the bits of each hash that a float holds exactly."""
    return (hashes >> 12).astype(np.float64)


def find_entity_columns(samples: Iterable[ColumnSample]) -> list[str]:
    """Name the repeating id with the most values, then those that enclose it. The last is meant.

    So an order's lines go with its customer, but customers do not go with one of a few shops.
    """
    found = [s for s in samples if not pa.types.is_nested(s.dtype) and _repeats(s)]
    found.sort(key=lambda s: (_is_slip(s), -len(s.text)))
    chain = found[:1]
    for sample in found[1:]:
        if len(sample.text) ** 2 >= len(sample.cells) and _encloses(sample, chain[-1]):
            chain.append(sample)
    return [sample.column.name for sample in chain]


def _repeats(sample: ColumnSample) -> bool:
    is_varied = FEWEST_TO_DECIDE < len(sample.text) < sample.counts.sum()
    return is_varied and not cells.matches(sample.text, r"^-?\d+\.\d*[1-9]\d*$").all()


def _is_slip(sample: ColumnSample) -> bool:
    """Whether few ids repeat. The first rows of a longer table would not show more."""
    return not sample.has_more and len(sample.text) >= NEARLY_ALL * sample.counts.sum()


def _encloses(outer: ColumnSample, inner: ColumnSample) -> bool:
    pairs = np.column_stack([entity_keys(sample.cells) for sample in (inner, outer)])
    pairs = np.unique(pairs[~np.isnan(pairs).any(axis=1)], axis=0)
    return len(inner.text) / 2 < len(pairs) <= 1.01 * len(np.unique(pairs[:, 0]))
