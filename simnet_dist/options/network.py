"""Settings of the `train` stage."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from simnet_dist.options.base import Options, option


class NetworkOptions(Options):
    """A setting that is left out follows the preset; "auto" has it chosen on validation rows."""

    preset: Literal["auto", "paper"] = option(
        "auto", "Settings tuned on validation rows, or those of Belanche's paper.", flag="--preset"
    )
    prototypes: PositiveInt | Literal["auto"] | None = option(
        None, "The number of prototypes.", flag="--prototypes N|auto"
    )
    selector: Literal["spanning", "pam", "pam_rows", "per_class", "glvq", "random"] | None = option(
        None, "How the prototypes are picked among the learning rows."
    )
    column_weights: Literal["auto", "given", "information", "evidence"] | None = option(
        None, "Keep the schema's column weights, or learn them from the labels."
    )
    scaling: Literal["auto", "given", "rank"] | None = option(
        None, "Keep the schema's scaling of numbers, or compare their ranks."
    )
    gaps: Literal["skip", "level"] | None = option(
        None, "Skip a gap in a categorical column, or treat it as a level of its own."
    )
    sharpness: NonNegativeFloat | Literal["auto"] | None = option(
        None, "0 gives the similarity 1 - d; s gives exp(-s * d / mean d)."
    )
    head: Literal["logistic", "lda", "linear_svm", "rbf_svm"] = option(
        "logistic", "The classifier that reads the similarities.", flag="--head", commands=["train"]
    )
    C: PositiveFloat | Literal["auto"] | None = option(
        None, "The inverse strength of the head's penalty."
    )
    class_weight: Literal["balanced"] | dict[str, NonNegativeFloat] | None = option(
        None, '"balanced", or a weight for each label.', flag="--class-weight", commands=["train"]
    )
    compare: bool = option(
        False,
        "Also compare the paper's raw, std and sim treatments of the table.",
        flag="--compare",
        commands=["train"],
    )
