"""Linear models: the baseline that an embedding has to reach, and the SVM's sweep of C."""

from dataclasses import replace
from functools import partial

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.dann.network import Network
from simnet_dist.dann.options import SweepOptions
from simnet_dist.dann.training_data import TrainingData
from simnet_dist.dann.trials import Setting, Trial, load_sample, svm_rows, svm_score
from simnet_dist.errors import InputError
from simnet_dist.linear.sweep import (
    COSTS,
    LinearSVM,
    choose_svm,
    fit_svms,
    positive_classes,
    reweighted,
    solve_paths,
)
from simnet_dist.table.table import Rows, Table

LINEAR = "linear"
_MOST_CELLS, _FEWEST_ROWS = 2**23, 1024
_TOLERANCE = 0.005  # of the accuracy, or of the target's variance
_STANDARD_ERRORS = 2
_SIDE_SPREAD = 0.1  # of a second output that is only there to be plotted against


def linear_trial(data: TrainingData, like: Trial | None = None) -> Trial:
    """Fit an SVM or ridge regression, as a network whose outputs are its decision values.

    C is that of `like`, or else the one with the least validation loss: on a few hundred rows,
    accuracy is too noisy to choose by.
    """
    (validation, targets), (pool, _) = load_sample(data, 0), load_sample(data, 1)
    n_rows = max(_FEWEST_ROWS, _MOST_CELLS // pool.values.shape[1])
    pool = pool[: min(n_rows, svm_rows(data.n_classes))]
    paths = _coefficient_paths(data, pool)
    classes = np.unique(pool.classes) if data.n_classes else None
    losses = [_loss(path, reweighted(validation, data.class_weight), classes) for path in paths]
    ridges = [0.5 / cost for cost in COSTS]
    best = ridges.index(like.penalty) if like and like.penalty else int(np.argmin(losses))
    # Decision values of ±1 become the "class" kernel's distances.
    factor = 1 if classes is None else 0.5**0.5 if len(classes) == 2 else 0.5
    weights = _with_second_output(paths[best][:-1] * factor, pool.values)
    network = Network.linear(weights).centred(pool.values)
    outputs = network.forward(validation.values) / data.kernel.unit**0.5
    trial = Trial(
        Setting(LINEAR, weights.shape[1], weights.shape[1], 0),
        loss=targets.loss(outputs) / (targets.loss(0 * outputs) or 1.0),
        network=network,
        penalty=ridges[best],
    )
    if classes is None:
        return trial
    readout = np.eye(weights.shape[1], paths.shape[2]) / factor
    svm = LinearSVM(
        np.vstack([readout, paths[best][-1] + network.centre @ readout]), classes, COSTS[best]
    )
    score = svm_score(data, LinearSVM(paths[best], classes, svm.cost), validation)
    return replace(trial, svm=svm, scores_by_cost=[score])


def is_as_good_as_linear(data: TrainingData, trial: Trial, linear: Trial) -> bool:
    """Tell whether the trial is within tolerance of the linear model, allowing for luck.

    The best of many trials overfits its validation rows, so standard errors come off its gain.
    """
    validation, pool = load_sample(data, 0)[0], load_sample(data, 1)[0]
    gains = _errors(linear, pool, validation) - _errors(trial, pool, validation)
    weights = reweighted(validation, data.class_weight).weights
    shares = weights / weights.sum()
    gain = shares @ gains
    return bool(gain - _STANDARD_ERRORS * np.linalg.norm(shares * (gains - gain)) >= -_TOLERANCE)


def sweep_svms(
    rows: Rows, validation: Rows, options: SweepOptions, executor: Executor
) -> tuple[LinearSVM, dict[float, float]]:
    """Fit an SVM for each C, with a task for each class. Return the best, and every C's score."""
    classes = np.unique(rows.classes)
    if len(classes) < 2:
        raise InputError("y has only one class. An SVM needs rows of at least two.")
    table = Table.of(reweighted(rows, options.class_weight)).shared(executor)
    found = executor.map(partial(_solve_class, table, options), positive_classes(classes).tolist())
    paths = zip(np.concatenate(list(found), axis=-1), options.C, strict=True)
    best, scores = choose_svm([LinearSVM(path, classes, cost) for path, cost in paths], validation)
    return best, dict(zip(options.C, scores, strict=True))


def _solve_class(table: Table, options: SweepOptions, label: int) -> np.ndarray:
    return solve_paths(table.read(), [label], options.C, options.solver)


def least_squares(rows: Rows) -> np.ndarray:
    """Regress the target on the values: the coefficients, and last the intercept."""
    roots = np.sqrt(rows.weights)
    design = np.column_stack([rows.values, np.ones(len(rows))]) * roots[:, None]
    return np.linalg.lstsq(design, rows.classes.ravel() * roots, rcond=None)[0]


def _errors(trial: Trial, pool: Rows, validation: Rows) -> np.ndarray:
    assert trial.network is not None
    points = trial.network.forward(validation.values)
    if trial.svm:
        return (trial.svm.predict(points) != validation.classes).astype(float)
    line = least_squares(pool.with_values(trial.network.forward(pool.values)))
    residuals = points @ line[:-1] + line[-1] - validation.classes.ravel()
    return residuals**2 / (pool.classes.var() or 1)


def _coefficient_paths(data: TrainingData, rows: Rows) -> np.ndarray:
    """Fit coefficients of shape (COSTS, inputs + 1, decision values)."""
    features = rows.values.astype(np.float64)
    if features.shape[1] > len(rows):  # the solution lies in the span of the rows
        basis, triangle = np.linalg.qr(features.T)
        paths = _coefficient_paths(data, rows.with_values(triangle.T))
        return np.concatenate([basis @ paths[:, :-1], paths[:, -1:]], axis=1)
    if data.n_classes:
        svms = fit_svms(rows.with_values(features), COSTS, data.options.solver, data.class_weight)
        return np.array([svm.coefficients for svm in svms])
    weights = reweighted(rows, None).weights
    centre, mean = weights @ features / len(rows), weights @ rows.classes / len(rows)
    features -= centre
    sizes, axes = np.linalg.eigh((features.T * weights) @ features)
    moments = axes.T @ (features.T * weights) @ (rows.classes - mean)
    slopes = [axes @ (moments / (sizes.clip(0)[:, None] + 0.5 / cost)) for cost in COSTS]
    return np.array([np.vstack([slope, mean - centre @ slope]) for slope in slopes])


def _loss(coefficients: np.ndarray, rows: Rows, classes: np.ndarray | None) -> float:
    decisions = rows.values @ coefficients[:-1] + coefficients[-1]
    if classes is None:
        return float(rows.weights @ np.sum((decisions - rows.classes) ** 2, axis=1))
    signs = np.where(rows.classes[:, None] == positive_classes(classes), 1, -1)
    return float(rows.weights @ np.sum(np.maximum(1 - signs * decisions, 0) ** 2, axis=1))


def _with_second_output(weights: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Add the inputs' first principal component to a single output, so that it can be plotted."""
    if weights.shape[1] > 1:
        return weights
    centred = features[:_FEWEST_ROWS] - features[:_FEWEST_ROWS].mean(axis=0, dtype=np.float64)
    axis = np.linalg.svd(centred, full_matrices=False)[2][0]
    scale = _SIDE_SPREAD * np.std(centred @ weights) / (np.std(centred @ axis) or 1)
    return np.column_stack([weights, axis * scale])
