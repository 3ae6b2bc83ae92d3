"""Whole commands as a user types them, with the kernels already compiled.

python -m benchmarks.commands
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks import datasets
from benchmarks.harness import data_dir, print_table, watch

SIMNET = Path(sys.executable).with_name("simnet")


def main():
    adult = datasets.adult(data_dir())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        adult.to_csv(whole := folder / "adult.csv", index=False)
        adult[:1000].to_csv(small := folder / "small.csv", index=False)
        cluster = [SIMNET, "cluster", small, "-k", "auto", "--quiet", "--out"]
        watch([*cluster, folder / "warm-up"])
        flags = [
            "--target",
            "income",
            "--matrix",
            "always",
            "--prefect",
            "--workers",
            "2",
            "--json",
        ]
        usages = {
            "`simnet --help`": watch([SIMNET, "--help"]),
            "`simnet cluster -k auto`, 1,000 rows of Adult": watch([*cluster, folder / "clusters"]),
            "`simnet run --matrix always --prefect`, all 32,561": (
                run := watch([SIMNET, "run", whole, *flags, "--out", folder / "run"])
            ),
        }
    print_table(["Command", "Seconds"], [[n, f"{use.seconds:.1f}"] for n, use in usages.items()])
    print(f"Largest process of that run: {run.peak_mib:.0f} MiB")
    metrics = json.loads(run.output)
    network, dann = metrics["network"]["accuracy"], metrics["dann"]["held_out"]["accuracy"]
    print(f"Held-out accuracy of that run: network {network:.3f}, DANN {dann:.3f}")


if __name__ == "__main__":
    main()
