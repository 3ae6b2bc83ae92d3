"""Duplicates beside their peers. Times are CPU seconds.

python -m benchmarks.jobs [duplicates] [million]
"""

import argparse
import resource
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.harness import best_time, data_dir, print_table, watch
from benchmarks.people import pairwise_scores, people
from simnet_dist import SimnetWarning, find_duplicates

timed = partial(best_time, repeats=1)


def duplicates():
    from benchmarks.splink_peer import splink_groups

    def read(*names):
        paths = (data_dir() / "linkage" / f"{name}.csv.gz" for name in names)
        return pd.concat([pd.read_csv(path, dtype=str) for path in paths], ignore_index=True)

    rows = []
    for names in (["febrl3"], ["historical_50k"], ["fodors", "zagats"], ["febrl4a", "febrl4b"]):
        frame = read(*names)
        truth, cells = frame.pop("entity"), []
        for work in (partial(find_duplicates, frame), partial(splink_groups, frame, names[0])):
            seconds, found = timed(work)
            # Only Splink has several results, and the labels choose its best.
            scores = max(pairwise_scores(groups, truth)[::-1] for groups in np.atleast_2d(found))
            cells += ["{0:.3f} ({2:.3f}, {1:.3f})".format(*scores), f"{seconds:.1f}"]
        rows.append([" + ".join(names), f"{len(frame):,}", *cells])
    header = ["F1 (precision, recall): ours", "Seconds", "Splink", "Seconds"]
    print_table(["Table", "Rows", *header], rows)


def million():
    with tempfile.TemporaryDirectory() as folder:
        frame, table, out = people(1_000_000), Path(folder, "people.csv"), Path(folder, "out")
        truth = frame.pop("entity")
        frame.to_csv(table, index=False)
        usage = watch([sys.executable, "-m", "simnet_dist", "duplicates", table, "--out", out])
        scores = pairwise_scores(pd.read_parquet(out / "duplicates.parquet")["group"], truth)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    cells = [f"{seconds:.0f}", f"{usage.seconds:.0f}", f"{usage.peak_mib:.0f}"]
    header = ["CPU seconds", "Wall seconds", "Largest process, MiB", "Precision", "Recall", "F1"]
    print_table(header, [cells + [f"{score:.3f}" for score in scores]])


def main():
    parts = (duplicates, million)
    named = {part.__name__.replace("_", "-"): part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(named))
    warnings.simplefilter("ignore", SimnetWarning)
    with threadpool_limits(1):  # idle BLAS threads would spin on the peers' clock
        for name in parser.parse_args().parts:
            named[name]()


if __name__ == "__main__":
    main()
