"""Options of finding lookalikes."""

from pydantic import PositiveInt

from simnet_dist.options import Options, option


class LookalikeOptions(Options):
    n: PositiveInt | None = option(
        None, "How many rows to pick. By default the whole pool is ranked.", flag="-n N"
    )
