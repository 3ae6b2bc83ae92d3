"""Outlier scores beside an isolation forest and ECOD: ROC AUC, and CPU seconds.

python -m benchmarks.outliers [labelled] [rare] [shuffled] [planted] [speed] [--set-aside]

The tables of `--set-aside` played no part in choosing the method or its constants.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.harness import best_time, data_dir, print_table
from benchmarks.job_tables import print_scores, public_table
from simnet_dist import SimnetWarning, outlier_scores

N_ROWS = 5000


def labelled(set_aside):
    """Public sets of labelled anomalies. All of them served in development."""
    for path in [] if set_aside else sorted((data_dir() / "jobs" / "anomalies").glob("*.csv.gz")):
        frame = pd.read_csv(path, keep_default_na=False, na_values="")
        yield path.name.split(".")[0], frame, frame.pop("anomaly") == 1


def rare(set_aside):
    """A table's smallest class of ten rows or more, thinned to at most 5% of the others."""
    names = "hpc_jobs storm_status vowel card_default soybean credit_approval"
    if set_aside:
        names = (
            "anneal sick segment kr_vs_kp bank_marketing heart_cleveland hepatitis mammographic "
            "titanic cylinder_bands german_credit"
        )
    for name in names.split():
        frame, target = public_table(name, N_ROWS)
        counts = target.value_counts().sort_index()
        is_rare = target == counts[counts >= 10].idxmin()
        is_kept = ~is_rare | (is_rare.cumsum() <= (~is_rare).sum() // 20)
        yield name, frame[is_kept], is_rare[is_kept]


def shuffled(set_aside):
    """5% more rows, made by shuffling each column: usual values that do not belong together."""
    names = "german_credit hpc_jobs vowel card_default police_stops diamonds gss_wages"
    if set_aside:
        names = "contraceptive storm_status ames bike_sharing insurance concrete"
    for name in names.split():
        frame, random = public_table(name, N_ROWS)[0], np.random.default_rng(0)
        draw = partial(random.permutation, len(frame))
        made = {n: c.take(draw()[: len(frame) // 20]).array for n, c in frame.items()}
        both = pd.concat([frame, pd.DataFrame(made)], ignore_index=True)
        yield name, both, both.index >= len(frame)


def planted(set_aside):
    """Groups of unequal spread, two unrelated categories, and 60 anomalies of one kind."""
    for kind in ("local", "clumped", "extreme"):
        for n_numbers in (5, 20) if set_aside else (3, 10):
            random = np.random.default_rng(n_numbers)
            centres, spreads = random.normal(0, 3, (4, n_numbers)), np.array([0.2, 0.5, 1, 1.5])
            groups = random.integers(0, 4, 2000)
            noise = random.normal(size=(2000, n_numbers)) * spreads[groups, None]
            numbers, odd = centres[groups] + noise, np.arange(60)
            if kind == "local":  # around their own group, but three times as far
                numbers[odd] += 2 * noise[odd]
            elif kind == "clumped":
                numbers[odd] = random.normal(0, 4, n_numbers) + noise[odd] / 20
            else:  # in one cell, by up to a million deviations
                cells = odd, random.integers(0, n_numbers, 60)
                numbers[cells] += random.choice([-1, 1], 60) * 20 / random.random(60) ** 3
            frame = pd.DataFrame(numbers).add_prefix("x")
            frame["shop"], frame["paid"] = (random.choice(list(s), 2000) for s in ("abcde", "pq"))
            yield f"{kind}, {n_numbers} numbers", frame, frame.index < 60


def features(frame):
    """What the peers get: standardised numbers, and a column for each level."""
    encoded = pd.get_dummies(frame.loc[:, frame.nunique() > 1], dtype=float)
    numbers = encoded[encoded.columns.intersection(frame.columns)]
    encoded[numbers.columns] = (numbers - numbers.mean()) / numbers.std()
    return encoded.loc[:, encoded.nunique() > 1].fillna(0).to_numpy()


def forest(frame):
    encoded = features(frame)
    return -IsolationForest(random_state=0).fit(encoded).score_samples(encoded)


def ecod(frame):
    from pyod.models.ecod import ECOD

    return ECOD().fit(features(frame)).decision_scores_


METHODS = {
    "Ours": partial(outlier_scores, n_jobs=1),
    "`n_neighbors=10`": partial(outlier_scores, n_neighbors=10, n_jobs=1),
    "Isolation forest": forest,
    "ECOD": ecod,
}


def speed():
    frame, rows = public_table("card_default", 15_000)[0], []
    for n_rows in (1000, 10_000, 100_000):
        table = frame.sample(n_rows, replace=n_rows > len(frame), random_state=0)
        numbers = table.select_dtypes("number").columns
        table[numbers] *= np.random.default_rng(0).normal(1, 0.01, table[numbers].shape)
        repeats = 2 if n_rows == 1000 else 1  # the first run loads the kernels
        times = [best_time(partial(method, table), repeats)[0] for method in METHODS.values()]
        rows.append([f"{n_rows:,}", *(f"{seconds:.2f}" for seconds in times)])
    print_table(["Rows", *METHODS], rows)


def main():
    kinds = {kind.__name__: kind for kind in (labelled, rare, shuffled, planted)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*kinds, "speed"])
    parser.add_argument("--set-aside", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", SimnetWarning)
    with threadpool_limits(1):  # idle BLAS threads would spin on the peers' clock
        for part in arguments.parts:
            if part == "speed":
                speed()
            elif rows := {
                name: [roc_auc_score(truth, method(frame)) for method in METHODS.values()]
                for name, frame, truth in kinds[part](arguments.set_aside)
            }:
                print_scores(METHODS, rows)


if __name__ == "__main__":
    main()
