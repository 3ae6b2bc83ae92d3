"""Options of matching."""

from simnet_dist.options import Options, option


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
    learn_weights: bool = option(
        True,
        "Choose the controls that balance the sides, and not just the nearest ones.",
        flag="--learn-weights/--given-weights",
    )

    @property
    def farthest(self) -> float:
        return 1.0 if self.caliper is None else abs(self.caliper)
