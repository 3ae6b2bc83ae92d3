"""From a table and options to a fitted layer or network."""

from typing import Any

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError
from simnet_dist.network.amounts import Amounts
from simnet_dist.network.labels import Labels, find_labels
from simnet_dist.network.model import LayerModel, SupervisedModel
from simnet_dist.network.regression import fit_regression
from simnet_dist.network.training import Training
from simnet_dist.network.work import warn_if_long
from simnet_dist.options.network import NetworkOptions
from simnet_dist.rows.table import Table

_MOST_RBF_ROWS = 20_000


def fit(
    table: Table,
    options: NetworkOptions,
    executor: Executor,
    *,
    seed: int,
    labels: Labels | None = None,
) -> SupervisedModel:
    """`labels` are those of the table's target, if they have been counted."""
    labels = suited(labels or find_labels(table, executor), options)
    warn_if_long(options, labels.n_rows, table.schema.width, len(labels.names))
    return fit_model(Training(table, labels, seed, executor), options)


def fit_model(training: Training, options: NetworkOptions) -> SupervisedModel:
    if isinstance(training.labels, Amounts):
        return fit_regression(training, options.resolved())
    return training.fit_network(options.resolved())


def fit_layer(
    table: Table,
    options: NetworkOptions,
    executor: Executor,
    *,
    seed: int,
    labels: Labels | None = None,
) -> LayerModel:
    """Without `labels`, all rows count as one class."""
    return Training(table, labels, seed, executor).fit_layer(options.resolved())[0]


def suited(labels: Labels, options: NetworkOptions, learning_share: float = 1.0) -> Labels:
    """With the options' class weights. Refuses options that do not suit the target."""
    is_for_classes = {
        "head": options.head != "logistic",
        "class_weight": options.class_weight is not None,
        "compare": options.compare,
        "selector": options.selector in ("per_class", "glvq"),
    }
    chosen = [name for name, is_chosen in is_for_classes.items() if is_chosen]
    if isinstance(labels, Amounts) and chosen:
        raise InputError(
            f"The setting {chosen[0]}={getattr(options, chosen[0])!r} is for classes, and the "
            "target holds numbers. Leave it out or, if they are classes, declare the target "
            "categorical."
        )
    check_row_limit(options.head, int(labels.n_rows * learning_share))
    return labels.weighted(options.class_weight)


def check_row_limit(head: Any, n_rows: int) -> None:
    if head == "rbf_svm" and n_rows > _MOST_RBF_ROWS:
        raise InputError(
            f"The RBF SVM takes at most {_MOST_RBF_ROWS:,} learning rows, because its cost grows "
            f"with their square; there are {n_rows:,}. Use the head 'linear_svm' or 'logistic'."
        )
