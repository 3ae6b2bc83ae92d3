"""What `--dry-run` says, beside what the same command then takes. Leave the machine idle.

python -m benchmarks.dry_run [short | long] [--only WORD]

The "long" list has more shapes, for whoever changes a stage's estimate.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import print_table, watch
from benchmarks.synthetic import write_shape

# Rows, numeric columns, categorical columns and classes; and the command.
SHAPES = {
    "long": [
        ((300_000, 10, 4, 2), "cluster -k 30"),
        ((3_000, 10, 4, 2), "cluster -k auto"),
        ((8_000, 10, 4, 2), "cluster -k 10 --method pam"),
        ((12_000, 600, 0, 2), "cluster -k 10"),
        ((500, 2_000, 0, 2), "cluster -k 10"),
        ((10_000, 10, 4, 2), "cluster -k 2000"),
        ((12_000, 10, 4, 2), "cluster -k 5000"),
        ((40_000, 10, 4, 2), "cluster -k 3000"),
        ((6_000, 10, 4, 2), "neighbors -k 500"),
        ((20_000, 10, 4, 2), "neighbors -k 300"),
        ((1_500, 10, 4, 2), "train"),
        ((15_000, 10, 4, 3), "train"),
        ((2_500, 10, 4, 30), "train"),
        ((6_000, 6, 2, 100), "train"),
        ((600, 500, 20, 2), "train"),
        ((10_000, 10, 4, 2), "embed"),
        ((500, 2_000, 0, 2), "embed"),
        ((3_000, 300, 0, 2), "embed --kernel gower"),
        ((2_000, 10, 4, 20), "embed"),
        ((1_500, 10, 4, 100), "embed"),
    ],
    "short": [
        ((150_000, 7, 9, 3), "run -k 50"),
        ((1_000_000, 5, 3, 2), "cluster -k 200"),
        ((800, 1_200, 100, 3), "train --memory 1GiB"),
        ((350, 3_000, 0, 2), "embed --memory 1GiB"),
        ((4_000, 12, 6, 60), "train"),
        ((3_000, 20, 2, 50), "embed"),
        ((30_000, 6, 6, 2), "cluster -k 7000 --memory 1GiB"),
        ((25_000, 4, 8, 2), "neighbors -k 1500 --memory 1GiB"),
    ],
}


def measure(folder, shape, words):
    """Estimate and truth of the seconds, the largest process in MiB, and the run folder in MB."""
    table, out = write_shape(folder / "table.csv", *shape), folder / "run"
    command = [sys.executable, "-m", "simnet_dist", *words.split(), table]
    command += ["--target", "label", "--out", out, "--json", "--quiet"]
    said = json.loads(watch([*command, "--dry-run"]).output)["total"]
    usage = watch(command)
    on_disk = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    shutil.rmtree(out)
    return [
        (said["seconds"], usage.seconds),
        (said["memory_bytes"] / 2**20, usage.peak_mib),
        (said["disk_bytes"] / 1e6, on_disk / 1e6),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="?", choices=list(SHAPES), default="short")
    parser.add_argument("--only", default="", help="Keep the commands that contain this.")
    arguments = parser.parse_args()
    lines, factors = [], []
    with tempfile.TemporaryDirectory() as name:
        for shape, words in SHAPES[arguments.shapes]:
            if arguments.only not in words:
                continue
            pairs = measure(Path(name), shape, words)
            n_rows, n_numeric, n_categorical, n_classes = shape
            sizes = f"{n_rows:,}", f"{n_numeric + n_categorical:,}", n_classes
            cells = [" / ".join(f"{x:,.{int(x < 10)}f}" for x in pair) for pair in pairs]
            lines.append([f"`{words}`", *sizes, *cells])
            factors.append([max(pair) / min(pair) for pair in pairs])
            print(*lines[-1], sep="  ", file=sys.stderr)
    worst = (f"{max(column):.2f}" for column in zip(*factors, strict=True))
    header = [
        "Command",
        "Rows",
        "Columns",
        "Classes",
        "Seconds",
        "Largest process, MiB",
        "Disk, MB",
    ]
    print_table(header, [*lines, ["Worst factor", "", "", "", *worst]])


if __name__ == "__main__":
    main()
