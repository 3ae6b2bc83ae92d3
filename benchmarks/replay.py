"""Record a command's task graphs, and replay them for other numbers of rows and cores.

python -m benchmarks.replay record run 2400000 9600000 > run.json  # or matrix, predict, embed
python -m benchmarks.replay show run.json [--store 10] [--stream 0.2] [--latency 2]
python -m benchmarks.replay check run 1000000 [--workers 1 2 4 8 16]  # on an idle machine
python -m benchmarks.replay count run.json [--slots 64 256]

`show` takes the last two sizes, which should differ at least fourfold. With a third, it also says
how well the first two foretell the last. `check` sets a replay's time beside real runs, by default
on 1 to 16 workers as far as there are cores. `count` sets the tasks of the first size beside a real
scheduler's.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import print_table, watch
from benchmarks.replay_recording import record_on, scheduler_costs
from benchmarks.replay_scaling import phases_at
from benchmarks.replay_simulation import Cluster, Simulation
from benchmarks.slots import slots, tasks_run
from benchmarks.synthetic import write_table
from simnet_dist.compute.cluster import heartbeat_seconds
from simnet_dist.compute.executor import thread_count
from simnet_dist.compute.local_cluster import local_cluster

CORES = (2, 16, 128, 1000)
ROWS = (10**7, 10**8, 10**9)
MATRIX_ROWS = (10**5, 10**6)
FLAGS = {
    "run": ["--target", "label", "-k", "100", "--parts"],
    "matrix": ["--target", "label", "--dtype", "uint8"],
    "embed": ["--target", "label", "--parts"],
    "predict": ["--parts"],
}
_SIMNET = [sys.executable, "-m", "simnet_dist"]
_MODEL_ROWS, _WARM_UP_ROWS = 100_000, 1_000
_DRIVER_BANDWIDTH = 1e9
_STEPS_SHOWN = 20
_WORKERS_WITH_SLOTS = 4
_WORKER_TTL = 300  # Dask's default


def command_line(command, n_rows, folder):
    table, out = write_table(folder / "table.csv", n_rows), folder / "out.parquet"
    shutil.rmtree(out, ignore_errors=True)
    model = [folder / "model"] * (command == "predict")
    return [command, *model, table, *FLAGS[command], "--out", out]


def cpu_seconds(recorded):
    """Of the driver and of one of the two workers."""
    return sum(
        step["serial"].get("seconds", 0)
        + sum(task["seconds"] + task["overhead"] for task in step["tasks"]) / 2
        for step in recorded["steps"]
    )


def fit_model(command, folder):
    if command == "predict":
        words = command_line("run", _MODEL_ROWS, folder)[:-1]
        watch([*_SIMNET, *words, folder / "model", "--quiet"])


def record(command, sizes, folder):
    """Start-up is what a process's first run takes beyond its second. Compile kernels before."""
    fit_model(command, folder)
    with local_cluster(2, None) as client:

        def recorded(n_rows):
            return record_on(client, *command_line(command, n_rows, folder)) | {"rows": n_rows}

        started = time.process_time()
        cold, warm = recorded(_WARM_UP_ROWS), recorded(_WARM_UP_ROWS)
        common = {"command": command, "start_up": started + cpu_seconds(cold) - cpu_seconds(warm)}
        recordings = list(map(recorded, sizes))
    common |= scheduler_costs()
    return [recording | common for recording in recordings]


def replay(small, large, n_rows, cluster):
    beats = cluster.cores / heartbeat_seconds(cluster.cores, _WORKER_TTL)
    cluster = replace(cluster, upkeep=beats * large["heartbeat"])
    return Simulation(phases_at(small, large, n_rows), cluster)


def check(command, n_rows, counts, folder):
    """The store is this machine's page cache, whose cost is in the tasks' CPU time."""
    [recorded], lines = record(command, [n_rows], folder), []
    for workers in counts:
        words = [*_SIMNET, *command_line(command, n_rows, folder), "--workers", workers, "--quiet"]
        real = watch(words).seconds
        cluster = Cluster(workers, has_driver_core=workers < thread_count(None))
        played = replay(recorded, recorded, n_rows, cluster).now
        lines.append([workers, f"{real:.0f}", f"{played:.0f}", f"{played / real:.2f}"])
    print_table([f"Workers, `{command}` on {n_rows:,} rows", "Real, s", "Replayed", "Ratio"], lines)
    show_scheduler(recorded)


def count(recorded, counts, folder):
    """Stages run in turn, so that the slots' few cores do not make the probes slower."""
    command, n_rows, lines = recorded["command"], recorded["rows"], []
    fit_model(command, folder)
    for n_slots in counts:
        with slots(_WORKERS_WITH_SLOTS, n_slots // _WORKERS_WITH_SLOTS) as client:
            record_on(client, *command_line(command, _WARM_UP_ROWS, folder))
            before = tasks_run(client)
            record_on(client, *command_line(command, n_rows, folder))
            real = tasks_run(client) - before
        totals = replay(recorded, recorded, n_rows, Cluster(n_slots)).totals
        played = sum(total["tasks"] for total in totals.values())
        lines.append([n_slots, f"{real:,}", f"{played:,}", f"{played / real:.2f}"])
    print_table([f"Slots, `{command}` on {n_rows:,} rows", "Real", "Replayed", "Ratio"], lines)


def show_scheduler(recorded):
    task, alone, beat = (1000 * recorded[name] for name in ("scheduling", "alone", "heartbeat"))
    print(
        f"The scheduler takes {task:.1f} ms for a task in a batch, {alone:.1f} ms for one alone "
        f"and {beat:.2f} ms for a heartbeat.\n"
    )


def duration(seconds):
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def show(recordings, cluster):
    def times(pair, n_rows):
        return [duration(replay(*pair, n_rows, replace(cluster, cores=c)).now) for c in CORES]

    pair, last = recordings[-2:], recordings[-1]["rows"]
    sizes = MATRIX_ROWS if pair[0]["command"] == "matrix" else ROWS
    lines = [[f"{n_rows:,}", *times(pair, n_rows)] for n_rows in sizes]
    if len(recordings) > 2:
        lines.append([f"{last:,}, as recorded", *times(pair, last)])
        lines.append([f"{last:,}, from the first two", *times(recordings[:2], last)])
    print_table(["Rows, simulated", *(f"{cores:,} cores" for cores in CORES)], lines)
    show_scheduler(pair[-1])

    totals = replay(*pair, sizes[-1], cluster).totals
    longest = sorted(totals.items(), key=lambda item: -item[1]["seconds"])[:_STEPS_SHOWN]
    longest.append(("All, with overlapping seconds added", sum(totals.values(), Counter())))
    names = {"seconds": "Seconds", "times": "Times", "tasks": "Tasks", "files": "Files"}
    names |= {"driver": "Driver, CPU s", "workers": "Workers, CPU s"}
    print_table(
        [f"{sizes[-1]:,} rows on {cluster.cores:,} cores", *names.values(), "Store, GB"],
        [[s, *(f"{t[n]:,.0f}" for n in names), f"{t['bytes'] / 1e9:,.0f}"] for s, t in longest],
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    actions = parser.add_subparsers(dest="action", required=True)
    for name, n_sizes in [("record", "+"), ("check", None)]:
        action = actions.add_parser(name)
        action.add_argument("command", choices=FLAGS)
        action.add_argument("rows", nargs=n_sizes, type=int)
    curve = [n for n in (1, 2, 4, 8, 16) if n <= thread_count(None)]
    action.add_argument("--workers", nargs="+", type=int, default=curve)
    action = actions.add_parser("count")
    action.add_argument("file", type=Path)
    action.add_argument("--slots", nargs="+", type=int, default=[64, 256])
    action = actions.add_parser("show")
    action.add_argument("file", type=Path)
    action.add_argument("--store", type=float, default=10, help="GB/s for all cores together")
    action.add_argument("--stream", type=float, default=0.2, help="GB/s for one core")
    action.add_argument("--latency", type=float, default=2, help="ms to open or remove a file")
    given = parser.parse_args()
    if given.action == "show":
        bandwidths = given.store * 1e9, given.stream * 1e9, _DRIVER_BANDWIDTH
        cluster = Cluster(CORES[-1], *bandwidths, given.latency / 1000)
        return show(json.loads(given.file.read_text()), cluster)
    with tempfile.TemporaryDirectory() as folder:
        if given.action == "check":
            return check(given.command, given.rows, given.workers, Path(folder))
        if given.action == "count":
            return count(json.loads(given.file.read_text())[0], given.slots, Path(folder))
        return print(json.dumps(record(given.command, sorted(given.rows), Path(folder))))


if __name__ == "__main__":
    main()
