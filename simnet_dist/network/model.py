"""A fitted layer and a fitted network: what they compute, and how they are stored."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.linear.heads import LinearHead
from simnet_dist.network.effects import Curve, curve_frames
from simnet_dist.network.explanations import Explainer
from simnet_dist.network.other_heads import RbfHead
from simnet_dist.network.readout import Head
from simnet_dist.network.similarity import Neurons
from simnet_dist.rows.table import Table
from simnet_dist.table.decode import decode
from simnet_dist.table.schema import Schema

EXPLAINED_IN_FILES = 2  # prototypes for, and as many against
_LAYER_KEYS = (
    *("schema", "prototype_indices", "settings", "validation"),
    *("prototype_values", "prototype_classes", "prototype_ids", "rate"),
)


@dataclass(frozen=True, eq=False)
class LayerModel:
    schema: Schema  # with the learned weights and ranks
    prototype_indices: np.ndarray
    settings: dict[str, Any]
    validation: list[dict[str, Any]]
    prototype_values: np.ndarray
    prototype_classes: np.ndarray
    prototype_ids: np.ndarray | None
    rate: float

    @property
    def prototypes(self) -> pd.DataFrame:
        frame = decode(self.schema, self.prototype_values)
        return frame.set_axis(pd.Index(self.prototype_indices, name="row"))

    @property
    def column_weights(self) -> pd.Series:
        return pd.Series({column.name: column.weight for column in self.schema.inputs})

    def neurons(self, rows: Table) -> Neurons:
        """For these `rows`, whose unseen labels a user's function has to be shown."""
        is_level = self.settings["gaps"] == "level"
        metric = Metric(self.schema, rows.schema, missing_as_level=is_level)
        return Neurons(metric, self.prototype_values, self.rate)

    def columns(self, rows: Table) -> dict[str, Any]:
        features = self.neurons(rows)(rows.read().values)
        return {f"similaritylayer{number}": cells for number, cells in enumerate(features.T)}

    def state(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _LAYER_KEYS}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(*(state[key] for key in _LAYER_KEYS))


@dataclass(frozen=True, eq=False)
class NetworkModel(LayerModel):
    classes: np.ndarray
    head: Head
    usual_similarities: np.ndarray  # the mean for each prototype
    importances: np.ndarray
    curves: list[Curve] | None

    @property
    def column_importances(self) -> pd.Series:
        return pd.Series(self.importances, self.column_weights.index)

    @property
    def column_curves(self) -> dict[str, pd.DataFrame] | None:
        return None if self.curves is None else curve_frames(self.schema, self.curves, self.classes)

    def explainer(self, rows: Table) -> Explainer:
        if not isinstance(self.head, LinearHead):
            raise InputError(
                "Only a linear head's decision splits by prototype. To get explanations, train "
                "with the head 'logistic', 'lda' or 'linear_svm'."
            )
        return Explainer(self, self.neurons(rows), self.head)

    def columns(self, rows: Table) -> dict[str, Any]:
        probabilities = self.head.probabilities(self.neurons(rows)(rows.read().values))
        names = (f"probability_{label}" for label in self.classes)
        prediction = self.classes[probabilities.argmax(axis=1)]
        return {"prediction": prediction, **dict(zip(names, probabilities.T, strict=True))}

    def explanation_columns(self, rows: Table) -> dict[str, Any]:
        return self.explainer(rows).columns(rows.read().values, EXPLAINED_IN_FILES)

    def state(self) -> dict[str, Any]:
        return super().state() | {
            "classes": self.classes,
            "linear_head" if isinstance(self.head, LinearHead) else "rbf_head": self.head.state(),
            "usual_similarities": self.usual_similarities,
            "importances": self.importances,
            "curves": self.curves,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        linear = state.get("linear_head")
        head = LinearHead(**linear) if linear else RbfHead(**state["rbf_head"])
        keys = (*_LAYER_KEYS, "classes", "usual_similarities", "importances", "curves")
        return cls(head=head, **{key: state[key] for key in keys})
