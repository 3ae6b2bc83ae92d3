"""Accuracy and ROC AUC of the similarity network beside scikit-learn's usual choices.

python -m benchmarks.classifier [--splits 30] [--tables small adult census]
"""

import argparse
import time

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import simnet_dist
from benchmarks import datasets
from benchmarks.harness import data_dir, print_table
from simnet_dist.papers import uci


def one_hot_logistic(_seed):
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    return make_pipeline(encoder, LogisticRegression(max_iter=2000))


MODELS = {
    "Network, auto": lambda seed: simnet_dist.SimilarityNetworkClassifier(random_state=seed),
    "Network, paper": lambda seed: simnet_dist.SimilarityNetworkClassifier(
        preset="paper", random_state=seed
    ),
    "One-hot logistic": one_hot_logistic,
    "Gradient boosting": lambda seed: HistGradientBoostingClassifier(random_state=seed),
}


def score(model, X, y, X_test, y_test):
    """Accuracy and AUC in percent, log loss, and CPU seconds."""
    start = time.process_time()
    probabilities = model.fit(X, y).predict_proba(X_test)
    seconds = time.process_time() - start
    predicted = model.classes_[probabilities.argmax(axis=1)]
    areas = [roc_auc_score(y_test == c, probabilities[:, i]) for i, c in enumerate(model.classes_)]
    loss = log_loss(y_test, probabilities, labels=model.classes_)
    return 100 * accuracy_score(y_test, predicted), 100 * np.mean(areas), loss, seconds


def small_problems(n_splits):
    """Means over random stratified splits with the sizes of the paper's."""
    results = {}
    for problem in uci.problems(str(data_dir())):
        X, y = problem.inputs, problem.labels
        splitter = StratifiedShuffleSplit(n_splits, train_size=problem.n_learning, random_state=0)
        splits = [(X.iloc[a], y.iloc[a], X.iloc[b], y.iloc[b]) for a, b in splitter.split(X, y)]
        results[problem.name] = {
            name: np.mean([score(make(seed), *split) for seed, split in enumerate(splits)], axis=0)
            for name, make in MODELS.items()
        }
    means = {
        name: np.mean([scores[name] for scores in results.values()], axis=0) for name in MODELS
    }
    return {**results, "Mean of the four": means}


def official_split(load):
    parts = []
    for part in ("data", "test"):
        frame = load(data_dir(), part)
        words = frame.select_dtypes(exclude="number").columns.drop("income")
        inputs = frame.drop(columns="income").astype(dict.fromkeys(words, "category"))
        parts += [inputs, frame["income"].astype(str)]
    return {name: score(make(0), *parts) for name, make in MODELS.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=30)
    parser.add_argument("--tables", nargs="+", default=["small", "adult", "census"])
    parser.add_argument("--quick", action="store_true", help="one split of the small problems")
    arguments = parser.parse_args()
    if arguments.quick:
        arguments.splits, arguments.tables = 1, ["small"]
    results = small_problems(arguments.splits) if "small" in arguments.tables else {}
    for key, title in (("adult", "Adult"), ("census", "Census-Income")):
        if key in arguments.tables:
            results[title] = official_split(getattr(datasets, key))
    print("Accuracy (%) / ROC AUC (%) / log loss\n")
    cell = "{:.1f} / {:.1f} / {:.3f}"
    rows = [[table, *(cell.format(*s) for s in found.values())] for table, found in results.items()]
    print_table(["Table", *MODELS], rows)
    print("CPU seconds to fit and predict\n")
    rows = [[table, *(f"{s[3]:.1f}" for s in found.values())] for table, found in results.items()]
    print_table(["Table", *MODELS], rows)


if __name__ == "__main__":
    main()
