"""Checks of the estimator's parameters."""

import math
import numbers
from typing import Any

from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.linear.sweep import SOLVERS

_CHOICES: dict[str, tuple[Any, ...]] = {
    "training": ("batch", "pairs"),
    "sampling": ("auto", "balanced", "uniform"),
    "target_type": ("auto", "classes", "numbers"),
    "solver": tuple(SOLVERS),
    "class_weight": (None, "balanced"),
}
# Counts from 1 up, and what else each may be.
_COUNTS: dict[str, tuple[Any, ...]] = {
    "n_components": ("auto",),
    "n_hidden": ("auto", "grow"),
    "n_restarts": (),
    "max_strips": (),
    "patience": (),
    "n_prototypes": (None,),
    "dpca_components": (),
    "dpca_pairs": (None,),
}
# The least value, the bound to stay below, those in words, and what else each may be.
_NUMBERS: dict[str, tuple[float, float, str, tuple[str, ...]]] = {
    "learning_rate": (math.ulp(0), math.inf, "a number above 0", ("auto",)),
    "penalty": (0, math.inf, "a number from 0 up", ("auto",)),
    "validation_fraction": (0, 1, "at least 0 and below 1", ()),
}


def check_parameters(parameters: dict[str, Any]) -> None:
    if not (isinstance(kernel := parameters["kernel"], str) or callable(kernel)):
        raise InputError(
            f"kernel must be a name or a function, not a {type(kernel).__name__}. For a matrix, "
            "use DANN(kernel='precomputed').fit(X, targets=matrix)."
        )
    for name, choices in _CHOICES.items():
        if not _is_among(value := parameters[name], choices):
            raise InputError(f"Unknown {name} {quote(value)}. {suggest(value, choices)}")
    for name, others in _COUNTS.items():
        value = parameters[name]
        if not (
            _is_among(value, others) or (isinstance(value, numbers.Integral) and int(value) > 0)
        ):
            raise _bad_value(name, value, "an integer from 1 up", others)
    for name, (least, bound, wanted, others) in _NUMBERS.items():
        value = parameters[name]
        is_within = isinstance(value, numbers.Real) and least <= float(value) < bound
        if not (is_within or _is_among(value, others)):
            raise _bad_value(name, value, wanted, others)


def _is_among(value: Any, choices: tuple[Any, ...]) -> bool:
    return isinstance(value, str | None) and value in choices


def _bad_value(name: str, value: Any, wanted: str, others: tuple[Any, ...]) -> InputError:
    return InputError(f"{name} must be {' or '.join([wanted, *map(repr, others)])}, not {value!r}.")
