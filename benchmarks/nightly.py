"""What updates cost beside the first run, and how many rows keep their cluster in a refit.

python -m benchmarks.nightly [update|change|like]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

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


def measure_changes(folder):
    """Change 1% of the rows by id: as a list of changes, a list of ids, and a whole export."""
    frame = pd.read_csv(write_table(folder / "plain.csv", ROWS), engine="pyarrow")
    frame.insert(0, "customer", 10**7 + 3 * np.arange(ROWS))
    chosen = np.random.default_rng(0).permutation(ROWS)[: 3 * ROWS // 100].reshape(3, -1)
    edited = frame.assign(x0=frame["x0"] + 0.5 * frame.index.isin(chosen[[0, 2]].ravel()))
    tables = {
        "all": frame,
        "changed": edited.loc[chosen[0]],
        "--delete": frame.loc[chosen[1], ["customer"]],
        "--full": edited.drop([*chosen[1], *chosen[2][::2]]),
    }
    paths = {name: folder / f"{name.strip('-')}.csv" for name in tables}
    for name, table in tables.items():
        pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), paths[name])
    out, flags = folder / "run", ["-k", "100", "--target", "label", "--id", "customer"]
    first = watch([*SIMNET, "run", paths.pop("all"), *flags, "--out", out, "--quiet"]).cpu_seconds
    lines = [["`run`", f"{first:.1f}", ""]]
    for name, path in paths.items():
        flag = [name] if name.startswith("--") else []
        seconds = watch([*SIMNET, "update", out, *flag, path, "--quiet"]).cpu_seconds
        lines.append([f"`{name}`", f"{seconds:.1f}", f"{seconds / first:.3f}"])
    print_table(["Command", "CPU seconds", "Ratio"], lines)


def clusters(frame, out, **settings):
    frame.to_parquet(table := f"{out}.parquet", index=False)
    settings |= {"table": table, "out": str(out), "clusters.k": 8}
    run_pipeline(load_config(None, settings), "cluster")
    return pd.read_parquet(out / "clusters.parquet")["cluster"].to_numpy()


def measure_refits(folder):
    lines = []
    for name in TABLES:
        frame = pd.read_csv(data_dir() / "tables" / f"{name}.csv.gz").sample(frac=1, random_state=0)
        n_old, first = round(len(frame) / 1.01), folder / name
        before = clusters(frame[:n_old], first)
        fresh = clusters(frame, folder / f"{name}-fresh")
        like = clusters(frame, folder / f"{name}-like", **{"clusters.like": str(first)})
        kept = (f"{np.mean(labels[:n_old] == before):.1%}" for labels in (fresh, like))
        lines.append([name, f"{len(frame):,}", *kept])
    print_table(["Table", "Rows", "Kept by a fresh fit", "With `--like`"], lines)


if __name__ == "__main__":
    parts = {"update": measure_updates, "change": measure_changes, "like": measure_refits}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as name:
            parts[part](Path(name))
