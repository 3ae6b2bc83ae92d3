"""The columns of a table, where their values lie in an encoded row, and users' functions of them.

An encoded block is a float64 array with one row per table row. Values are not scaled, so ranges
and weights can change without encoding again. NaN is a missing value. `types` says what else
a slot holds.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from importlib import import_module
from itertools import accumulate
from typing import Any, Literal

from simnet_dist.errors import InputError, quote
from simnet_dist.table.column import Column, Scale
from simnet_dist.table.types import width_of

Gaps = Literal["skip", "expected"]


@dataclass(frozen=True)
class Schema:
    """The columns of a table: as declared by the user, or complete after fitting.

    A fitted schema lists every column but the target, in the table's order. The id, weight
    and group columns are among them, as "ignore". An array's columns are named "0", "1" and so on.
    """

    columns: tuple[Column, ...] = ()
    target: Column | None = None
    id_column: str | None = None
    weight_column: str | None = None
    balance_weights: bool = False
    # The user's own similarity of whole rows, or its import name.
    similarity: Callable[..., Any] | str | None = None
    # What was decided, and what was warned of, when the table was read.
    notices: tuple[str, ...] = field(default=(), compare=False)
    warnings: tuple[str, ...] = field(default=(), compare=False)
    # The rule that the user set, if any. A metric reads only each column's `expected`.
    gaps: Gaps | None = None
    # Set once the weights are fitted to clusters: their checksum then, which shows later edits.
    learned: str | None = None
    # Only as declared: one scale for all numeric columns, and the columns that have their own.
    number_scale: tuple[Scale, frozenset[str]] | None = None
    # The column that names each row's entity and, only as declared, whether to look for one.
    group_column: str | None = None
    finds_group: bool = False

    @cached_property
    def inputs(self) -> tuple[Column, ...]:
        """The columns that are encoded, in order."""
        return tuple(column for column in self.columns if column.type != "ignore")

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """The first slot of each input, then the width of an encoded row."""
        return tuple(accumulate((width_of(column) for column in self.inputs), initial=0))

    @property
    def width(self) -> int:
        return self.offsets[-1]

    @property
    def input_slots(self) -> list[tuple[Column, int]]:
        """Each input with its first slot."""
        return list(zip(self.inputs, self.offsets, strict=False))

    @property
    def fields(self) -> tuple[Column, ...]:
        """The inputs, then the target if there is one."""
        return (*self.inputs, *filter(None, [self.target]))

    @property
    def all_columns(self) -> tuple[Column, ...]:
        """The columns, ignored ones too, then the target if there is one."""
        return (*self.columns, *filter(None, [self.target]))

    def map_columns(self, change: Callable[[Column], Column]) -> "Schema":
        """Apply `change` to each column and to the target."""
        columns = tuple(map(change, self.columns))
        return replace(self, columns=columns, target=self.target and change(self.target))

    def with_columns(self, changed: Iterable[Column]) -> "Schema":
        """Put these columns in place of those of the same names."""
        named = {column.name: column for column in changed}
        return replace(self, columns=tuple(named.get(c.name, c) for c in self.columns))

    def with_number_scale(self) -> "Schema":
        """Apply the `number_scale`, once the types are known."""
        if self.number_scale is None:
            return self
        scale, others = self.number_scale
        numbers = (c for c in self.inputs if c.type == "numeric" and c.name not in others)
        rescaled = (replace(c, scale=scale) for c in numbers)
        return replace(self.with_columns(rescaled), number_scale=None)

    def with_default_gaps(self, default: Gaps) -> "Schema":
        """Apply the `default` rule for missing values, unless the user set one.

        "expected" fits nothing: a schema that was fitted without mean distances goes on skipping.
        """
        if (self.gaps or default) == "expected":
            return self
        return self.with_columns(replace(c, expected=None) for c in self.inputs if c.expected)


def resolve_function(function: Callable[..., Any] | str) -> Callable[..., Any]:
    """The function itself, imported if it is given as "module:function"."""
    if callable(function):
        return function
    module, _, path = function.partition(":")
    try:
        found = reduce(getattr, path.split("."), import_module(module))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import the function {quote(function)}: {error}. Write it as "
            "'module:function', and install the module here and on every worker."
        ) from error
    if not callable(found):
        raise InputError(f"{quote(function)} is not a function. Write it as 'module:function'.")
    return found


def import_name(function: Callable[..., Any] | str) -> str:
    """The name under which another process can import `function`."""
    if isinstance(function, str):
        return function
    module = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", "<unnamed>")
    if module in (None, "__main__") or "<" in name:
        raise InputError(
            f"Cannot save the function {quote(name)}, because it has no import name. "
            "Define it at the top level of a module of its own."
        )
    return f"{module}:{name}"
