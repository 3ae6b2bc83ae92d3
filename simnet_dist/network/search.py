"""Choose a network's settings on validation folds of the learning sample. Each fold is a task.

Metric and prototypes are learned anew inside each fold, so that the validation rows test them too.
Of many classes, the heads learn only some, because their cost grows fastest.

The search goes in rounds, in which each design on each fold is a task. It compares metrics, then
sharpnesses, then numbers of prototypes. Every task searches C by itself.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.linear.heads import LinearHead, calibrate
from simnet_dist.linear.solver import log_loss
from simnet_dist.network.design import Design, Layer, LearnedState, build_layer, evidence_step
from simnet_dist.network.forecast import SEASONS, WAYS
from simnet_dist.network.heads import Readout
from simnet_dist.network.learning import LearnedMetric, learn_metric
from simnet_dist.network.options import (
    DEFAULT_MOST_PROTOTYPES,
    LINEAR_HEADS,
    MOST_PROTOTYPES,
    NetworkOptions,
)
from simnet_dist.network.sample import has_numbers, independent
from simnet_dist.network.similarity import has_own_function, with_ranks
from simnet_dist.network.target import TargetScale, suitable_powers
from simnet_dist.store.arrays import MemoryArray
from simnet_dist.table.schema import Schema
from simnet_dist.table.splitting import Partition
from simnet_dist.table.table import Rows, Table
from simnet_dist.table.types import type_of

C_STEP, C_RANGE = 3.0, (0.01, 1e5)
_TOLERANCES = 3e-5, 1e-4  # of the loss per row: for few rows, and for many
_FEW_ROWS = 3_000
_LEAST_TRIAL_GAIN = 2e-4  # in log loss, or as a share of the squared error
_LEAST_PRIORITY = 0.1  # as a share of the mean

MOST_TUNED_CLASSES = 40
FEWEST_ROWS_TO_LEARN, FEWEST_ROWS_TO_MIX = 40, 500
_N_FOLDS, _N_QUICK_FOLDS = 5, 3
_ROWS_TO_SPARE_A_THIRD = 100  # of a class, on average
_ENOUGH_VALIDATION_ROWS = 2_000
# Without a learned metric: each starting sharpness, and those that are tried if it wins.
_SHARPNESSES = {0.0: (0.2,), 1.0: (0.3, 3.0)}
_PLAIN_SHARPNESS, _SHARPNESS_STEP, _MOST_SHARPNESS_STEPS = 2.0, 2.0, 3
_MOST_EVIDENCE_STEPS = 4
_USUAL_ROUNDS = 5
_FIRST_C = 10.0
_HOPELESS_RATIO = 1.1  # no sharpness makes up for a loss so much higher
# As shares of the loss. With many rows, further prototypes cost more and must gain more.
_LEAST_GAIN, _GAIN_TO_GROW, _GAIN_TO_SHARPEN = 0.002, 0.005, 0.02
_LEAST_GAIN_OF_MANY_ROWS, MANY_ROWS = 0.02, 100_000
_MOST_RIDGE_PROTOTYPES = 3_000


@dataclass(frozen=True, eq=False)
class Score:
    """The validation rows' losses at one C. Arrays have a row per power of a numeric target."""

    row_losses: np.ndarray
    predictions: np.ndarray | None = None  # the centres of their intervals
    confidence: float | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    """The result of one design on one fold."""

    scores: dict[int, Score]  # by the number of steps from the design's C
    factors: np.ndarray
    next_state: LearnedState


@dataclass(frozen=True, eq=False)
class Folds:
    """The learning sample, split into folds. It is sent to tasks, so its values are shared."""

    schema: Schema
    sample: Table
    partition: Partition
    tuned_classes: np.ndarray | None  # None for all
    powers: list[float]  # to try for a numeric target
    options: NetworkOptions
    n_rows: int
    seed: int

    @property
    def count(self) -> int:
        return len(self.partition.held)

    def is_held(self, fold: int, sample: Rows) -> np.ndarray:
        return self.partition.held[fold] & self._is_tuned(sample)

    def learn(self, final: int | None, fold: int | None) -> LearnedMetric:
        """Learn a metric on the rows that `fold` learns from, or on all. `final`'s is kept."""
        sample = self.sample.read()
        rows = independent(sample if fold is None else sample[self.partition.learning[fold]])
        if has_numbers(rows):
            scale = TargetScale.fit(rows, self.powers[0])
            rows = replace(rows, target=scale.transform(rows.classes))
        # Each component costs a pass over the similarities, which many rows cannot afford.
        may_mix = self.options.sharpness == "auto" and self.n_rows <= MANY_ROWS
        may_mix &= len(independent(sample)) >= FEWEST_ROWS_TO_MIX
        return learn_metric(self.schema, rows, self.seed, may_mix=may_mix, is_final=fold == final)

    def run_trial(
        self, head: Any, updates_weights: bool, tunes_C: bool, item: tuple[Design, int]
    ) -> Outcome:
        """Fit and score a design on a fold. `updates_weights` also takes an evidence step."""
        (design, fold), sample = item, self.sample.read()
        is_learning, state = self.partition.learning[fold].copy(), design.state
        if state.priorities is not None:
            design = replace(design, state=replace(state, priorities=state.priorities[is_learning]))
        options, seed = self.options, self.seed
        layer = build_layer(design, self.schema, sample[is_learning], options, self.n_rows, seed)
        is_learning &= self._is_tuned(sample)
        is_held = self.is_held(fold, sample)
        if self.tuned_classes is not None:
            sample = replace(sample, target=np.searchsorted(self.tuned_classes, sample.classes))
        readout = Readout.on_layer(
            head, layer.neurons, sample[is_learning], options, seed, layer.linear
        )
        held = sample[is_held].with_values(layer.neurons(sample.values[is_held]))
        scorer: _NumberScorer | _ClassScorer = _ClassScorer(
            readout, held, options.smoothing(self.n_rows)
        )
        if self.powers:
            scorer = _NumberScorer(readout, held, self.powers)
        scores, C, fitted = _search_C(scorer, design.C, tunes_C)
        if head in (*LINEAR_HEADS, "ridge"):
            priorities = np.zeros(len(sample), np.float32)
            priorities[is_learning], priorities[is_held] = (
                scorer.misfits(fitted, rows) for rows in (readout.rows, held)
            )
            state = replace(
                state,
                priorities=priorities / (priorities[is_learning].mean() or 1) + _LEAST_PRIORITY,
            )
        if updates_weights:
            state = replace(state, factors=_next_factors(layer, readout, fitted, C))
        return Outcome(scores, layer.factors, state)

    def _is_tuned(self, sample: Rows) -> np.ndarray:
        if self.tuned_classes is None:
            return np.ones(len(sample), bool)
        return np.isin(sample.classes, self.tuned_classes)


@dataclass(frozen=True, eq=False)
class _ClassScorer:
    readout: Readout
    held: Rows  # their values are features
    smoothing: float

    def score(self, C: float, start: Any) -> tuple[Score, Any]:
        tolerance = _TOLERANCES[len(self.readout.rows) > _FEW_ROWS]
        head, held, confidence = self.readout.fit(C, start, tolerance), self.held, None
        decisions = head.decide(held.values)
        if self.readout.kind != "logistic":
            confidence = calibrate(decisions, held.classes, held.weights)
        row_losses = log_loss(decisions * (confidence or 1), held.classes)[0]
        if self.smoothing:
            even = self.smoothing / max(decisions.shape[1], 2)
            row_losses = -np.log(np.exp(-row_losses) * (1 - self.smoothing) + even)
        return Score(row_losses[None], None, confidence), head

    def loss(self, score: Score) -> float:
        return float(score.row_losses[0] @ self.held.weights / (self.held.weights.sum() or 1))

    def misfits(self, head: LinearHead, rows: Rows) -> np.ndarray:
        """Each row's misfit, which is large where the prediction is wrong or uncertain."""
        _, slopes, curvatures = log_loss(head.decide(rows.values), rows.classes)
        return (slopes**2 + curvatures).sum(axis=1)


class _NumberScorer:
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


def _search_C(
    scorer: _ClassScorer | _NumberScorer, first: float, tunes_C: bool
) -> tuple[dict[int, Score], float, Any]:
    """Step C up, or else down, while the loss falls. Return all scores, the best C, its head."""
    best, scores = 0, {}
    scores[0], head = scorer.score(first, None)
    for direction in (1, -1) if tunes_C else ():
        while C_RANGE[0] <= (C := first * C_STEP ** (best + direction)) <= C_RANGE[1]:
            scores[best + direction], next_head = scorer.score(C, head)
            if (
                scorer.loss(scores[best + direction])
                > scorer.loss(scores[best]) - _LEAST_TRIAL_GAIN
            ):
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
    return evidence_step(layer.factors, *fitted)


def choose_design(
    schema: Schema,
    shared: Table,
    deal: Callable[[int], Partition],
    options: NetworkOptions,
    n_rows: int,
    seed: int,
    executor: Executor,
) -> tuple[Design, list[Design]]:
    """The design to use, and all that were tried. The schema and sample are ready for tasks.

    `deal` splits the sample into about that many folds.
    """
    sample = shared.read()
    is_tried = options.needs_validation or has_numbers(sample)  # intervals need the residuals
    if not is_tried:
        return _starting_designs(schema, sample, options)[0][0], []
    # C and the weights act as a product, and the search knows which C suit weights of about 1.
    unit = (float(sample.weights.mean()) or 1.0) if options.C == "auto" else 1.0
    sample = sample.weighted(sample.weights / unit)
    shared = replace(shared, weight=MemoryArray(sample.weights))
    partition = deal(count_folds(len(sample), 0 if has_numbers(sample) else sample.n_classes))
    folds = _make_folds(schema, shared, sample, partition, options, n_rows, seed)
    search = _Search(sample, folds, executor)
    best, *tried = (replace(design, C=design.C / unit) for design in (search.run(), *search.tried))
    search.rounds.finish()
    return best, tried


def count_folds(n_rows: int, n_classes: int) -> int:
    """The number of folds: three large ones where more than three of five would be used.

    Regressions keep five, whose residuals are more like those of the final fit.
    """
    can_spare = n_classes > 1 and n_rows >= _ROWS_TO_SPARE_A_THIRD * n_classes
    is_costly = count_used_folds(n_rows, n_classes, _N_FOLDS) > _N_QUICK_FOLDS
    return _N_QUICK_FOLDS if can_spare and is_costly else _N_FOLDS


def count_used_folds(n_rows: int, n_classes: int, n_folds: int) -> int:
    """The number of folds to validate on: fewer with many classes, where a fit costs more."""
    enough = _ENOUGH_VALIDATION_ROWS / math.sqrt(max(n_classes, 2) / 2)
    return min(math.ceil(enough * n_folds / max(n_rows, 1)), n_folds)


def _make_folds(
    schema: Schema,
    shared: Table,
    sample: Rows,
    partition: Partition,
    options: NetworkOptions,
    n_rows: int,
    seed: int,
) -> Folds:
    tuned, powers = None, []
    if has_numbers(sample):
        powers = suitable_powers(sample.classes) if options.preset == "auto" else [1.0]
    elif sample.n_classes > MOST_TUNED_CLASSES:
        tuned = _draw_classes(sample, partition.held.sum(axis=0) > 0, seed)
    return Folds(schema, shared, partition, tuned, powers, options, n_rows, seed)


class _Search:
    def __init__(self, sample: Rows, folds: Folds, executor: Executor) -> None:
        self.sample, self.folds, self.executor = sample, folds, executor
        self.schema, self.options = folds.schema, folds.options
        self.n_classes = 0 if has_numbers(sample) else sample.n_classes
        self.tried: list[Design] = []
        self.rounds = progress.Rounds("Tuning the network", "trials", _USUAL_ROUNDS)
        held = {fold: self.folds.is_held(fold, sample) for fold in range(folds.count)}
        n_held = sum(map(np.count_nonzero, held.values()))
        count = count_used_folds(n_held, self.n_classes, folds.count)
        count = folds.count if folds.partition.is_by_time else count  # each period is one draw
        self.n_learning = int(folds.partition.learning.sum()) // folds.count  # in each fold
        self.used = [fold for fold, rows in held.items() if sample.weights[rows].any()][:count]
        places = [np.flatnonzero(held[fold]) for fold in self.used]
        in_blocks = replace(sample, groups=folds.partition.blocks)
        self.held = in_blocks[(order := np.concatenate([np.empty(0, np.intp), *places]))]
        self.members = np.unique(folds.partition.members[order], return_inverse=True)[1]

    @property
    def scoring_head(self) -> str:
        """The head that scores designs: the network's own if linear and weights are not tuned."""
        if not self.n_classes:
            return "ridge"
        is_enough = self.options.column_weights in ("given", "information")
        return self.options.head if is_enough and self.options.head in LINEAR_HEADS else "logistic"

    def run(self) -> Design:
        options, starts = self.options, _starting_designs(self.schema, self.sample, self.options)
        first = replace(starts[0][0], power=next(iter(self.folds.powers), None))
        if not self.used:
            return self._with_learned_metric(first) if options.scaling == "learned" else first
        simple = self._choose_simple(first)
        if simple:
            first = replace(first, forecast=simple.forecast)
            starts = [[replace(d, forecast=simple.forecast) for d in chain] for chain in starts]
        choose = partial(self._choose_metric, first) if self._may_learn() else self._choose_weights
        best = choose(starts)
        if simple:
            best = self._prefer_simple(simple, best)
        if options.prototypes == "auto":
            best = self._choose_size(best)
        elif self._may_grow():
            best = self._grow_prototypes(best)
        if self.n_classes and options.head != self.scoring_head and options.C == "auto":
            (best,) = self._validate([replace(best, C=1.0)], head=options.head)
        elif self.n_classes and options.head != self.scoring_head:
            best = replace(best, C=first.C, confidence=None)
        if self.folds.tuned_classes is not None:
            # More classes overlap more: they need a stronger penalty, and their own log-odds.
            share = MOST_TUNED_CLASSES / self.n_classes if options.C == "auto" else 1
            best = replace(best, C=best.C * share, confidence=None)
        return best

    def _choose_simple(self, first: Design) -> Design | None:
        """Where rows are related, fewer are evidence: try a nearly linear design, and forecasts."""
        partition, options = self.folds.partition, self.options
        is_tuned = options.preset == "auto" and options.C == "auto" and options.head in LINEAR_HEADS
        if not (partition.is_related and is_tuned):
            return None
        simple, slot = replace(first, C=C_RANGE[0], favours_linear=True), partition.time_slot
        is_date = any(type_of(c).is_date and at == slot for c, at in self.schema.input_slots)
        forecasts = [None] if slot is None else [(w, slot) for w in (*WAYS, *[SEASONS] * is_date)]
        return _first_of_the_best(self._validate([replace(simple, forecast=f) for f in forecasts]))

    def _prefer_simple(self, simple: Design, best: Design) -> Design:
        """Keep the best of many designs only if it is clearly better, since luck helped it win."""
        best = _first_of_the_best([*self._validate([replace(best, favours_linear=True)]), best])
        is_open = self.options.scaling != "learned" and self.options.column_weights != "evidence"
        if not (is_open and _is_within(simple, best, 2)):
            return best
        (linear,) = self._validate([replace(simple, C=C_RANGE[0])], keeps_C=True)
        return linear if _is_within(linear, simple, 1) else simple

    def _may_learn(self) -> bool:
        if self.options.scaling == "learned":
            return self.schema.similarity is None
        is_possible = len(self.sample) >= FEWEST_ROWS_TO_LEARN and not has_own_function(self.schema)
        return self.options.may_learn_metric and is_possible

    def _may_grow(self) -> bool:
        options = self.options
        is_open = options.prototypes is None and options.selector == "spanning"
        return is_open and options.preset == "auto" and self._may_learn()

    def _with_learned_metric(self, design: Design) -> Design:
        """Learn a metric per fold and for the whole sample, which reuses a single fold's."""
        folds = [*self.used, None]
        if len(self.used) == 1 and not self.folds.partition.is_by_time:
            folds.pop()
        label = "Learning the metric"
        learn = partial(self.folds.learn, folds[-1])
        learned = list(self.executor.map(learn, folds, label=label, unit="folds"))
        if self.options.sharpness == "auto":
            sharpness = _geometric_mean(metric.sharpness for metric in learned)
            design = replace(design, sharpness=float(f"{min(sharpness, 20):.2g}"))
        if self.options.C == "auto":
            design = replace(design, C=float(f"{_geometric_mean(m.C for m in learned):.2g}"))
        states = [
            LearnedState(schema=m.schema, mixture=m.mixture_for(design.sharpness)) for m in learned
        ]
        return replace(
            design, scaling="learned", state=states[-1], fold_states=states[: len(self.used)]
        )

    def _choose_metric(self, first: Design, starts: list[list[Design]]) -> Design:
        """Compare the learned metric with the given one, which is tuned unless clearly worse."""
        candidates = [self._with_learned_metric(first)]
        is_open = self.options.sharpness == "auto"
        if self.options.scaling == "auto":
            candidates.append(replace(first, sharpness=_PLAIN_SHARPNESS) if is_open else first)
        learned, *plain = self._validate(candidates)
        is_plain_close = bool(plain) and _is_within(plain[0], learned, 1)
        if is_open and not (plain and learned.loss > _HOPELESS_RATIO * plain[0].loss):
            learned = self._choose_sharpness(learned)
        reweighted = (
            [min(self._choose_weights(starts), *plain, key=_loss)] if is_plain_close else []
        )
        return _first_of_the_best([learned, *reweighted])

    def _choose_sharpness(self, best: Design) -> Design:
        """Step the sharpness down, or else up, while the loss falls clearly."""
        start = best
        for factor in (1 / _SHARPNESS_STEP, _SHARPNESS_STEP):
            for _ in range(_MOST_SHARPNESS_STEPS):
                before, (tried,) = best, self._validate([_sharpened(best, factor)])
                best = _first_of_the_best([before, tried])
                if best.loss > before.loss * (1 - 5 * _LEAST_GAIN):
                    break
            if tried.loss < start.loss or best is not start:
                break
        return best

    def _choose_weights(self, starts: list[list[Design]]) -> Design:
        """Choose a scaling for each sharpness, then take evidence steps until one gains little."""
        mode = self.options.column_weights if self.schema.similarity is None else "given"
        run_trial = partial(self._validate, updates_weights=mode in ("auto", "evidence"))
        scored, size = run_trial([design for chain in starts for design in chain]), len(starts[0])
        ends = [min(scored[i : i + size], key=_loss) for i in range(0, len(scored), size)]
        stepped: list[Design] = []
        for step in range(1, _MOST_EVIDENCE_STEPS + 1) if mode in ("auto", "evidence") else ():
            moved = run_trial([_with_next_weights(design, step) for design in ends])
            stepped += moved
            pairs = zip(ends, moved, strict=True)
            ends = [new for old, new in pairs if new.loss < old.loss * (1 - _LEAST_GAIN) - 2e-4]
        best = _first_of_the_best(stepped if mode == "evidence" else scored + stepped)
        if self.options.sharpness == "auto":
            variants = [replace(best, sharpness=value) for value in _SHARPNESSES[best.sharpness]]
            best = _first_of_the_best([best, *self._validate(variants)])
        return best

    def _choose_size(self, best: Design) -> Design:
        most = min(self.n_learning, DEFAULT_MOST_PROTOTYPES)
        counts = sorted({max(most >> halvings, 2) for halvings in range(7)})
        return _first_of_the_best(self._validate([replace(best, n_prototypes=n) for n in counts]))

    def _grow_prototypes(self, best: Design) -> Design:
        """Add prototypes where the fit is poorest, if validation gains enough."""
        is_costly = self.folds.n_rows > MANY_ROWS
        count = self.options.count_prototypes(self.folds.n_rows)
        if count >= len(self.sample):
            return best
        count *= 1 if is_costly else 2
        if count >= self.n_learning:
            return replace(best, n_prototypes=len(self.sample))
        (tried,) = self._validate([_with_more_prototypes(best, count)], keeps_C=is_costly)
        gain = 1 - tried.loss / (best.loss or 1)
        if gain < (_LEAST_GAIN_OF_MANY_ROWS if is_costly else _GAIN_TO_GROW):
            return tried if gain > 0 else best
        gains_much = gain > _GAIN_TO_SHARPEN and not is_costly
        if gains_much and self.options.sharpness == "auto":
            tried = self._sharpen_further(tried)
        # Under the penalty further prototypes do no harm, so the costliest trial is skipped.
        if gains_much and not self.n_classes and len(self.sample) == self.folds.n_rows:
            # A ridge head on rows in memory takes one pass, so it can afford more.
            return _with_more_prototypes(tried, min(3 * count, _MOST_RIDGE_PROTOTYPES))
        return _with_more_prototypes(tried, min(2 * count, MOST_PROTOTYPES))

    def _sharpen_further(self, best: Design) -> Design:
        """Too few prototypes favour a blunt similarity, so with more a sharper one may win."""
        for _ in range(_MOST_SHARPNESS_STEPS if best.sharpness else 0):
            (tried,) = self._validate([_sharpened(best, _SHARPNESS_STEP)], keeps_C=True)
            if tried.loss > best.loss:
                break
            best = tried
        return best

    def _validate(
        self,
        designs: list[Design],
        *,
        head: Any = None,
        updates_weights: bool = False,
        keeps_C: bool = False,
    ) -> list[Design]:
        """Score each design on the folds, at its best C and power."""
        head = self.scoring_head if head is None else head
        tunes_C = self.options.C == "auto" or head not in (self.options.head, "ridge")
        if tunes_C:
            designs = [replace(d, C=float(np.clip(d.C, *C_RANGE))) for d in designs]
        items = [
            (replace(design.for_task(), state=state), fold)
            for design in designs
            for state, fold in zip(
                design.fold_states or [LearnedState()] * len(self.used), self.used, strict=True
            )
        ]
        task = partial(self.folds.run_trial, head, updates_weights, tunes_C and not keeps_C)
        outcomes = self.rounds.count(self.executor.map(task, items), len(items))
        found, size = list(outcomes), len(self.used)
        scored = [
            self._pool_folds(d, found[i * size : (i + 1) * size]) for i, d in enumerate(designs)
        ]
        self.tried += scored
        return scored

    def _by_unit(self, losses: np.ndarray) -> np.ndarray:
        """Sum the losses of related rows, which are one piece of evidence. The mean stays."""
        sums = np.bincount(self.members, losses)
        return sums * (len(sums) / len(losses)) if len(sums) < len(losses) else losses

    def _pool_folds(self, design: Design, outcomes: list[Outcome]) -> Design:
        """Combine a design's folds, and take the geometric mean of their column weights."""
        shares = self.held.weights / self.held.weights.mean()
        steps = sorted({step for outcome in outcomes for step in outcome.scores}, key=abs)
        by_step = {s: np.hstack([_losses_at(o, s) for o in outcomes]) * shares for s in steps}
        options = []
        for line, power in enumerate(self.folds.powers or [design.power]):
            step = min(steps, key=lambda step: by_step[step][line].sum())
            scores = [outcome.scores[_nearest_step(outcome, step)] for outcome in outcomes]
            found: dict[str, Any] = {
                "row_losses": self._by_unit(by_step[step][line]),
                "confidence": None,
            }
            if scores[0].confidence:
                found["confidence"] = _geometric_mean(s.confidence or 1 for s in scores)
            if self.folds.powers:
                predicted = np.hstack([np.asarray(s.predictions)[line] for s in scores])
                found["predictions"] = self.held.with_values(predicted)
            options.append(replace(design, C=design.C * C_STEP**step, power=power, **found))
        factors = np.exp(np.log([outcome.factors for outcome in outcomes]).mean(axis=0))
        return replace(
            _first_of_the_best(options),
            state=replace(design.state, factors=factors),
            fold_states=design.fold_states or [LearnedState()] * len(outcomes),
            next_states=[outcome.next_state for outcome in outcomes],
        )


def _nearest_step(outcome: Outcome, step: int) -> int:
    return min(max(step, min(outcome.scores)), max(outcome.scores))


def _losses_at(outcome: Outcome, step: int) -> np.ndarray:
    """A fold's row losses at a step of C, extrapolated linearly beyond those that it tried."""
    end = _nearest_step(outcome, step)
    last = outcome.scores[end].row_losses
    before = outcome.scores.get(end - int(np.sign(step - end)), outcome.scores[end]).row_losses
    return last + abs(step - end) * (last - before).mean(axis=1, keepdims=True).clip(0)


def _sharpened(design: Design, factor: float) -> Design:
    return replace(design, sharpness=design.sharpness * factor)


def _with_next_weights(design: Design, step: int) -> Design:
    states = [LearnedState(factors=state.factors) for state in design.next_states]
    return replace(design, evidence_steps=step, fold_states=states)


def _with_more_prototypes(design: Design, count: int) -> Design:
    priorities = np.mean([np.asarray(state.priorities) for state in design.next_states], axis=0)
    pairs = zip(design.fold_states, design.next_states, strict=True)
    by_fold = [replace(own, priorities=later.priorities) for own, later in pairs]
    state = replace(design.state, priorities=priorities)
    return replace(design, n_prototypes=count, state=state, fold_states=by_fold)


def _draw_classes(sample: Rows, is_held: np.ndarray, seed: int) -> np.ndarray:
    """Draw the classes to tune on, in proportion to their validation rows' weight."""
    sizes = np.bincount(sample.classes, sample.weights * is_held, sample.n_classes)
    keys = sizes / stream(seed, "tuned classes").exponential(size=len(sizes))
    return np.sort(np.argsort(-keys, kind="stable")[:MOST_TUNED_CLASSES])


def _starting_designs(schema: Schema, sample: Rows, options: NetworkOptions) -> list[list[Design]]:
    """For each sharpness, a design for each scaling; the simpler ones first."""
    scalings = {"auto": ["given", "rank"], "rank": ["rank"]}.get(str(options.scaling), ["given"])
    if len(scalings) > 1 and with_ranks(schema, sample.values[:2_000]) == schema:
        scalings = ["given"]
    sharpnesses = [options.sharpness] if isinstance(options.sharpness, float) else _SHARPNESSES
    C = options.C if isinstance(options.C, float) else _FIRST_C
    return [[Design(scaling, sharpness, C) for scaling in scalings] for sharpness in sharpnesses]


def _first_of_the_best(designs: list[Design]) -> Design:
    """The first design whose loss is within half a standard error of the lowest."""
    best = min(designs, key=_loss)
    return next((design for design in designs if _is_within(design, best, 0.5)), best)


def _is_within(design: Design, other: Design, errors: float) -> bool:
    """Whether `design`'s loss exceeds `other`'s by at most `errors` standard errors."""
    assert design.row_losses is not None
    excess = design.row_losses - other.row_losses
    return bool(excess.mean() <= errors * excess.std() / math.sqrt(len(excess)))


def _loss(design: Design) -> float:
    return design.loss


def _geometric_mean(numbers: Iterable[float]) -> float:
    return float(np.exp(np.log(list(numbers)).mean()))
