"""One trial: train a network strip by strip, and keep the weights that validate best."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from simnet_dist.compute.seeds import stream
from simnet_dist.dann.inputs import Inputs
from simnet_dist.dann.kernels import DISTANCE_KERNELS, Kernel
from simnet_dist.dann.network import Network
from simnet_dist.dann.sampling import Sample, SharedSample
from simnet_dist.dann.targets import Targets
from simnet_dist.dann.training import (
    EPOCHS_PER_STRIP,
    BatchTrainer,
    PairTrainer,
    Trainer,
    adam_step,
)
from simnet_dist.linear.sweep import COSTS, Labelled, LinearSVM, choose_svm, fit_svms

# An epoch is as many pairs as a pool has rows. The lower bound gives Adam enough steps.
_MOST_EPOCH_PAIRS, _FEWEST_BATCH_EPOCH_PAIRS = 8192, 1024
_MOST_SVM_ROWS, _FEWEST_SVM_ROWS, _SVM_ROWS_BY_CLASSES = 8192, 2048, 2**17
_CENTRING_ROWS = 1024
# With fewer validation rows per class, a half-trained network wins too often by luck.
_ROWS_TO_JUDGE_A_CLASS, _FIRST_STRIP_WITH_FEW_ROWS = 5, 10
_LOSS_TOLERANCE = 0.01  # a smaller relative gain does not renew the patience


@dataclass(frozen=True)
class Recipe:
    """How to train and judge. None leaves a choice to the data and the kernel."""

    training: str = "batch"
    sampling: str | None = None
    learning_rate: float | None = None
    penalty: float | None = None
    max_strips: int = 120
    patience: int = 5
    solver: str = "newton"
    class_weight: str | None = None


@dataclass(frozen=True, eq=False)
class Problem:
    """All that the trials of one kernel share. It is small when pickled."""

    name: str
    kernel: Kernel
    inputs: Inputs
    pools: list[SharedSample]
    validation: SharedSample
    n_classes: int
    recipe: Recipe
    seed: int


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


@dataclass(frozen=True, eq=False)
class _Rows:
    sample: Sample
    features: np.ndarray
    targets: Targets

    @classmethod
    def load(cls, problem: Problem, shared: SharedSample) -> Self:
        sample = shared.load()
        features = problem.inputs.transform(sample.values, np.float32)
        return cls(sample, features, problem.kernel.targets(sample, features))


def run_trial(problem: Problem, setting: Setting) -> Trial:
    """Train until validation stalls. A divergence gives a trial with a `failure`."""
    learner = _Learner(problem, setting)
    validation = _Rows.load(problem, problem.validation)
    collapsed_loss = validation.targets.loss(np.zeros((len(validation.sample), 1))) or 1.0
    best = last_gain = Trial(setting)
    has_few_rows = len(validation.sample) < _ROWS_TO_JUDGE_A_CLASS * problem.n_classes
    first = min(_FIRST_STRIP_WITH_FEW_ROWS if has_few_rows else 1, problem.recipe.max_strips)
    for strip in range(first, problem.recipe.max_strips + 1):
        with np.errstate(all="ignore"):
            network = learner.train_until(strip)
            outputs = network.forward(validation.features)
            loss = validation.targets.loss(outputs) / collapsed_loss
        if not (np.isfinite(loss) and np.isfinite(network.weights).all()):
            return Trial(setting, strips=strip, failure=f"diverged in strip {strip}")
        trial = Trial(setting, best_strip=strip, loss=loss, network=network)
        if problem.n_classes and problem.name not in DISTANCE_KERNELS:
            trial = _with_svm(trial, learner, validation)
        if (trial.merit, -trial.loss) > (best.merit, -best.loss):
            best = trial
        if trial.improves_on(last_gain):
            last_gain = trial
        elif strip - last_gain.best_strip >= problem.recipe.patience:
            break
    if problem.n_classes and not best.svm:
        best = _with_svm(best, learner, validation)
    return _in_kernel_units(replace(best, strips=strip), problem.kernel)


def repeat_trial(problem: Problem, trial: Trial) -> Trial:
    """Train on another problem's pools, for as long and with the same C as `trial` chose."""
    learner = _Learner(problem, trial.setting)
    with np.errstate(all="ignore"):
        network = learner.train_until(trial.best_strip)
    if not np.isfinite(network.weights).all():
        return replace(trial, failure="diverged")
    svm = trial.svm and learner.fit_svms(network, (trial.svm.cost,))[0]
    return _in_kernel_units(replace(trial, network=network, svm=svm), problem.kernel)


def _with_svm(trial: Trial, learner: "_Learner", validation: _Rows) -> Trial:
    assert trial.network is not None
    rows = _labelled(validation.sample, trial.network.forward(validation.features))
    svm, scores = choose_svm(learner.fit_svms(trial.network, COSTS), rows)
    return replace(trial, svm=svm, scores_by_cost=scores)


def _labelled(sample: Sample, features: np.ndarray) -> Labelled:
    """The first rows of a sample, as many as there are `features`."""
    assert sample.labels is not None
    return Labelled(features, sample.labels[: len(features)], sample.weights[: len(features)])


def _count_svm_rows(n_classes: int) -> int:
    return min(_MOST_SVM_ROWS, max(_FEWEST_SVM_ROWS, _SVM_ROWS_BY_CLASSES // n_classes))


def _in_kernel_units(trial: Trial, kernel: Kernel) -> Trial:
    """Undo the scaling of the targets, without changing the SVM's decisions."""
    assert trial.network is not None
    factor, svm = kernel.unit**0.5, trial.svm
    if svm:
        coefficients = np.vstack([svm.coefficients[:-1] / factor, svm.coefficients[-1]])
        svm = replace(svm, coefficients=coefficients)
    return replace(trial, network=trial.network.scaled(factor), svm=svm)


class _Learner:
    """Holds two pools at most: the strip's, and the first, on which SVMs learn."""

    def __init__(self, problem: Problem, setting: Setting) -> None:
        self._problem, self._recipe = problem, problem.recipe
        self._first = _Rows.load(problem, problem.pools[0])
        self._generator = stream(problem.seed, "trial", *asdict(setting).values())
        self._n_strips = 0
        shape = problem.inputs.n_features, setting.n_hidden, setting.n_components
        self._trainer = self._new_trainer(Network.fan_in(*shape, self._generator))

    def _new_trainer(self, network: Network) -> Trainer:
        recipe = self._recipe
        if recipe.training == "pairs":
            return PairTrainer(network, recipe.learning_rate)
        step = recipe.learning_rate or adam_step(len(network.bias))
        return BatchTrainer(network, step, recipe.penalty or 0)

    def train_until(self, strip: int) -> Network:
        while self._n_strips < strip - 1:
            self._strip()
        return self._strip()

    def _strip(self) -> Network:
        pools = self._problem.pools
        turn = self._n_strips % len(pools)
        self._n_strips += 1
        pool = _Rows.load(self._problem, pools[turn]) if turn else self._first
        n_pairs = min(len(pool.sample), _MOST_EPOCH_PAIRS)
        if self._recipe.training == "batch":
            n_pairs = max(n_pairs, _FEWEST_BATCH_EPOCH_PAIRS)
        size = 2 * EPOCHS_PER_STRIP * n_pairs
        drawn = pool.sample.draw(size, self._recipe.sampling, self._generator)
        network = self._trainer.strip(pool.features, pool.targets, drawn)
        return network.centred(self._first.features[:_CENTRING_ROWS])

    def fit_svms(self, network: Network, costs: tuple[float, ...]) -> list[LinearSVM]:
        outputs = network.forward(self._first.features[: _count_svm_rows(self._problem.n_classes)])
        rows = _labelled(self._first.sample, outputs)
        return fit_svms(rows, costs, self._recipe.solver, self._recipe.class_weight)
