"""What appending costs beside the first run, and how many rows keep their cluster in a refit.

python -m benchmarks.nightly [update|like]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import data_dir, print_table, watch
from benchmarks.scale import SIMNET
from benchmarks.synthetic import write_table
from simnet_dist.run.config import load_config
from simnet_dist.run.pipeline import run_pipeline

ROWS = 2_000_000
COMMANDS = (["run", "-k", "100"], ["neighbors", "-k", "10"])
TABLES = ("ames", "bike_sharing", "card_default", "diamonds", "gss_wages", "police_stops")


def measure_updates(folder):
    old, new = (
        write_table(folder / "old.csv", ROWS),
        write_table(folder / "new.csv", ROWS // 100, 1),
    )
    lines = []
    for place, (word, *flags) in enumerate(COMMANDS):
        out = folder / f"run-{place}"
        first = watch([*SIMNET, word, old, "--target", "label", "--out", out, "--quiet", *flags])
        update = watch([*SIMNET, "update", out, new, "--quiet"])
        times = (f"{usage.cpu_seconds:.1f}" for usage in (first, update))
        ratio = update.cpu_seconds / first.cpu_seconds
        lines.append([f"`{word} {' '.join(flags)}`", *times, f"{ratio:.3f}"])
    print_table(["First command", "CPU seconds", "Update", "Ratio"], lines)
    same = write_table(folder / "same.csv", 10**6, seed=2)
    drift = json.loads(watch([*SIMNET, "drift", folder / "run-0", same, "--json"]).output)
    largest = max(column["size"] for column in drift["details"])
    print(f"A million rows from that source: drifted {drift['drifted']}, at most {largest:.3f}\n")


def clusters(frame, out, **settings):
    frame.to_parquet(table := f"{out}.parquet", index=False)
    settings |= {"table": table, "out": str(out), "clusters.k": 8}
    loss = run_pipeline(load_config(None, settings), "cluster").metrics["clusters"]["loss"]
    return pd.read_parquet(out / "clusters.parquet")["cluster"].to_numpy(), loss


def measure_refits(folder):
    lines = []
    for name in TABLES:
        frame = pd.read_csv(data_dir() / "tables" / f"{name}.csv.gz").sample(frac=1, random_state=0)
        n_old, first = round(len(frame) / 1.01), folder / name
        before, _ = clusters(frame[:n_old], first)
        fresh, fresh_loss = clusters(frame, folder / f"{name}-fresh")
        like, loss = clusters(frame, folder / f"{name}-like", **{"clusters.like": str(first)})
        kept = (f"{np.mean(labels[:n_old] == before):.1%}" for labels in (fresh, like))
        lines.append([name, f"{len(frame):,}", *kept, f"{loss / fresh_loss:.3f}"])
    print_table(["Table", "Rows", "Kept by a fresh fit", "With `--like`", "Loss, to fresh"], lines)


if __name__ == "__main__":
    parts = {"update": measure_updates, "like": measure_refits}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as name:
            parts[part](Path(name))
