"""Invented labelled tables, and similarity functions that workers can import."""

import numpy as np
import pandas as pd

# Fixed settings, for tests that are not about tuning.
UNTUNED = {"column_weights": "information", "scaling": "rank", "sharpness": 0.0, "C": 30.0}
# scikit-learn's checks that cannot hold.
EXCUSED = {"check_sample_weight_equivalence_on_dense_data": "prototypes are drawn among the rows"}


def patients(n_rows, seed=0, n_classes=2, gaps=0.05):
    """`dose` and `ward` decide the label; `noise` and `shift` do not."""
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "dose": generator.lognormal(size=n_rows).round(3),
            "ward": generator.choice(["east", "north", "west"], n_rows),
            "noise": generator.normal(size=n_rows).round(3),
            "shift": generator.choice(["day", "night"], n_rows),
        }
    )
    risk = 3 * np.log(X["dose"]) + 3 * (X["ward"] == "west") + generator.logistic(size=n_rows) / 2
    cuts = {2: [1], 3: [-1, 3]}[n_classes]
    y = pd.Series(np.array(["low", "mid", "top"])[np.searchsorted(cuts, risk)], name="risk")
    return X.mask(generator.random(X.shape) < gaps), y


def storms(n_rows, seed=0):
    """A threshold on `wind`, two groups of `basin`, and whether `radius` is known all count."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "wind": random.uniform(0, 100, n_rows).round(),
            "basin": random.choice(list("abcdef"), n_rows),
            "radius": np.where(random.random(n_rows) < 0.4, np.nan, random.random(n_rows)),
            "noise": random.normal(size=n_rows),
        }
    )
    votes = np.sum([X["wind"] > 63, X["basin"].isin(list("adf")), X["radius"].isna()], axis=0)
    return X, votes >= 2


def same_initial(a, b):
    return (a.str[0] == b.str[0]).astype(float)


def close_doses(a, b):
    return np.exp(-np.abs(np.log(a["dose"] / b["dose"])))
