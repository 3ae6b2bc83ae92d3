"""What a release stores. Run this with that release to write its fixtures, once."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner

import simnet_dist
from simnet_dist.cli.main import main

FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"
NUMBERS = np.random.default_rng(0).normal(size=(30, 3))
SQUARE = np.abs(NUMBERS[:, None] - NUMBERS).sum(axis=2)


def shops():
    table = pd.read_csv(FORMAT_1 / "table.csv")
    return table.drop(columns=["shop_id", "outcome"]), table["outcome"]


def models():
    """An unfitted estimator of each kind that can be saved, with its rows and labels."""
    X, y = shops()
    s = simnet_dist
    gower = s.Gower(
        types={"rent": "logratio", "prize": "asymmetric_binary", "sells": "set"},
        levels={"size": ["small", "medium", "large"]},
        periods={"opens": 24},
        weights={"town": 2},
    )
    network = {"metric": gower, "n_prototypes": 6, "random_state": 0}
    dann = {"n_components": 2, "n_hidden": 4, "n_restarts": 1, "max_strips": 2, "random_state": 0}
    return {
        "gower": (gower, X, None),
        "kmedoids": (s.KMedoids("auto", metric=gower, random_state=0), X, None),
        "kmedoids-vectors": (s.KMedoids(3, metric="mahalanobis", random_state=0), NUMBERS, None),
        "kmedoids-matrix": (s.KMedoids(3, metric="precomputed", random_state=0), SQUARE, None),
        "clara": (s.CLARA(3, random_state=0), NUMBERS, None),
        "layer": (s.SimilarityLayer(**network), X, None),
        "classifier": (s.SimilarityNetworkClassifier(**network), X, y),
        "classifier-rbf": (s.SimilarityNetworkClassifier(head="rbf_svm", **network), X, y),
        "dann": (s.DANN(metric=gower, **dann), X, y),
        "dann-prototypes": (s.DANN(kernel="gower", n_prototypes=5, **dann), X, None),
    }


def answers(model, X):
    """What each method says of the first rows, and the fitted attributes' names."""
    methods = ("transform", "predict", "predict_proba", "decision_function")
    found = {m: getattr(model, m)(X[:5]).tolist() for m in methods if hasattr(model, m)}
    fitted = [n for n in dir(model) if n.endswith("_") and n[0] != "_" and hasattr(model, n)]
    return {"attributes": fitted, **found}


def write_fixtures(folder):
    expected = {}
    for name, (estimator, X, y) in models().items():
        estimator.fit(X, y).save(folder / "models" / name)
        expected[name] = answers(simnet_dist.load(folder / "models" / name), X)
    (folder / "answers.json").write_text(json.dumps(expected) + "\n")
    command = ["neighbors", str(folder / "table.csv"), "-k", "3", "--out", folder / "neighbors"]
    CliRunner().invoke(main, command, catch_exceptions=False)


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
