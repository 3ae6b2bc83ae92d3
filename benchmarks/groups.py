"""How well clusters recover known groups: adjusted Rand index, and CPU time on one thread.

python -m benchmarks.groups [--peers FILE] [tuned-on] [households] [planted] [set-aside] [no-groups]

The peers are told the number of groups. `--peers` keeps their results in a JSON file, and reads
them from there the next time.
"""

import argparse
import json
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from kmodes.kmodes import KModes
from kmodes.kprototypes import KPrototypes
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from stepmix import StepMix
from threadpoolctl import threadpool_limits

from benchmarks import group_tables
from benchmarks.harness import best_time, print_table
from simnet_dist import KMedoids

STARTS = 5  # of k-prototypes and StepMix
HOUSEHOLD_SEGMENTS = 6
PROBLEMS = {
    "tuned-on": group_tables.tuned_on,
    "planted": group_tables.planted,
    "set-aside": group_tables.set_aside,
}


def medoids(X, k, **settings):
    return KMedoids(k, random_state=0, n_jobs=1, **settings).fit(X).labels_


def encode(X):
    """Standardised numbers and ordinal ranks, and codes of categories. Missing cells are NaN."""
    X = X.loc[:, X.nunique() > 1]
    categories = X.select_dtypes("category")
    nominal = [name for name in categories if not X[name].cat.ordered]
    codes = {name: X[name].cat.remove_unused_categories().cat.codes for name in categories}
    X = X.assign(**codes).astype(float).where(X.notna())
    numbers = X.drop(columns=nominal)
    return ((numbers - numbers.mean()) / numbers.std()).to_numpy(), X[nominal].to_numpy()


def encode_filled(X):
    """Encode, with the mean for a missing number, and a level of its own for a missing category."""
    numbers, codes = encode(X)
    return np.nan_to_num(numbers), np.nan_to_num(codes, nan=-1).astype(int)


def one_hot_k_means(X, k):
    numbers, codes = encode_filled(X)
    indicators = [column[:, None] == np.unique(column) for column in codes.T]
    return KMeans(k, n_init=10, random_state=0).fit_predict(np.hstack([numbers, *indicators]))


def k_prototypes(X, k):
    """The package refuses a table of one type, where the method is k-means or k-modes."""
    numbers, codes = encode_filled(X)
    if not codes.size:
        return one_hot_k_means(X, k)
    if not numbers.size:
        return KModes(k, init="Huang", n_init=STARTS, random_state=0).fit(codes).labels_
    both = np.hstack([numbers, codes])
    nominal = list(range(numbers.shape[1], both.shape[1]))
    return KPrototypes(k, n_init=STARTS, random_state=0).fit(both, categorical=nominal).labels_


def latent_classes(X, k):
    """StepMix, which models missing cells. It takes ordinal columns as categories.

    Its model of numbers with missing cells has no least variance, and breaks down where a number
    is constant within a class. Then the numbers are filled, and the fit is made again.
    """
    unordered = {name: X[name].cat.as_unordered() for name in X.select_dtypes("category")}
    numbers, codes = encode(X.assign(**unordered))
    if np.isnan(numbers).any():
        chances = _class_chances(numbers, codes, k, model="gaussian_diag_nan")
        if np.isfinite(chances).all():
            return chances.argmax(axis=1)
    filled = np.nan_to_num(numbers)
    return _class_chances(filled, codes, k, model="gaussian_diag", reg_covar=0.01).argmax(axis=1)


def _class_chances(numbers, codes, k, **gaussian):
    categorical = "categorical_nan" if np.isnan(codes).any() else "categorical"
    parts = {
        "numbers": {**gaussian, "n_columns": numbers.shape[1]},
        "categories": {"model": categorical, "n_columns": codes.shape[1]},
    }
    measurement = {name: part for name, part in parts.items() if part["n_columns"]}
    settings = {"n_init": STARTS, "abs_tol": 1e-5, "max_iter": 200, "progress_bar": 0}
    both = np.hstack([numbers, codes])
    model = StepMix(k, measurement=measurement, random_state=0, **settings).fit(both)
    return model.predict_proba_class(both)


OURS = {
    "Ours": medoids,
    "Ours, k chosen": lambda X, k: medoids(X, "auto"),
    "`learn_weights=False`": partial(medoids, learn_weights=False),
}
PEERS = {
    "k-prototypes": k_prototypes,
    "StepMix": latent_classes,
    "One-hot k-means": one_hot_k_means,
}


def measure(methods, X, k, score):
    """For each method: the score of its labels, its CPU seconds, and its number of clusters."""
    found = {}
    for name, method in methods.items():
        seconds, labels = best_time(partial(method, X, k), repeats=1)
        found[name] = {"score": score(labels), "seconds": seconds, "k": len(np.unique(labels))}
    return found


def measure_all(name, X, k, score, peers):
    if name not in peers:
        peers[name] = measure(PEERS, X, k, score)
    found = measure(OURS, X, k, score) | peers[name]
    print(name, json.dumps(found), file=sys.stderr, flush=True)
    return found


def compare(problems, peers):
    lines, scores, seconds = [], [], []
    for problem in problems:
        score = partial(adjusted_rand_score, problem.truth)
        found = measure_all(problem.name, problem.X, problem.k, score, peers)
        scores.append([result["score"] for result in found.values()])
        seconds.append([result["seconds"] for result in found.values()])
        sizes = f"{len(problem.X):,}", problem.k, found["Ours, k chosen"]["k"]
        lines.append([problem.name, *sizes, *_rounded(scores[-1])])
    for name, values in {"Mean": scores, "Mean CPU s": seconds}.items():
        lines.append([name, "", "", "", *_rounded(np.mean(values, axis=0))])
    print_table(["Table", "Rows", "k", "Chosen k", *OURS, *PEERS], lines)


def variance_explained(outcomes, labels):
    return (outcomes.groupby(labels).transform("mean").var() / outcomes.var()).tolist()


def compare_households(peers):
    X, outcomes = group_tables.households()
    score = partial(variance_explained, outcomes)
    found = measure_all("households", X, HOUSEHOLD_SEGMENTS, score, peers)
    lines = [[name, r["k"], *_rounded([*r["score"], r["seconds"]])] for name, r in found.items()]
    print_table(["Method", "k", *outcomes, "CPU s"], lines)


def show_without_groups():
    lines = []
    for problem in group_tables.without_groups():
        model = KMedoids("auto", random_state=0, n_jobs=1).fit(problem.X)
        lines.append([problem.name, model.n_clusters_, "yes" if model.has_groups_ else "no"])
    print_table(["Table", "Chosen k", "Reports natural groups"], lines)


def _rounded(values):
    return [f"{value:.2f}" for value in values]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*PROBLEMS, "households", "no-groups"])
    parser.add_argument("--peers", type=Path)
    arguments = parser.parse_args()
    path = arguments.peers
    peers = json.loads(path.read_text()) if path and path.exists() else {}
    penguins = next(group_tables.tuned_on())
    measure(OURS, penguins.X, penguins.k, len)  # compiling is no part of a fit's time
    for part in arguments.parts:
        print(f"{part}\n")
        if part == "households":
            compare_households(peers)
        elif part == "no-groups":
            show_without_groups()
        else:
            compare(PROBLEMS[part](), peers)
        if path:
            path.write_text(json.dumps(peers))


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main()
