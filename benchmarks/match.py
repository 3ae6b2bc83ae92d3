"""Matching beside propensity scores and SciPy's optimal assignment, and at a large size.

Run `python -m benchmarks.match [balance] [coverage] [optimum] [command]`.
"""

import json
import resource
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from benchmarks import datasets, studies
from benchmarks.harness import best_time, data_dir, print_table, watch
from benchmarks.neighbors import groups
from simnet_dist import Gower, SimnetWarning, match

DESIGNS = {
    "Pairs": {},
    "Ratio 2": {"ratio": 2},
    "Replace": {"replace": True},
    "Replace, ratio 3": {"replace": True, "ratio": 3},
    "Exact, caliper": {"exact": "region", "caliper": 0.08},
}


def balance():
    rows = []
    for name, a, b in studies.real_studies():
        match(a[:50], b[:200])  # compiles
        methods = partial(match, n_jobs=1), studies.by_propensity
        seconds, pairs = zip(*(best_time(partial(f, a, b), 1) for f in methods), strict=True)
        # The peer's balance turns on small changes of its model, so it gets the best of three.
        tried = pairs[1], *(studies.by_propensity(a, b, C) for C in (1, 0.1))
        peer = min(tried, key=partial(studies.balance_of, a, b))
        pairs = pairs[0], peer, match(a, b, learn_weights=False, n_jobs=1)
        scores = np.array([studies.balance_of(a, b, found) for found in pairs]).T.ravel()
        figures = *(f"{score:.3f}" for score in scores), *(f"{s:.2f}" for s in seconds)
        rows.append([name, f"{len(a):,}", f"{len(b):,}", *figures])
    names = [f"{what}: {who}" for what in ("SMD", "KS") for who in ("ours", "propensity", "plain")]
    print_table(["Study", "Treated", "Controls", *names, "Ours, s", "Propensity, s"], rows)


def coverage(n_studies=200, n_rows=1000, seed=1):
    """How often the 95% interval holds the true effect."""
    rows, random = [], np.random.default_rng(seed)
    for name, design in DESIGNS.items():
        held = []
        for _ in range(n_studies):
            a, b = studies.simulated(random, n_rows)
            found = match(a, b, outcomes=studies.OUTCOMES, n_jobs=1, **design).attrs["effects"]
            held.append([effect["low"] <= 1 <= effect["high"] for effect in found])
        rows.append([name, *(f"{share:.1%}" for share in np.mean(held, axis=0))])
    print_table(["Design", *studies.OUTCOMES], rows)


def selected(frame, n_treated, column, strength):
    """The odds of treatment grow by e to the `strength` with each standard deviation."""
    score = strength * (frame[column] - frame[column].mean()) / frame[column].std()
    score += np.random.default_rng(0).gumbel(size=len(frame))
    is_treated = score.rank(ascending=False) <= n_treated
    return frame[is_treated], frame[~is_treated]


def cases():
    men = pd.read_csv(data_dir() / "linkage" / "lalonde.csv").drop(columns="re78")
    is_treated = men.pop("treat") == 1
    yield "Lalonde", men[is_treated], men[~is_treated], 1
    adult = datasets.adult(data_dir())
    is_rich = adult.pop("income").astype(str).str.contains(">")
    yield "Adult, high incomes against others", adult[is_rich][:5000], adult[~is_rich][:15_000], 1
    yield "Groups, strongly selected", *selected(groups(22_000), 2000, "x1", 5), 3
    yield "Groups, every control used", *selected(groups(8000), 4000, "x1", 1), 1
    yield "One number, strongly selected", *selected(groups(8000)[["x1"]], 2000, "x1", 2), 1


def by_scipy(a, b, ratio):
    gower = Gower(gaps="expected", n_jobs=1).fit(pd.concat([a, b]))
    matrix = gower.transform(a)[:, len(a) :].repeat(ratio, axis=0)
    return matrix[linear_sum_assignment(matrix)].sum(dtype=float)


def optimum():
    match(*selected(groups(3000), 1000, "x1", 1))  # compiles
    rows, plain = [], {"learn_weights": False, "n_jobs": 1}
    for name, a, b, ratio in cases():
        seconds, pairs = best_time(partial(match, a, b, ratio=ratio, **plain), 1)
        theirs, best = best_time(partial(by_scipy, a, b, ratio), 1)
        if len(pairs) != ratio * len(a) or not pairs["match"].is_unique:
            sys.exit(f"{name}: that is no assignment")
        excess = pairs["distance"].to_numpy().sum(dtype=float) / best - 1
        sizes = f"{len(a):,}", f"{len(b):,}", ratio
        rows.append([name, *sizes, f"{excess:z.4%}", f"{seconds:.2f}", f"{theirs:.2f}"])
    header = ["Table", "Treated", "Controls", "Ratio", "Above the optimum", "Ours, s", "SciPy, s"]
    print_table(header, rows)


def command():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        tables = [Path(folder, "treated.parquet"), Path(folder, "controls.parquet")]
        for side, path in zip(selected(groups(1_100_000), 100_000, "x1", 5), tables, strict=True):
            side.to_parquet(path, index=False)
        for flags in ([], ["--replace"]):
            simnet = [sys.executable, "-m", "simnet_dist", "match", *tables, *flags, "--json"]
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            usage = watch([*simnet, "--workers", 1, "--out", Path(folder, "run"), "--force"])
            cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            figures = json.loads(usage.output)["match"]["pairs"], usage.seconds, cpu, usage.peak_mib
            rows.append([" ".join(["simnet match", *flags]), *(f"{x:,.0f}" for x in figures)])
    print_table(["Command", "Pairs", "Wall, s", "CPU, s", "Largest process, MiB"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", SimnetWarning)
    parts = {part.__name__: part for part in (balance, coverage, optimum, command)}
    for name in sys.argv[1:] or parts:
        parts[name]()
