"""Fit a network to a target of numbers: a ridge head on a scale of it, and its intervals."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simnet_dist.linear.heads import LinearHead
from simnet_dist.linear.passes import Featurise
from simnet_dist.network import effects
from simnet_dist.network.amounts import Amounts, ScaledHead, TargetScale
from simnet_dist.network.design import Layer
from simnet_dist.network.intervals import Intervals
from simnet_dist.network.model import RegressionModel
from simnet_dist.network.readout import Readout
from simnet_dist.network.training import Training, usual_similarities
from simnet_dist.options.network import NetworkOptions
from simnet_dist.rows.rows import Rows


def fit_regression(training: Training, options: NetworkOptions) -> RegressionModel:
    """The options are resolved."""
    model, layer, design = training.fit_layer(options)
    scale = TargetScale.fit(training.sample, 1.0 if design.power is None else design.power)
    read_out = partial(
        Readout.on_layer, "ridge", layer.neurons, options=options, seed=training.seed
    )
    head = fit_ridge(training, scale, read_out, design.C, layer.neurons, "Training the network")
    judged = design.predictions, training.calibration
    task = partial(_finish, layer, head, scale, *judged, training.seed)
    return RegressionModel(
        **vars(model),
        **training.on_worker(task, "Calibrating the intervals"),
        head=head,
        curves=None,
        labelled=training.labelled(model),
    )


def fit_ridge(
    training: Training,
    scale: TargetScale,
    read_out: Callable[[Rows], Readout],
    C: float,
    featurise: Featurise,
    label: str,
) -> LinearHead:
    assert isinstance(training.labels, Amounts)
    labels = replace(training.labels, scale=scale)
    on_scale = partial(_on_scale, read_out, labels)
    head = training.fit_head(on_scale, C, featurise, label, labels=labels)
    assert isinstance(head, LinearHead)
    return head


def _on_scale(read_out: Callable[[Rows], Readout], labels: Amounts, sample: Rows) -> Readout:
    return read_out(labels.classify(sample))


def _finish(
    layer: Layer,
    head: LinearHead,
    scale: TargetScale,
    validated: Rows | None,
    calibration: Rows,
    seed: int,
    sample: Rows,
) -> dict[str, Any]:
    """Without `calibration` rows, the folds' predictions of the `validated` ones serve."""

    def decide(rows: Rows) -> np.ndarray:
        parts = np.array_split(rows.values, len(rows) // 2048 + 1)
        return np.concatenate([head.decide(layer.neurons(part))[:, 0] for part in parts])

    scale = scale.unbiased(sample, decide(sample))
    if len(calibration) or validated is None:
        decisions = decide(calibration)
    else:
        validated = validated[validated.weights > 0].unique()
        calibration = sample[np.isin(sample.numbers, validated.numbers)]
        decisions = scale.transform(validated.values)
    residuals = replace(calibration, target=scale.transform(calibration.classes) - decisions)
    scaled = ScaledHead(head.coefficients, head.intercept, scale=scale)
    as_one_class = replace(sample, target=np.zeros(len(sample), np.intp))
    return {
        "scale": scale,
        "calibration": Intervals.fit(layer, sample, residuals),
        "usual_similarities": usual_similarities(layer.neurons, sample),
        "importances": effects.importances(layer.schema, layer.neurons, scaled, as_one_class, seed),
    }
