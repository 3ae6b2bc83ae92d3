"""The one rule that says whether a target of numbers holds classes or measurements."""

from typing import Literal

from simnet_dist import progress

# What the caller can use. "auto" is either.
TargetKind = Literal["auto", "classes", "numbers"]

# With "auto", whole numbers are classes up to this many different ones.
_MOST_CLASSES_IN_A_COLUMN, _MOST_CLASSES_IN_AN_ARRAY = 100, 1000
_FEW_VALUES = 20


def are_classes(
    kind: TargetKind, n_values: int, n_cells: float, *, is_whole: bool, is_column: bool
) -> bool:
    """For `n_values` different numbers in a table's column, or in an array of their own."""
    if kind == "numbers" or not is_whole:
        # A few fractions in a column, such as half stars, are labels.
        return kind != "numbers" and is_column and n_values <= min(_FEW_VALUES, n_cells / 2)
    if kind == "classes":
        return True
    in_column = n_values <= min(_MOST_CLASSES_IN_A_COLUMN, max(_FEW_VALUES, n_cells / 2))
    in_array = n_values <= _MOST_CLASSES_IN_AN_ARRAY
    if in_column != in_array and is_column:
        progress.notify(
            f"The target's {n_values:,} different whole numbers are read as measurements. "
            "If they are classes, declare the column categorical."
        )
    elif in_column != in_array:
        progress.warn(
            f"The {n_values:,} different whole numbers of y are read as classes. Say which they "
            "are with target_type='classes' or 'numbers'."
        )
    return in_column if is_column else in_array
