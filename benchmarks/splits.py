"""What `simnet train` reports, beside the error on new entities or a later period.

python -m benchmarks.splits [--seeds FIRST STOP] [--split auto|random]

The error is the RMSE or the log loss, averaged over the seeds. The linear baseline is
scikit-learn's, on one-hot and standardised columns without the id, fitted on the network's rows.
"""

import argparse
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.harness import print_table
from benchmarks.split_tables import TABLES
from simnet_dist import load
from simnet_dist.cli.main import main as simnet


def linear(rows, new, is_numeric):
    both = pd.concat([rows, new]).drop(columns=["y", "household_id"], errors="ignore")
    numbers = both.select_dtypes(["number", "datetime"]).apply(pd.to_numeric)
    own = numbers[: len(rows)]
    both[numbers.columns] = (numbers - own.mean()) / own.std()
    X, later = np.split(pd.get_dummies(both).to_numpy(float), [len(rows)])
    if is_numeric:
        return Ridge().fit(X, rows["y"]).predict(later)
    return LogisticRegression().fit(X, rows["y"]).predict_proba(later)


def measure(rows, new, split, folder):
    """The reported error, the true one, the baseline's, and the intervals' true coverage."""
    rows.to_parquet(folder / "rows.parquet", index=False)
    (folder / "one.toml").write_text('[compute]\ncluster = "threads"\n')
    words = f"train {folder}/rows.parquet --target y --split {split} --config {folder}/one.toml"
    done = CliRunner().invoke(simnet, f"{words} --out {folder}/run --json --quiet")
    assert done.exit_code == 0, done.output
    scores, model = json.loads(done.stdout)["network"], load(folder / "run")
    is_numeric, learned = scores["task"] == "regression", model.metric_._model.numbers
    baseline = linear(rows if learned is None else rows.iloc[learned], new, is_numeric)
    if not is_numeric:
        errors = (log_loss(new["y"], found) for found in (model.predict_proba(new), baseline))
        return scores["log_loss"], *errors, np.nan
    errors = (root_mean_squared_error(new["y"], found) for found in (model.predict(new), baseline))
    return scores["rmse"], *errors, new["y"].between(*model.predict_interval(new).T).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(200, 205))
    parser.add_argument("--split", default="auto")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    def line(name):
        found = []
        for seed in range(*arguments.seeds):
            with tempfile.TemporaryDirectory() as folder:
                tables = TABLES[name](np.random.default_rng(seed))
                found.append(measure(*tables, arguments.split, Path(folder)))
        reported, true, baseline, coverage = np.mean(found, axis=0)
        held = "" if np.isnan(coverage) else f"{coverage:.0%}"
        return name, f"{true:#.3g}", f"{reported / true:.2f}", f"{true / baseline:.3f}", held

    header = "Table", "True error", "Reported / true", "True / linear", "90% intervals hold"
    print_table(header, map(line, TABLES))


if __name__ == "__main__":
    main()
