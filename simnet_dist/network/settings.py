"""The settings of a similarity network, the two presets and the limits."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.linear.heads import LINEAR_HEADS

DEFAULT_MOST_PROTOTYPES = 600
MOST_PROTOTYPES = 2_000
MOST_RBF_ROWS = 20_000
MOST_CLASSES = 500
MOST_TUNED_CLASSES = 40

_CHOICES = {
    "selector": ("spanning", "pam", "pam_rows", "per_class", "glvq", "random"),
    "column_weights": ("auto", "given", "information", "evidence"),
    "scaling": ("auto", "given", "rank"),
    "gaps": ("skip", "level"),
    "head": (*LINEAR_HEADS, "rbf_svm"),
}
_PRESETS: dict[str, dict[str, Any]] = {
    "auto": {
        "selector": "spanning",
        "column_weights": "auto",
        "scaling": "auto",
        "gaps": "level",
        "sharpness": "auto",
    },
    "paper": {
        "selector": "pam",
        "column_weights": "given",
        "scaling": "given",
        "gaps": "skip",
        "sharpness": 0.0,
    },
}


@dataclass(frozen=True)
class Settings:
    """As the estimators' parameters, with the preset's values filled in."""

    preset: str
    n_prototypes: int | str | None
    selector: Any
    column_weights: str
    scaling: str
    gaps: str
    sharpness: float | str
    head: Any
    C: float | str

    @classmethod
    def resolve(cls, preset: str, **given: Any) -> "Settings":
        _check_choice("preset", preset, tuple(_PRESETS))
        chosen = {"n_prototypes": None, "head": "logistic", **_PRESETS[preset]}
        chosen |= {name: value for name, value in given.items() if value is not None}
        for name, choices in _CHOICES.items():
            if name not in ("selector", "head") or not hasattr(chosen[name], "fit"):
                _check_choice(name, chosen[name], choices)
        chosen.setdefault("C", _default_c(preset, chosen["column_weights"], chosen["head"]))
        _check_numbers(chosen["n_prototypes"], chosen["sharpness"], chosen["C"])
        return cls(preset, **chosen)

    @property
    def needs_validation(self) -> bool:
        tuned = (self.n_prototypes, self.column_weights, self.scaling, self.sharpness, self.C)
        return "auto" in tuned or self.column_weights == "evidence"

    @property
    def needs_labels(self) -> bool:
        is_supervised = self.selector in ("per_class", "glvq") or self.column_weights != "given"
        return is_supervised or self.needs_validation

    @property
    def has_kernel_penalty(self) -> bool:
        """The evidence for column weights is defined by that penalty."""
        return self.preset == "auto" or self.column_weights in ("auto", "evidence")

    def count_prototypes(self, n_rows: int) -> int:
        """The number to aim for with so many learning rows."""
        if isinstance(self.n_prototypes, numbers.Integral):
            return int(self.n_prototypes)
        if self.preset == "paper":
            return min(max(n_rows // 20, 2), DEFAULT_MOST_PROTOTYPES)
        return min(max(int(5 * math.sqrt(n_rows)), 300), DEFAULT_MOST_PROTOTYPES)


def _default_c(preset: str, column_weights: str, head: Any) -> float | str:
    if (preset == "auto" or column_weights in ("auto", "evidence")) and head in LINEAR_HEADS:
        return "auto"
    return math.inf if head in ("logistic", "lda") else 1.0


def _check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"Unknown {name} {quote(value)}. {suggest(value, choices)}")


def _check_numbers(n_prototypes: Any, sharpness: Any, C: Any) -> None:
    is_count = isinstance(n_prototypes, numbers.Integral) and not isinstance(n_prototypes, bool)
    if n_prototypes not in (None, "auto") and not (
        is_count and 0 < n_prototypes <= MOST_PROTOTYPES
    ):
        raise InputError(
            f"The number of prototypes must be 'auto' or from 1 to {MOST_PROTOTYPES:,}, "
            f"not {n_prototypes!r}."
        )
    if sharpness != "auto" and not (
        isinstance(sharpness, numbers.Real) and 0 <= float(sharpness) < 1e3
    ):
        raise InputError(f"sharpness must be 'auto' or from 0 to below 1000, not {sharpness!r}.")
    if C != "auto" and not (isinstance(C, numbers.Real) and float(C) > 0):
        raise InputError(f"C must be 'auto' or a number above 0, not {C!r}.")
