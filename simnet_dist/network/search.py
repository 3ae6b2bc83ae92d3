"""Choose a network's settings on validation folds of the learning sample.

Weights and prototypes are learned anew inside each fold, so that the validation rows test them
too. An additive network and a sharp one are developed as two tasks. Each picks its scaling,
then refines its column weights and walks C for as long as the validation loss falls.
Of many classes, the heads on the folds learn only some, because their cost grows fastest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.distance.metric import Metric
from simnet_dist.linear import losses
from simnet_dist.linear.heads import LinearHead, calibrate
from simnet_dist.network import weights
from simnet_dist.network.prototypes import Lookup, pick_prototypes
from simnet_dist.network.readout import Head, Readout
from simnet_dist.network.sample import deal_folds
from simnet_dist.network.similarity import (
    Neurons,
    rate_for,
    with_ranks,
    with_weights,
    without_levels,
)
from simnet_dist.options.network import DEFAULT_MOST_PROTOTYPES, LINEAR_HEADS, NetworkOptions
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table
from simnet_dist.table.schema import Schema

MOST_TUNED_CLASSES = 40
_N_FOLDS = 5
_ENOUGH_VALIDATION_ROWS = 3_000
# Each starting sharpness, and those that are tried with its weights if it wins.
_SHARPNESSES = {0.0: (0.2,), 1.0: (0.3, 3.0)}
_MOST_EVIDENCE_STEPS = 4
_FIRST_C, _C_STEP, _C_RANGE = 10.0, 3.0, (0.01, 1e5)
_TOLERANCE = 4e-5
_LEAST_GAIN = 2e-4  # in log loss
_LEAST_EVIDENCE_GAIN = 0.002  # as a share of the log loss


@dataclass(frozen=True, eq=False)
class Design:
    """One choice of every setting and, once tried, its validation losses."""

    scaling: str
    sharpness: float
    C: float
    n_prototypes: int | None = None  # None: as the options say
    evidence_steps: int = 0
    factors: np.ndarray | None = None  # of the column weights; None until they are learned
    fold_factors: Sequence[np.ndarray | None] = ()  # those that each fold learned by itself
    confidence: float | None = None
    row_losses: np.ndarray | None = None  # weighted so that their mean is the log loss

    @property
    def loss(self) -> float:
        return math.inf if self.row_losses is None else float(self.row_losses.mean())

    def summary(self) -> dict[str, Any]:
        names = ("scaling", "sharpness", "evidence_steps", "n_prototypes", "C")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True, eq=False)
class Layer:
    """The result of a design on some rows."""

    schema: Schema
    neurons: Neurons
    prototypes: Rows
    factors: np.ndarray


def build_layer(
    design: Design,
    schema: Schema,
    sample: Rows,
    options: NetworkOptions,
    n_rows: int,
    seed: int,
    lookup: Lookup | None = None,
) -> Layer:
    """`lookup` has the distances of `schema`; it is used if the design leaves them as they are."""
    factors = design.factors
    if factors is None:
        is_learned = options.column_weights != "given" and schema.similarity is None
        factors = np.ones(len(schema.inputs))
        factors = weights.information_weights(schema, sample) if is_learned else factors
    changed = with_ranks(schema, sample.values) if design.scaling == "rank" else schema
    changed = with_weights(changed, factors)
    metric = Metric(changed, missing_as_level=options.gaps == "level")
    rate = rate_for(design.sharpness, metric, sample.values)
    if lookup:
        is_filled = not np.array_equal(metric.rows(sample.values), sample.values, equal_nan=True)
        lookup = None if changed != schema or is_filled else lookup
    count = design.n_prototypes
    if count is None and (isinstance(options.selector, str) or options.prototypes):
        count = options.count_prototypes(n_rows)
    prototypes = pick_prototypes(sample, metric, rate, options.selector, count, seed, lookup)
    return Layer(changed, Neurons(metric, prototypes.values, rate), prototypes, factors)


def choose_design(
    schema: Schema,
    sample: Rows,
    options: NetworkOptions,
    n_rows: int,
    seed: int,
    executor: Executor,
) -> tuple[Design, list[Design]]:
    """The design to use, and all that were tried."""
    starts = _starting_designs(schema, sample, options)
    folds = deal_folds(sample.classes, _N_FOLDS, stream(seed, "folds"))
    if not options.needs_validation or not sample.weights[folds >= 0].any():
        return starts[0][0], []
    tuned = _tuned_classes(sample, folds, seed)
    shared = replace(Table.of(sample), values=executor.share(sample.values))
    validator = CrossValidator(without_levels(schema), shared, folds, tuned, options, n_rows, seed)
    chains = executor.map(validator.refine, starts, label="Tuning the network", unit="settings")
    tried = [design for chain in chains for design in chain]
    best = _simplest_of_the_best(sorted(tried, key=lambda design: design.evidence_steps))
    if options.sharpness == "auto":
        variants = [replace(best, sharpness=value) for value in _SHARPNESSES[best.sharpness]]
        sharpened = list(executor.map(partial(validator.retry, validator.guide), variants))
        tried += sharpened
        best = _simplest_of_the_best([best, *sharpened])
    if options.prototypes == "auto":
        most = min(len(sample) * (_N_FOLDS - 1) // _N_FOLDS, DEFAULT_MOST_PROTOTYPES)
        counts = sorted({max(most >> halvings, 2) for halvings in range(7)})
        variants = [replace(best, n_prototypes=count) for count in counts]
        sized = list(
            executor.map(partial(validator.retry, validator.guide), variants, label="Sizing")
        )
        tried += sized
        best = _simplest_of_the_best(sized)
    if options.head != validator.guide and options.C == "auto":
        (best,) = executor.map(partial(validator.retry, options.head), [replace(best, C=1.0)])
        tried.append(best)
    elif options.head != validator.guide:
        best = replace(best, C=starts[0][0].C, confidence=None)
    if len(tuned) < sample.n_classes:
        # More classes overlap more: they need a stronger penalty, and their own scale of log-odds.
        share = len(tuned) / sample.n_classes if options.C == "auto" else 1
        best = replace(best, C=best.C * share, confidence=None)
    return best, tried


def count_folds(n_rows: int, n_classes: int) -> int:
    """The folds to use. With more classes a fit costs more, and a row tells more."""
    enough = _ENOUGH_VALIDATION_ROWS / math.sqrt(n_classes / 2)
    return min(math.ceil(enough * _N_FOLDS / n_rows), _N_FOLDS)


def _tuned_classes(sample: Rows, folds: np.ndarray, seed: int) -> np.ndarray:
    """All if they are few, or else a draw in which each counts by its validation rows."""
    if sample.n_classes <= MOST_TUNED_CLASSES:
        return np.arange(sample.n_classes)
    sizes = np.bincount(sample.classes, sample.weights * (folds >= 0), sample.n_classes)
    keys = sizes / stream(seed, "tuned classes").exponential(size=len(sizes))
    return np.sort(np.argsort(-keys, kind="stable")[:MOST_TUNED_CLASSES])


def _starting_designs(schema: Schema, sample: Rows, options: NetworkOptions) -> list[list[Design]]:
    """For each sharpness, a design for each scaling; the simpler ones first."""
    scalings = ["given", "rank"] if options.scaling == "auto" else [str(options.scaling)]
    if len(scalings) > 1 and with_ranks(schema, sample.values) == schema:
        scalings = ["given"]
    sharpnesses = [options.sharpness] if isinstance(options.sharpness, float) else _SHARPNESSES
    C = options.C if isinstance(options.C, float) else _FIRST_C
    return [[Design(scaling, sharpness, C) for scaling in scalings] for sharpness in sharpnesses]


def _simplest_of_the_best(designs: list[Design]) -> Design:
    """The first design whose loss is within half a standard error of the lowest."""
    best = min(designs, key=lambda design: design.loss)

    def is_as_good(design: Design) -> bool:
        assert design.row_losses is not None
        excess = design.row_losses - best.row_losses
        return bool(excess.mean() <= excess.std() / math.sqrt(len(excess)) / 2)

    return next(filter(is_as_good, designs), best)


@dataclass(frozen=True, eq=False)
class _Fold:
    """It holds no rows' values, of which a wide table's folds would have too many."""

    schema: Schema
    metric: Metric
    rate: float
    factors: np.ndarray
    prototype_rows: np.ndarray
    readout: Readout
    held: Rows  # their values are features


@dataclass(frozen=True, eq=False)
class CrossValidator:
    """Scores designs on the folds. It travels in tasks, with the sample's values shared."""

    schema: Schema
    sample: Table
    folds: np.ndarray
    tuned_classes: np.ndarray
    options: NetworkOptions
    n_rows: int
    seed: int

    @property
    def guide(self) -> str:
        """The head that scores layers: the network's own only where that is cheap and enough."""
        is_enough = self.options.column_weights in ("given", "information")
        return self.options.head if is_enough and self.options.head in LINEAR_HEADS else "logistic"

    def refine(self, starts: list[Design]) -> list[Design]:
        """The starts, then steps of evidence from the best of them until one gains little."""
        sample = self.sample.read()
        mode = self.options.column_weights if self.schema.similarity is None else "given"
        unlearned = [None] * len(self._used_folds(sample))
        tried: list[Design] = []
        for start in starts:
            C = tried[-1].C if tried else start.C
            trial = self._try(replace(start, C=C, fold_factors=unlearned), self.guide, sample)
            if not tried or trial[0].loss < tried[0].loss:
                design, folds, heads = trial
            tried.append(trial[0])
            del trial
        if mode not in ("auto", "evidence"):
            return tried
        for step in range(1, _MOST_EVIDENCE_STEPS + 1):
            factors = [
                _next_factors(f, h, design.C, sample) for f, h in zip(folds, heads, strict=True)
            ]
            before, folds = design.loss, []
            design = replace(design, evidence_steps=step, fold_factors=factors)
            design, folds, heads = self._try(design, self.guide, sample)
            tried.append(design)
            if design.loss > before * (1 - _LEAST_EVIDENCE_GAIN) - _LEAST_GAIN:
                break
        return tried[len(starts) :] if mode == "evidence" else tried

    def retry(self, head: Any, design: Design) -> Design:
        """A design that `refine` gave, with another head, sharpness or number of prototypes."""
        return self._try(design, head, self.sample.read())[0]

    def _try(
        self, design: Design, head: Any, sample: Rows
    ) -> tuple[Design, list[_Fold], list[Any]]:
        """The design at its best C, with the geometric mean of the folds' column weights."""
        folds = [
            self._fold(replace(design, factors=own), head, sample, self.folds == number)
            for own, number in zip(design.fold_factors, self._used_folds(sample), strict=True)
        ]
        design, heads = self._walk(design, head, folds)
        factors = np.exp(np.log([fold.factors for fold in folds]).mean(axis=0))
        return replace(design, factors=factors), folds, heads

    def _used_folds(self, sample: Rows) -> np.ndarray:
        is_tuned = np.isin(sample.classes, self.tuned_classes)
        count = count_folds(int(is_tuned.sum()), sample.n_classes)
        return np.unique(self.folds[is_tuned & (self.folds >= 0)])[:count]

    def _fold(self, design: Design, head: Any, sample: Rows, is_held: np.ndarray) -> _Fold:
        """The layer is that of all classes."""
        learning = sample[~is_held]
        layer = build_layer(design, self.schema, learning, self.options, self.n_rows, self.seed)
        held, neurons, tuned = sample[is_held], layer.neurons, self.tuned_classes
        if len(tuned) < sample.n_classes:
            parts = (rows[np.isin(rows.classes, tuned)] for rows in (learning, held))
            learning, held = (replace(p, target=np.searchsorted(tuned, p.classes)) for p in parts)
        readout = Readout.on_layer(head, neurons, learning, self.options, self.seed)
        fitted = (layer.schema, neurons.metric, neurons.rate, layer.factors)
        return _Fold(
            *fitted, layer.prototypes.numbers, readout, held.with_values(neurons(held.values))
        )

    def _walk(self, design: Design, head: Any, folds: list[_Fold]) -> tuple[Design, list[Any]]:
        """Step C up, or else down, for as long as that pays."""
        is_free = self.options.C == "auto" or head != self.options.head
        C = float(np.clip(design.C, *_C_RANGE)) if is_free else design.C
        best, heads = _score(replace(design, C=C), folds, [None] * len(folds))
        for factor in (_C_STEP, 1 / _C_STEP) if is_free else ():
            while _C_RANGE[0] <= best.C * factor <= _C_RANGE[1]:
                trial, trial_heads = _score(replace(best, C=best.C * factor), folds, heads)
                if trial.loss > best.loss - _LEAST_GAIN:
                    break
                best, heads = trial, trial_heads
            if best.C != C:
                break
        return best, heads


def _score(design: Design, folds: list[_Fold], starts: list[Any]) -> tuple[Design, list[Head]]:
    heads = [
        f.readout.fit(design.C, start, _TOLERANCE) for f, start in zip(folds, starts, strict=True)
    ]
    decisions = np.vstack([h.decide(f.held.values) for f, h in zip(folds, heads, strict=True)])
    classes = np.concatenate([fold.held.classes for fold in folds])
    row_weights = np.concatenate([fold.held.weights for fold in folds])
    confidence = None
    if folds[0].readout.kind != "logistic":
        confidence = calibrate(decisions, classes, row_weights)
    row_losses = losses.log_loss(decisions * (confidence or 1), classes)[0]
    row_losses *= row_weights / max(row_weights.mean(), 1e-300)
    return replace(design, confidence=confidence, row_losses=row_losses), heads


def _next_factors(fold: _Fold, head: LinearHead, C: float, sample: Rows) -> np.ndarray:
    readout = fold.readout
    neurons = Neurons(
        fold.metric, sample.values[np.isin(sample.numbers, fold.prototype_rows)], fold.rate
    )
    ridge = readout.penalty / min(C, _C_RANGE[1])
    return weights.evidence_step(fold.factors, fold.schema, neurons, readout.rows, head, ridge)
