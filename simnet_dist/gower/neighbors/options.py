"""Settings for the search for nearest neighbours."""

from typing import Literal

from simnet_dist.options import Options, option


class NeighborOptions(Options):
    k: int = option(10, "The number of neighbours to find for each row.", flag="-k K", ge=1)
    algorithm: Literal["auto", "tree", "brute"] = option(
        "auto",
        "Search a tree, compare all pairs, or probe which is quicker. The result is the same.",
        flag="--algorithm",
    )
