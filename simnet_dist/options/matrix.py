"""Settings for the stored distance matrix."""

from typing import Literal

from pydantic import ByteSize, Field

from simnet_dist.options.base import Options


class MatrixOptions(Options):
    mode: Literal["auto", "always", "never"] = Field(
        "auto", description="Whether to store the matrix; auto does if it fits the budget."
    )
    dtype: Literal["float32", "uint16", "uint8"] = Field(
        "float32", description="How a distance is stored. The integer types round it."
    )
    budget: ByteSize = Field(
        ByteSize(2 * 10**9), description="The most disk space that auto may use, such as '2GB'."
    )
