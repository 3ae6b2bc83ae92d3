"""The settings that all stages of a run share."""

from collections.abc import Collection
from typing import Any, TypeVar

from pydantic import Field

from simnet_dist.compute.options import ComputeOptions
from simnet_dist.options import Options, option
from simnet_dist.table.options import TableOptions

Source = str | list[str]
Section = TypeVar("Section", bound=Options)


class RunOptions(Options):
    """A run's configuration extends this with a section for each stage that has options."""

    table: Source = option(..., "The input: a file, folder, glob, URL or database, or several.")
    out: str = option(..., "The run folder: a path or URL.", flag="--out DIR", min_length=1)
    target: str | None = option(None, "The column to predict.", flag="--target COLUMN")
    test: Source | None = option(
        None, "Rows to score on, in place of held-out ones.", flag="--test TABLE"
    )
    query: Source | None = option(
        None, "Rows whose neighbours are sought in the table.", flag="--query TABLE"
    )
    holdout: float = option(0.2, "The share held out without `test`.", gt=0, lt=1)
    seed: int = option(0, "Decides every random choice.", flag="--seed N", ge=0)
    exact_csv: bool = option(
        False, "Leave text that looks like a formula as it is.", flag="--exact-csv"
    )
    parts: bool = option(
        False,
        "Have the workers write each large output as a folder of Parquet parts.",
        flag="--parts",
    )
    read: TableOptions = Field(default_factory=TableOptions)
    compute: ComputeOptions = Field(default_factory=ComputeOptions)

    @property
    def tables(self) -> list[Source | None]:
        return [self.table, self.test, self.query]

    def section(self, kind: type[Section]) -> Section:
        """Return the section that has this class."""
        return next(value for _, value in self if isinstance(value, kind))

    def deciding(
        self, kind: type[Options], *shared: str, without: Collection[str] = ()
    ) -> dict[str, Any]:
        """Return a section's options, defaults included, and the `shared` settings, as JSON."""
        own = self.section(kind).model_dump(mode="json", by_alias=True, exclude=set(without))
        return own | {name: getattr(self, name) for name in shared}
