"""Options of DANN, and of the linear SVM's C sweep."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, PositiveInt, model_validator

from simnet_dist.errors import quote, suggest
from simnet_dist.options import Options, option

KernelName = Literal[
    "class", "original", "original+class", "equal-mix", "dpca", "gower", "precomputed"
]
KernelOption = str | Callable[..., Any]
ARTICLE_KERNELS = ("class", "original", "original+class", "dpca")
_Solver = Literal["newton", "liblinear"]
_ClassWeight = Literal[None, "balanced"]  # so that a refusal offers None too
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class DannOptions(Options):
    """The options of a DANN sweep. One that is None, or empty, takes its value from `grid`."""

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
    restarts: PositiveInt | None = option(
        None, "Random starts for each setting. In the small grid they also vary the penalty."
    )
    max_strips: PositiveInt | None = option(None, "Most strips, of ten epochs each, in one trial.")
    training: Literal["batch", "pairs"] = option(
        "batch", "batch: Adam on all pairs of a batch. pairs: one pair at a time."
    )
    sampling: Literal["auto", "balanced", "uniform"] = option(
        "auto", "Whether every class, or every row, is equally likely in a pair."
    )
    penalty: Annotated[float, Field(ge=0, allow_inf_nan=False)] | Literal["auto"] = option(
        "auto", "L1 penalty on the first layer, in batch training."
    )
    learning_rate: _Positive | Literal["auto"] = option("auto", "A fixed step size.")
    patience: PositiveInt = option(5, "Strips without a gain on validation that end a trial.")
    validation_fraction: float = option(
        0.2, "Share of the rows on which trials are stopped and compared.", ge=0, lt=1
    )
    solver: _Solver = option("newton", "Solver of the linear SVM's C sweep.")
    class_weight: Literal["balanced"] | None = option(
        None, "balanced gives every class the same weight, and so trades accuracy for rare classes."
    )
    dpca_components: PositiveInt = option(10, "Principal axes of the dpca kernel.")
    dpca_pairs: PositiveInt | None = option(
        None, "Differences from which dpca finds its axes. By default, all."
    )
    prototypes: PositiveInt | None = option(
        None,
        "Feed the network similarities to this many medoids, not the columns.",
        parameter="n_prototypes",
    )
    targets: str | None = option(
        None,
        "For the precomputed kernel: a square zarr or .npy matrix of target squared "
        "distances between the table's rows.",
    )

    @property
    def n_hidden(self) -> int | str:
        return self.hidden or ("grow" if self.grid == "full" else "auto")

    @property
    def is_small_grid(self) -> bool:
        return self.grid == "small"

    @property
    def may_be_linear(self) -> bool:
        """Whether a linear model may replace the network: the user set no kernel or size."""
        return self.is_small_grid and not (self.kernels or self.components or self.targets)

    def restarts_for(self, kernel: str) -> int:
        by_kernel = {"class": 3, "equal-mix": 3, "dpca": 2 if self.kernels else 1}
        return self.restarts or (8 if self.grid == "full" else by_kernel.get(kernel, 2))

    @property
    def most_strips(self) -> int:
        return self.max_strips or (120 if self.grid == "full" else 20)

    @property
    def measure(self) -> str:
        """The metric that scores a linear SVM on validation rows."""
        is_plain = self.is_small_grid and not self.class_weight
        return "accuracy" if is_plain else "mean_balanced_accuracy"

    def kernels_for(self, has_target: bool, n_classes: int) -> list[KernelOption]:
        if self.kernels:
            return list(dict.fromkeys(self.kernels))
        if self.targets:
            return ["precomputed"]
        if not n_classes:
            return ["class" if has_target else "gower"]
        return list(ARTICLE_KERNELS) if self.grid == "full" else ["class", "dpca"]

    def components_for(self, kernel: str, n_classes: int) -> tuple[int | str, ...]:
        """Sizes, "auto" for the kernel's own, and "article" for ten from 1 to beyond the inputs."""
        if self.grid == "full":
            return self.components or ("article", "auto", 5)
        if kernel == "class" and not n_classes:  # a single output cannot undo a fold
            return self.components or (2,)
        return self.components or ((2, 5, "auto") if n_classes else (2, "auto"))


class DannParameters(DannOptions):
    """The estimator's options: a grid of one kernel, which may be a function, and one size."""

    kernel: Any = "class"
    n_components: PositiveInt | Literal["auto"] = "auto"
    hidden: PositiveInt | Literal["auto", "grow"] = option("auto", "", parameter="n_hidden")
    restarts: PositiveInt = option(2, "", parameter="n_restarts")
    max_strips: PositiveInt = 120
    class_weight: _ClassWeight = None
    target_type: Literal["auto", "classes", "numbers"] = "auto"

    @model_validator(mode="after")
    def _check_kernel(self) -> Self:
        kernel, names = self.kernel, get_args(KernelName)
        if isinstance(kernel, str) and kernel not in names:
            raise ValueError(f"Unknown kernel {quote(kernel)}. {suggest(kernel, names)}")
        if not (isinstance(kernel, str) or callable(kernel)):
            raise ValueError(
                f"kernel must be a name or a function, not a {type(kernel).__name__}. For a "
                "matrix, use DANN(kernel='precomputed').fit(X, targets=matrix)"
            )
        return self

    @property
    def is_small_grid(self) -> bool:
        return False

    def kernels_for(self, has_target: bool, n_classes: int) -> list[KernelOption]:
        return [self.kernel]

    def components_for(self, kernel: str, n_classes: int) -> tuple[int | str, ...]:
        return (self.n_components,)


class SweepOptions(Options):
    """The options of `sweep_linear_svm`."""

    C: list[_Positive] = Field(min_length=1)
    solver: _Solver
    class_weight: _ClassWeight
