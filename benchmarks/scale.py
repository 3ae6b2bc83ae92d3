"""Time, memory and scores at a million rows and beyond, on two workers.

python -m benchmarks.scale rows [1000000 10000000] [--beside COMMIT]
python -m benchmarks.scale driver [1000000 10000000]
python -m benchmarks.scale matrix [100000]
python -m benchmarks.scale tasks [2 16]  # a task's cost beside Dask's own, by the number of workers
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from functools import partial
from operator import add
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from sklearn.metrics import log_loss

from benchmarks.harness import best_time, print_table, watch
from benchmarks.slots import slots
from benchmarks.synthetic import planted_rows, write_table
from simnet_dist.compute.cut import TASKS_PER_THREAD
from simnet_dist.compute.dask_executor import DaskExecutor

SIMNET = [sys.executable, "-m", "simnet_dist"]
FLAGS = ["--workers", "2", "--json"]
SIZES = {"rows": [10**6, 10**7], "driver": [10**6, 10**7], "matrix": [10**5], "tasks": [2, 16]}
N_TASKS = 256


def estimated_seconds(command):
    return json.loads(watch([*command, "--dry-run"]).output)["total"]["seconds"]


def stage_seconds(out):
    stages = json.loads((out / "run.json").read_text())["stages"]
    return ", ".join(f"{name} {stage['seconds']:.0f}" for name, stage in stages.items())


def gigabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e9


def cluster_found(out, n_rows):
    """The share of the planted cluster's rows that lie in clusters of their own."""
    planted = planted_rows(n_rows)[0]
    labels = pq.read_table(out / "clusters.parquet", columns=["cluster"])["cluster"]
    inside = labels.slice(planted.start, len(planted))
    sizes = {item["values"]: item["counts"] for item in pc.value_counts(labels).to_pylist()}
    counts = pc.value_counts(inside).to_pylist()
    return sum(c["counts"] for c in counts if c["counts"] > 0.99 * sizes[c["values"]]) / len(inside)


def rare_recall(predictions, n_rows):
    rare = planted_rows(n_rows)[1]
    labels = pq.read_table(predictions, columns=["prediction"])["prediction"].slice(rare.start)
    return pc.mean(pc.equal(labels.cast("string"), "rare")).as_py()


def measure_rows(table, n_rows, fresh, code=None):
    """`code` is a folder with another version of the package."""
    out, scored = table.with_name("run"), table.with_name("fresh.parquet")
    flags = ["--target", "label", "-k", "100", "--out", out, *FLAGS]
    run = watch([*SIMNET, "run", table, *flags, "--parts"], code)
    watch([*SIMNET, "predict", out, fresh, "--out", scored, *FLAGS], code)
    predicted = pq.read_table(scored)["prediction"].cast("string")
    truth = pyarrow.csv.read_csv(fresh)["label"]
    labels = ["no", "rare", "yes"]
    odds = pd.read_parquet(scored, columns=[f"probability_{c}" for c in labels])
    result = {
        "wall time, s": f"{run.seconds:.0f}",
        "stages, s": stage_seconds(out),
        "CPU time of all processes, s": f"{run.cpu_seconds:.0f}",
        "of the driver and scheduler, s": f"{run.driver_seconds:.1f}",
        "largest process, MiB": f"{run.peak_mib:.0f}",
        "run folder, GB": f"{gigabytes(out):.2f}",
        "accuracy on the same new rows": f"{pc.mean(pc.equal(predicted, truth)).as_py():.4f}",
        "log loss": f"{log_loss(truth.to_pylist(), odds, labels=labels):.4f}",
        "recall of the rare class": f"{rare_recall(scored, len(truth)):.3f}",
        "planted rows in their own clusters": f"{cluster_found(out, n_rows):.3f}",
    }
    shutil.rmtree(out)
    scored.unlink()
    return result


def measure_driver(table):
    """What more workers cannot shorten. The local cluster's scheduler runs in the driver."""
    out = table.with_name("runs")
    shared = ["--parts", *FLAGS]
    commands = {
        "run": ["run", table, "--target", "label", "-k", "100", "--out", out / "run"],
        "predict": ["predict", out / "run", table, "--out", out / "scored.parquet"],
        "embed": ["embed", table, "--target", "label", "--out", out / "embed"],
    }
    result = {}
    for name, words in commands.items():
        usage = watch([*SIMNET, *words, *shared])
        result[f"{name}: CPU time of all processes, s"] = f"{usage.cpu_seconds:.0f}"
        result[f"{name}: of the driver and scheduler, s"] = f"{usage.driver_seconds:.1f}"
    shutil.rmtree(out)
    return result


def checked_out(commit, folder):
    """The package as it was at `commit`."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit, "simnet_dist"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def compile_kernels(folder, code=None):
    table = write_table(folder / "small.csv", 100_000)
    flags = ["--target", "label", "-k", "100", "--out", folder / "small", *FLAGS]
    watch([*SIMNET, "run", table, *flags], code)
    shutil.rmtree(folder / "small")


def measure_matrix(table):
    out, given = table.with_name("run"), table.with_name("given")
    shared = [table, "--target", "label", "--out", out, *FLAGS]
    result = {}
    stored, clara = out / "matrix.zarr", ["cluster", "-k", "100", "--method", "clara"]
    steps = {
        "matrix": ["matrix", "--dtype", "uint8"],
        "CLARA": clara,
        "CLARA, all from the store": [*clara, "--distances", stored, "--out", given],
    }
    for name, (word, *flags) in steps.items():
        command = [*SIMNET, word, *shared, *flags]
        estimate, usage = estimated_seconds(command), watch(command)
        result[f"{name}, s"] = f"{usage.seconds:.0f}"
        result[f"{name}: dry run's estimate, s"] = f"{estimate:.0f}"
        result[f"{name}: CPU time of the driver and scheduler, s"] = f"{usage.driver_seconds:.1f}"
        result[f"{name}: largest process, MiB"] = f"{usage.peak_mib:.0f}"
    size = gigabytes(stored)
    shutil.rmtree(out)
    shutil.rmtree(given)
    return result | {"matrix, GB": f"{size:.1f}"}


def in_order(client, items, most_in_flight):
    """Bare tasks whose results are taken in order, with as few in flight as ours have."""
    running = deque()
    for item in items:
        running.append(client.submit(abs, item, pure=False))
        if len(running) == most_in_flight:
            running.popleft().result()
    client.gather(list(running))


def measure_tasks(n_workers):
    """CPU time of this process, which holds the client and the scheduler.

    Dask's tasks take and return a number. Ours carry a model of 16 kB, and return 800 bytes.
    """
    items, task = range(N_TASKS), partial(np.take, np.zeros((20, 100)), axis=0, mode="wrap")
    with slots(n_workers) as client, DaskExecutor(client) as executor:
        ways = {
            "Dask, all at once": lambda: client.gather(client.map(abs, items, pure=False)),
            "Dask, in order": partial(in_order, client, items, TASKS_PER_THREAD * n_workers),
            "Ours, in order": lambda: list(executor.map(task, items)),
            "Ours, added up": lambda: executor.reduce(task, add, items),
        }

        def until_forgotten(way):
            way()
            client.run_on_scheduler(int)

        rounds = [
            [best_time(partial(until_forgotten, way), 1)[0] for way in ways.values()]
            for _ in range(3)
        ]
    return {
        f"{name}, ms": f"{1000 * min(times) / N_TASKS:.2f}"
        for name, *times in zip(ways, *rounds, strict=True)
    }


def print_columns(results):
    frame = pd.DataFrame(results)
    print_table(["", *frame], frame.itertuples())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=SIZES)
    parser.add_argument("sizes", nargs="*", type=int)
    parser.add_argument("--beside", metavar="COMMIT", help="also run that commit, for `rows`")
    arguments = parser.parse_args()
    sizes, results = arguments.sizes or SIZES[arguments.part], {}
    if arguments.part == "tasks":
        return print_columns({f"{n} workers": measure_tasks(n) for n in sizes})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        versions = {"": None}
        if arguments.beside:
            versions[f" at {arguments.beside}"] = checked_out(arguments.beside, folder / "code")
        for code in versions.values():
            compile_kernels(folder, code)
        fresh = write_table(folder / "fresh.csv", 200_000, seed=1)
        for n_rows in sizes:
            table, title = write_table(folder / "table.csv", n_rows), f"{n_rows:,} rows"
            if arguments.part == "rows":
                for version, code in versions.items():
                    results[title + version] = measure_rows(table, n_rows, fresh, code)
            else:
                measure = measure_driver if arguments.part == "driver" else measure_matrix
                results[title] = measure(table)
    return print_columns(results)


if __name__ == "__main__":
    main()
