"""Time, memory, scores and the dry run's estimate at a million rows and beyond, on two workers.

python -m benchmarks.scale rows [1000000 10000000]
python -m benchmarks.scale driver [1000000 10000000]
python -m benchmarks.scale matrix [100000]
"""

import argparse
import json
import shutil
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from sklearn.metrics import log_loss

from benchmarks.harness import print_table, watch
from benchmarks.synthetic import planted_rows, write_table

SIMNET = [sys.executable, "-m", "simnet_dist"]
FLAGS = ["--workers", "2", "--json"]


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


def measure_rows(folder, n_rows, fresh):
    table, out = write_table(folder / "table.csv", n_rows), folder / "run"
    command = [*SIMNET, "run", table, "--target", "label", "-k", "100", "--out", out, *FLAGS]
    estimate = estimated_seconds(command)
    run = watch(command)
    predict = watch([*SIMNET, "predict", out, table, "--out", folder / "all.parquet", *FLAGS])
    watch([*SIMNET, "predict", out, fresh, "--out", folder / "fresh.parquet", *FLAGS])
    predicted = pq.read_table(folder / "fresh.parquet")["prediction"].cast("string")
    truth = pyarrow.csv.read_csv(fresh)["label"]
    labels = ["no", "rare", "yes"]
    odds = pd.read_parquet(folder / "fresh.parquet", columns=[f"probability_{c}" for c in labels])
    result = {
        "run, s": f"{run.seconds:.0f}",
        "CPU time of the driver and scheduler, s": f"{run.driver_seconds:.0f}",
        "run folder, GB": f"{gigabytes(out):.2f}",
        "stages, s": stage_seconds(out),
        "dry run's estimate, s": f"{estimate:.0f}",
        "predict, s": f"{predict.seconds:.0f}",
        "largest process, MiB": f"{max(run.peak_mib, predict.peak_mib):.0f}",
        "accuracy on the same new rows": f"{pc.mean(pc.equal(predicted, truth)).as_py():.4f}",
        "log loss": f"{log_loss(truth.to_pylist(), odds, labels=labels):.4f}",
        "recall of the rare class": f"{rare_recall(folder / 'fresh.parquet', len(truth)):.3f}",
        "planted rows in their own clusters": f"{cluster_found(out, n_rows):.3f}",
    }
    shutil.rmtree(out)
    return result


def measure_driver(folder, sizes):
    """What more workers cannot shorten. The local cluster's scheduler runs in the driver."""
    seconds = []
    for n_rows in sizes:
        table, out = write_table(folder / "table.csv", n_rows), folder / "run"
        flags = ["--target", "label", "-k", "100", "--parts", "--out", out, *FLAGS]
        seconds.append(watch([*SIMNET, "run", table, *flags]).driver_seconds)
        shutil.rmtree(out)
    steps = pairwise(zip(sizes, seconds, strict=True))
    slopes = ["", *(f"{1e6 * (t - s) / (m - n):.2f}" for (n, s), (m, t) in steps)]
    return [
        {"CPU time of the driver and scheduler, s": f"{s:.1f}", "for each further million": slope}
        for s, slope in zip(seconds, slopes, strict=True)
    ]


def measure_matrix(folder, n_rows):
    table, out = write_table(folder / "table.csv", n_rows), folder / "run"
    shared = [table, "--target", "label", "--out", out, *FLAGS]
    result = {}
    stored, clara = out / "matrix.zarr", ["cluster", "-k", "100", "--method", "clara"]
    steps = {
        "matrix": ["matrix", "--dtype", "uint8"],
        "CLARA": clara,
        "CLARA, all from the store": [*clara, "--distances", stored, "--out", folder / "given"],
    }
    for name, (word, *flags) in steps.items():
        command = [*SIMNET, word, *shared, *flags]
        estimate, usage = estimated_seconds(command), watch(command)
        result[f"{name}, s"] = f"{usage.seconds:.0f}"
        result[f"{name}: dry run's estimate, s"] = f"{estimate:.0f}"
        result[f"{name}: largest process, MiB"] = f"{usage.peak_mib:.0f}"
    size = gigabytes(stored)
    shutil.rmtree(out)
    return result | {"matrix, GB": f"{size:.1f}"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["rows", "driver", "matrix"])
    parser.add_argument("sizes", nargs="*", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if arguments.part == "rows":
            sizes = arguments.sizes or [10**6, 10**7]
            fresh = write_table(folder / "fresh.csv", 200_000, seed=1)
            results = [measure_rows(folder, n_rows, fresh) for n_rows in sizes]
        elif arguments.part == "driver":
            sizes = arguments.sizes or [10**6, 10**7]
            results = measure_driver(folder, sizes)
        else:
            sizes = arguments.sizes or [10**5]
            results = [measure_matrix(folder, n_rows) for n_rows in sizes]
    lines = [[measure, *(result[measure] for result in results)] for measure in results[0]]
    print_table(["", *(f"{n_rows:,} rows" for n_rows in sizes)], lines)


if __name__ == "__main__":
    main()
