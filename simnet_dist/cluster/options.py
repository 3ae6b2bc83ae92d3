"""Options of k-medoids."""

import re
from numbers import Real
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from simnet_dist.options import Options, option

FULL_PASS_ROWS = 25_000
FEWEST_ROWS_TO_LEARN = 30  # in fewer, chance would decide the weights
_MOST_CHOSEN = 500  # a silhouette on a sample cannot judge more clusters


def _check_range(text: str) -> str:
    match = re.fullmatch(r"(\d+):(\d+)", text)
    if not (match and 2 <= int(match[1]) <= int(match[2]) <= _MOST_CHOSEN):
        raise ValueError(f"a range such as 3:12, rising from at least 2 to at most {_MOST_CHOSEN}")
    return text


_Range = Annotated[str, AfterValidator(_check_range)]


class ClusterOptions(Options):
    k: Annotated[int, Field(ge=1)] | Literal["auto"] | _Range = option(
        "auto",
        "Number of clusters, or auto to choose it. 3:12 bounds that choice.",
        flag="-k K|auto|A:B",
        parameter="n_clusters",
    )
    method: Literal["auto", "pam", "fasterpam", "clara"] = option(
        "auto", "How medoids are found. Only auto and clara suit large tables.", flag="--method"
    )
    learn_weights: bool = option(
        True,
        "With the method auto, fit the columns' weights and scales to the table's groups.",
        flag="--learn-weights/--given-weights",
    )
    effort: float = option(
        1.0, "Trades time for quality: higher searches for longer.", flag="--effort N", gt=0, le=100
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
    like: str | None = option(
        None,
        "An earlier run: start from its medoids, and keep its distance, numbers and names.",
        flag="--like DIR",
    )
    names: dict[int, str] = option(
        {}, "Your own names for clusters, by number.", flag="--cluster-name N=NAME"
    )

    @property
    def default_gaps(self) -> Literal["skip", "expected"]:
        """The textbook methods get the textbook's distance."""
        return "expected" if self.method == "auto" else "skip"

    @property
    def fits_metric(self) -> bool:
        """Whether Gower's distance is to be fitted to the table."""
        return self.learn_weights and self.method == "auto" and not self.distances and self.k != 1

    @property
    def k_range(self) -> tuple[int, int]:
        low, _, high = str("2:20" if self.k == "auto" else self.k).partition(":")
        return int(low), int(high or low)


class MedoidOptions(ClusterOptions):
    """With those that a configuration file does not offer."""

    init: Literal["auto", "build", "random", "heuristic", "k-medoids++"] = option(
        "auto", "How the first medoids are chosen."
    )
    max_iter: int | None = option(None, "The most passes of PAM or FasterPAM.", ge=0)
    n_sampling: int | None = option(None, "Rows in each of CLARA's samples; 40 + 2k if None.", ge=1)
    n_sampling_iter: int | None = option(None, "CLARA's samples; 5 × effort if None.", ge=1)
    full_pass_rows: int = option(FULL_PASS_ROWS, "Up to these rows, auto ends with full passes.")

    @field_validator("effort", "min_coverage", mode="before")
    @classmethod
    def _any_real_number(cls, value: Any) -> Any:
        return float(value) if isinstance(value, Real) and not isinstance(value, float) else value

    @model_validator(mode="after")
    def _samples_hold_the_medoids(self) -> Self:
        if self.n_sampling and isinstance(self.k, int) and self.n_sampling < self.k:
            raise ValueError(f"n_sampling must be at least {self.k}, not {self.n_sampling}")
        return self

    def times_effort(self, count: float) -> int:
        return max(1, round(count * self.effort))
