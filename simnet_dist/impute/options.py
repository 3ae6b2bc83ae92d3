"""Options of imputing."""

from simnet_dist.options import Options, option


class ImputeOptions(Options):
    n_donors: int = option(
        5, "The nearest rows from which a cell is filled.", flag="--donors N", ge=1, le=100
    )
    learn_weights: bool = option(
        True,
        "To fill a column, weight the others by how much they say about it.",
        flag="--learn-weights/--given-weights",
    )
