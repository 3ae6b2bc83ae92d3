"""Time and memory of `simnet train` on Adult's training rows, and on ten times as many.

python -m benchmarks.network_scale [--quick]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.harness import data_dir, print_table, watch


def repeated(frame, times):
    """Copies with their sampling weights jittered, so that the rows stay distinct."""
    copies = pd.concat([frame] * times, ignore_index=True)
    jitter = np.random.default_rng(0).integers(1000, size=len(copies))
    return copies.assign(fnlwgt=copies["fnlwgt"] + jitter * (copies.index >= len(frame)))


def train(folder, frame):
    table, out = folder / f"{len(frame)}.csv", folder / f"run-{len(frame)}"
    frame.to_csv(table, index=False)
    files = [table, "--test", folder / "test.csv", "--out", out]
    options = ["--target", "income", "--workers", 2, "--quiet"]
    usage = watch([sys.executable, "-m", "simnet_dist", "train", *files, *options])
    return usage, json.loads((out / "metrics.json").read_text())["network"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="start from 300 rows")
    rows = slice(300 if parser.parse_args().quick else None)
    adult, lines, base = datasets.adult(data_dir())[rows], [], None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        datasets.adult(data_dir(), "test")[rows].to_csv(folder / "test.csv", index=False)
        for times in (1, 10):
            usage, scores = train(folder, repeated(adult, times))
            base = base or usage.seconds
            time = (f"{usage.seconds:.0f}", f"{usage.seconds / base:.1f}")
            result = (f"{usage.peak_mib:.0f}", scores["passes"], f"{scores['accuracy']:.4f}")
            lines.append([f"{times * len(adult):,}", *time, *result])
    header = ["Rows", "Seconds", "Ratio", "Largest process, MiB", "Passes", "Test accuracy"]
    print_table(header, lines)


if __name__ == "__main__":
    main()
