"""Options of imputing."""

from simnet_dist.options import Options, option


class ImputeOptions(Options):
    n_donors: int | None = option(
        None,
        "Fill a cell from so many nearest rows alone, without a model of its column.",
        flag="--donors N",
        ge=1,
        le=100,
    )
    learn_weights: bool = option(
        True,
        "Learn what each column says of the others. With given weights, 5 donors fill a cell.",
        flag="--learn-weights/--given-weights",
    )

    @property
    def has_models(self) -> bool:
        """Whether columns get predictors, and not just their donors' blend."""
        return self.learn_weights and self.n_donors is None
