"""Whole commands on 1,000 rows as a user types them, report included.

python -m benchmarks.commands [NAME ...] [--repeats N] [--keep DIR] [--first-use NAME ...]

Times are in units of `python -c "import pandas, numba"`, which is timed between the commands.
Kernels are compiled, except in the rows for a first use, which start with an empty cache.
The name `flow` adds a Prefect flow on all of Adult.
"""

import argparse
import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import simnet_dist
from benchmarks import datasets
from benchmarks.harness import data_dir, print_table, watch

SIMNET = Path(sys.executable).with_name("simnet")
UNIT = [sys.executable, "-c", "import pandas, numba"]
N_ROWS = 1000
# Each writes to `out`. `fitted` is a copy of a finished `run --target`.
COMMANDS = {
    "predict": "predict fitted new.csv --out out.csv",
    "neighbors": "neighbors stops.csv --out out",
    "match": "match stops.csv --treatment personSearch --out out",
    "impute": "impute stops.csv --out out",
    "outliers": "outliers stops.csv --out out",
    "duplicates": "duplicates people.csv --out out",
    "link": "link left.csv right.csv --out out",
    "update": "update fitted new.csv",
    "cluster": "cluster stops.csv --out out",
    "lookalikes": "lookalikes seeds.csv new.csv --out out",
    "train": "train stops.csv --target problem --out out",
    "run": "run stops.csv --target problem --out out",
}


def write_tables(folder):
    """Police stops, with 15 mixed columns and missing cells, and Febrl's invented people."""

    def read(name):
        return pd.read_csv(data_dir() / f"{name}.csv.gz", dtype=str, keep_default_na=False)

    def first_people(name, n_rows):
        rows = read(f"linkage/{name}").sort_values("entity", kind="stable")[:n_rows]
        return rows.sort_index().drop(columns="entity")

    stops = read("tables/police_stops").query("personSearch != ''")
    stops = stops.sample(3 * N_ROWS, random_state=0)
    tables = {
        "stops": stops[:N_ROWS],
        "new": stops[N_ROWS : 2 * N_ROWS],
        "seeds": stops[2 * N_ROWS :].query("personSearch == 'YES'"),
        "people": first_people("febrl3", N_ROWS),
        "left": first_people("febrl4a", N_ROWS // 2),
        "right": first_people("febrl4b", N_ROWS // 2),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)


def timed(command, folder, env=None):
    """The wall time, and the CPU time of all processes. `watch` would take a share of a core."""
    cpu, start = sum(os.times()[2:4]), time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    wall = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{command} exited with {done.returncode}\n{done.stderr}")
    return wall, sum(os.times()[2:4]) - cpu


def time_command(name, folder, env=None):
    """Time one of the `COMMANDS`, with no results of an earlier one to build on."""
    words = COMMANDS[name].split()
    (folder / "out.csv").unlink(missing_ok=True)
    for stale in ("out", "fitted"):
        shutil.rmtree(folder / stale, ignore_errors=True)
    if "fitted" in words:
        if not (folder / "original").exists():
            timed([SIMNET, *COMMANDS["run"].split()[:-1], "original"], folder)
        shutil.copytree(folder / "original", folder / "fitted")
    return timed([SIMNET, *words], folder, env)


def time_first_use(name, folder):
    with tempfile.TemporaryDirectory() as cache:
        return time_command(name, folder, os.environ | {"NUMBA_CACHE_DIR": cache})


def small_tables(names, folder, repeats, first_uses):
    write_tables(folder)
    units, best = [timed(UNIT, folder)], {}
    for name in names:
        # The shortest of several leaves out the first, if that one compiles.
        times = [time_command(name, folder) for _ in range(repeats)]
        best[f"`{name}`"] = [*map(min, zip(*times, strict=True))]
        if name in first_uses:
            best[f"`{name}`, first use"] = time_first_use(name, folder)
        units.append(timed(UNIT, folder))
    unit_wall, unit_cpu = map(statistics.median, zip(*units, strict=True))
    rows = [
        [name, f"{wall:.1f}", f"{wall / unit_wall:.1f}", f"{cpu / unit_cpu:.1f}"]
        for name, (wall, cpu) in best.items()
    ]
    print_table(["Command", "Seconds", "Wall time, units", "CPU time, units"], rows)
    print(f"The unit: {unit_wall:.2f} s of wall time, {unit_cpu:.2f} s of CPU time")


def flow(folder):
    datasets.adult(data_dir()).to_csv(folder / "adult.csv", index=False)
    shutil.rmtree(folder / "flow", ignore_errors=True)
    flags = "--target income --matrix always --prefect --workers 2 --json --out flow"
    run = watch([SIMNET, "run", "adult.csv", *flags.split()], folder)
    metrics = json.loads(run.output)
    network, dann = metrics["network"]["accuracy"], metrics["dann"]["held_out"]["accuracy"]
    print(f"The flow on Adult: {run.seconds:.0f} s, {run.peak_mib:.0f} MiB in its largest process")
    print(f"Its held-out accuracy: network {network:.3f}, DANN {dann:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*COMMANDS, "flow"]))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="Work here, and reuse the fitted run.")
    parser.add_argument("--first-use", nargs="*", default=["run"], choices=COMMANDS, metavar="NAME")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*COMMANDS, "flow"}:
        parser.error(f"no such command: {', '.join(sorted(unknown))}")
    # As pip does on installing. With PYTHONDONTWRITEBYTECODE, a checkout would never get bytecode.
    compileall.compile_dir(Path(simnet_dist.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as name:
        folder = arguments.keep or Path(name)
        folder.mkdir(parents=True, exist_ok=True)
        if names := [name for name in arguments.names or COMMANDS if name != "flow"]:
            small_tables(names, folder, arguments.repeats, arguments.first_use)
        if "flow" in arguments.names:
            flow(folder)


if __name__ == "__main__":
    main()
