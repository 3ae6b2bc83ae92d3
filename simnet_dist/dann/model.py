"""A fitted DANN."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from simnet_dist.dann.linear import LINEAR
from simnet_dist.dann.network import Network
from simnet_dist.dann.options import DannOptions
from simnet_dist.dann.training_data import Inputs
from simnet_dist.dann.trials import Sweep
from simnet_dist.distance.metric import Metric
from simnet_dist.linear.sweep import LinearSVM
from simnet_dist.method.model import Model
from simnet_dist.table.levels import without_unused_levels
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table

_CELLS_AT_ONCE = 2**20
_SAME_PARAMETERS = {  # in a run's options and in the estimator
    *("training", "sampling", "penalty", "learning_rate", "patience", "validation_fraction"),
    *("solver", "dpca_components", "dpca_pairs"),
}


@dataclass(frozen=True, eq=False)
class Embedding:
    """The map from encoded rows to points. Tasks get this, without the schema."""

    inputs: Inputs
    network: Network
    svm: LinearSVM | None

    def embed(self, values: np.ndarray) -> np.ndarray:
        return self.embed_by([self.network], values)[0]

    def embed_by(self, networks: list[Network], values: np.ndarray) -> list[np.ndarray]:
        """Embed rows by several networks, which share the costly preparation of the inputs."""
        outputs = [np.empty((len(values), network.second.shape[1])) for network in networks]
        step = max(1, _CELLS_AT_ONCE // max(self.network.first.shape))
        for start in range(0, len(values), step):
            features = self.inputs.transform(values[start : start + step])
            for points, network in zip(outputs, networks, strict=True):
                points[start : start + step] = network.forward(features)
        return outputs

    def embed_rows(self, rows: Rows) -> np.ndarray:
        return self.embed(rows.values)


@dataclass(frozen=True, eq=False)
class DannModel(Model):
    estimators = ("DANN",)

    schema: Schema
    embedding: Embedding
    labels: np.ndarray | None  # the user's label for each class code
    n_strips: int
    loss: float
    score: float | None
    trials: list[dict[str, Any]]
    # These are not stored.
    chosen: dict[str, Any] | None = None  # the winning trial's summary
    sweep: Sweep | None = None
    linear: Embedding | None = None  # the linear model on the inputs, if it was asked for
    linear_summary: dict[str, Any] | None = None

    @property
    def n_components(self) -> int:
        return self.embedding.network.second.shape[1]

    @property
    def n_hidden(self) -> int:
        return len(self.embedding.network.bias)

    @property
    def cost(self) -> float | None:
        return self.embedding.svm.cost if self.embedding.svm else None

    def embedding_for(self, rows: Table) -> Embedding:
        """Adapt the embedding to new rows, whose unseen levels a user's function is shown."""
        inputs = self.embedding.inputs
        if inputs.metric and rows.schema is not self.schema:
            inputs = replace(inputs, metric=Metric(self.schema, query_schema=rows.schema))
        return replace(self.embedding, inputs=inputs)

    def predict(self, points: np.ndarray) -> np.ndarray:
        assert self.embedding.svm is not None
        assert self.labels is not None
        return self.labels[self.embedding.svm.predict(points)]

    def columns(self, rows: Table) -> dict[str, Any]:
        points = self.embedding_for(rows).embed(rows.values.read(0, rows.n_rows))
        predictions = {"prediction": self.predict(points)} if self.embedding.svm else {}
        return predictions | as_columns(points)

    def parameters(self, options: DannOptions, seed: int) -> dict[str, Any]:
        """Describe an estimator that tries just the chosen kernel, output size and penalty."""
        assert self.chosen
        kernel = self.chosen["kernel"]
        same = options.model_dump(include=_SAME_PARAMETERS)
        if kernel != LINEAR:
            same["penalty"] = self.chosen["penalty"]
        if self.score is not None and options.measure == "accuracy" and options.sampling == "auto":
            same["sampling"] = "uniform"
        return same | {
            "n_components": self.chosen["n_components"],
            "kernel": "class" if kernel == LINEAR else kernel,
            "n_prototypes": options.prototypes,
            "n_hidden": options.n_hidden,
            "n_restarts": options.restarts_for(kernel),
            "max_strips": options.most_strips,
            "class_weight": options.class_weight,
            "random_state": seed,
        }

    def state(self) -> dict[str, Any]:
        embedding = self.embedding
        needed = embedding.inputs.needed_cells(self.schema.width)
        return {
            "schema_": without_unused_levels(self.schema, needed),
            "n_components_": self.n_components,
            "n_hidden_": self.n_hidden,
            "n_strips_": self.n_strips,
            "loss_": self.loss,
            "score_": self.score,
            "C_": self.cost,
            "trials_": self.trials,
            "inputs": embedding.inputs.state(self.schema),
            "network": embedding.network.state(),
            "svm": embedding.svm and asdict(embedding.svm),
            "labels": self.labels,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        inputs = Inputs.from_state(state["inputs"], state["schema_"])
        svm = state["svm"] and LinearSVM(**state["svm"])
        embedding = Embedding(inputs, Network.from_state(state["network"]), svm)
        keys = "labels", "n_strips_", "loss_", "score_", "trials_"
        return cls(state["schema_"], embedding, *(state[key] for key in keys))


def as_columns(points: np.ndarray) -> dict[str, np.ndarray]:
    """Turn points into the named columns of a result file."""
    columns = np.ascontiguousarray(points.T, np.float32)
    return {f"dann{index}": column for index, column in enumerate(columns)}
