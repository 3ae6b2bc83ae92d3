"""Imputation, outlier scores and duplicates beside their peers. Times are CPU seconds.

python -m benchmarks.jobs [impute] [impute-masks] [impute-speed] [outliers] [duplicates] [million]
"""

import argparse
import json
import resource
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.impute import KNNImputer
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.harness import best_time, data_dir, print_table, watch
from benchmarks.people import pairwise_scores, people
from simnet_dist import GowerImputer, SimnetWarning, find_duplicates, outlier_scores

timed = partial(best_time, repeats=1)


def tables(n_rows=5000):
    """A sample of each benchmark table, without its target."""
    folder = data_dir() / "tables"
    for entry in json.loads((folder / "manifest.json").read_text())["tables"]:
        dtypes = dict.fromkeys(entry["nominal"], "category")
        dtypes |= {n: pd.CategoricalDtype(order, True) for n, order in entry["ordinal"].items()}
        X = pd.read_csv(folder / entry["file"], dtype=dtypes, keep_default_na=False, na_values="")
        X = X.drop(columns=entry["target"]).sample(min(len(X), n_rows), random_state=0)
        yield entry["name"], X.reset_index(drop=True)


def hidden(frame, seed=0):
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < 0.1)


def one_hot(frame):
    """Standardised numbers, then a column for each level. Missing cells stay missing."""
    numbers = frame.select_dtypes("number")
    parts = [(numbers - numbers.mean()) / numbers.std().replace(0, 1)]
    for _, cells in frame.select_dtypes(exclude="number").items():
        parts.append(pd.get_dummies(cells, dtype=float).mask(cells.isna(), axis=0))
    return pd.concat(parts, axis=1).to_numpy()


def knn_imputed(holed, *, with_categories):
    numbers = holed.select_dtypes("number")
    filled = KNNImputer().fit_transform(one_hot(holed if with_categories else numbers))
    scaled = pd.DataFrame(filled[:, : numbers.shape[1]], columns=numbers.columns)
    return scaled * numbers.std().replace(0, 1) + numbers.mean()


def errors(frame, holed, filled):
    """Means over columns: the RMSE in standard deviations, and the share of wrong categories."""
    is_hidden, numbers = holed.isna() & frame.notna(), frame.select_dtypes("number")
    misses = ((filled[numbers.columns] - numbers) / numbers.std()).where(is_hidden)
    labels = [name for name in filled if name not in numbers]
    wrong = [(filled[name] != frame[name])[is_hidden[name]].mean() for name in labels]
    return np.sqrt((misses**2).mean()).mean(), np.mean(wrong) if wrong else np.nan


def impute():
    rows = {}
    for name, frame in tables():
        holed = hidden(frame)
        score = partial(errors, frame, holed)
        ours = score(GowerImputer().fit_transform(holed))
        peers = [score(knn_imputed(holed, with_categories=flag))[0] for flag in (True, False)]
        rows[name] = [ours[0], *peers, ours[1], score(holed.fillna(holed.mode().iloc[0]))[1]]
    header = ["Numbers: ours", "KNN, one-hot", "KNN, numbers only", "Categories: ours", "Mode"]
    show(header, rows)


def impute_masks():
    """The categories of the table where we are closest to the mode, with other cells hidden."""
    frame, found = dict(tables())["insurance"], []
    for holed in (hidden(frame, seed) for seed in range(1, 41)):
        fills = GowerImputer().fit_transform(holed), holed.fillna(holed.mode().iloc[0])
        found.append([errors(frame, holed, filled)[1] for filled in fills])
    ours, mode = np.transpose(found)
    cells = [f"{x:.3f}" for x in (ours.mean(), mode.mean(), (ours - mode).std())]
    print_table(["Ours", "Mode", "SD of the gap", "Wins of 40"], [[*cells, (ours < mode).sum()]])


def impute_speed():
    frame = dict(tables(50_000))["diamonds"]
    holed, rows = hidden(frame), []
    GowerImputer(n_jobs=1).fit_transform(holed[:20_000])  # loads the kernels
    for name, work in {
        "GowerImputer": partial(GowerImputer(n_jobs=1).fit_transform, holed),
        "KNNImputer, numbers only": partial(knn_imputed, holed, with_categories=False),
    }.items():
        seconds, filled = timed(work)
        rows.append([name, f"{seconds:.1f}", f"{errors(frame, holed, filled)[0]:.3f}"])
    print_table([f"{len(frame):,} rows", "Seconds", "Error of numbers"], rows)


def outliers():
    """5% more rows are made by shuffling each column, and ranked among the real ones."""
    rows, random = {}, np.random.default_rng(0)
    for name, frame in tables():
        draw = partial(random.permutation, len(frame))
        made = {n: c.take(draw()[: len(frame) // 20]).array for n, c in frame.items()}
        both = pd.concat([frame, pd.DataFrame(made)], ignore_index=True)
        encoded = np.nan_to_num(one_hot(both))
        forest = -IsolationForest(random_state=0).fit(encoded).score_samples(encoded)
        is_made = both.index >= len(frame)
        rows[name] = [roc_auc_score(is_made, scores) for scores in (outlier_scores(both), forest)]
    show(["ROC AUC: ours", "IsolationForest"], rows)


def show(header, rows):
    rows["Mean"] = np.nanmean(list(rows.values()), axis=0)
    cells = [[name, *(f"{x:.3f}" if x == x else "" for x in row)] for name, row in rows.items()]
    print_table(["Table", *header], cells)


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
    parts = (impute, impute_masks, impute_speed, outliers, duplicates, million)
    named = {part.__name__.replace("_", "-"): part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(named))
    warnings.simplefilter("ignore", SimnetWarning)
    with threadpool_limits(1):  # idle BLAS threads would spin on the peers' clock
        for name in parser.parse_args().parts:
            named[name]()


if __name__ == "__main__":
    main()
