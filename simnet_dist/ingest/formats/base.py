"""What the reader of any format offers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from simnet_dist.ingest.source_files import SourceFile
from simnet_dist.table.schema import Column

# The columns that a schema or an earlier file names. They must keep their meaning.
Known = Mapping[str, Column]


class TableFile(Protocol):
    """One file whose format and columns are known."""

    file: SourceFile
    names: list[str]
    is_untyped: bool  # all its cells are text

    @property
    def delimiter(self) -> str | None: ...

    def estimate_rows(self) -> int: ...

    def pieces(self, *, split: bool) -> Sequence[Any]:
        """Each is a `Piece` with a `size` in bytes. Without `split` there is only one."""


@dataclass
class WholeFile:
    """A file that is its own only piece."""

    file: SourceFile
    names: list[str]
    delimiter = None

    @property
    def size(self) -> int:
        return self.file.size

    def pieces(self, *, split: bool) -> list[Self]:
        return [self]
