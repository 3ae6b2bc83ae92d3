"""Numbers that are no amounts: markers of a missing value such as -9999, and codes such as zip."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.errors import quote
from simnet_dist.options.table import TableOptions
from simnet_dist.table import cells
from simnet_dist.table.infer import DECLARED
from simnet_dist.table.plan import Head
from simnet_dist.table.reading import Remarks
from simnet_dist.table.sample import ColumnSample
from simnet_dist.table.schema import Column, Schema

SENTINELS = tuple(sign * (10**digits - 1) for sign in (-1, 1) for digits in range(2, 9))
_AS_NUMBERS = pa.array(SENTINELS, pa.float64())
_AS_TEXTS = cells.texts([f"{n}{end}" for n in SENTINELS for end in ("", ".0", ".00", ",0", ",00")])
_FAR = 5  # a sentinel is this many times as large as any other value
_FEWEST_OTHERS = 3  # distinct values
_CODE_NAME = re.compile(
    r"(?i:(^|[\W_])(zip|zip5|zipcode|postcode|postalcode|plz|fips)$|[^\W_][\W_](id|code)$)"
    r"|[a-z](Id|ID|Code)$"
)
_COUNT_NAME = re.compile(r"(?i)(^|[\W_])(n|num|number|count|lines|per|of|by|in)[\W_]")


def without_false_amounts(
    schema: Schema, head: Head, read: TableOptions, remarks: Remarks
) -> Schema:
    """Sentinels become missing and codes categories, where the user has not given the type."""

    def corrected(column: Column) -> Column:
        if column.type != "numeric" or column.reason == DECLARED or column.range or column.unit:
            return column
        sample = head.sample(column, read)  # it parses nothing until it is asked
        if pa.types.is_temporal(sample.dtype):
            return column
        if column is not schema.target and _are_named_codes(sample):
            remarks.notices.append(
                f"Column {quote(column.name)} is read as categories, since its name is that of a "
                "code. If it holds amounts, declare it numeric (--type)."
            )
            missing = (*column.missing, *sample.missing_words)
            reason = "whole numbers with the name of a code"
            return replace(column, type="categorical", reason=reason, missing=missing)
        if found := _sentinels(sample):
            remarks.notices.append(
                f"In column {quote(column.name)}, {cells.listed(found)} is read as a gap, since it "
                "lies far from all other values. To keep it, declare the column numeric (--type)."
            )
            return replace(column, missing=(*column.missing, *found))
        return column

    target = schema.target and corrected(schema.target)
    return replace(schema.with_columns(map(corrected, schema.inputs)), target=target)


def _values(sample: ColumnSample) -> np.ndarray:
    return sample.numbers[sample.column.decimal or "."]


def _are_named_codes(sample: ColumnSample) -> bool:
    column = sample.column
    if not _CODE_NAME.search(column.name) or _COUNT_NAME.search(column.name):
        return False
    return column.scale == "range" and not column.decimal and not np.modf(_values(sample))[0].any()


def _sentinels(sample: ColumnSample) -> list[str]:
    """Runs of nines that are far beyond the other values, or negative where no other is."""
    if cells.is_text(sample.cells.type):
        is_found = pc.is_in(pc.ascii_trim_whitespace(sample.cells), value_set=_AS_TEXTS)
    elif cells.is_number(sample.cells.type):
        is_found = pc.is_in(sample.cells.cast(pa.float64(), safe=False), value_set=_AS_NUMBERS)
    else:
        return []
    if not is_found.true_count:
        return []
    values = _values(sample)
    is_nines = np.isin(values, SENTINELS)
    others = values[~is_nines & ~np.isnan(values)]
    if len(others) < _FEWEST_OTHERS:
        return []
    is_far = np.abs(values) > _FAR * np.abs(others).max()
    # A single 999 may be the dearest item.
    is_marker = np.where(values < 0, is_far | (others.min() >= 0), is_far & (sample.counts > 1))
    found = (f"{value:.0f}" for value in np.unique(values[is_nines & is_marker]))
    return [text for text in found if text not in sample.column.not_missing]
