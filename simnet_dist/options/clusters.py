"""Settings of the clustering stage."""

from typing import Annotated, Literal

from pydantic import Field

from simnet_dist.options.base import Options


class ClusterOptions(Options):
    k: Annotated[int, Field(ge=1)] | Literal["auto"] = Field(
        "auto", description="Number of clusters, or auto to choose it by silhouette."
    )
    method: Literal["auto", "pam", "fasterpam", "clara"] = Field(
        "auto", description="How medoids are found. Only auto and clara suit large tables."
    )
    effort: float = Field(
        1.0, gt=0, le=100, description="Trades time for loss: higher searches for longer."
    )
    min_coverage: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = Field(
        "auto",
        description="Share of its inputs that a row needs to be a medoid; 0 lets any row. "
        "auto counts a row's missing values against it instead.",
    )
    distances: str | None = Field(
        None, description="Your own square .npy or zarr matrix, to use in place of Gower's."
    )
