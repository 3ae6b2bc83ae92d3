"""Lookalikes beside plain distance and boosting: the share of true rows among the best picks.

Run `python -m benchmarks.lookalikes [households] [set-aside] [few] [command]`.
"""

import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

from benchmarks import datasets, tables
from benchmarks.harness import data_dir, print_table, watch
from benchmarks.neighbors import groups
from simnet_dist import Gower, SimnetWarning, lookalikes


def ours(seeds, pool, n):
    return lookalikes(seeds, pool, n, n_jobs=1)["row"].to_numpy()


def nearest_seeds(seeds, pool, n):
    gower = Gower(gaps="expected", n_jobs=1).fit(pd.concat([seeds, pool]))
    distances = np.sort(gower.transform(seeds)[:, len(seeds) :], axis=0)
    return np.argsort(distances[:5].mean(axis=0), kind="stable")[:n]


def boosting(**settings):
    """Rank each fifth of the pool by a booster of the seeds against the other four."""

    def rank(seeds, pool, n):
        scores = np.empty(len(pool))
        for learned, scored in KFold(5, shuffle=True, random_state=0).split(pool):
            X = pd.concat([seeds, pool.iloc[learned]], ignore_index=True)
            model = HistGradientBoostingClassifier(random_state=0, **settings)
            model.fit(X, np.arange(len(X)) < len(seeds))
            scores[scored] = model.decision_function(pool.iloc[scored])
        return np.argsort(-scores, kind="stable")[:n]

    return rank


METHODS = {
    "Ours": ours,
    "Distance": nearest_seeds,
    "Boosting": boosting(),
    "Shallow boosting": boosting(max_depth=2, learning_rate=0.05, l2_regularization=10),
}


def compare(name, X, is_true, n_seeds, n_draws, methods=METHODS, n=200):
    """Draw seeds among the true rows. The pool is all other rows."""
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "category"]), "category"))
    is_true, found = np.asarray(is_true), {method: [] for method in methods}
    for draw in range(n_draws):
        picked = np.random.default_rng(draw).choice(np.flatnonzero(is_true), n_seeds, replace=False)
        is_pool = ~np.isin(np.arange(len(X)), picked)
        for method, results in found.items():
            start = time.process_time()
            best = METHODS[method](X[~is_pool], X[is_pool], n)
            results.append((is_true[is_pool][best].mean(), time.process_time() - start))
    cells = (
        f"{shares.mean():.1%} ({shares.min():.0%} to {shares.max():.0%}), {seconds.mean():.1f} s"
        for shares, seconds in (np.transpose(results) for results in found.values())
    )
    row = name, n_seeds, f"{is_pool.sum():,}", f"{is_true[is_pool].mean():.1%}", *cells
    print_table(["Table", "Seeds", "Pool", "At random", *methods], [row])


def campaign():
    rows = pd.read_csv(data_dir() / "groups" / "households.csv.gz").query("got_campaign == 'yes'")
    return rows.drop(columns=["household_id", "got_campaign", "redeemed"]), rows[
        "redeemed"
    ] == "yes"


def households():
    compare("households", *campaign(), 200, 10)


def few():
    for n_seeds in (3, 20):
        compare("households", *campaign(), n_seeds, 6)


def set_aside():
    adult = datasets.adult(data_dir())[:10_000]
    compare("Adult", adult, adult.pop("income").astype(str).str.contains(">"), 100, 3)
    for table in tables.shared():
        if table.name in ("card_default", "hpc_jobs"):
            is_rarest = table.y == table.y.value_counts().idxmin()
            compare(table.name, table.X[:10_000], is_rarest[:10_000], 100, 3)


def command():
    with tempfile.TemporaryDirectory() as folder:
        rows, paths = groups(1_001_000), [Path(folder, f"{n}.parquet") for n in ("seeds", "pool")]
        is_seed = (rows["x1"] + np.random.default_rng(0).gumbel(size=len(rows))).rank() <= 1000
        for side, path in zip((rows[is_seed], rows[~is_seed]), paths, strict=True):
            side.to_parquet(path, index=False)
        simnet = [sys.executable, "-m", "simnet_dist", "lookalikes", *paths, "--json"]
        usage = watch([*simnet, "--workers", 2, "--out", Path(folder, "run")])
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    figures = [f"{figure:,.0f}" for figure in (usage.seconds, cpu, usage.peak_mib)]
    print_table(["Wall, s", "CPU, s", "Largest process, MiB"], [figures])


if __name__ == "__main__":
    warnings.simplefilter("ignore", SimnetWarning)
    parts = {"households": households, "set-aside": set_aside, "few": few, "command": command}
    with threadpool_limits(1):
        lookalikes(groups(50), groups(300))  # compiles
        for part in sys.argv[1:] or parts:
            parts[part]()
