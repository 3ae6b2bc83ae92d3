"""A fitted layer and a fitted network: what they compute, and how they are stored."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.linear.heads import LinearHead
from simnet_dist.linear.solver import predicted_classes
from simnet_dist.method.model import MANIFEST, OWN_PART, Model, compared_cells, read_manifest
from simnet_dist.network import shapley
from simnet_dist.network.effects import Curve, curve_frames
from simnet_dist.network.forecast import Forecast
from simnet_dist.network.heads import Head, RbfHead
from simnet_dist.network.intervals import Intervals
from simnet_dist.network.options import NetworkOptions
from simnet_dist.network.sample import LabelledRows
from simnet_dist.network.similarity import Mixture, Neurons
from simnet_dist.network.target import ScaledHead, TargetScale
from simnet_dist.store import files
from simnet_dist.store.output import free_name
from simnet_dist.table.encoding import decode
from simnet_dist.table.levels import without_unused_levels
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table
from simnet_dist.table.types import type_of, width_of

_AGREEING_DISTANCE = 0.1  # two cells agree up to this distance
_MOST_NAMED_COLUMNS = 8
_MOST_TEXT_COLUMNS = 100
_EXPLAINED_CELLS_AT_ONCE = 2**20
_RIDGE = 1e-3  # keeps the prototypes' similarity matrix from being singular
_ROLES = {"for": 1, "against": -1}

COMPARABLES = "comparables"  # in a run folder: its network, saved with the learning rows
COVERAGE = 0.9  # of intervals, unless another is asked for
EXPLAINED_IN_FILES = 2  # prototypes for, and as many against
_LAYER_KEYS = (
    *("schema", "prototype_indices", "settings", "validation"),
    *("prototype_values", "prototype_classes", "prototype_ids", "rate"),
)
_EFFECT_KEYS = ("usual_similarities", "importances", "curves")
# The entries of a state that `state_with_rows` gives in full, and `state` in part or not at all.
_ROW_KEYS = (
    *("schema", "prototype_values", "prototype_classes", "prototype_ids"),
    *("curves", "labelled"),
)
_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True, eq=False)
class Explainer:
    """Splits a decision value exactly into an intercept and one contribution per prototype.

    Coefficient times similarity would do so too, but prototypes overlap, so those terms are huge,
    cancel, and are led by the same few for every row. The terms here are those of the same model
    on centred and whitened similarities. Symmetric (Löwdin) whitening removes the overlap while
    changing each prototype's feature least, so the large terms are those of nearby prototypes.
    """

    model: "NetworkModel"
    neurons: Neurons
    head: LinearHead

    def lines(self, values: np.ndarray, top: int | None) -> pd.DataFrame:
        """List each row's prototypes for and against, the rest, and the intercept."""
        n_prototypes = len(self.neurons.prototypes)
        top = min(top or n_prototypes, n_prototypes)
        step = max(_EXPLAINED_CELLS_AT_ONCE // max(n_prototypes, top * values.shape[1]), 1)
        firsts = range(0, len(values), step)
        parts = [self._lines(values[first : first + step], top, first) for first in firsts]
        return pd.concat(parts, ignore_index=True)

    def frame(self, values: np.ndarray, top: int | None) -> pd.DataFrame:
        """Add each prototype's row number, label and values to `lines`."""
        lines = self.lines(values, top)
        neurons = lines.pop("neuron").to_numpy()
        known: dict[str, Any] = {"prototype": self._prototypes.index}
        known |= {name: self.known[name] for name in ("label", "id") if name in self.known}
        taken = [*lines, *known, *self._prototypes]
        clashes = {n: free_name(n, taken) for n in self._prototypes if n in (*lines, *known)}
        cells = self._prototypes.rename(columns=clashes).reset_index(drop=True)
        about = pd.concat([pd.DataFrame(known), cells], axis=1).convert_dtypes()
        shown = about.reindex(neurons).reset_index(drop=True)
        return pd.concat([lines.drop(columns="rank"), shown], axis=1)

    def columns(self, values: np.ndarray, top: int) -> dict[str, pa.Array]:
        """Put each row's `lines` side by side, in columns whose types never vary."""
        lines = self.lines(values, top)
        rest = {role: lines[lines["role"] == role] for role in ("intercept", "others")}
        columns = {"decision": pa.array(rest["others"]["decision"])}
        columns |= {role: pa.array(part["contribution"]) for role, part in rest.items()}
        about = {
            "row": pa.array(self._prototypes.index),
            **{name: pa.array(cells) for name, cells in self.known.items()},
            "values": pa.array(_rows_as_text(self._prototypes, self.model.importances)),
        }
        for role in _ROLES:
            for rank in range(top):
                found = lines[(lines["role"] == role) & (lines["rank"] == rank)]
                found = found.set_index("row").reindex(range(len(values)))
                neurons = pa.array(found["neuron"], pa.int64(), from_pandas=True)
                parts = {name: column.take(neurons) for name, column in about.items()}
                for name in ("contribution", "similarity"):
                    parts[name] = pa.array(found[name], pa.float64(), from_pandas=True)
                for name in ("agrees", "differs"):
                    texts = [", ".join(n) if isinstance(n, list) else None for n in found[name]]
                    parts[name] = pa.array(texts, pa.string())
                columns |= {f"{role}_{rank + 1}_{name}": part for name, part in parts.items()}
        return columns

    @cached_property
    def _prototypes(self) -> pd.DataFrame:
        return self.model.prototypes

    @cached_property
    def known(self) -> dict[str, np.ndarray]:
        """The prototypes' `id` and `label`, where the model has them."""
        ids, classes = self.model.prototype_ids, self.model.prototype_classes
        found = {} if ids is None else {"id": ids}
        return found if classes is None else found | {"label": self.model.classes[classes]}

    @cached_property
    def _roots(self) -> tuple[np.ndarray, np.ndarray]:
        """The square root of the prototypes' own similarity matrix, and its inverse."""
        kernel = self.neurons(self.neurons.prototypes).astype(float)
        sizes, axes = np.linalg.eigh(kernel)
        roots = np.sqrt(np.abs(sizes) + _RIDGE * max(1 - kernel.mean(), 0.01))
        return (axes * roots) @ axes.T, (axes / roots) @ axes.T

    def _lines(self, values: np.ndarray, top: int, first_row: int) -> pd.DataFrame:
        features = self.neurons(values)
        decisions = self.head.decide(features)
        predicted = predicted_classes(decisions)
        coefficients, intercepts = self.head.coefficients, self.head.intercept
        if len(intercepts) == 1:  # the first class's decision value is minus the second's
            coefficients, intercepts, decisions = (
                np.hstack([-part, part]) for part in (coefficients, intercepts, decisions)
            )
        usual = self.model.usual_similarities
        baselines = intercepts + usual @ coefficients
        root, inverse_root = self._roots
        terms = ((features - usual) @ inverse_root) * (root @ coefficients).T[predicted]
        others = terms.sum(axis=1)
        parts = []
        for role, sign in _ROLES.items():
            ranked = np.argsort(-sign * terms, axis=1, kind="stable")[:, :top]
            rows, ranks = np.nonzero(sign * np.take_along_axis(terms, ranked, axis=1) > 0)
            neurons = ranked[rows, ranks]
            others -= np.bincount(rows, terms[rows, neurons], len(values))
            agrees, differs = self._compare(values[rows], neurons)
            found = {"contribution": terms[rows, neurons], "similarity": features[rows, neurons]}
            found |= {"agrees": agrees, "differs": differs, "neuron": neurons, "rank": ranks}
            parts.append(pd.DataFrame({"row": rows, "role": role, **found}))
        for role, amounts in (("others", others), ("intercept", baselines[predicted])):
            rest = {"role": role, "contribution": amounts, "neuron": -1, "rank": 0}
            parts.append(pd.DataFrame({"row": np.arange(len(values)), **rest}))
        lines = pd.concat(parts).sort_values("row", kind="stable")
        rows = lines["row"].to_numpy()
        lines.insert(1, "prediction", self.model.classes[predicted[rows]])
        lines.insert(2, "decision", decisions[rows, predicted[rows]])
        return lines.assign(row=rows + first_row)

    def _compare(self, values: np.ndarray, neurons: np.ndarray) -> tuple[pd.Series, pd.Series]:
        """The columns on which each pair agrees and differs, the weightiest first."""
        distances, weights = self.neurons.metric.parts(values, self.neurons.prototypes[neurons])
        is_close = distances <= _AGREEING_DISTANCE
        return self._names(weights * is_close), self._names(weights * distances * ~is_close)

    def _names(self, strengths: np.ndarray) -> pd.Series:
        order = np.argsort(-strengths, axis=1, kind="stable")[:, :_MOST_NAMED_COLUMNS]
        names = np.array(self._prototypes.columns, dtype=object)[order].tolist()
        counts = (strengths > 0).sum(axis=1)
        return pd.Series([row[:n] for row, n in zip(names, counts, strict=True)], dtype=object)


def _rows_as_text(frame: pd.DataFrame, importances: np.ndarray) -> list[str]:
    """Write each row as one text. Of a wide table, keep the most important columns."""
    kept = np.sort(np.argsort(-importances, kind="stable")[:_MOST_TEXT_COLUMNS])
    frame, more = frame.iloc[:, kept], "; …" if len(kept) < len(importances) else ""
    cells = frame.astype(object).where(frame.notna(), "").to_numpy()
    return ["; ".join(map("{}={}".format, frame.columns, row)) + more for row in cells]


@dataclass(frozen=True, eq=False)
class LayerModel(Model):
    estimators = ("SimilarityLayer",)

    schema: Schema  # with the learned weights and scales
    prototype_indices: np.ndarray
    settings: dict[str, Any]
    validation: list[dict[str, Any]]
    prototype_values: np.ndarray
    prototype_classes: np.ndarray | None  # None if it was saved without its rows
    prototype_ids: np.ndarray | None
    rate: float
    forecast: Forecast | None = field(default=None, kw_only=True)
    mixture: Mixture | None = field(default=None, kw_only=True)

    @property
    def prototypes(self) -> pd.DataFrame:
        frame = decode(self.schema, self.prototype_values)
        return frame.set_axis(pd.Index(self.prototype_indices, name="row"))

    @property
    def column_weights(self) -> pd.Series:
        return pd.Series({column.name: column.weight for column in self.schema.inputs})

    @property
    def metric_schema(self) -> Schema:
        """The schema that gives any `Metric` the network's distances, without being refitted."""
        is_level = self.settings["gaps"] == "level" and self.schema.similarity is None
        columns = [
            replace(column, scale="learned", mismatch=1.0, expected=None)
            for column in self.schema.inputs
            if is_level and type_of(column).is_matched
            if column.scale != "learned" and column.similarity is None
        ]
        return replace(self.schema.with_columns(columns), balance_weights=False)

    def neurons(self, rows: Table | None = None) -> Neurons:
        """Build the similarity layer. A user's function is shown the unseen levels of `rows`."""
        is_level = self.settings["gaps"] == "level"
        query_schema = None if rows is None else rows.schema
        metric_of = partial(Metric, query_schema=query_schema, missing_as_level=is_level)
        components = self.mixture.components(self.schema, metric_of) if self.mixture else ()
        return Neurons(
            metric_of(self.schema),
            self.prototype_values,
            self.rate,
            components,
            forecast=self.forecast,
        )

    def columns(self, rows: Table) -> dict[str, Any]:
        features = self.neurons(rows)(rows.read().values)
        return {f"similaritylayer{number}": cells for number, cells in enumerate(features.T)}

    def state(self) -> dict[str, Any]:
        """Leave out the prototypes' labels, ids and unused values, which no prediction needs."""
        return {key: getattr(self, key) for key in _LAYER_KEYS} | {
            "schema": without_unused_levels(self.schema, self.prototype_values),
            "prototype_values": compared_cells(self.schema, self.prototype_values),
            "prototype_classes": None,
            "prototype_ids": None,
            **({"forecast": asdict(self.forecast)} if self.forecast else {}),
            **({"mixture": asdict(self.mixture)} if self.mixture else {}),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**cls._fields(state))

    @classmethod
    def _fields(cls, state: dict[str, Any]) -> dict[str, Any]:
        mixture = Mixture(**state["mixture"]) if "mixture" in state else None
        return {key: state[key] for key in _LAYER_KEYS} | {"mixture": mixture}


@dataclass(frozen=True, eq=False)
class SupervisedModel(LayerModel):
    head: Head
    usual_similarities: np.ndarray  # the mean for each prototype
    importances: np.ndarray
    curves: list[Curve] | None
    labelled: LabelledRows | None  # None if it was saved without its rows
    saved_backgrounds: tuple[np.ndarray, ...] | None = field(default=None, kw_only=True)

    @property
    def has_rows(self) -> bool:
        return self.prototype_classes is not None

    @property
    def kept_rows(self) -> LabelledRows:
        """The learning rows to explain by."""
        if self.labelled is None:
            raise InputError(
                "This model holds no learning rows, so it has no comparables. Use the run folder "
                "that has its comparables folder, or save the model with comparables=True."
            )
        return self.labelled

    def backgrounds(self) -> tuple[np.ndarray, ...]:
        """Each column's quantiles, from which contributions are measured. They are no real rows."""
        if self.saved_backgrounds and not self.has_rows:
            return self.saved_backgrounds
        rows = Rows.of(None, self.kept_rows.values, self.kept_rows.weights)
        return shapley.backgrounds(self.schema, self.neurons(), rows)

    @property
    def column_importances(self) -> pd.Series:
        return pd.Series(self.importances, self.column_weights.index)

    @property
    def search_schema(self) -> Schema:
        """`metric_schema` for finding comparables, where a skipped value counts as expected."""
        schema, expected = self.metric_schema, self.labelled.expected if self.labelled else {}
        return schema.with_columns(
            replace(c, expected=expected[c.name]) for c in schema.inputs if c.name in expected
        )

    def state(self) -> dict[str, Any]:
        curves = self.curves and [
            (grid, effects)
            if column.weight and not type_of(column).is_text
            else (grid[:0], effects[:0])
            for column, (grid, effects) in zip(self.schema.inputs, self.curves, strict=True)
        ]
        return super().state() | {
            "linear_head" if isinstance(self.head, LinearHead) else "rbf_head": self.head.state(),
            **{key: getattr(self, key) for key in _EFFECT_KEYS},
            "curves": curves,
            "backgrounds": tuple(map(self._without_texts, self.backgrounds())),
        }

    def _without_texts(self, background: np.ndarray) -> np.ndarray:
        """Replace a background's texts by the prototypes', since a text may name a person."""
        saved = background.copy()
        for column, slot in self.schema.input_slots:
            if type_of(column).is_text:
                slots = slice(slot, slot + width_of(column))
                saved[:, slots] = np.resize(self.prototype_values[:, slots], saved[:, slots].shape)
        return compared_cells(self.schema, saved)

    def parameters(self, options: NetworkOptions, seed: int) -> dict[str, Any]:
        same = options.model_dump(exclude={"prototypes", "compare"})
        return same | {"n_prototypes": options.prototypes, "random_state": seed}

    @classmethod
    def locate(cls, run: str, url: str, part: str) -> tuple[str, str]:
        """Prefer the run's copy with the learning rows, unless a retraining has replaced it."""
        whole = files.join(run, COMPARABLES)
        if part == OWN_PART or not files.exists(files.join(whole, MANIFEST)):
            return url, part
        state = read_manifest(url)["parts"][part]["state"]
        other = read_manifest(whole)["parts"].get(OWN_PART, {}).get("state", {})
        is_same = all(other.get(key) == state[key] for key in state.keys() - set(_ROW_KEYS))
        return (whole, OWN_PART) if is_same else (url, part)

    def state_with_rows(self) -> dict[str, Any]:
        whole = {key: getattr(self, key) for key in _ROW_KEYS}
        return self.state() | whole | {"labelled": self.labelled and dict(vars(self.labelled))}

    @classmethod
    def _fields(cls, state: dict[str, Any]) -> dict[str, Any]:
        linear = state.get("linear_head")
        return super()._fields(state) | {
            **{key: state[key] for key in _EFFECT_KEYS},
            "head": LinearHead.from_state(linear) if linear else RbfHead(**state["rbf_head"]),
            "labelled": state["labelled"] and LabelledRows(**state["labelled"]),
            "saved_backgrounds": state["backgrounds"],
            "forecast": Forecast(**state["forecast"]) if "forecast" in state else None,
        }


@dataclass(frozen=True, eq=False)
class NetworkModel(SupervisedModel):
    estimators = ("SimilarityNetworkClassifier",)

    classes: np.ndarray
    class_counts: np.ndarray | None  # of the learning rows; None if they are not known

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
        probabilities = self.head.predict(self.neurons(rows)(rows.read().values))
        names = (f"probability_{label}" for label in self.classes)
        prediction = self.classes[probabilities.argmax(axis=1)]
        return {"prediction": prediction, **dict(zip(names, probabilities.T, strict=True))}

    def explanation_columns(self, rows: Table) -> dict[str, Any]:
        return self.explainer(rows).columns(rows.read().values, EXPLAINED_IN_FILES)

    def state(self) -> dict[str, Any]:
        return super().state() | {"classes": self.classes, "class_counts": self.class_counts}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**{key: state[key] for key in ("classes", "class_counts")}, **cls._fields(state))


@dataclass(frozen=True, eq=False)
class RegressionModel(SupervisedModel):
    estimators = ("SimilarityNetworkRegressor",)

    head: LinearHead  # its decisions are on the scale
    scale: TargetScale
    calibration: Intervals

    @property
    def scaled_head(self) -> ScaledHead:
        return ScaledHead(self.head.coefficients, self.head.intercept, scale=self.scale)

    def predictor(self, rows: Table) -> "Predictor":
        return Predictor(self.neurons(rows), self.scaled_head, self.calibration)

    def columns(self, rows: Table, coverage: float = COVERAGE) -> dict[str, Any]:
        found = self.predictor(rows).with_intervals(rows.read().values, coverage)
        return dict(zip(("prediction", "lower", "upper"), found.T, strict=True))

    def parameters(self, options: NetworkOptions, seed: int) -> dict[str, Any]:
        parameters = super().parameters(options, seed)
        del parameters["head"], parameters["class_weight"]
        return parameters

    def state(self) -> dict[str, Any]:
        own = {"scale": asdict(self.scale), "calibration": asdict(self.calibration)}
        return super().state() | own

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(
            scale=TargetScale(**state["scale"]),
            calibration=Intervals.from_state(state["calibration"]),
            **cls._fields(state),
        )


@dataclass(frozen=True, eq=False)
class Predictor:
    """The part of a regression that tasks need."""

    neurons: Neurons
    head: ScaledHead
    calibration: Intervals

    def with_intervals(self, values: np.ndarray, coverage: float) -> np.ndarray:
        """Compute each row's prediction, and the low and high end of its interval."""
        n_parts = len(values) * len(self.neurons.prototypes) // _CELLS_AT_ONCE + 1
        return np.vstack([self._bounds(part, coverage) for part in np.array_split(values, n_parts)])

    def _bounds(self, values: np.ndarray, coverage: float) -> np.ndarray:
        features, scale = self.neurons(values), self.head.scale
        decisions = self.head.decide(features)
        widths = self.calibration.half_widths(values, features, coverage)[:, None]
        means = scale.restore(decisions)
        low, high = scale.invert(np.array([decisions - widths, decisions + widths]))
        # A skewed target's mean can lie beyond a narrow interval around its median.
        return np.hstack([means, np.minimum(low, means), np.maximum(high, means)])
