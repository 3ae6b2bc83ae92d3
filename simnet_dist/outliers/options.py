"""Options of the outlier score."""

from simnet_dist.options import Options, option


class OutlierOptions(Options):
    k: int | None = option(
        None,
        "The neighbours whose mean distance is a row's score: 10, or 1 against another table.",
        flag="-k K",
        parameter="n_neighbors",
        ge=1,
        le=256,
    )
