"""Options of the outlier score."""

from simnet_dist.options import Options, option


class OutlierOptions(Options):
    k: int | None = option(
        None,
        "Score a row by its mean distance to so many nearest rows: 1 against another table.",
        flag="-k K",
        parameter="n_neighbors",
        ge=1,
        le=256,
    )
    learn_weights: bool = option(
        True,
        "Fit the score to the table. With given weights, it is the mean distance to 10 rows.",
        flag="--learn-weights/--given-weights",
    )

    def is_plain(self, *, has_query: bool) -> bool:
        """Whether the score is the mean distance to the nearest rows, by the metric as given."""
        return has_query or self.k is not None or not self.learn_weights
