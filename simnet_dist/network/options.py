"""The options of a similarity network, and its two presets."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from simnet_dist.options import Options, option

LINEAR_HEADS = ("logistic", "lda", "linear_svm")
DEFAULT_MOST_PROTOTYPES, MOST_PROTOTYPES = 600, 2_000
_PRESETS = {  # the values for "auto" and for "paper"
    "selector": ("spanning", "pam"),
    "column_weights": ("auto", "given"),
    "scaling": ("auto", "given"),
    "gaps": ("level", "skip"),
    "sharpness": ("auto", 0.0),
}


class NetworkOptions(Options):
    """A setting that is left out follows the preset; "auto" has it chosen on validation rows."""

    preset: Literal["auto", "paper"] = option(
        "auto", "Settings tuned on validation rows, or those of Belanche's paper.", flag="--preset"
    )
    prototypes: Annotated[int, Field(gt=0, le=MOST_PROTOTYPES)] | Literal["auto"] | None = option(
        None, "The number of prototypes.", flag="--prototypes N|auto", parameter="n_prototypes"
    )
    selector: Literal["spanning", "pam", "pam_rows", "per_class", "glvq", "random"] | None = option(
        None, "How the prototypes are picked among the learning rows."
    )
    column_weights: Literal["auto", "given", "information", "evidence"] | None = option(
        None, "Keep the schema's column weights, or learn them from the labels."
    )
    scaling: Literal["auto", "given", "rank", "learned"] | None = option(
        None, "Keep the schema's scales, compare numbers by rank, or learn the whole metric."
    )
    gaps: Literal["skip", "level"] | None = option(
        None, "Skip a missing category, or treat it as a level of its own."
    )
    sharpness: Annotated[float, Field(ge=0, lt=1_000)] | Literal["auto"] | None = option(
        None, "0 gives the similarity 1 - d; s gives exp(-s * d / mean d)."
    )
    head: Literal["logistic", "lda", "linear_svm", "rbf_svm"] = option(
        "logistic", "The classifier that reads the similarities.", flag="--head", commands=["train"]
    )
    C: PositiveFloat | Literal["auto"] | None = option(
        None, "The inverse strength of the head's penalty."
    )
    class_weight: Literal["balanced"] | dict[str, NonNegativeFloat] | None = option(
        None,
        '"balanced", or a weight for each label.',
        flag="--class-weight balanced|LABEL=W,...",
        commands=["train"],
    )
    compare: bool = option(
        False,
        "Also compare the paper's raw, std and sim treatments of the table.",
        flag="--compare",
        commands=["train"],
    )

    def resolved(self) -> Self:
        """Fill in the preset's value for each option that was left out."""
        preset = {name: values[self.preset == "paper"] for name, values in _PRESETS.items()}
        filled = self.model_copy(update=preset | {name: v for name, v in self if v is not None})
        C: float | str = math.inf if self.head in ("logistic", "lda") else 1.0
        if filled.has_kernel_penalty and self.head in LINEAR_HEADS:
            C = "auto"
        return filled.model_copy(update={"C": self.C or C})

    @property
    def needs_validation(self) -> bool:
        tuned = (self.prototypes, self.column_weights, self.scaling, self.sharpness, self.C)
        return "auto" in tuned or self.column_weights == "evidence" or self.scaling == "learned"

    @property
    def may_learn_metric(self) -> bool:
        """Whether a learned metric is a candidate. It has its own weights and missing places."""
        is_open = (self.scaling, self.column_weights, self.gaps) == ("auto", "auto", "level")
        return self.scaling == "learned" or (is_open and self.sharpness != 0)

    @property
    def needs_labels(self) -> bool:
        is_supervised = self.selector in ("per_class", "glvq") or self.column_weights != "given"
        return is_supervised or self.needs_validation

    @property
    def has_kernel_penalty(self) -> bool:
        """Whether the head uses `kernel_penalty`, which learning weights by evidence needs."""
        is_learned = self.column_weights in ("auto", "evidence") or self.scaling == "learned"
        return self.preset == "auto" or is_learned

    def smoothing(self, n_rows: int) -> float:
        """The share of probability to spread evenly, as if one more row had every class."""
        return 1 / (n_rows + 1) if self.preset == "auto" else 0.0

    def count_prototypes(self, n_rows: int) -> int:
        """The number of prototypes to start with, for `n_rows` learning rows."""
        if isinstance(self.prototypes, int):
            return self.prototypes
        if self.preset == "paper":
            return min(max(n_rows // 20, 2), DEFAULT_MOST_PROTOTYPES)
        return min(max(int(5 * math.sqrt(n_rows)), 300), DEFAULT_MOST_PROTOTYPES)


class NetworkParameters(NetworkOptions):
    """In Python, a selector or head may be an estimator, and a weighted label of any type."""

    @field_validator("selector", "head", mode="wrap")
    @classmethod
    def _or_estimator(cls, value: Any, check: Callable[[Any], Any]) -> Any:
        return value if hasattr(value, "fit") else check(value)

    @field_validator("class_weight", mode="wrap")
    @classmethod
    def _or_mapping(cls, value: Any, check: Callable[[Any], Any]) -> Any:
        return value if isinstance(value, Mapping) else check(value)


class ExplanationOptions(Options):
    top: PositiveInt | None = option(3, "Prototypes to list on each side.")


class ComparisonOptions(Options):
    n_splits: int = option(10, "The number of random splits.", ge=1)
    test_size: float = option(0.25, "The share of the rows that each tests on.", gt=0, lt=1)
    max_rows: int = option(5_000, "A larger table is compared on a sample.", ge=4)
