"""What contributions and comparables tell and cost, with two columns of noise added to a table.

python -m benchmarks.explanations [--quick]
"""

import sys
import time

import numpy as np
import pandas as pd

from benchmarks.datasets import adult
from benchmarks.harness import data_dir, print_table
from simnet_dist import SimilarityNetworkClassifier, SimilarityNetworkRegressor


def with_noise(frame, seed):
    random = np.random.default_rng(seed)
    levels = random.choice(list("abcdef"), len(frame))
    return frame.assign(noise_number=random.normal(size=len(frame)), noise_level=levels)


def timed(method, rows):
    """The result, and CPU milliseconds per row."""
    method(rows[:2])
    start = time.process_time()
    return method(rows), 1000 * (time.process_time() - start) / len(rows)


def measure(model, training, test, target):
    model.fit(with_noise(training, 0), target)
    rows = with_noise(test.drop(columns=target), 1)
    (predictions, to_predict), (parts, to_split), (near, to_search) = (
        timed(method, rows) for method in (model.predict, model.contributions, model.comparables)
    )
    is_classifier = hasattr(model, "classes_")
    totals = np.abs(model.decision_function(rows)) if is_classifier else predictions
    sizes, nearest = parts.drop(columns="base").abs(), near.query("rank == 1")["label"].to_numpy()
    listed = np.sort(sizes, axis=1)[:, -3:].sum() / sizes.to_numpy().sum()
    in_noise = sizes.filter(like="noise_").to_numpy().sum() / sizes.to_numpy().sum()
    agreement = (
        np.mean(nearest == predictions)
        if is_classifier
        else np.corrcoef(nearest, predictions)[0, 1]
    )
    return {
        "Share of all contributions in a row's largest three": f"{listed:.0%}",
        "Share in the two noise columns": f"{in_noise:.2%}",
        "Largest error of a sum": f"{np.abs(parts.sum(axis=1) - totals).max():.0e}",
        "Nearest comparable has the predicted label; correlation": f"{agreement:.3f}",
        "CPU ms per row: `predict`": f"{to_predict:.3f}",
        "`contributions`": f"{to_split:.3f}",
        "`comparables`": f"{to_search:.3f}",
    }


if __name__ == "__main__":
    size, settings = 2000 if "--quick" in sys.argv else None, {"random_state": 0, "n_jobs": 1}
    diamonds = pd.read_csv(data_dir() / "tables" / "diamonds.csv.gz").sample(12_000, random_state=0)
    found = [
        measure(
            SimilarityNetworkClassifier(**settings),
            adult(data_dir())[:size],
            adult(data_dir(), "test")[:2000],
            "income",
        ),
        measure(
            SimilarityNetworkRegressor(**settings), diamonds[2000:][:size], diamonds[:2000], "price"
        ),
    ]
    print_table(["", "Adult", "diamonds"], [[key, *(f[key] for f in found)] for key in found[0]])
