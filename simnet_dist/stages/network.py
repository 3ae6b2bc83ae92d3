"""The `train` stage: fit a similarity network, and score it beside its baselines."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.sources import ComputedDistances, StoredDistances
from simnet_dist.errors import InputError, quote
from simnet_dist.estimators.classifier import SimilarityNetworkClassifier
from simnet_dist.linear.heads import LinearHead
from simnet_dist.network import baselines
from simnet_dist.network.comparison import compare_on_split
from simnet_dist.network.diagnostics import similarity_profile
from simnet_dist.network.evaluation import Classifier, evaluate
from simnet_dist.network.fit import Training, check_row_limit
from simnet_dist.network.labels import Labels, find_labels
from simnet_dist.network.model import EXPLAINED_IN_FILES, NetworkModel
from simnet_dist.network.sample import thinned
from simnet_dist.network.similarity import has_own_function
from simnet_dist.network.work import count_work, remedy
from simnet_dist.options.run import RunConfig
from simnet_dist.rows.sampling import stratified_rows
from simnet_dist.rows.table import Table
from simnet_dist.stages.calibration import Costs
from simnet_dist.stages.cost import Shape, Work
from simnet_dist.stages.growth import Growth
from simnet_dist.stages.stage import Metrics, Stage, StageContext
from simnet_dist.store import files
from simnet_dist.store.matrix import StoredMatrix
from simnet_dist.table.decode import decode
from simnet_dist.table.schema import Schema

_PREDICTIONS = "predictions.parquet"
_PROFILED_ROWS = 3_000
_MOST_CURVES = 12
_MOST_SHOWN_COLUMNS = 20
_MOST_CURVED_CLASSES = 20
_EXPLAINED_ROWS = 3
_ROWS_TO_EXPLAIN_FROM = 40
_MOST_LONE_CLASSES = 100
_SHOWN_OF_A_LINE = ("role", "contribution", "similarity", "agrees", "differs")


def _check(table: Table, config: RunConfig, executor: Executor) -> None:
    """Refuse a target that is not classes, or too many rows for the head."""
    options, held_share = config.network, 0 if config.test else config.holdout
    labels = find_labels(table, executor).weighted(options.class_weight)
    n_classes, n_rows = len(labels.counts), labels.n_rows
    if n_classes > max(_MOST_LONE_CLASSES, n_rows / 2):
        raise InputError(
            f"The target {quote(table.schema.target and table.schema.target.name)} has "
            f"{n_classes:,} different values in {n_rows:,} rows, like an identifier. A classifier "
            "needs several rows of each class: group the values, or choose another target."
        )
    check_row_limit(options.head, int(n_rows * (1 - held_share)))


def train(context: StageContext) -> Metrics:
    """Fit on the learning rows, hand in the model, and score it on the held-out rows.

    Metrics:

    - `target`, `classes`, `learning_rows`, `scored_rows`, and `class_counts` of the learning rows.
    - `accuracy`, `mean_recall`, `mean_balanced_accuracy`, `auc` (None if one class is scored),
      `log_loss` and `confusion` (true classes down, in the order of `classes`).
    - `rows_used`: fewer than `learning_rows` where more had ceased to help a linear head.
    - `baselines`: the same scores for `majority` and `one_hot`.
    - `settings` in use, the `validation` trials that chose them, `passes` of a linear head over
      the rows, and `distances`: whether prototypes were picked on "stored" or "computed" ones.
    - `columns`: the `name`, `importance` and `weight` of each input, the most important first.
    - `curves`: empty unless the model is additive. Each has a `column`, its `type`, its `values`
      and `effects`: for each label, the column's part of the decision value at those values.
    - `similarities`: of plain Gower on the learning rows; see `similarity_profile`.
    - `explanations`: a few scored rows, each with `row`, `label`, `prediction`, `probability`,
      `values`, `decision`, `intercept`, `others` and `prototypes`. Those have `role` ("for" or
      "against"), `row`, `label`, `contribution`, `similarity`, `agrees`, `differs` and `values`.
    - `comparison`, if asked for: `treatment`, `learner` and test `error` for each combination.
    """
    table, options, executor = context.learning, context.config.network, context.executor
    labels = find_labels(table, executor).weighted(options.class_weight)
    check_row_limit(options.head, labels.n_rows)
    stored = _StoredLookup.open(context)
    training = Training(table, labels, context.seed, executor, stored)
    network = training.fit_network(options)
    models = {
        "network": Classifier(network.neurons(context.held_out), network.head),
        "majority": baselines.majority(training),
        "one_hot": baselines.one_hot(training),
    }
    scores = evaluate(models, context.held_out, labels, executor)
    for name in ("network", "one_hot"):
        scores[name]["rows_used"] = getattr(models[name].head, "rows_used", None) or labels.n_rows
    parameters = options.model_dump(exclude={"prototypes", "compare"})
    parameters |= {"n_prototypes": options.prototypes, "random_state": context.seed}
    context.save_model(SimilarityNetworkClassifier(**parameters), network)
    metrics = {
        "target": table.schema.target and table.schema.target.name,
        "classes": labels.names,
        "class_counts": labels.counts,
        "learning_rows": training.n_rows,
        "scored_rows": context.held_out.n_rows,
        **scores.pop("network"),
        "baselines": scores,
        "settings": {"preset": options.preset, "head": options.head, **network.settings},
        "validation": network.validation,
        "passes": getattr(network.head, "passes", None),
        "distances": "stored" if stored and stored.was_used else "computed",
        "columns": _describe_columns(network),
        "curves": _describe_curves(network),
        "similarities": _profile(training),
        "explanations": _explain_some(network, context, labels),
    }
    if options.compare:
        metrics["comparison"] = compare_on_split(
            table, context.held_out, labels, context.seed, executor
        )
    return _as_json(metrics)


class _StoredLookup:
    """Distances among learning rows, from the run's matrix."""

    def __init__(self, context: StageContext, store: StoredMatrix) -> None:
        self._context, self._store = context, store
        self.was_used = False

    @classmethod
    def open(cls, context: StageContext) -> "_StoredLookup | None":
        """None unless the matrix is exact and the learning rows alone gave the same ranges."""
        store = context.stored_matrix()
        is_same = _distance_of(context.table.schema) == _distance_of(context.learning.schema)
        return cls(context, store) if store and store.is_exact and is_same else None

    def __call__(self, places: np.ndarray) -> np.ndarray:
        table, executor = self._context.table, self._context.executor
        rows = self._context.learning.take(places, executor)
        computed = ComputedDistances(Metric(table.schema))
        source = StoredDistances(self._store, None if has_own_function(table.schema) else computed)
        self.was_used = True
        return source.matrix(rows, rows, executor)


def _distance_of(schema: Schema) -> list[Any]:
    """All that a distance depends on. Level counts matter only to Podani's scale."""
    return [
        replace(column, missing_share=0, counts=column.counts if column.scale == "podani" else None)
        for column in schema.inputs
    ]


def _describe_columns(network: NetworkModel) -> list[dict[str, Any]]:
    weights = network.column_weights
    ranked = network.column_importances.sort_values(ascending=False, kind="stable")
    return [{"name": n, "importance": share, "weight": weights[n]} for n, share in ranked.items()]


def _describe_curves(network: NetworkModel) -> list[dict[str, Any]]:
    curves = network.column_curves or {}
    types = {column.name: column.type for column in network.schema.inputs}
    names = [entry["name"] for entry in _describe_columns(network) if entry["name"] in curves]
    return [
        {
            "column": name,
            "type": types[name],
            "values": curves[name].index.tolist(),
            "effects": curves[name].iloc[:, :_MOST_CURVED_CLASSES].to_dict("list"),
        }
        for name in names[:_MOST_CURVES]
    ]


def _profile(training: Training) -> dict[str, Any]:
    assert training.labels is not None
    schema, class_weights = training.table.schema, training.labels.weights
    size = _PROFILED_ROWS // 4 if has_own_function(schema) else _PROFILED_ROWS
    sample = thinned(training.sample, size, stream(training.seed, "profile"))
    unweighted = sample.weights / np.maximum(class_weights, 1e-300)[sample.classes]
    return similarity_profile(Metric(schema), sample.weighted(unweighted), training.executor)


def _explain_some(
    network: NetworkModel, context: StageContext, labels: Labels
) -> list[dict[str, Any]]:
    """Random scored rows: right predictions of different classes, then one mistake."""
    if not isinstance(network.head, LinearHead):
        return []
    held_out, generator = context.held_out, stream(context.seed, "explained")
    assert held_out.schema.target is not None
    per_class = -(-_ROWS_TO_EXPLAIN_FROM // len(labels.names))
    each = np.full(len(held_out.schema.target.levels or ()), per_class)
    picked = generator.permutation(stratified_rows(held_out, each, generator, context.executor))
    rows = labels.classify(held_out.take(np.sort(picked[:_ROWS_TO_EXPLAIN_FROM]), context.executor))
    shown = [entry["name"] for entry in _describe_columns(network)[:_MOST_SHOWN_COLUMNS]]
    cells = decode(held_out.schema, rows.values)[shown].to_dict("records")
    prototypes = network.prototypes[shown].to_dict("records")
    explainer = network.explainer(held_out)
    probabilities = network.head.probabilities(explainer.neurons(rows.values))
    chosen = _varied(rows.classes, probabilities.argmax(axis=1), generator)
    explained = explainer.lines(rows.values[chosen], EXPLAINED_IN_FILES).groupby("row")
    return [
        {
            "row": rows.numbers[row],
            "label": labels.names[rows.classes[row]],
            "prediction": lines["prediction"].iloc[0],
            "probability": probabilities[row].max(),
            "values": cells[row],
            "decision": lines["decision"].iloc[0],
            **lines[lines["neuron"] < 0].set_index("role")["contribution"].to_dict(),
            "prototypes": [
                {
                    **{key: line[key] for key in _SHOWN_OF_A_LINE},
                    "row": network.prototype_indices[line["neuron"]],
                    "label": explainer.prototype_labels[line["neuron"]],
                    "values": prototypes[line["neuron"]],
                }
                for line in lines[lines["neuron"] >= 0].to_dict("records")
            ],
        }
        for row, (_, lines) in zip(chosen, explained, strict=True)
    ]


def _varied(
    classes: np.ndarray, predicted: np.ndarray, generator: np.random.Generator
) -> list[int]:
    order = generator.permutation(len(classes))
    is_right = (classes == predicted)[order]
    right, mistake = order[is_right], order[~is_right][:1]
    repeats = pd.Series(classes[right]).groupby(classes[right]).cumcount().to_numpy()
    right = right[np.argsort(repeats, kind="stable")]
    return [*right[: _EXPLAINED_ROWS - len(mistake)], *mistake]


def _as_json(value: Any) -> Any:
    """With dates as text and pandas' missing values as None."""
    return json.loads(json.dumps(files.plain(value), default=_as_text))


def _as_text(cell: Any) -> str | None:
    return None if pd.isna(cell) else str(cell)


def _work(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    n_rows, options = shape.n_learning(config), config.network
    sizes = n_rows, shape.width, max(shape.n_classes, 2)
    work = count_work(options, *sizes)
    tuning, on_sample, on_all_rows = (
        part.seconds(costs.distance, costs.multiplication)
        for part in (work.tuning, work.on_sample, work.on_all_rows)
    )
    return Work(
        8 + shape.tasks(2 * work.passes),
        shared_seconds=on_all_rows + (work.passes + 4) * n_rows * costs.row_read,
        serial_seconds=tuning / min(shape.workers, 2) + on_sample + 2 * costs.first_call,
        held_bytes=work.peak_bytes,
        disk_bytes=8 * options.count_prototypes(n_rows) * (shape.width + shape.n_classes) * 2,
        remedy=remedy(options, *sizes),
    )


def _extend(growth: Growth) -> Metrics:
    """Only appended rows are scored: the model has learned from the others."""
    updates = growth.folder.updates
    start = updates[0]["first_row"] if updates else growth.first_row
    growth.extend_output(_PREDICTIONS, growth.model_columns(), label="Predicting", start=start)
    return {}


STAGE = Stage(
    train,
    _work,
    lambda config, _: config.network.chosen() | {"seed": config.seed},
    needs=("ingest", "split"),
    check=_check,
    needs_target=True,
    extend=_extend,
    update_outputs=(_PREDICTIONS,),
)
