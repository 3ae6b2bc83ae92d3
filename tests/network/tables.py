"""Invented labelled tables, and similarity functions that workers can import."""

import numpy as np
import pandas as pd

# Fixed settings, for tests that are not about tuning.
UNTUNED = {"column_weights": "information", "scaling": "rank", "sharpness": 0.0, "C": 30.0}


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


def same_initial(a, b):
    return (a.str[0] == b.str[0]).astype(float)


def close_doses(a, b):
    return np.exp(-np.abs(np.log(a["dose"] / b["dose"])))
