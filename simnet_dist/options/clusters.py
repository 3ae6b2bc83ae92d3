"""Settings of the clustering stage."""

from typing import Annotated, Literal

from pydantic import Field

from simnet_dist.options.base import Options, option


class ClusterOptions(Options):
    k: Annotated[int, Field(ge=1)] | Literal["auto"] = option(
        "auto", "Number of clusters, or auto to choose it by silhouette.", flag="-k K|auto"
    )
    method: Literal["auto", "pam", "fasterpam", "clara"] = option(
        "auto", "How medoids are found. Only auto and clara suit large tables.", flag="--method"
    )
    effort: float = option(
        1.0, "Trades time for loss: higher searches for longer.", flag="--effort N", gt=0, le=100
    )
    min_coverage: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = option(
        "auto",
        "Share of its inputs that a row needs to be a medoid; 0 lets any row. "
        "auto counts a row's missing values against it instead.",
        flag="--min-coverage N|auto",
    )
    distances: str | None = option(
        None,
        "Your own square .npy or zarr matrix, to use in place of Gower's.",
        flag="--distances MATRIX",
        commands=["cluster"],
    )
