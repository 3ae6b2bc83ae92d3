"""DANN against PyTorch, the C sweep against LIBLINEAR, and two workers against one.

python -m benchmarks.dann_speed [--quick] [torch] [sweep] [workers]

`torch` needs PyTorch, and `workers` two idle cores.
"""

import sys
import time
import warnings
from dataclasses import replace

import numpy as np
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from benchmarks.harness import best_time, data_dir, print_table
from simnet_dist import DANN
from simnet_dist.compute.executor import single_threaded_blas
from simnet_dist.dann.network import (
    BATCH_ROWS,
    EPOCHS_PER_STRIP,
    BatchTrainer,
    Network,
    PointTargets,
)
from simnet_dist.dann.sampling import draw_pairs
from simnet_dist.linear.sweep import COSTS, choose_svm, fit_svms
from simnet_dist.papers import dann_data as proben1
from simnet_dist.table.table import Rows

GOAL = 0.95
STEP, PENALTY = 0.02, 0.002


class TorchTrainer:
    """BatchTrainer in PyTorch, with the loss in its linear-cost form and fused Adam."""

    def __init__(self, network, step, penalty):
        import torch

        torch.set_num_threads(1)
        self.network, self.penalty = network, penalty
        layers = network.first, network.bias, network.second
        self.layers = [torch.from_numpy(layer).requires_grad_() for layer in layers]
        self.optimiser = torch.optim.Adam(self.layers, lr=step, fused=True)

    def strip(self, features, targets, drawn):
        import torch

        features, points = torch.from_numpy(features), torch.from_numpy(targets.points)
        batches = torch.from_numpy(drawn[: len(drawn) // BATCH_ROWS * BATCH_ROWS])
        first, bias, second = self.layers
        total, n, batches = 0, BATCH_ROWS, batches.view(-1, BATCH_ROWS)
        for index, batch in enumerate(batches):
            y = torch.addmm(bias, features.index_select(0, batch), first).tanh() @ second
            z = points.index_select(0, batch)
            y, z = y - y.mean(0), z - z.mean(0)
            excess = y.square().sum(1) - z.square().sum(1)
            cross = (y.T @ y).square().sum() - 2 * (z.T @ y).square().sum()
            loss = (n * excess @ excess + excess.sum().square() + 2 * cross) / (n * (n - 1))
            self.optimiser.zero_grad()
            (loss + self.penalty * first.abs().sum()).backward()
            self.optimiser.step()
            if index >= len(batches) // 2:
                total = total + self.network.weights
        return self.network.with_weights(total / (len(batches) - len(batches) // 2))


def standardised(name):
    split = proben1.load(str(data_dir()), name)
    scaler = StandardScaler().fit(split.training.inputs)
    return [
        Rows.of(values=scaler.transform(inputs).astype(np.float32), target=labels)
        for inputs, labels in split[:2]
    ]


def time_to_goal(trainer_class, training, validation, seed):
    """CPU seconds and strips. Both sides get the same start, batches and C sweep."""
    start, generator = time.process_time(), np.random.default_rng(seed)
    features, labels = training.values, training.classes
    trainer = trainer_class(Network.fan_in(features.shape[1], 32, 5, generator), STEP, PENALTY)
    targets = PointTargets(np.eye(3, dtype=np.float32)[labels])
    for strip in range(1, 121):
        drawn = draw_pairs(training, 2 * EPOCHS_PER_STRIP * len(labels), "balanced", generator)
        network = trainer.strip(features, targets, drawn)
        learned, scored = (
            replace(rows, values=network.forward(rows.values)) for rows in (training, validation)
        )
        if max(choose_svm(fit_svms(learned), scored)[1]) >= GOAL:
            return time.process_time() - start, strip
    sys.exit(f"{trainer_class.__name__} did not reach {GOAL}")


def against_torch(quick):
    rows, trainers = standardised("thyroid"), (BatchTrainer, TorchTrainer)
    runs = [
        [time_to_goal(trainer, *rows, seed) for trainer in trainers]
        for seed in range(3 if quick else 9)
    ]
    (ours, our_strips), (theirs, their_strips) = np.mean(runs[1:], axis=0)  # the first warms up
    print_table(
        [f"Thyroid, to {GOAL} on validation", "CPU seconds", "Strips", "Ratio"],
        [
            ["simnet-dist", f"{ours:.3f}", f"{our_strips:.1f}", "1"],
            ["PyTorch", f"{theirs:.3f}", f"{their_strips:.1f}", f"{theirs / ours:.1f}"],
        ],
    )


def sweep_times(rows, repeats):
    def liblinear(dual):
        return [
            LinearSVC(C=c, dual=dual, random_state=0).fit(rows.values, rows.classes) for c in COSTS
        ]

    newton = best_time(lambda: fit_svms(rows), repeats)[0]
    primal, dual = (
        best_time(lambda: liblinear(False), repeats)[0],
        best_time(lambda: liblinear(True), 1)[0],
    )
    return [*(f"{s:.3f}" for s in (newton, primal, dual)), f"{min(primal, dual) / newton:.1f}"]


def against_liblinear(quick):
    table = []
    for name in proben1.NAMES[:1] if quick else proben1.NAMES:
        training = standardised(name)[0]
        for kernel, size in (("class", 5), ("original", training.values.shape[1] // 2)):
            model = DANN(size, kernel=kernel, max_strips=3, n_restarts=1, random_state=0, n_jobs=1)
            points = model.fit_transform(training.values, training.classes)
            times = sweep_times(replace(training, values=points), 3)
            table.append([f"{name}, {kernel}, {size} outputs", *times])
    header = ["C sweep, CPU seconds", "Newton", "LinearSVC primal", "LinearSVC dual", "Ratio"]
    print_table(header, table)


def against_one_worker(quick):
    from distributed import Client, LocalCluster

    rows, seconds = proben1.load(str(data_dir()), "thyroid").training, {}
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    for n_workers in (1, 2):
        with LocalCluster(n_workers=n_workers, **options) as cluster, Client(cluster) as client:
            model = DANN(5, random_state=0, client=client)
            model.set_params(n_restarts=4, max_strips=1).fit(*rows)  # the workers import us
            model.set_params(n_restarts=4 if quick else 40, max_strips=120)
            seconds[n_workers] = best_time(lambda m=model: m.fit(*rows), 2, time.perf_counter)[0]
    table = [[n, f"{s:.1f}", f"{seconds[1] / s:.2f}"] for n, s in seconds.items()]
    print_table([f"Workers for {model.n_restarts} restarts", "Seconds", "Speed-up"], table)


if __name__ == "__main__":
    parts = {"torch": against_torch, "sweep": against_liblinear, "workers": against_one_worker}
    warnings.filterwarnings("ignore", message="Liblinear failed to converge")
    with single_threaded_blas():
        for part in [word for word in sys.argv[1:] if word != "--quick"] or parts:
            parts[part]("--quick" in sys.argv)
