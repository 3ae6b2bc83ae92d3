"""Settings of the `train` stage."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from simnet_dist.options.base import Options


class NetworkOptions(Options):
    """A setting that is left out follows the preset; "auto" has it chosen on validation rows."""

    preset: Literal["auto", "paper"] = Field(
        "auto", description="Settings tuned on validation rows, or those of Belanche's paper."
    )
    prototypes: PositiveInt | Literal["auto"] | None = Field(
        None, description="The number of prototypes."
    )
    selector: Literal["spanning", "pam", "pam_rows", "per_class", "glvq", "random"] | None = Field(
        None, description="How the prototypes are picked among the learning rows."
    )
    column_weights: Literal["auto", "given", "information", "evidence"] | None = Field(
        None, description="Keep the schema's column weights, or learn them from the labels."
    )
    scaling: Literal["auto", "given", "rank"] | None = Field(
        None, description="Keep the schema's scaling of numbers, or compare their ranks."
    )
    gaps: Literal["skip", "level"] | None = Field(
        None, description="Skip a gap in a categorical column, or treat it as a level of its own."
    )
    sharpness: NonNegativeFloat | Literal["auto"] | None = Field(
        None, description="0 gives the similarity 1 - d; s gives exp(-s * d / mean d)."
    )
    head: Literal["logistic", "lda", "linear_svm", "rbf_svm"] = Field(
        "logistic", description="The classifier that reads the similarities."
    )
    C: PositiveFloat | Literal["auto"] | None = Field(
        None, description="The inverse strength of the head's penalty."
    )
    class_weight: Literal["balanced"] | dict[str, NonNegativeFloat] | None = Field(
        None, description='"balanced", or a weight for each label.'
    )
    compare: bool = Field(
        False, description="Also compare the paper's raw, std and sim treatments of the table."
    )
