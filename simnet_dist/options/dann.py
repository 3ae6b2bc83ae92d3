"""Settings of the DANN stage."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from simnet_dist.options.base import Options

KernelName = Literal[
    "class", "original", "original+class", "equal-mix", "dpca", "gower", "precomputed"
]


class DannOptions(Options):
    """A setting that is None, or empty, takes its value from `grid`."""

    grid: Literal["small", "full"] = Field(
        "small",
        description="small: a few trials. full: the article's protocol of kernels, ten output "
        "sizes, a growing hidden layer, eight restarts and up to 120 strips.",
    )
    kernels: tuple[KernelName, ...] = Field(
        (), description="Kernels to try. Without a target the default is gower."
    )
    components: tuple[PositiveInt, ...] = Field((), description="Output sizes to try.")
    hidden: PositiveInt | Literal["auto", "grow"] | None = Field(
        None, description="Hidden units; grow doubles them until validation stalls."
    )
    restarts: PositiveInt | None = Field(None, description="Random starts for each setting.")
    max_strips: PositiveInt | None = Field(
        None, description="Most strips, of ten epochs each, in one trial."
    )
    training: Literal["batch", "pairs"] = Field(
        "batch", description="batch: Adam on all pairs of a batch. pairs: one pair at a time."
    )
    sampling: Literal["auto", "balanced", "uniform"] = Field(
        "auto", description="Whether every class, or every row, is equally likely in a pair."
    )
    penalty: NonNegativeFloat | Literal["auto"] = Field(
        "auto", description="L1 penalty on the first layer, in batch training."
    )
    solver: Literal["newton", "liblinear"] = Field(
        "newton", description="Solver of the linear SVM's C sweep."
    )
    class_weight: Literal["balanced", "none"] | None = Field(
        None, description="balanced gives every class the same weight in the linear SVM."
    )
    dpca_components: PositiveInt = Field(10, description="Principal axes of the dpca kernel.")
    dpca_pairs: PositiveInt | None = Field(
        None, description="Differences from which dpca finds its axes. By default, all."
    )
    prototypes: PositiveInt | None = Field(
        None, description="Feed the network similarities to this many medoids, not the columns."
    )
    targets: str | None = Field(
        None,
        description="For the precomputed kernel: a square zarr or .npy matrix of target squared "
        "distances between the table's rows.",
    )
