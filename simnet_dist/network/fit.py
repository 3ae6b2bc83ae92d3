"""Fit a similarity layer, a classifier or a regressor, and estimate what that costs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.errors import InputError
from simnet_dist.linear.heads import Continuation, Featurise, LinearHead, Passes
from simnet_dist.linear.solver import MOST_FACTOR_CELLS
from simnet_dist.network import effects
from simnet_dist.network.design import Design, Layer, build_layer
from simnet_dist.network.giveaways import find_giveaways, warn_of_giveaways
from simnet_dist.network.heads import Head, Readout
from simnet_dist.network.intervals import Intervals
from simnet_dist.network.learning_curve import LearningCurve
from simnet_dist.network.model import LayerModel, NetworkModel, RegressionModel, SupervisedModel
from simnet_dist.network.options import LINEAR_HEADS, NetworkOptions
from simnet_dist.network.sample import (
    LabelledRows,
    draw_sample,
    has_numbers,
    sample_size,
    stratified,
)
from simnet_dist.network.search import MOST_TUNED_CLASSES, choose_design
from simnet_dist.network.similarity import Neurons, with_levels, without_levels
from simnet_dist.network.target import Amounts, Labels, ScaledHead, TargetScale
from simnet_dist.store.arrays import BLOCK_ROWS
from simnet_dist.table.schema import Schema
from simnet_dist.table.splitting import Keys, Partition, Split
from simnet_dist.table.table import Rows, Table, gather

Result = TypeVar("Result")
MakeReadout = Callable[[Rows], Readout]

_MOST_FOREIGN_CELLS = 2**25  # features held in memory for a scikit-learn head
_MOST_EXACT_ROWS = 1_000  # with more, a penalised loss's last digits are not worth their passes
_ROUGH_TOLERANCE = 1e-3  # with many classes, each further digit takes dozens of slow passes
_LEAST_CALIBRATION_ROWS, _MOST_CALIBRATION_ROWS = 1_000, 4_000

_LONG_SECONDS = 300
_USUAL_MOST_ROWS = 2_000_000  # a head has usually stopped gaining from more
_MOST_RBF_ROWS = 20_000
_LABEL = "Training the network"


def fit(
    table: Table,
    options: NetworkOptions,
    executor: Executor,
    *,
    seed: int,
    labels: Labels,
    split: Split,
) -> SupervisedModel:
    """Fit a classifier or a regressor. `labels` are those of the table's target."""
    labels = checked_labels(labels, options)
    sizes = labels.n_rows, table.schema.width, len(labels.names)
    if (seconds := training_seconds(options, *sizes)) > _LONG_SECONDS:
        progress.warn(
            f"Training will take roughly {seconds / 60:,.0f} minutes of processor time. "
            f"To shorten that, {remedy(options, *sizes)}."
        )
    training = Training(table, labels, seed, executor, split)
    warn_of_giveaways(training.giveaways())
    return training.fit(options)


def fit_layer(
    table: Table,
    options: NetworkOptions,
    executor: Executor,
    *,
    seed: int,
    labels: Labels | None,
    split: Split,
) -> LayerModel:
    """Fit a layer alone. Without `labels`, all rows count as one class."""
    return Training(table, labels, seed, executor, split).fit_layer(options.resolved())[0]


@dataclass(frozen=True, eq=False)
class Training:
    """The learning rows and their samples, which a network shares with its baselines."""

    table: Table
    labels: Labels | None
    seed: int
    executor: Executor
    split: Split = field(default_factory=Split)

    @cached_property
    def sample(self) -> Rows:
        rows = self.draw(sample_size(self.table.schema.width))
        if not rows.weights.any():
            raise InputError("Every learning row's weight is zero. Give some a positive weight.")
        return replace(rows, groups=None if self.split.is_random else self._keys(rows).units)

    def folds(self, count: int) -> Partition:
        """Split the sample as the model will be used."""
        strata, generator = stratified(self.sample).classes, stream(self.seed, "folds")
        return self.split.folds(self._keys(self.sample), strata, count, generator)

    def giveaways(self) -> list[str]:
        return find_giveaways(self.table.schema, self.sample, self.folds)

    def _keys(self, rows: Rows) -> Keys:
        if self.split.is_random:
            none = np.full(len(rows), np.nan)
            return Keys(none, none, np.zeros(len(rows)) if has_numbers(rows) else rows.classes)
        known = {id(self.table.values): rows.values}
        read = partial(gather, rows=rows.numbers, executor=self.executor)
        return self.split.keys(self.table, lambda a: known[id(a)] if id(a) in known else read(a))

    @property
    def n_rows(self) -> int:
        return (self.labels or self.table).n_rows

    @cached_property
    def calibration(self) -> Rows:
        """Rows for a regressor's intervals, from which no head learns. Few rows spare none.

        Nor does a table whose single rows are unlike new ones: its folds serve instead.
        """
        size = min((self.n_rows - len(self.sample)) // 4, _MOST_CALIBRATION_ROWS)
        is_spared = size >= _LEAST_CALIBRATION_ROWS and self.split.is_random
        if not (isinstance(self.labels, Amounts) and is_spared):
            return self.sample[:0]
        size = size * self.n_rows // (self.n_rows - len(self.sample))
        rows = draw_sample(self.table, self.labels, size, self.seed + 1, self.executor)
        return rows[~np.isin(rows.numbers, self.sample.numbers) & (rows.weights > 0)]

    @cached_property
    def curve(self) -> LearningCurve:
        assert self.labels is not None
        table = replace(self.table, origin=None, ids=None, group=None, time=None).shared(
            self.executor
        )
        return LearningCurve(table, self.labels, self.seed, self.executor, self.calibration.numbers)

    def draw(self, size: int) -> Rows:
        return draw_sample(self.table, self.labels, size, self.seed, self.executor)

    def on_worker(
        self, function: Callable[[Rows], Result], label: str, rows: Rows | None = None
    ) -> Result:
        """Apply `function` to the sample, or to other rows, as one task."""
        shared = self._shared_sample if rows is None else self._share(rows)
        (result,) = self.executor.map(partial(_on_rows, function), [shared], label=label)
        return result

    def fit_layer(self, options: NetworkOptions) -> tuple[LayerModel, Layer, Design]:
        """Tune and build the layer. Its schema, unlike the model's, is small enough for tasks."""
        table, n_rows, seed, executor = self.table, self.n_rows, self.seed, self.executor
        schema = without_levels(table.schema)
        design, tried = choose_design(
            schema, self._shared_sample, self.folds, options, n_rows, seed, executor
        )
        build = partial(
            build_layer, design.for_task(), schema, options=options, n_rows=n_rows, seed=seed
        )
        layer = self.on_worker(build, "Picking prototypes")
        wanted, prototypes = options.prototypes, layer.prototypes
        places, is_numeric = prototypes.numbers, has_numbers(prototypes)
        if isinstance(wanted, int) and len(places) < wanted:
            progress.warn(
                f"There are {len(places):,} prototypes, not {wanted:,}: the other rows repeat "
                "them, are nearly empty or add nothing."
            )
        model = LayerModel(
            with_levels(layer.schema, table.schema),
            gather(table.origin, places, executor) if table.origin else places,
            design.summary() | {"n_prototypes": len(places), "gaps": options.gaps},
            [trial.summary() | trial.error() for trial in tried],
            prototypes.values,
            np.zeros(len(places), np.intp) if is_numeric else prototypes.classes,
            gather(table.ids, places, executor) if table.ids else None,
            layer.neurons.rate,
            forecast=layer.neurons.forecast,
            mixture=design.state.mixture,
        )
        return model, layer, design

    def fit(self, options: NetworkOptions) -> SupervisedModel:
        """Fit the layer, and on it a head for classes or for numbers."""
        options = options.resolved()
        model, layer, design = self.fit_layer(options)
        kind = "ridge" if isinstance(self.labels, Amounts) else options.head
        read_out = partial(
            Readout.on_layer,
            kind,
            layer.neurons,
            options=options,
            seed=self.seed,
            linear=layer.linear,
        )
        if not isinstance(self.labels, Amounts):
            return self._classifier(model, layer, design, read_out, options)
        scale = TargetScale.fit(self.sample, 1.0 if design.power is None else design.power)
        head = self.fit_ridge(scale, read_out, design.C, layer.neurons, _LABEL)
        task = partial(
            _regressor_fields, layer, head, scale, design.predictions, self.calibration, self.seed
        )
        fields = vars(model) | self.on_worker(task, "Calibrating the intervals")
        return RegressionModel(**fields, head=head, curves=None, labelled=self._kept_rows(model))

    def _classifier(
        self,
        model: LayerModel,
        layer: Layer,
        design: Design,
        read_out: MakeReadout,
        options: NetworkOptions,
    ) -> NetworkModel:
        assert self.labels is not None
        rows = self._rows_for(options.head, len(layer.prototypes))
        is_exact = not options.has_kernel_penalty or self.n_rows <= _MOST_EXACT_ROWS
        head = self.fit_head(
            read_out, design.C, layer.neurons, _LABEL, rows=rows, is_exact=is_exact
        )
        if design.confidence is not None:
            head = replace(head, confidence=design.confidence)
        if isinstance(head, LinearHead):
            head = head.smoothed(options.smoothing(self.n_rows))
        task = partial(_classifier_fields, layer.schema, layer.neurons, head, self.seed)
        fields = vars(model) | self.on_worker(task, "Measuring the columns")
        kept = self._kept_rows(model)
        fields |= {"classes": self.labels.names, "class_counts": self.labels.counts}
        return NetworkModel(**fields, labelled=kept, head=head)

    def fit_ridge(
        self, scale: TargetScale, read_out: MakeReadout, C: float, featurise: Featurise, label: str
    ) -> LinearHead:
        """Fit a ridge head to the target on this `scale`."""
        assert isinstance(self.labels, Amounts)
        labels = replace(self.labels, scale=scale)
        on_scale = partial(_on_scale, read_out, labels)
        head = self.fit_head(on_scale, C, featurise, label, labels=labels)
        assert isinstance(head, LinearHead)
        return head

    def fit_head(
        self,
        read_out: MakeReadout,
        C: float,
        featurise: Featurise,
        label: str,
        *,
        rows: Rows | None = None,
        labels: Labels | None = None,
        is_exact: bool = True,
    ) -> Head:
        """Fit a head on `rows`, or else on the sample. A linear one continues on the whole table.

        `labels` may stand in for the table's, to put numbers on a scale.
        """
        curve = replace(self.curve, labels=labels) if labels else self.curve
        rough = _ROUGH_TOLERANCE if len(curve.labels.counts) > MOST_TUNED_CLASSES else None
        continues = rows is None and len(self.sample) < self.n_rows
        tolerance = rough or (1e-8 if is_exact and not continues else 2e-5)
        task = partial(_fit_in_memory, read_out, C, tolerance, continues)
        start, continuation = self.on_worker(task, label, rows)
        if continuation is None:
            return start
        assert isinstance(start, LinearHead)
        if continuation.kind == "lda":
            return continuation.fit(curve.all_rows(featurise), label)

        def continue_fit(
            passes: Passes, label: str, before: LinearHead | None, tolerance: float
        ) -> Any:
            head = continuation.fit(passes, label, before, rough or tolerance)
            return replace(head, confidence=start.confidence)

        head = curve.fit(continue_fit, featurise, label, start)
        if continuation.kind == "linear_svm":
            return self.on_worker(partial(_calibrated, read_out, head), "Calibrating")
        return head

    def _kept_rows(self, model: LayerModel) -> LabelledRows:
        """Choose the learning rows that the model keeps for its comparables."""
        rows = LabelledRows.keep(self.table, self.n_rows, self.sample, self.draw, self.executor)
        is_set = model.schema.gaps or model.settings["gaps"] == "skip" or model.schema.similarity
        return rows if is_set else rows.with_mean_distances(model.metric_schema)

    @cached_property
    def _shared_sample(self) -> Table:
        return self._share(self.sample)

    def _share(self, rows: Rows) -> Table:
        return replace(Table.of(rows), values=self.executor.share(rows.values))

    def _rows_for(self, head: Any, n_prototypes: int) -> Rows | None:
        """Draw the rows for a head that needs them all in memory. None stands for the sample."""
        if head in LINEAR_HEADS or len(self.sample) == self.n_rows:
            return None
        size = _MOST_FOREIGN_CELLS // max(n_prototypes, 2 * self.table.schema.width)
        size = self.n_rows if head == "rbf_svm" else size
        if size < self.n_rows:
            progress.warn(
                f"The {type(head).__name__} needs its features in memory, so it learns from "
                f"{size:,} of the {self.n_rows:,} rows. The built-in linear heads take any number."
            )
        return self.draw(size)


def _mean_similarities(neurons: Neurons, sample: Rows) -> np.ndarray:
    parts = (sample[first : first + 2048] for first in range(0, len(sample), 2048))
    sums = sum(np.einsum("i,ij->j", part.weights, neurons(part.values)) for part in parts)
    return sums / sample.weights.sum()


def _on_rows(function: Callable[[Rows], Result], table: Table) -> Result:
    return function(table.read())


def _fit_in_memory(
    read_out: MakeReadout, C: float, tolerance: float, continues: bool, rows: Rows
) -> tuple[Head, Continuation | None]:
    readout = read_out(rows)
    head = readout.calibrated(readout.fit(C, tolerance=tolerance))
    if not continues or not isinstance(head, LinearHead):
        return head, None
    return head, readout.trainer.continuation(readout.penalty / C, head)


def _calibrated(read_out: MakeReadout, head: Head, rows: Rows) -> Head:
    return read_out(rows).calibrated(head)


def _classifier_fields(
    schema: Schema, neurons: Neurons, head: Head, seed: int, sample: Rows
) -> dict[str, Any]:
    return {
        "usual_similarities": _mean_similarities(neurons, sample),
        "importances": effects.importances(schema, neurons, head, sample, seed),
        "curves": effects.curves(schema, neurons, head, sample),
    }


def _on_scale(read_out: MakeReadout, labels: Amounts, sample: Rows) -> Readout:
    return read_out(labels.classify(sample))


def _regressor_fields(
    layer: Layer,
    head: LinearHead,
    scale: TargetScale,
    validated: Rows | None,
    calibration: Rows,
    seed: int,
    sample: Rows,
) -> dict[str, Any]:
    """Calibrate the intervals, on the folds' `validated` rows if there are no others."""

    def decide(rows: Rows) -> np.ndarray:
        parts = np.array_split(rows.values, len(rows) // 2048 + 1)
        return np.concatenate([head.decide(layer.neurons(part))[:, 0] for part in parts])

    scale = scale.unbiased(sample, decide(sample))
    blocks = None
    if len(calibration) or validated is None:
        decisions = decide(calibration)
    else:
        validated = validated[validated.weights > 0].unique()
        calibration = sample[np.isin(sample.numbers, validated.numbers)]
        decisions, blocks = scale.transform(validated.values), validated.groups
    residuals = replace(calibration, target=scale.transform(calibration.classes) - decisions)
    scaled = ScaledHead(head.coefficients, head.intercept, scale=scale)
    as_one_class = replace(sample, target=np.zeros(len(sample), np.intp))
    return {
        "scale": scale,
        "calibration": Intervals.fit(layer, sample, residuals, blocks),
        "usual_similarities": _mean_similarities(layer.neurons, sample),
        "importances": effects.importances(layer.schema, layer.neurons, scaled, as_one_class, seed),
    }


def training_seconds(options: NetworkOptions, n_rows: int, width: int, n_classes: int) -> float:
    """Roughly estimate the processor time to tune and train a network and its baselines."""
    n_features = options.count_prototypes(n_rows) * min(n_rows, _USUAL_MOST_ROWS)
    return 15 + 0.03 * width + n_features * (2e-9 * width + 2e-8 * n_classes)


def training_bytes(options: NetworkOptions, n_rows: int, width: int, n_classes: int) -> int:
    """Estimate the arrays that one process holds: the sample, and two folds or the head."""
    rows = min(n_rows, sample_size(width))
    count = min(options.count_prototypes(n_rows), rows)
    outputs = n_classes if n_classes > 2 else 1
    folds = 2 * (4 * rows * count + 24 * count**2 + 3000 * width)
    head = 4 * rows * count + 8 * outputs * (2 * rows + 60 * count)
    head += 16 * min(outputs * count**2, MOST_FACTOR_CELLS)
    return max(50 * rows * width + max(folds, head), 16 * min(n_rows, BLOCK_ROWS) * width)


def remedy(options: NetworkOptions, n_rows: int, width: int, n_classes: int) -> str:
    """Advise on the rows, classes or columns, whichever it would save most time to reduce."""
    cuts = {
        f"learn from fewer than these {n_rows:,} rows": (min(n_rows, 100_000), width, n_classes),
        f"merge some of the {n_classes:,} classes": (n_rows, width, min(n_classes, 10)),
        f"drop some of the {width:,} columns": (n_rows, min(width, 100), n_classes),
    }
    best = min(cuts, key=lambda cut: training_seconds(options, *cuts[cut]))
    return f"{best}, which are the main cause, or ask for fewer prototypes"


def checked_labels(labels: Labels, options: NetworkOptions, learning_share: float = 1.0) -> Labels:
    """Apply the options' class weights, and refuse options that do not suit the target."""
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
