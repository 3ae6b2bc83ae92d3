"""The `train` stage: fit a similarity network, and score it beside its baselines."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError, quote
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.loading import load_model
from simnet_dist.method.model import load_part
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import RowResults
from simnet_dist.method.revision import Revision
from simnet_dist.method.run_folder import FIRST
from simnet_dist.method.stage import REPLACED, Metrics, Stage, StageContext, grown_schema_url
from simnet_dist.network import explaining
from simnet_dist.network.comparison import compare_on_split
from simnet_dist.network.fit import (
    Training,
    checked_labels,
    remedy,
    training_bytes,
    training_seconds,
)
from simnet_dist.network.giveaways import warn_of_giveaways, without_columns
from simnet_dist.network.model import COMPARABLES, NetworkModel, RegressionModel
from simnet_dist.network.options import NetworkOptions
from simnet_dist.network.removal import remaining_examples, without_removed
from simnet_dist.network.sample import count_kept, thinned
from simnet_dist.network.scores import (
    Classifier,
    evaluate,
    evaluate_numbers,
    fit_one_hot,
    majority,
    mean,
)
from simnet_dist.network.similarity import has_own_function, similarity_profile
from simnet_dist.network.target import Labels, find_amounts, find_labels
from simnet_dist.store import files, output
from simnet_dist.store.arrays import RowArray, StoredArray
from simnet_dist.table.sampling import sample_values
from simnet_dist.table.schema_file import to_toml
from simnet_dist.table.table import Table

_PREDICTIONS = "predictions.parquet"
_PROFILED_ROWS = 3_000
_IMITATED_ROWS = 8_000
_MOST_LONE_CLASSES = 100
_METRIC = "metric.toml"
_HEADLINES = "rmse", "accuracy", "auc"
_OF_SCORED_ROWS = ("worked_rows", "explanations")  # a model that has learned those would know them


def _find_target(table: Table, config: RunOptions, executor: Executor, share: float = 1) -> Labels:
    """Read the target as classes or numbers. `share` of the rows will be learned from."""
    assert table.schema.target is not None
    find = find_amounts if table.schema.target.levels is None else find_labels
    return checked_labels(find(table, executor), config.section(NetworkOptions), share)


def _check(table: Table, config: RunOptions, executor: Executor) -> None:
    """Refuse a target that cannot be learned, or settings that do not suit it."""
    labels = _find_target(table, config, executor, 1 if config.test else 1 - config.holdout)
    n_classes, n_rows = len(labels.counts), labels.n_rows
    if n_classes > max(_MOST_LONE_CLASSES, n_rows / 2):
        raise InputError(
            f"The target {quote(table.schema.target and table.schema.target.name)} has "
            f"{n_classes:,} different values in {n_rows:,} rows, like an identifier. A classifier "
            "needs several rows of each class: group the values, or choose another target."
        )


def fit_network(context: StageContext, table: Table) -> Any:
    """Fit the run's network on these rows."""
    labels = _find_target(table, context.config, context.executor)
    training = Training(table, labels, context.seed, context.executor, context.split)
    return training.fit(context.config.section(NetworkOptions))


def train(context: StageContext) -> Metrics:
    """Fit on the learning rows, save the model and its metric, and score the held-out rows.

    Metrics, beside those of `_classifier_metrics` or `evaluate_numbers`, and of `explaining`:

    - `task` ("classification" or "regression"), `target`, `learning_rows` and `scored_rows`.
    - `rows_used`: fewer than `learning_rows` where more had ceased to help a linear head.
    - `settings` in use, the `validation` trials that chose them, and the `passes` of a linear
      head over the rows. Where the latest rows were held out, those are of a second fit on all.
    - `giveaway`: None, or the `columns` that alone nearly give the target away, and the `rmse`, or
      `accuracy` and `auc`, of a network `without` them. That is None if no other column is left.
    """
    table, executor = context.learning, context.executor
    options = context.config.section(NetworkOptions)
    labels = _find_target(table, context.config, executor)
    training = Training(table, labels, context.seed, executor, context.split)
    network, one_hot = training.fit(options), fit_one_hot(training)
    if isinstance(network, RegressionModel):
        baselines, held_out = {"mean": mean(training), "one_hot": one_hot}, context.held_out
        scores = evaluate_numbers(network.predictor(held_out), baselines, held_out, executor)
    else:
        assert isinstance(network, NetworkModel)
        scores = _classifier_metrics(network, one_hot, training, context)
    for found, model in ((scores, network), (scores["baselines"]["one_hot"], one_hot)):
        found["rows_used"] = getattr(model.head, "rows_used", None) or labels.n_rows
    is_regression = isinstance(network, RegressionModel)
    described = explaining.describe(network, context)
    if context.refits:
        network = fit_network(context, context.table)
        worked = {key: described[key] for key in described.keys() & _OF_SCORED_ROWS}
        described = explaining.describe(network, context) | worked
    context.save_model(network, options)
    parameters = network.parameters(options, context.seed)
    network.save(context.url(COMPARABLES), parameters, state=network.state_with_rows())
    files.write_bytes(context.url(_METRIC), to_toml(network.metric_schema).encode())
    head = "ridge" if is_regression else options.head
    metrics = {
        "task": "regression" if is_regression else "classification",
        "target": table.schema.target and table.schema.target.name,
        "learning_rows": training.n_rows,
        "scored_rows": context.held_out.n_rows,
        **scores,
        "settings": {"preset": options.preset, "head": head, **network.settings},
        "validation": network.validation,
        "passes": getattr(network.head, "passes", None),
        **described,
        "giveaway": _giveaway(training, options, context),
    }
    return _as_json(metrics)


def _giveaway(training: Training, options: NetworkOptions, context: StageContext) -> Metrics | None:
    if not (names := training.giveaways()):
        return None
    warn_of_giveaways(names)
    schema, held_out = without_columns(training.table.schema, names), context.held_out
    if schema.similarity is not None or not any(column.weight for column in schema.inputs):
        return {"columns": names, "without": None}
    network = replace(training, table=training.table.with_schema(schema)).fit(options)
    if isinstance(network, RegressionModel):
        scores = evaluate_numbers(network.predictor(held_out), {}, held_out, context.executor)
    else:
        assert training.labels is not None
        model = Classifier(network.neurons(held_out), network.head)
        scores = evaluate({"it": model}, held_out, training.labels, context.executor)["it"]
    return {"columns": names, "without": {k: scores[k] for k in _HEADLINES if k in scores}}


def _classifier_metrics(
    network: NetworkModel, one_hot: Classifier, training: Training, context: StageContext
) -> Metrics:
    """Score a classifier.

    - `classes`, and `class_counts` of the learning rows.
    - The scores of `evaluate`, and as `baselines` those of `majority` and `one_hot`.
    - `similarities`: of plain Gower on the learning rows; see `similarity_profile`.
    - `comparison`, if asked for: `treatment`, `learner` and test `error` for each combination.
    """
    labels, held_out, executor = training.labels, context.held_out, context.executor
    assert labels is not None
    models = {
        "network": Classifier(network.neurons(held_out), network.head),
        "majority": majority(training),
        "one_hot": one_hot,
    }
    scores = evaluate(models, held_out, labels, executor)
    metrics = {
        "classes": labels.names,
        "class_counts": labels.counts,
        **scores.pop("network"),
        "baselines": scores,
        "similarities": _similarity_profile(training),
    }
    if context.config.section(NetworkOptions).compare:
        given = training.table, held_out, labels, context.seed, executor
        metrics["comparison"] = compare_on_split(*given)
    return metrics


def _similarity_profile(training: Training) -> dict[str, Any]:
    assert training.labels is not None
    schema, class_weights = training.table.schema, training.labels.weights
    size = _PROFILED_ROWS // 4 if has_own_function(schema) else _PROFILED_ROWS
    sample = thinned(training.sample, size, stream(training.seed, "profile"))
    unweighted = sample.weights / np.maximum(class_weights, 1e-300)[sample.classes]
    return similarity_profile(Metric(schema), sample.weighted(unweighted), training.executor)


def _as_json(value: Any) -> Any:
    """Convert to JSON values, with dates as text and pandas' missing values as None."""
    return json.loads(json.dumps(files.plain(value), default=_as_text))


def _as_text(cell: Any) -> str | None:
    return None if pd.isna(cell) else str(cell)


def _work(shape: Shape, config: RunOptions) -> Work:
    n_rows, options = shape.n_learning(config), config.section(NetworkOptions)
    sizes = n_rows, shape.width, max(shape.n_classes, 1)
    return Work(
        8 + shape.tasks(10),
        seconds=shape.n_fits(config) * training_seconds(options, *sizes),
        held_bytes=training_bytes(options, *sizes),
        disk_bytes=_stored_bytes(options.count_prototypes(n_rows), *sizes, shape.row_bytes),
        remedy=remedy(options, *sizes),
    )


def _stored_bytes(
    n_prototypes: int, n_rows: int, width: int, classes: int, row_bytes: float
) -> float:
    """Estimate the disk for the comparables, and for each copy of the model and metrics."""
    rows = row_bytes * (count_kept(n_rows, width) + 3 * min(n_prototypes, n_rows))
    shapes_and_confusions = 1000 * min(width, 24) * min(classes + 1, 20) + 48 * classes**2
    return rows + 3 * 8 * n_prototypes * classes + 2 * shapes_and_confusions


def _extend(context: StageContext) -> Metrics:
    """Predict only the appended rows: the model has learned from the others."""
    is_revised = files.exists(context.url("work", FIRST, REPLACED))  # changed rows are listed too
    start = 0 if is_revised else context.folder.n_fitted or context.first_row
    context.write_rows(_PREDICTIONS, context.model.columns, label="Predicting", start=start)
    return {}


def _revise(context: StageContext) -> Metrics:
    """Predict the rows that were appended or changed since the fit, without the removed ones."""
    assert context.revision
    assert context.staging
    metrics = _forget(context, context.revision) if context.revision.n_removed else {}
    table, schema_url = context.table, grown_schema_url(context.staging)
    results = RowResults.of(context.model.columns, table, schema_url, context.executor)
    replaced = StoredArray.open(context.staging.path("work", FIRST, REPLACED))
    task = partial(_predict_unlearned, results, replaced)
    context.write_output(_PREDICTIONS, task, table.n_rows, label="Predicting")
    return metrics


def _predict_unlearned(results: RowResults, replaced: RowArray, start: int, stop: int) -> pa.Table:
    marks = replaced.read(start, stop)
    rows = start + np.flatnonzero(np.append(marks, np.ones(stop - start - len(marks))))
    computed = rows if len(rows) else np.array([start])  # one row gives the columns their types
    return output.to_arrow(results.at(computed))[: len(rows)]


def _forget(context: StageContext, revision: Revision) -> Metrics:
    """Stage the model and its comparables without the removed rows; return the changed metrics."""
    table, executor, before = context.table, context.executor, context.metrics
    moved = partial(revision.moved, executor=executor)
    sample = sample_values(table.values, _IMITATED_ROWS, "stand-ins", executor)
    network = without_removed(load_model(context.folder.url, "network", trust=True), moved, sample)
    revision.held.extend([network.prototype_values, network.kept_rows.values])
    context.replace_model(network)
    parameters = load_part(context.url("model"), "network")["params"]
    network.save(context.output_url(COMPARABLES), parameters, state=network.state_with_rows())
    metrics = {"shapes": explaining.describe_shapes(network, table, context.seed)}
    if isinstance(network, NetworkModel):
        names = [column["name"] for column in before["columns"]]
        metrics["curves"] = explaining.describe_curves(network, names)
    is_own = not context.planned["split"].get("test")  # a test table's rows cannot be followed
    for key, others in (("worked_rows", "comparables"), ("explanations", "prototypes")):
        metrics[key] = remaining_examples(before.get(key, []) if is_own else [], moved, others)
    return _as_json(metrics)


STAGE = Stage(
    train,
    _work,
    lambda config, _: config.deciding(NetworkOptions, "seed"),
    outputs=(_METRIC, COMPARABLES),
    version=2,
    needs=("ingest", "split"),
    check=_check,
    needs_target=True,
    extend=_extend,
    revise=_revise,
    update_outputs=(_PREDICTIONS,),
)
