"""Settings for the stored distance matrix."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import ByteSize

from simnet_dist.options import Options, option


class MatrixOptions(Options):
    mode: Literal["auto", "always", "never"] = option(
        "auto",
        "Whether to store the matrix; auto does if it fits the budget.",
        flag="--matrix",
        commands=["run"],
    )
    dtype: Literal["float32", "uint16", "uint8"] = option(
        "float32", "How a distance is stored. The integer types round it.", flag="--dtype"
    )
    budget: ByteSize = option(
        ByteSize(2 * 10**9), "The most disk space that auto may use, such as '2GB'."
    )

    @classmethod
    def recorded(cls, parameters: Mapping[str, Any]) -> Self:
        """Take the options from the stage's parameters."""
        return cls(**{key: value for key, value in parameters.items() if key in cls.model_fields})
