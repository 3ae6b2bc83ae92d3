"""Settings of the DANN stage."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveInt

from simnet_dist.options.base import Options, option

KernelName = Literal[
    "class", "original", "original+class", "equal-mix", "dpca", "gower", "precomputed"
]


class DannOptions(Options):
    """A setting that is None, or empty, takes its value from `grid`."""

    grid: Literal["small", "full"] = option(
        "small",
        "small: a few trials. full: the article's protocol of kernels, ten output "
        "sizes, a growing hidden layer, eight restarts and up to 120 strips.",
        flag="--grid",
        commands=["embed"],
    )
    kernels: tuple[KernelName, ...] = option(
        (),
        "Kernels to try. Without a target the default is gower.",
        flag="--kernel NAME",
        commands=["embed"],
    )
    components: tuple[PositiveInt, ...] = option(
        (), "Output sizes to try.", flag="--components N", commands=["embed"]
    )
    hidden: PositiveInt | Literal["auto", "grow"] | None = option(
        None, "Hidden units; grow doubles them until validation stalls."
    )
    restarts: PositiveInt | None = option(None, "Random starts for each setting.")
    max_strips: PositiveInt | None = option(None, "Most strips, of ten epochs each, in one trial.")
    training: Literal["batch", "pairs"] = option(
        "batch", "batch: Adam on all pairs of a batch. pairs: one pair at a time."
    )
    sampling: Literal["auto", "balanced", "uniform"] = option(
        "auto", "Whether every class, or every row, is equally likely in a pair."
    )
    penalty: NonNegativeFloat | Literal["auto"] = option(
        "auto", "L1 penalty on the first layer, in batch training."
    )
    solver: Literal["newton", "liblinear"] = option("newton", "Solver of the linear SVM's C sweep.")
    class_weight: Literal["balanced", "none"] | None = option(
        None, "balanced gives every class the same weight in the linear SVM."
    )
    dpca_components: PositiveInt = option(10, "Principal axes of the dpca kernel.")
    dpca_pairs: PositiveInt | None = option(
        None, "Differences from which dpca finds its axes. By default, all."
    )
    prototypes: PositiveInt | None = option(
        None, "Feed the network similarities to this many medoids, not the columns."
    )
    targets: str | None = option(
        None,
        "For the precomputed kernel: a square zarr or .npy matrix of target squared "
        "distances between the table's rows.",
    )
