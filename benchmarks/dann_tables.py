"""The embedding of `simnet run` beside scikit-learn's linear models on the raw inputs.

python -m benchmarks.dann_tables [--quick] [classification] [regression]
"""

import json
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from benchmarks.datasets import adult
from benchmarks.harness import data_dir, print_table
from simnet_dist.cli.main import main


def splits(task):
    """Each table's name, target, and pairs of training and test rows."""
    folder = data_dir() / "tables"
    for table in json.loads((folder / "manifest.json").read_text())["tables"]:
        if table["task"] == task:
            frame = pd.read_csv(folder / table["file"])
            thirds = np.array_split(np.random.RandomState(0).permutation(len(frame)), 3)
            pairs = [
                (np.concatenate(thirds[:i] + thirds[i + 1 :]), thirds[i])
                for i in range(3 if len(frame) < 3000 else 1)
            ]
            parts = [[frame.iloc[rows[:10_000]] for rows in pair] for pair in pairs]
            yield table["name"], table["target"], parts
    if task == "classification":
        yield "Adult", "income", [(adult(data_dir()), adult(data_dir(), "test"))]


def peer_score(task, target, training, test):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    inputs = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    model = RidgeCV(np.logspace(-3, 3, 7))
    if task == "classification":
        model = GridSearchCV(LinearSVC(dual=False), {"C": [0.01, 0.1, 1, 10]}, cv=3)
    fitted = make_pipeline(inputs, model).fit(training.drop(columns=target), training[target])
    return fitted.score(test.drop(columns=target), test[target])


def embed(target, training, test):
    """The stage's metrics, and the command's CPU time."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        training.to_parquet(folder / "training.parquet", index=False)
        test.to_parquet(folder / "test.parquet", index=False)
        (folder / "run.toml").write_text("[compute]\ncluster = 'threads'\nworkers = 1\n")
        words = ["embed", folder / "training.parquet", "--test", folder / "test.parquet"]
        words += ["--target", target, "--out", folder / "run", "--config", folder / "run.toml"]
        start = time.process_time()
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        if result.exit_code:
            raise SystemExit(result.output)
        seconds = time.process_time() - start
        return json.loads((folder / "run" / "metrics.json").read_text())["dann"], seconds


def compare(task, quick):
    measure, table = "accuracy" if task == "classification" else "r2", []
    for name, target, parts in list(splits(task))[: 1 if quick else None]:
        runs, seconds = zip(*(embed(target, *part) for part in parts), strict=True)
        scores = (
            [run["held_out"][measure] for run in runs],
            [run["held_out"]["on_inputs"][measure] for run in runs],
            [peer_score(task, target, *part) for part in parts],
        )
        kept = f"{sum(run['chosen']['kernel'] != 'linear' for run in runs)} of {len(runs)}"
        table.append(
            [name, *(f"{np.mean(s):.3f}" for s in scores), kept, f"{np.mean(seconds):.1f}"]
        )
    headings = ["Embedding", "Ours on inputs", "scikit-learn on inputs", "Networks kept", "CPU s"]
    print_table([f"Test {measure}", *headings], table)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", message="Liblinear failed to converge|The least populated")
    for task in [word for word in sys.argv[1:] if word != "--quick"] or (
        "classification",
        "regression",
    ):
        compare(task, "--quick" in sys.argv)
