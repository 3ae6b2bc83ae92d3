"""The work on one validation fold, which is a task: learn a metric, or try a design.

Metric and prototypes are learned anew inside each fold, so that the validation rows test them too.
Of many classes, the heads learn only some, because their cost grows fastest.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simnet_dist.linear import losses
from simnet_dist.linear.heads import LinearHead, calibrate
from simnet_dist.network import weights
from simnet_dist.network.amounts import TargetScale
from simnet_dist.network.design import Design, Layer, Lesson, build_layer
from simnet_dist.network.learning.descent import LearnedMetric, learn_metric
from simnet_dist.network.readout import Readout
from simnet_dist.network.sample import has_numbers
from simnet_dist.options.network import LINEAR_HEADS, NetworkOptions
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table
from simnet_dist.table.schema import Schema

C_STEP, C_RANGE = 3.0, (0.01, 1e5)
_TOLERANCES = 3e-5, 1e-4  # of the loss per row: for few rows, and where passes are dear
_FEW_ROWS = 3_000
_LEAST_GAIN = 2e-4  # in log loss, or as a share of the squared error
_LEAST_NEED = 0.1  # as a share of the mean


@dataclass(frozen=True, eq=False)
class Score:
    """Of the held rows at one C. Arrays have a line for each power of a numeric target."""

    row_losses: np.ndarray
    predictions: np.ndarray | None = None  # the centres of their intervals
    confidence: float | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    scores: dict[int, Score]  # by the number of steps from the design's C
    factors: np.ndarray
    next_lesson: Lesson


@dataclass(frozen=True, eq=False)
class Folds:
    """It travels in tasks, with the sample's values shared."""

    schema: Schema
    sample: Table
    count: int
    numbers: np.ndarray  # each row's fold; -1 for none
    tuned_classes: np.ndarray | None  # None for all
    powers: list[float]  # to try for a numeric target
    options: NetworkOptions
    n_rows: int
    seed: int

    def is_held(self, fold: int, sample: Rows) -> np.ndarray:
        return (self.numbers == fold) & self._is_tuned(sample)

    def learn(self, fold: int | None) -> LearnedMetric:
        """Without the rows of `fold`."""
        rows = self.sample.read()[self.numbers != fold]
        if has_numbers(rows):
            scale = TargetScale.fit(rows, self.powers[0])
            rows = replace(rows, target=scale.transform(rows.classes))
        return learn_metric(self.schema, rows, self.seed)

    def attempt(self, head: Any, reweighs: bool, walks: bool, item: tuple[Design, int]) -> Outcome:
        """The design has the fold's lesson. With `reweighs`, the next has a step of evidence."""
        (design, fold), sample = item, self.sample.read()
        is_learning, lesson = self.numbers != fold, design.lesson
        if lesson.needs is not None:
            design = replace(design, lesson=replace(lesson, needs=lesson.needs[is_learning]))
        options, seed = self.options, self.seed
        layer = build_layer(design, self.schema, sample[is_learning], options, self.n_rows, seed)
        is_learning &= self._is_tuned(sample)
        is_held = self.is_held(fold, sample)
        if self.tuned_classes is not None:
            sample = replace(sample, target=np.searchsorted(self.tuned_classes, sample.classes))
        readout = Readout.on_layer(head, layer.neurons, sample[is_learning], options, seed)
        held = sample[is_held].with_values(layer.neurons(sample.values[is_held]))
        scorer: _Numbers | _Classes = _Classes(readout, held, options.doubt(self.n_rows))
        if self.powers:
            scorer = _Numbers(readout, held, self.powers)
        scores, C, fitted = _walk(scorer, design.C, walks)
        if head in (*LINEAR_HEADS, "ridge"):
            needs = np.zeros(len(sample), np.float32)
            needs[is_learning], needs[is_held] = (
                scorer.misfits(fitted, rows) for rows in (readout.rows, held)
            )
            lesson = replace(lesson, needs=needs / (needs[is_learning].mean() or 1) + _LEAST_NEED)
        if reweighs:
            lesson = replace(lesson, factors=_next_factors(layer, readout, fitted, C))
        return Outcome(scores, layer.factors, lesson)

    def _is_tuned(self, sample: Rows) -> np.ndarray:
        if self.tuned_classes is None:
            return np.ones(len(sample), bool)
        return np.isin(sample.classes, self.tuned_classes)


@dataclass(frozen=True, eq=False)
class _Classes:
    readout: Readout
    held: Rows  # their values are features
    doubt: float

    def score(self, C: float, start: Any) -> tuple[Score, Any]:
        tolerance = _TOLERANCES[len(self.readout.rows) > _FEW_ROWS]
        head, held, confidence = self.readout.fit(C, start, tolerance), self.held, None
        decisions = head.decide(held.values)
        if self.readout.kind != "logistic":
            confidence = calibrate(decisions, held.classes, held.weights)
        row_losses = losses.log_loss(decisions * (confidence or 1), held.classes)[0]
        if self.doubt:
            even = self.doubt / max(decisions.shape[1], 2)
            row_losses = -np.log(np.exp(-row_losses) * (1 - self.doubt) + even)
        return Score(row_losses[None], None, confidence), head

    def loss(self, score: Score) -> float:
        return float(score.row_losses[0] @ self.held.weights / (self.held.weights.sum() or 1))

    def misfits(self, head: LinearHead, rows: Rows) -> np.ndarray:
        """Large for a row that is wrong or in doubt."""
        _, slopes, curvatures = losses.log_loss(head.decide(rows.values), rows.classes)
        return (slopes**2 + curvatures).sum(axis=1)


class _Numbers:
    """All powers of the target are fitted at once, as the outputs of one head."""

    def __init__(self, readout: Readout, held: Rows, powers: list[float]) -> None:
        rows = readout.rows
        self.readout, self.held = readout, held
        self._plain = TargetScale.fit(rows, 1.0)
        self._scales = [TargetScale.fit(rows, power) for power in powers]
        targets = np.column_stack([scale.transform(rows.classes) for scale in self._scales])
        self._on_scales = replace(readout, rows=replace(rows, target=targets))

    def score(self, C: float, start: Any) -> tuple[Score, Any]:
        head, rows = self._on_scales.fit(C), self.readout.rows
        own, new = (head.decide(part.values).T for part in (rows, self.held))
        scales = [s.unbiased(rows, line) for s, line in zip(self._scales, own, strict=True)]
        medians = np.array([s.invert(line) for s, line in zip(scales, new, strict=True)])
        means = medians * [[scale.factor] for scale in scales]
        return Score((means - self.held.classes) ** 2, medians), head

    def loss(self, score: Score) -> float:
        return float(np.log((score.row_losses @ self.held.weights).min() + 1e-300))

    def misfits(self, head: LinearHead, rows: Rows) -> np.ndarray:
        predictions = self._scales[0].restore(head.decide(rows.values)[:, 0])
        return np.abs(predictions - rows.classes) / self._plain.spread


def _walk(
    scorer: _Classes | _Numbers, first: float, is_free: bool
) -> tuple[dict[int, Score], float, Any]:
    """Step C up, or else down, for as long as that pays. Also the best C, and its head."""
    best, scores = 0, {}
    scores[0], head = scorer.score(first, None)
    for direction in (1, -1) if is_free else ():
        while C_RANGE[0] <= (C := first * C_STEP ** (best + direction)) <= C_RANGE[1]:
            scores[best + direction], next_head = scorer.score(C, head)
            if scorer.loss(scores[best + direction]) > scorer.loss(scores[best]) - _LEAST_GAIN:
                break
            best, head = best + direction, next_head
        if best:
            break
    return scores, first * C_STEP**best, head


def _next_factors(layer: Layer, readout: Readout, head: LinearHead, C: float) -> np.ndarray:
    if has_numbers(readout.rows):
        head = replace(head, coefficients=head.coefficients[:, :1], intercept=head.intercept[:1])
    ridge = readout.penalty / min(C, C_RANGE[1])
    fitted = (layer.schema, layer.neurons, readout.rows, head, ridge)
    return weights.evidence_step(layer.factors, *fitted)
