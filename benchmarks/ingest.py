"""Ingest against Arrow's bare CSV parser, and how its time and memory grow with the rows.

    python -m benchmarks.ingest [--quick]

Ingest does more than the parser: it infers types, finds levels, encodes, fits ranges and writes a
checksummed zarr table. Each figure is CPU time on one thread, in a process of its own.
The three measurements take turns and medians are reported, because a shared machine's speed drifts.
"""

import argparse
import gzip
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.datasets import CENSUS_COLUMNS
from benchmarks.harness import best_time, data_dir, print_table, watch

ROUNDS = 7


def write_census(path, copies, most_rows):
    with gzip.open(data_dir() / "uci" / "census-income.data.gz") as packed:
        lines = packed.readlines()[:most_rows]
    with path.open("wb") as file:
        file.write(",".join(CENSUS_COLUMNS.split()).encode() + b"\n")
        for _ in range(copies):
            file.writelines(lines)
    return copies * len(lines)


def time_arrow(path, repeats):
    import pyarrow.csv

    options = pyarrow.csv.ReadOptions(use_threads=False)
    return best_time(lambda: pyarrow.csv.read_csv(path, options).num_rows, repeats)


def time_ingest(path, repeats):
    import simnet_dist.table.file_source  # noqa: F401 (imports are not timed)
    from simnet_dist import progress
    from simnet_dist.compute.executor import ThreadExecutor
    from simnet_dist.table.column import Column
    from simnet_dist.table.read import parse_table
    from simnet_dist.table.schema import Schema

    def work():
        with tempfile.TemporaryDirectory() as folder, ThreadExecutor(1, folder) as executor:
            declared = Schema(target=Column("income"))
            return parse_table(path, declared, executor, url=f"{folder}/table.zarr").n_rows

    with progress.listening(lambda event: None):
        return best_time(work, repeats, time.process_time)


def measure(reader, path, n_rows, repeats=2):
    usage = watch([sys.executable, "-m", "benchmarks.ingest", "--one", reader, path, repeats])
    seconds, n_read = usage.output.split()
    if int(n_read) != n_rows:
        sys.exit(f"{reader} read {n_read} rows of {n_rows}")
    return float(seconds), usage.peak_mib


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a quarter of the rows")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        reader, path, repeats = arguments.one
        print(*(time_arrow if reader == "arrow" else time_ingest)(path, int(repeats)))
        return
    most_rows = 50_000 if arguments.quick else None
    with tempfile.TemporaryDirectory() as folder:
        path, long_path = Path(folder) / "census.csv", Path(folder) / "long.csv"
        n_rows = write_census(path, 1, most_rows)
        turns = [
            ("arrow", path, n_rows),
            ("ingest", path, n_rows),
            ("ingest", long_path, write_census(long_path, 10, most_rows)),
        ]
        rounds = [[measure(*turn) for turn in turns] for _ in range(ROUNDS)]
    arrow, ours, tenfold = np.median(rounds, axis=0)
    results = [
        ("`pyarrow.csv.read_csv`", n_rows, arrow),
        ("Ingest", n_rows, ours),
        ("Ingest", 10 * n_rows, tenfold),
    ]
    print_table(
        ["Census-Income, 42 columns", "Rows", "CPU seconds", "Peak MiB"],
        [(name, f"{n:,}", f"{cost[0]:.2f}", f"{cost[1]:.0f}") for name, n, cost in results],
    )
    ratios = [
        ("Time against `read_csv`", ours[0] / arrow[0], 3),
        ("Time for ten times the rows", tenfold[0] / ours[0], 12),
        ("Peak memory for ten times the rows", tenfold[1] / ours[1], 1.5),
    ]
    print_table(["Ratio", "Measured", "At most"], [(n, f"{r:.2f}", goal) for n, r, goal in ratios])
    if not arguments.quick and any(ratio > goal for _, ratio, goal in ratios):
        sys.exit("A ratio is above its goal.")


if __name__ == "__main__":
    main()
