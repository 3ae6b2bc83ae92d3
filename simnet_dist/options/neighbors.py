"""Settings for the search for nearest neighbours."""

from simnet_dist.options.base import Options, option


class NeighborOptions(Options):
    k: int = option(10, "The number of neighbours to find for each row.", flag="-k K", ge=1)
