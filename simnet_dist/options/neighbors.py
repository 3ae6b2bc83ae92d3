"""Settings for the search for nearest neighbours."""

from pydantic import Field

from simnet_dist.options.base import Options


class NeighborOptions(Options):
    k: int = Field(10, ge=1, description="The number of neighbours to find for each row.")
