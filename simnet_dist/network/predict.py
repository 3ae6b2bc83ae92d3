"""The columns that `simnet predict` can add to a network's predictions."""

from dataclasses import dataclass
from typing import Any

from simnet_dist.errors import InputError
from simnet_dist.network import comparables
from simnet_dist.network.contributions import Contributions
from simnet_dist.network.model import NetworkModel, RegressionModel, SupervisedModel
from simnet_dist.table.table import Table


@dataclass(frozen=True)
class Extras:
    """The optional columns that are asked for beside a network's predictions."""

    explain: bool
    contributions: bool
    comparables: int | None
    coverage: float | None

    def check(self, model: Any, url: str) -> None:
        """Refuse an extra that this kind of model cannot give."""
        needs = (
            ("--explain", self.explain, NetworkModel, "classifier to explain"),
            ("--contributions", self.contributions, SupervisedModel, "classifier or regressor"),
            ("--comparables", self.comparables is not None, SupervisedModel, "labelled rows"),
            ("--coverage", self.coverage is not None, RegressionModel, "regressor"),
        )
        for flag, is_asked, kind, what in needs:
            if is_asked and not isinstance(model, kind):
                other = ""
                if flag == "--explain" and isinstance(model, RegressionModel):
                    other = ", or use --contributions and --comparables"
                raise InputError(f"The model in {url} has no {what}. Drop {flag}{other}.")
        if self.comparables is not None:
            comparables.check_count(model, self.comparables)

    def columns(self, model: Any, rows: Table) -> dict[str, Any]:
        """Return any model's columns, with the extras if it is a network."""
        if not isinstance(model, SupervisedModel):
            return model.columns(rows)
        values = rows.read().values
        if isinstance(model, RegressionModel) and self.coverage:
            columns = model.columns(rows, self.coverage)
        else:
            columns = model.columns(rows)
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
