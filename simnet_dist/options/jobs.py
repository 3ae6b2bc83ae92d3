"""Settings for the jobs: match, impute, duplicates and outliers."""

from typing import Annotated, Literal

from pydantic import Field

from simnet_dist.options.base import Options, option


class ImputeOptions(Options):
    n_donors: int = option(
        5, "The nearest rows from which a cell is filled.", flag="--donors N", ge=1, le=100
    )
    learn_weights: bool = option(
        True,
        "To fill a column, weight the others by how much they say about it.",
        flag="--learn-weights/--given-weights",
    )


class DuplicateOptions(Options):
    radius: Literal["auto"] | Annotated[float, Field(ge=0, le=1)] = option(
        "auto",
        "Link rows within this Gower distance, or learn from the table what duplicates are like.",
        flag="--radius R|auto",
    )


class OutlierOptions(Options):
    k: int | None = option(
        None,
        "The neighbours whose mean distance is a row's score: 10, or 1 against another table.",
        flag="-k K",
        parameter="n_neighbors",
        ge=1,
        le=256,
    )


class MatchOptions(Options):
    treatment: str | None = option(
        None,
        "The column that tells treated rows from controls. Without it, give two tables.",
        flag="--treatment COLUMN",
    )
    treated: str | None = option(
        None,
        "Its value for treated rows, unless that is 1, yes or the like.",
        flag="--treated VALUE",
    )
    ratio: int = option(1, "The controls for each treated row.", flag="--ratio N", ge=1, le=256)
    replace: bool = option(False, "Let a control serve several treated rows.", flag="--replace")
    exact: list[str] = option([], "Columns in which a pair must agree.", flag="--exact COLUMNS")
    caliper: float | None = option(
        None, "The largest distance of a pair, from 0 to 1.", flag="--caliper D", ge=0, le=1
    )

    @property
    def farthest(self) -> float:
        return 1.0 if self.caliper is None else abs(self.caliper)
