"""What training a network takes, counted from the budgets that the training itself uses."""

import math
from dataclasses import dataclass

from simnet_dist import progress
from simnet_dist.linear.curvature import EXACT_ROWS, MOST_FACTOR_CELLS
from simnet_dist.linear.heads import most_steps
from simnet_dist.network.learning.descent import MOST_COLUMNS, plan
from simnet_dist.network.learning_curve import usual_sizes
from simnet_dist.network.sample import sample_size
from simnet_dist.network.search import MANY_ROWS, MOST_TUNED_CLASSES, count_folds, count_used_folds
from simnet_dist.options.network import NetworkOptions
from simnet_dist.store.arrays import BLOCK_ROWS

# Seconds on one ordinary core: for a cell of a distance, and for a multiplication in a product.
_CELL, _MULTIPLICATION = 2e-10, 6e-11
_LONG_SECONDS = 300
# How often the search usually does each thing on a fold.
_LAYERS, _LEARNED_LAYERS, _EVIDENCE_STEPS, _FITS = 10, 4, 4, 3.5
# Other work, as so many multiplications.
_READ_FEATURE, _EXPONENTIAL, _COLUMN_CALL, _AXIS_CALL = 25, 300, 5e6, 5e5


@dataclass(frozen=True)
class Work:
    distances: float = 0  # between two rows
    multiplications: float = 0  # in products of float64 matrices, or other work as long

    def __add__(self, other: "Work") -> "Work":
        return Work(self.distances + other.distances, self.multiplications + other.multiplications)

    def __rmul__(self, times: float) -> "Work":
        return Work(times * self.distances, times * self.multiplications)

    def seconds(self, distance: float, multiplication: float) -> float:
        return self.distances * distance + self.multiplications * multiplication


@dataclass(frozen=True)
class TrainingWork:
    tuning: Work
    folds: int  # about so many tasks of the tuning run at once
    on_sample: Work  # one task after another
    on_all_rows: Work  # the workers share it
    passes: int  # readings of all rows, or as much
    peak_bytes: int  # of arrays, in one task or in the calling process


def count_work(options: NetworkOptions, n_rows: int, width: int, n_classes: int) -> TrainingWork:
    """For `n_rows` learning rows of `width` slots, with baselines. A regression has one class."""
    options, rows = options.resolved(), min(n_rows, sample_size(width))
    count = min(options.count_prototypes(n_rows), rows)
    outputs = n_classes if n_classes > 2 else 1
    tuning, folds, tuned_rows = Work(), 0, 0
    if options.needs_validation or n_classes < 2:
        tuned = min(n_classes, MOST_TUNED_CLASSES)
        tuned_rows = math.ceil(rows * tuned / n_classes)
        dealt = count_folds(rows, n_classes)
        folds = count_used_folds(tuned_rows, n_classes, dealt)

        def trial(count: int, n_fits: float) -> Work:
            learning = tuned_rows * (1 - 1 / dealt)
            fit = _fit(learning, count, min(outputs, tuned), 14 if outputs > 1 else 5)
            return folds * (_layer(rows, width, count) + n_fits * fit)

        n_layers = _LAYERS if options.preset == "auto" else 2
        tuning = (_LEARNED_LAYERS if options.may_learn_metric else n_layers) * trial(count, _FITS)
        if options.may_learn_metric and options.prototypes is None:
            count = min(count if n_rows > MANY_ROWS else 2 * count, rows)
            tuning += trial(count, 1)
    if options.may_learn_metric:
        size, n_steps = plan(rows)
        step = Work(0, size**2 * (2 * size + 12 * min(width, MOST_COLUMNS)) + width * _AXIS_CALL)
        tuning += (folds + (folds > 1)) * n_steps * step
    elif options.column_weights in ("auto", "evidence"):
        step = Work(0, width * (_COLUMN_CALL + 60 * count**2) + 20 * count**3)
        tuning += _EVIDENCE_STEPS * folds * step
    layer = _layer(rows, width, count)
    steps = min(15 + 0.8 * outputs, most_steps(rows))
    effects = Work(0, width * (3 * _COLUMN_CALL + 200 * count * (outputs + _EXPONENTIAL)))
    on_sample = layer + _fit(rows, count, outputs, steps) + _fit(rows, width, outputs, 20, 0)
    on_all_rows, passes = Work(), 0.0
    network_row = Work(count) + _fit(1, count, outputs, 1, 0)
    baseline_row = _fit(1, 10 * width, 1, 1, 0) + _fit(1, width, outputs, 1, 0)
    for features, row in ((count, network_row), (width, baseline_row)) if rows < n_rows else ():
        sizes = usual_sizes(n_rows, features, n_classes)
        visits = sum(size * round(min(steps / 2, most_steps(size))) for size in sizes)
        on_all_rows += visits * row
        # Drawing a sample reads every block.
        passes = max(passes, visits / n_rows + sum(size < n_rows for size in sizes))
    sample_bytes = 50 * rows * width  # its copies, and the packed pool of prototypes
    fold_bytes = min(folds, 2) * (4 * tuned_rows * count + 24 * count**2 + 3000 * width)
    head_bytes = 4 * rows * count + 8 * outputs * (2 * rows + 60 * count)
    head_bytes += 16 * min(outputs * count**2, MOST_FACTOR_CELLS)
    block_bytes = 16 * min(n_rows, BLOCK_ROWS) * width
    peak = max(sample_bytes + max(fold_bytes, head_bytes), block_bytes)
    return TrainingWork(
        tuning, folds or 1, on_sample + effects, on_all_rows, math.ceil(passes), peak
    )


def warn_if_long(options: NetworkOptions, n_rows: int, width: int, n_classes: int) -> None:
    if (seconds := _seconds(options, n_rows, width, n_classes)) > _LONG_SECONDS:
        progress.warn(
            f"Training will take roughly {seconds / 60:,.0f} minutes of processor time. "
            f"To shorten that, {remedy(options, n_rows, width, n_classes)}."
        )


def remedy(options: NetworkOptions, n_rows: int, width: int, n_classes: int) -> str:
    """It names the count whose reduction would save most."""
    cuts = {
        f"learn from fewer than these {n_rows:,} rows": (min(n_rows, 100_000), width, n_classes),
        f"merge some of the {n_classes:,} classes": (n_rows, width, min(n_classes, 10)),
        f"drop some of the {width:,} columns": (n_rows, min(width, 100), n_classes),
    }
    best = min(cuts, key=lambda cut: _seconds(options, *cuts[cut]))
    return f"{best}, which are the main cause, or ask for fewer prototypes"


def _seconds(options: NetworkOptions, n_rows: int, width: int, n_classes: int) -> float:
    work = count_work(options, n_rows, width, n_classes)
    total = work.tuning + work.on_sample + work.on_all_rows
    return total.seconds((width + 5) * _CELL, _MULTIPLICATION)


def _layer(rows: int, width: int, count: int) -> Work:
    picking = Work(min(rows, 8000) * count * 2, rows * count**2 / 2 + 8 * count**3)
    return picking + Work(0, width * (_COLUMN_CALL + 3000 * rows))


def _fit(rows: float, features: int, outputs: int, passes: float, hessians: float = 1) -> Work:
    blocks = outputs if outputs * features**2 <= MOST_FACTOR_CELLS else 1
    one_pass = rows * (features * (_READ_FEATURE + 2 * outputs) + _EXPONENTIAL * outputs)
    gram = min(rows * blocks, EXACT_ROWS) * features**2 / 2 + blocks * features**3 / 2
    solve = features**2 * (_READ_FEATURE * blocks + outputs) + 1000 * features * outputs
    return Work(0, passes * one_pass + hessians * (gram + passes * solve))
