"""The sweep over kernels, sizes and restarts. Each trial trains one network, as one task."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from simnet_dist import __version__, progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.dann.kernels import DISTANCE_KERNELS, Kernel
from simnet_dist.dann.network import (
    EPOCHS_PER_STRIP,
    BatchTrainer,
    Network,
    PairTrainer,
    Targets,
    adam_step,
)
from simnet_dist.dann.sampling import draw_pairs
from simnet_dist.dann.training_data import TrainingData
from simnet_dist.errors import DamagedDataError, InputError
from simnet_dist.linear.sweep import COSTS, LinearSVM, fit_svms
from simnet_dist.method import model
from simnet_dist.store import files
from simnet_dist.table.table import Rows

# An epoch is as many pairs as a pool has rows. The lower bound gives Adam enough steps.
_MOST_EPOCH_PAIRS, _FEWEST_BATCH_EPOCH_PAIRS = 8192, 1024
_MOST_SVM_ROWS, _FEWEST_SVM_ROWS, _SVM_ROWS_BY_CLASSES = 8192, 2048, 2**17
_CENTRING_ROWS = 1024
# With fewer validation rows per class, a half-trained network wins too often by luck.
_ROWS_TO_SCORE_A_CLASS, _FIRST_STRIP_WITH_FEW_ROWS = 5, 10
_LOSS_TOLERANCE = 0.01  # a smaller relative gain does not renew the patience

_MOST_HIDDEN_SIZES = 4


@dataclass(frozen=True)
class Setting:
    kernel: str
    n_components: int
    n_hidden: int
    restart: int


@dataclass(frozen=True, eq=False)
class Trial:
    """A finished trial. `score` and `loss` are on validation rows, at the strip that was kept."""

    setting: Setting
    strips: int = 0
    best_strip: int = 0
    loss: float = np.inf  # as a share of the loss of mapping all rows to one point
    scores_by_cost: list[float] = field(default_factory=list)
    network: Network | None = None
    svm: LinearSVM | None = None
    failure: str | None = None
    penalty: float | None = None

    @property
    def score(self) -> float | None:
        return max(self.scores_by_cost, default=None)

    @property
    def merit(self) -> float:
        """Higher is better: the SVM's score where there are classes, else the lower loss."""
        return -self.loss if self.score is None else self.score

    def improves_on(self, other: "Trial") -> bool:
        if self.score is None:
            return self.loss < other.loss * (1 - _LOSS_TOLERANCE)
        return self.score > other.merit

    def summary(self) -> dict[str, Any]:
        return asdict(self.setting) | {
            "strips": self.strips,
            "best_strip": self.best_strip,
            "loss": None if self.failure else self.loss,
            "score": self.score,
            "C": self.svm and self.svm.cost,
            "failure": self.failure,
        }

    def state(self) -> dict[str, Any]:
        network = self.network and self.network.state()
        svm = self.svm and asdict(self.svm)
        return {**vars(self), "setting": asdict(self.setting), "network": network, "svm": svm}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "setting": Setting(**state["setting"]),
            "network": state["network"] and Network.from_state(state["network"]),
            "svm": state["svm"] and LinearSVM(**state["svm"]),
        }
        return cls(**(state | parts))


def best_of(trials: Iterable[Trial | None]) -> Trial | None:
    """The first of the trials that score best on validation."""
    return max((t for t in trials if t and not t.failure), key=lambda t: t.merit, default=None)


def load_sample(data: TrainingData, index: int) -> tuple[Rows, Targets]:
    """A sample, with the network's inputs as its values, and its targets."""
    table, stored = data.samples[index]
    rows, matrix = table.read(), None if stored is None else stored.read(0, table.n_rows)
    features = data.inputs.transform(rows.values, np.float32)
    return replace(rows, values=features), data.kernel.targets(rows, features, matrix)


def run_trial(data: TrainingData, setting: Setting) -> Trial:
    """Train until validation stalls. A divergence gives a trial with a `failure`."""
    learner = _Learner(data, setting)
    validation, targets = load_sample(data, 0)
    collapsed_loss = targets.loss(np.zeros((len(validation), 1))) or 1.0
    best = last_gain = Trial(setting)
    has_few_rows = len(validation) < _ROWS_TO_SCORE_A_CLASS * data.n_classes
    first = min(_FIRST_STRIP_WITH_FEW_ROWS if has_few_rows else 1, data.options.most_strips)
    for strip in range(first, data.options.most_strips + 1):
        with np.errstate(all="ignore"):
            network = learner.train_until(strip)
            outputs = network.forward(validation.values)
            loss = targets.loss(outputs) / collapsed_loss
        if not (np.isfinite(loss) and np.isfinite(network.weights).all()):
            return Trial(setting, strips=strip, failure=f"diverged in strip {strip}")
        trial = Trial(
            setting, best_strip=strip, loss=loss, network=network, penalty=learner.penalty
        )
        if data.n_classes and data.name not in DISTANCE_KERNELS:
            trial = _with_svm(trial, learner, validation)
        if (trial.merit, -trial.loss) > (best.merit, -best.loss):
            best = trial
        if trial.improves_on(last_gain):
            last_gain = trial
        elif strip - last_gain.best_strip >= data.options.patience:
            break
    if data.n_classes and not best.svm:
        best = _with_svm(best, learner, validation)
    return _in_kernel_units(replace(best, strips=strip), data.kernel)


def repeat_trial(data: TrainingData, trial: Trial) -> Trial:
    """Train on other pools, for as long and with the same C as `trial` chose."""
    learner = _Learner(data, trial.setting)
    with np.errstate(all="ignore"):
        network = learner.train_until(trial.best_strip)
    if not np.isfinite(network.weights).all():
        return replace(trial, failure="diverged")
    svm = trial.svm and learner.fit_svms(network, (trial.svm.cost,))[0]
    return _in_kernel_units(replace(trial, network=network, svm=svm), data.kernel)


def _with_svm(trial: Trial, learner: "_Learner", validation: Rows) -> Trial:
    assert trial.network is not None
    rows = _embedded(validation, trial.network)
    svms = learner.fit_svms(trial.network, COSTS)
    scores = [svm_score(learner.data, svm, rows) for svm in svms]
    return replace(trial, svm=svms[int(np.argmax(scores))], scores_by_cost=scores)


def svm_score(data: TrainingData, svm: LinearSVM, rows: Rows) -> float:
    if not data.seeks_accuracy:
        return svm.score(rows)
    return float(np.average(svm.predict(rows.values) == rows.classes, weights=rows.weights))


def svm_rows(n_classes: int) -> int:
    """The most rows that SVMs learn from: fewer with many classes, since each has its own."""
    return max(_FEWEST_SVM_ROWS, _SVM_ROWS_BY_CLASSES // max(n_classes, 1))


def _embedded(rows: Rows, network: Network) -> Rows:
    return replace(rows, values=network.forward(rows.values))


def _in_kernel_units(trial: Trial, kernel: Kernel) -> Trial:
    """Undo the scaling of the targets, without changing the SVM's decisions."""
    assert trial.network is not None
    factor, svm = kernel.unit**0.5, trial.svm
    if svm:
        coefficients = np.vstack([svm.coefficients[:-1] / factor, svm.coefficients[-1]])
        svm = replace(svm, coefficients=coefficients)
    return replace(trial, network=trial.network.scaled(factor), svm=svm)


class _Learner:
    """Trains one network. It holds two pools at most: the strip's, and the first, for SVMs."""

    def __init__(self, data: TrainingData, setting: Setting) -> None:
        self.data, self._options = data, data.options
        self._first, self._first_targets = load_sample(data, 1)
        self._generator = stream(data.seed, "trial", *asdict(setting).values())
        self._n_strips, self.penalty = 0, data.penalty(setting.restart)
        shape = data.inputs.encoding.n_features, setting.n_hidden, setting.n_components
        network, step = Network.fan_in(*shape, self._generator), data.learning_rate
        self._trainer = (
            PairTrainer(network, step)
            if data.options.training == "pairs"
            else BatchTrainer(network, step or adam_step(setting.n_hidden), self.penalty)
        )

    def train_until(self, strip: int) -> Network:
        while self._n_strips < strip - 1:
            self._strip()
        return self._strip()

    def _strip(self) -> Network:
        turn = self._n_strips % (len(self.data.samples) - 1)
        self._n_strips += 1
        pool, targets = (
            load_sample(self.data, 1 + turn) if turn else (self._first, self._first_targets)
        )
        n_pairs = min(len(pool), _MOST_EPOCH_PAIRS)
        if self._options.training == "batch":
            n_pairs = max(n_pairs, _FEWEST_BATCH_EPOCH_PAIRS)
        size = 2 * EPOCHS_PER_STRIP * n_pairs
        drawn = draw_pairs(pool, size, self.data.sampling, self._generator)
        network = self._trainer.strip(pool.values, targets, drawn)
        return network.centred(self._first.values[:_CENTRING_ROWS])

    def fit_svms(self, network: Network, costs: tuple[float, ...]) -> list[LinearSVM]:
        rows = _embedded(self._first[: min(svm_rows(self.data.n_classes), _MOST_SVM_ROWS)], network)
        return fit_svms(rows, costs, self._options.solver, self._options.class_weight)


@dataclass(frozen=True, eq=False)
class Sweep:
    # For each kernel and output size: the restarts that finished, at the best hidden size.
    cells: list[list[Trial]]
    summaries: list[dict[str, Any]]  # of every trial
    n_reused: int
    n_training_rows: int
    n_validation_rows: int


def article_outputs(n_features: int) -> list[int]:
    """Ten evenly spaced sizes, from 1 to a tenth beyond the number of inputs."""
    sizes = np.linspace(1, math.ceil(n_features * 11 / 10), 10)
    return np.unique(np.round(sizes)).astype(int).tolist()


def output_sizes(asked: Sequence[int | str], auto: int, n_features: int) -> list[int]:
    named = {"auto": [auto], "article": article_outputs(n_features)}
    return sorted({n for size in asked for n in (named[size] if isinstance(size, str) else [size])})


def hidden_sizes(hidden: int | str, n_components: int) -> list[int]:
    """The hidden sizes to try in turn. "narrow" is the smallest that suits the outputs."""
    if hidden == "grow":
        return [max(8, n_components) * 2**step for step in range(_MOST_HIDDEN_SIZES)]
    named: dict[int | str, int] = {
        "auto": max(32, 4 * n_components),
        "narrow": max(16, n_components),
    }
    return [named.get(hidden) or int(hidden)]


def run_sweep(kernels: list[TrainingData], executor: Executor, results_url: str | None) -> Sweep:
    """Run all trials. Each round tries the next hidden size wherever the last one gained."""
    first = kernels[0]
    options, n_features = first.options, first.inputs.encoding.n_features
    asked = {data: options.components_for(data.name, data.n_classes) for data in kernels}
    restarts = {data: range(options.restarts_for(data.name)) for data in kernels}
    cells: dict[tuple[TrainingData, int], list[Trial]] = {
        (data, size): []
        for data in kernels
        for size in output_sizes(asked[data], data.kernel.auto_components, n_features)
    }
    growing, summaries, n_reused = list(cells), [], 0
    for step in range(len(hidden_sizes(options.n_hidden, 1))):
        items = [
            (data, Setting(data.name, size, hidden_sizes(options.n_hidden, size)[step], restart))
            for data, size in growing
            for restart in restarts[data]
        ]
        task, label = partial(_stored_trial, results_url), "DANN trials" if items else None
        results = executor.map(task, items, label=label, unit="trials")
        for cell in list(growing):
            trials, were_stored = zip(*(next(results) for _ in restarts[cell[0]]), strict=True)
            summaries += [trial.summary() for trial in trials]
            n_reused += sum(were_stored)
            best, earlier = best_of(trials), best_of(cells[cell])
            has_gained = earlier is None or (best and best.improves_on(earlier))
            if has_gained:
                cells[cell] = [trial for trial in trials if not trial.failure]
            if not has_gained or (best and best.score == 1):
                growing.remove(cell)
        next(results, None)  # lets the progress display finish
    if failed := sum(bool(summary["failure"]) for summary in summaries):
        progress.notify(f"{failed} of {len(summaries)} DANN trials diverged.")
    counts = n_reused, first.n_training_rows, first.samples[0][0].n_rows
    return Sweep([trials for trials in cells.values() if trials], summaries, *counts)


def _trial_name(data: TrainingData, setting: Setting) -> str:
    """Hash everything that decides a trial's result, so that a stale one is never reused."""
    options = data.options
    key = (
        *(__version__, data.fingerprint, data.seed, setting, data.seeks_accuracy, data.sampling),
        *(data.kernel.unit, options.dpca_components, options.dpca_pairs),
        *(options.training, data.learning_rate, data.penalty(setting.restart)),
        *(options.most_strips, options.patience, options.solver, options.class_weight),
    )
    return hashlib.sha256(repr(key).encode()).hexdigest()[:24]


def _stored_trial(folder: str | None, item: tuple[TrainingData, Setting]) -> tuple[Trial, bool]:
    """Load the trial if it is stored, or else run and store it. Also say whether it was stored."""
    url = folder and files.join(folder, _trial_name(*item))
    if url and files.exists(files.join(url, model.MANIFEST)):
        try:
            return Trial.from_state(model.load_part(url, "trial")), True
        except (DamagedDataError, InputError):
            files.remove(url)
    trial = run_trial(*item)
    if url:
        model.save_parts(url, {"trial": trial.state()})
    return trial, False
