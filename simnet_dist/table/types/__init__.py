"""One class per column type. `column.traits` is the column's: ask it, not the type's name.

| Trait                | Types                                                |
| -------------------- | ---------------------------------------------------- |
| `is_input`           | all but ignore                                       |
| `is_measured`        | numeric, logratio, datetime, circular                |
| `has_scale`          | numeric, logratio, datetime, ordinal                 |
| `is_number`          | numeric, logratio, circular                          |
| `is_amount`          | numeric, logratio                                    |
| `is_logarithmic`     | logratio                                             |
| `is_date`            | datetime                                             |
| `is_periodic`        | circular                                             |
| `has_levels`         | the nominal ones, ordinal, set                       |
| `is_nominal`         | categorical, binary, asymmetric_binary, text         |
| `is_matched`         | categorical, binary                                  |
| `is_text`            | text                                                 |
| `is_two_valued`      | binary, asymmetric_binary                            |
| `has_ordered_levels` | ordinal                                              |
| `is_multivalued`     | set                                                  |
| `skips_absences`     | asymmetric_binary, set                               |

The methods follow a column's life: `check` a declaration, `parse` cells, `encode` them, `fit`,
describe the `comparison` from which `distance.layout` makes the kernel's input, and `decode`.

To add a type, subclass the nearest one in its family's module, and list it in `TYPES`.

Every worker imports these modules, so methods that need Arrow or pandas import them when called.
"""

from simnet_dist.table.types.base import ColumnType, Comparison, Ignore
from simnet_dist.table.types.categories import AsymmetricBinary, Binary, Categorical, Ordinal, Text
from simnet_dist.table.types.measured import Circular, Datetime, Logratio, Numeric
from simnet_dist.table.types.sets import LABELS_PER_SLOT, Set

__all__ = ["LABELS_PER_SLOT", "TYPES", "ColumnType", "Comparison"]

TYPES: dict[str, ColumnType] = {
    "numeric": Numeric(),
    "logratio": Logratio(),
    "categorical": Categorical(),
    "ordinal": Ordinal(),
    "binary": Binary(),
    "asymmetric_binary": AsymmetricBinary(),
    "circular": Circular(),
    "datetime": Datetime(),
    "set": Set(),
    "text": Text(),
    "ignore": Ignore(),
}
