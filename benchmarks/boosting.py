"""The default network beside gradient boosting: log loss or RMSE, and CPU time on one thread.

python -m benchmarks.boosting [--quick] [--peers FILE] [shared] [extra] [set-aside]

`--peers` keeps the peers' results in a JSON file, and reads them from there the next time.
"""

import argparse
import json
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import ensemble
from sklearn.metrics import log_loss, root_mean_squared_error
from threadpoolctl import threadpool_limits

from benchmarks import tables
from benchmarks.harness import print_table
from simnet_dist import SimilarityNetworkClassifier, SimilarityNetworkRegressor

GROUPS = {
    "shared": tables.shared,
    "extra": partial(tables.shared, "extra"),
    "set-aside": tables.set_aside,
}


def network(is_numeric, X, y, new):
    kind = SimilarityNetworkRegressor if is_numeric else SimilarityNetworkClassifier
    return kind(random_state=0, n_jobs=1).fit(X, y), new


def catboost(is_numeric, X, y, new, stops=False):
    from catboost import CatBoostClassifier, CatBoostRegressor

    nominal = [name for name in X.select_dtypes("category") if not X[name].cat.ordered]
    X, new = (
        _ordinals_as_numbers(rows)
        .astype(dict.fromkeys(nominal, object))
        .fillna(dict.fromkeys(nominal, "(missing)"))
        .astype(dict.fromkeys(nominal, str))
        for rows in (X, new)
    )
    kind = CatBoostRegressor if is_numeric else CatBoostClassifier
    model = kind(cat_features=nominal, thread_count=1, verbose=0, allow_writing_files=False)
    if not stops:
        return model.fit(X, y), new
    # A class's first row is always learned, or the model would not know that class.
    is_last = (np.arange(len(y)) >= 0.85 * len(y)) & (is_numeric | y.duplicated().to_numpy())
    validation = X[is_last], y[is_last]
    return model.fit(X[~is_last], y[~is_last], eval_set=validation, early_stopping_rounds=60), new


def hist_boosting(is_numeric, X, y, new):
    kind = "Regressor" if is_numeric else "Classifier"
    model = getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=0)
    return model.fit(_ordinals_as_numbers(X), y), _ordinals_as_numbers(new)


def _ordinals_as_numbers(X):
    ordered = [name for name in X.select_dtypes("category") if X[name].cat.ordered]
    return X.assign(**{name: X[name].cat.codes.where(X[name].notna()) for name in ordered})


PEERS = {
    "catboost": catboost,
    "catboost_stopped": partial(catboost, stops=True),
    "hist_boosting": hist_boosting,
}


def measure(fit, problem, n_splits=None):
    """Means over the splits: the error, the CPU seconds to fit, and any interval's coverage."""
    is_numeric, found = problem.task == "regression", []
    for training, test in list(problem.splits())[:n_splits]:
        X, y, truth = problem.X.iloc[training], problem.y.iloc[training], problem.y.iloc[test]
        start, coverage = time.process_time(), np.nan
        model, new = fit(is_numeric, X, y, problem.X.iloc[test])
        seconds = time.process_time() - start
        if is_numeric:
            error = root_mean_squared_error(truth, model.predict(new))
        else:
            error = log_loss(truth, model.predict_proba(new), labels=model.classes_)
        if hasattr(model, "predict_interval"):
            low, high = model.predict_interval(new).T
            coverage = np.mean((low <= truth) & (truth <= high))
        found.append((error, seconds, coverage))
    return np.mean(found, axis=0).tolist()


def measure_peers(problem):
    """The best error and CatBoost's seconds. Errors that come with a table are not found again."""
    if problem.peers:
        return {"error": min(problem.peers.values()), "seconds": measure(catboost, problem, 1)[1]}
    found = {name: measure(fit, problem) for name, fit in PEERS.items()}
    return {"error": min(f[0] for f in found.values()), "seconds": found["catboost"][1]}


def compare(problems, peers):
    lines, ratios = [], []
    for problem in problems:
        if problem.name not in peers:
            peers[problem.name] = measure_peers(problem)
        best, (error, seconds, coverage) = peers[problem.name], measure(network, problem)
        ratios.append((error / best["error"], seconds / best["seconds"]))
        cells = f"{error:.5g}", f"{ratios[-1][0]:.3f}", f"{seconds:.1f}", f"{ratios[-1][1]:.2f}"
        print(problem.name, *cells, coverage, file=sys.stderr, flush=True)
        covered = "" if np.isnan(coverage) else f"{coverage:.1%}"
        lines.append([problem.name, f"{len(problem.y):,}", *cells, covered])
    summaries = {"Geometric mean": np.exp(np.log(ratios).mean(axis=0)), "Worst": np.max(ratios, 0)}
    lines += [[name, "", "", f"{a:.3f}", "", f"{b:.2f}", ""] for name, (a, b) in summaries.items()]
    header = ["Table", "Rows", "Error", "To the best peer", "CPU s", "To CatBoost", "90% covers"]
    print_table(header, lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS))
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--quick", action="store_true", help="one small table of each task")
    arguments = parser.parse_args()
    path = arguments.peers
    peers = json.loads(path.read_text()) if path and path.exists() else {}
    rows = np.random.default_rng(0).normal(size=(100, 3))
    network(True, rows, rows[:, 0], None)  # compiling is no part of a fit's time
    for group in ["shared"] if arguments.quick else arguments.groups:
        problems = list(GROUPS[group]())
        for task in ("classification", "regression"):
            chosen = [problem for problem in problems if problem.task == task]
            print(f"{group}, {task}\n")
            compare([min(chosen, key=lambda p: p.X.size)] if arguments.quick else chosen, peers)
            if path:
                path.write_text(json.dumps(peers))


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main()
