"""The one rule that says whether a target of numbers holds classes or measurements."""

from typing import Literal

from simnet_dist import progress

# What the caller can use. "auto" is either.
TargetKind = Literal["auto", "classes", "numbers"]

_MOST_CLASSES = 20  # of numbers that nobody called classes


def are_classes(
    kind: TargetKind, n_values: int, n_cells: float, *, is_whole: bool, is_column: bool
) -> bool:
    """For `n_values` different numbers in a table's column, or in an array of their own."""
    if kind == "numbers" or not is_whole:
        # A few fractions in a column, such as half stars, are labels.
        return kind != "numbers" and is_column and n_values <= min(_MOST_CLASSES, n_cells / 2)
    if kind == "classes" or n_values <= _MOST_CLASSES:
        return True
    if n_values <= n_cells / 2:  # classes would repeat
        remedy = "declare the column categorical" if is_column else "pass target_type='classes'"
        progress.notify(
            f"The target's {n_values:,} different whole numbers are read as measurements. "
            f"If they are classes, {remedy}."
        )
    return False
