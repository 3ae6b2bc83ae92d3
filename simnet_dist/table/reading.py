"""The limits on any source, and what is reported while one is read."""

from dataclasses import dataclass, field
from typing import Any

from simnet_dist import progress
from simnet_dist.errors import InputError, quote

SAMPLE_ROWS = 10_000  # types are inferred from these first rows
MOST_COLUMNS = 10_000
MOST_LEVELS = 2_000_000
MOST_SET_LABELS = 8192
LARGEST_VALUE = 1e300  # so that the difference of two values is finite
LONGEST_CELL = 2**20
LONGEST_ROW = 16 * 2**20
# An archive may unpack to this size freely, and beyond it to this multiple of its own size.
FREE_UNPACKED_BYTES = 128 * 2**20
MOST_UNPACKED_RATIO = 500


class RowError(InputError):
    """A fault in one row of a block. The caller adds the block's offset and its file."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row, self.problem = int(row), problem

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.row, self.problem)

    def shifted(self, rows: int) -> "RowError":
        return RowError(self.row + rows, self.problem)

    def located(self, label: str) -> InputError:
        return InputError(f"In {label}, row {self.row} (data rows count from 0): {self.problem}")


class UnknownLevel(InputError):
    """A value that its column cannot hold. The caller can find its row."""

    def __init__(self, problem: str, value: str = "") -> None:
        super().__init__(problem)
        self.value = value


@dataclass
class Remarks:
    """Decisions and warnings, collected while reading and told once."""

    notices: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def extend(self, other: "Remarks") -> None:
        self.notices += other.notices
        self.warnings += other.warnings

    def tell(self) -> None:
        for text in dict.fromkeys(self.notices):
            progress.notify(text)
        for text in dict.fromkeys(self.warnings):
            progress.warn(text)


def check_width(n_columns: int, label: str) -> None:
    if n_columns > MOST_COLUMNS:
        raise InputError(
            f"There are {n_columns:,} columns in {label}, and the limit is {MOST_COLUMNS:,}. "
            "Check that rows and columns are not swapped, or keep fewer columns."
        )


def unique_names(written: list[str], remarks: Remarks) -> list[str]:
    """Column names without outer spaces; empty ones are numbered and repeats get a suffix."""
    names = [name.strip() or f"column_{place}" for place, name in enumerate(written, 1)]
    taken, seen = set(names), {}
    for place, name in enumerate(names):
        if name not in seen:
            seen[name] = 1
            continue
        while names[place] in taken:
            seen[name] += 1
            names[place] = f"{name}_{seen[name]}"
        taken.add(names[place])
        remarks.notices.append(
            f"A repeated column name {quote(name)} is read as {quote(names[place])}."
        )
    return names
