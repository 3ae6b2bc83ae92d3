"""The columns that `simnet predict` can add to a network's predictions."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy

from simnet_dist import progress
from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.linear.heads import LinearHead
from simnet_dist.network import comparables
from simnet_dist.network.contributions import Contributions
from simnet_dist.network.model import NetworkModel, RegressionModel, SupervisedModel
from simnet_dist.network.target import class_numbers, positive_class
from simnet_dist.table.table import Table


@dataclass(frozen=True)
class Threshold:
    """Predict the class `number` from this `probability` on, and else the likeliest other."""

    number: int
    probability: float

    @classmethod
    def parse(cls, given: str | float, model: NetworkModel) -> Self:
        """Read P or LABEL=P. A label may have = in it, as <=50K has."""
        label, is_named, text = str(given).rpartition("=")
        names, numbers = model.classes, class_numbers(model.classes)
        try:
            probability = float(text)
        except ValueError:
            probability = np.nan
        if not 0 < probability < 1:
            raise InputError(
                f"--threshold takes a probability between 0 and 1, such as 0.2, not {quote(text)}."
            )
        if is_named and label not in numbers:
            hint = suggest(label, list(map(str, names)))
            raise InputError(f"--threshold names {quote(label)}, which is no class. {hint}")
        if not is_named and len(names) > 2:
            raise InputError(
                f"The model has {len(names)} classes. Name one, as in --threshold LABEL={text}."
            )
        return cls(
            numbers[label] if is_named else positive_class(names, model.class_counts), probability
        )

    def predict(self, model: NetworkModel, columns: dict[str, Any]) -> np.ndarray:
        probabilities = np.array([columns[f"probability_{label}"] for label in model.classes])
        own = probabilities[self.number]
        probabilities[self.number] = np.where(own >= self.probability, np.inf, -np.inf)
        return model.classes[probabilities.argmax(axis=0)]

    def shifted(self, model: NetworkModel) -> NetworkModel:
        """Move a linear head of two classes so that its decision value is 0 at the threshold."""
        head = model.head
        assert isinstance(head, LinearHead)
        share = (self.probability - head.smoothing / 2) / (1 - head.smoothing)
        odds = scipy.special.logit(np.clip(share, 1e-15, 1 - 1e-15)) * (2 * self.number - 1)
        return replace(model, head=replace(head, intercept=head.intercept - odds / head.confidence))


@dataclass(frozen=True)
class Extras:
    """The optional columns that are asked for beside a network's predictions."""

    explain: bool
    contributions: bool
    comparables: int | None
    coverage: float | None
    threshold: str | float | None

    def check(self, model: Any, url: str) -> None:
        """Refuse an extra that this kind of model cannot give."""
        needs = (
            ("--explain", self.explain, NetworkModel, "classifier to explain"),
            ("--contributions", self.contributions, SupervisedModel, "classifier or regressor"),
            ("--comparables", self.comparables is not None, SupervisedModel, "labelled rows"),
            ("--coverage", self.coverage is not None, RegressionModel, "regressor"),
            (
                "--threshold",
                self.threshold is not None,
                NetworkModel,
                "classifier with probabilities",
            ),
        )
        for flag, is_asked, kind, what in needs:
            if is_asked and not isinstance(model, kind):
                other = ""
                if flag == "--explain" and isinstance(model, RegressionModel):
                    other = ", or use --contributions and --comparables"
                raise InputError(f"The model in {url} has no {what}. Drop {flag}{other}.")
        if self.comparables is not None:
            comparables.check_count(model, self.comparables)
        if self.threshold is not None:
            self._check_threshold(Threshold.parse(self.threshold, model), model)

    def _check_threshold(self, threshold: Threshold, model: NetworkModel) -> None:
        is_shiftable = len(model.classes) == 2 and isinstance(model.head, LinearHead)
        if (self.explain or self.contributions) and not is_shiftable:
            raise InputError(
                "Only a linear head of two classes can explain a prediction at a threshold. Drop "
                "--threshold, or --explain and --contributions."
            )
        progress.notify(
            f"The prediction is {quote(model.classes[threshold.number])} wherever its probability "
            f"is at least {threshold.probability:g}."
        )

    def columns(self, model: Any, rows: Table) -> dict[str, Any]:
        """Return any model's columns, with the extras if it is a network."""
        if not isinstance(model, SupervisedModel):
            return model.columns(rows)
        values = rows.read().values
        if isinstance(model, RegressionModel) and self.coverage:
            columns = model.columns(rows, self.coverage)
        else:
            columns = model.columns(rows)
        if self.threshold is not None and isinstance(model, NetworkModel):
            threshold = Threshold.parse(self.threshold, model)
            columns["prediction"] = threshold.predict(model, columns)
            if self.explain or self.contributions:
                model = threshold.shifted(model)
        if self.explain and isinstance(model, NetworkModel):
            columns |= model.explanation_columns(rows)
        if self.contributions:
            parts = Contributions.of(model, rows)(values)
            if isinstance(model, NetworkModel):
                columns.setdefault("decision", parts.sum(axis=1))
            names = [*(f"contribution_{column.name}" for column in model.schema.inputs), "base"]
            columns |= dict(zip(names, parts.T, strict=True))
        if self.comparables:
            search = comparables.Search.of(model, rows, self.comparables)
            columns |= comparables.as_columns(model, search(values))
        return columns
