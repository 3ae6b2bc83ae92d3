"""Choose a network's settings on validation folds of the learning sample.

Weights and prototypes are learned anew inside each fold, so that the validation rows judge them
too. Each combination of scaling and sharpness is one task, which refines its column weights
and walks C for as long as the validation loss falls.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.linear import losses
from simnet_dist.linear.heads import LINEAR_HEADS, LinearHead, calibrate
from simnet_dist.network import weights
from simnet_dist.network.prototypes import Lookup, pick_prototypes
from simnet_dist.network.readout import Head, Readout
from simnet_dist.network.sample import Sample, deal_folds
from simnet_dist.network.settings import DEFAULT_MOST_PROTOTYPES, Settings
from simnet_dist.network.similarity import (
    Neurons,
    Similarity,
    with_ranks,
    with_weights,
    without_levels,
)
from simnet_dist.table.schema import Schema

_N_FOLDS = 5
_ENOUGH_VALIDATION_ROWS = 3_000
_SHARPNESSES = (0.0, 0.25, 1.0)
_MOST_EVIDENCE_STEPS = 4
_FIRST_C, _C_STEP, _C_RANGE = 10.0, 3.0, (0.01, 1e5)
_LEAST_GAIN = 2e-4  # in log loss


@dataclass(frozen=True, eq=False)
class Design:
    """One choice of every setting and, once tried, its validation losses."""

    scaling: str
    sharpness: float
    C: float
    n_prototypes: int | None = None  # None: as the settings say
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
        return {**{name: getattr(self, name) for name in names}, "log_loss": self.loss}


@dataclass(frozen=True, eq=False)
class Layer:
    """The result of a design on some rows."""

    schema: Schema
    neurons: Neurons
    prototypes: Sample
    factors: np.ndarray


def build_layer(
    design: Design,
    schema: Schema,
    sample: Sample,
    settings: Settings,
    n_rows: int,
    seed: int,
    lookup: Lookup | None = None,
) -> Layer:
    """`lookup` has the distances of `schema`; it is used if the design leaves them as they are."""
    factors = design.factors
    if factors is None:
        is_learned = settings.column_weights != "given" and schema.similarity is None
        factors = np.ones(len(schema.inputs))
        factors = weights.information_weights(schema, sample) if is_learned else factors
    changed = with_ranks(schema, sample.values) if design.scaling == "rank" else schema
    changed = with_weights(changed, factors)
    similarity = Similarity.of(changed, settings.gaps).sharpened(design.sharpness, sample.values)
    if lookup and (changed != schema or similarity.rows(sample.values) is not sample.values):
        lookup = None
    count = design.n_prototypes
    if count is None and (isinstance(settings.selector, str) or settings.n_prototypes):
        count = settings.count_prototypes(n_rows)
    prototypes = pick_prototypes(sample, similarity, settings.selector, count, seed, lookup)
    return Layer(changed, Neurons(similarity, prototypes.values), prototypes, factors)


def choose_design(
    schema: Schema, sample: Sample, settings: Settings, n_rows: int, seed: int, executor: Executor
) -> tuple[Design, list[Design]]:
    """The design to use, and all that were tried."""
    starts = _starting_designs(schema, sample, settings)
    folds = deal_folds(sample.classes, _N_FOLDS, stream(seed, "folds"))
    if not settings.needs_validation or not sample.weights[folds >= 0].any():
        return starts[0], []
    shared = replace(sample, values=executor.share(sample.values))  # type: ignore[arg-type]
    judge = _Judge(without_levels(schema), shared, folds, settings, n_rows, seed)
    chains = executor.map(judge.refine, starts, label="Tuning the network", unit="settings")
    tried = [design for chain in chains for design in chain]
    best = _simplest_of_the_best(sorted(tried, key=lambda design: design.evidence_steps))
    if settings.n_prototypes == "auto":
        most = min(len(sample) * (_N_FOLDS - 1) // _N_FOLDS, DEFAULT_MOST_PROTOTYPES)
        counts = sorted({max(most >> halvings, 2) for halvings in range(7)})
        variants = [replace(best, n_prototypes=count) for count in counts]
        sized = list(executor.map(partial(judge.retry, judge.guide), variants, label="Sizing"))
        tried += sized
        best = _simplest_of_the_best(sized)
    if settings.head != judge.guide and settings.C == "auto":
        (best,) = executor.map(partial(judge.retry, settings.head), [replace(best, C=1.0)])
        tried.append(best)
    elif settings.head != judge.guide:
        best = replace(best, C=float(settings.C), confidence=None)
    return best, tried


def _starting_designs(schema: Schema, sample: Sample, settings: Settings) -> list[Design]:
    """In order of preference."""
    scalings = ["rank", "given"] if settings.scaling == "auto" else [settings.scaling]
    if len(scalings) > 1 and with_ranks(schema, sample.values) == schema:
        scalings = ["given"]
    sharpnesses = _SHARPNESSES if settings.sharpness == "auto" else [float(settings.sharpness)]
    C = _FIRST_C if settings.C == "auto" else float(settings.C)
    return [Design(scaling, sharpness, C) for scaling in scalings for sharpness in sharpnesses]


def _simplest_of_the_best(designs: list[Design]) -> Design:
    """The first design whose loss is within half a standard error of the lowest."""
    best = min(designs, key=lambda design: design.loss)

    def is_as_good(design: Design) -> bool:
        assert design.row_losses is not None and best.row_losses is not None
        excess = design.row_losses - best.row_losses
        return bool(excess.mean() <= excess.std() / math.sqrt(len(excess)) / 2)

    return next(filter(is_as_good, designs), best)


@dataclass(frozen=True, eq=False)
class _Fold:
    layer: Layer
    readout: Readout
    held: Sample
    held_features: np.ndarray


@dataclass(frozen=True, eq=False)
class _Judge:
    """Scores designs on the folds. It travels in tasks, with the sample's values shared."""

    schema: Schema
    sample: Sample
    folds: np.ndarray
    settings: Settings
    n_rows: int
    seed: int

    @property
    def guide(self) -> str:
        """The head that judges layers: the network's own only where that is cheap and enough."""
        is_enough = self.settings.column_weights in ("given", "information")
        return (
            self.settings.head if is_enough and self.settings.head in LINEAR_HEADS else "logistic"
        )

    def refine(self, design: Design) -> list[Design]:
        """The design, and its steps of evidence up to the first that gains nothing."""
        splits = self._splits()
        mode = self.settings.column_weights if self.schema.similarity is None else "given"
        steps = _MOST_EVIDENCE_STEPS if mode in ("auto", "evidence") else 0
        factors: list[Any] = [None] * len(splits)
        tried: list[Design] = []
        for step in range(steps + 1):
            folds = [
                self._fold(replace(design, factors=own), self.guide, *split)
                for own, split in zip(factors, splits, strict=True)
            ]
            design, heads = self._walk(replace(design, evidence_steps=step), self.guide, folds)
            learned = np.exp(np.log([fold.layer.factors for fold in folds]).mean(axis=0))
            tried.append(replace(design, factors=learned, fold_factors=factors))
            if step == steps or (step and design.loss > tried[-2].loss - _LEAST_GAIN):
                break
            factors = [_next_factors(f, h, design.C) for f, h in zip(folds, heads, strict=True)]
        return tried[1:] if mode == "evidence" else tried

    def retry(self, head: Any, design: Design) -> Design:
        """A design that `refine` gave, with another head or number of prototypes."""
        folds = [
            self._fold(replace(design, factors=own), head, *split)
            for own, split in zip(design.fold_factors, self._splits(), strict=True)
        ]
        return self._walk(design, head, folds)[0]

    def _splits(self) -> list[tuple[Sample, Sample]]:
        stored: Any = self.sample.values
        sample = replace(self.sample, values=stored.read(0, len(self.sample)))
        needed = math.ceil(_ENOUGH_VALIDATION_ROWS * _N_FOLDS / len(sample))
        used = range(min(needed, self.folds.max() + 1))
        return [(sample[self.folds != fold], sample[self.folds == fold]) for fold in used]

    def _fold(self, design: Design, head: Any, learning: Sample, held: Sample) -> _Fold:
        layer = build_layer(design, self.schema, learning, self.settings, self.n_rows, self.seed)
        readout = Readout.on_layer(head, layer.neurons, learning, self.settings, self.seed)
        return _Fold(layer, readout, held, layer.neurons(held.values))

    def _walk(self, design: Design, head: Any, folds: list[_Fold]) -> tuple[Design, list[Any]]:
        """Step C up, or else down, for as long as that pays."""
        is_free = self.settings.C == "auto" or head != self.settings.head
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
    heads = [f.readout.fit(design.C, start, 2e-5) for f, start in zip(folds, starts, strict=True)]
    decisions = np.vstack([h.decide(f.held_features) for f, h in zip(folds, heads, strict=True)])
    classes = np.concatenate([fold.held.classes for fold in folds])
    row_weights = np.concatenate([fold.held.weights for fold in folds])
    confidence = None
    if folds[0].readout.kind != "logistic":
        confidence = calibrate(decisions, classes, row_weights)
    row_losses = losses.log_loss(decisions * (confidence or 1), classes)[0]
    row_losses *= row_weights / max(row_weights.mean(), 1e-300)
    return replace(design, confidence=confidence, row_losses=row_losses), heads


def _next_factors(fold: _Fold, head: LinearHead, C: float) -> np.ndarray:
    layer, readout = fold.layer, fold.readout
    ridge = readout.penalty / min(C, _C_RANGE[1])
    return weights.evidence_step(
        layer.factors, layer.schema, layer.neurons, readout.sample, readout.features, head, ridge
    )
