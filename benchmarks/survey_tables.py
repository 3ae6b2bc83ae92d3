"""The invented tables of `benchmarks.survey`, in each form that a feature takes."""

from functools import cache

import numpy as np
import pandas as pd

SHAPES = {"small": (1000, 12), "long": (50_000, 12), "wide": (1000, 1000)}
N_NEW = 500
_FACTORS = 6


def invented(n_rows, n_columns, random):
    """Amounts, counts and categories that hidden factors explain in part, a name, and a label."""
    factors = random.normal(size=(n_rows, _FACTORS))
    factors += 1.5 * random.normal(size=(5, _FACTORS))[random.integers(5, size=n_rows)]
    scores = factors @ random.normal(size=(_FACTORS, n_columns))
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    scores += 0.6 * random.normal(size=scores.shape)
    columns = {}
    for place, score in enumerate(scores.T):
        if place % 3 == 2:
            levels = np.array([f"kind {letter}" for letter in "qwertyuiop"[: 2 + place % 8]])
            columns[f"c{place}"] = levels[score.argsort().argsort() * len(levels) // n_rows]
        else:
            columns[f"x{place}"] = np.exp(4 + score / 2).round() if place % 3 else score.round(3)
    syllables = [a + b + c for a in "bdfgklmnprstv" for b in "aeiou" for c in ("", "n", "r")]
    parts = random.choice(syllables, (n_rows, 5)).tolist()
    names = [f"{a}{b} {c}{d}{e}" for a, b, c, d, e in parts]
    odds = scores[:, 0] * scores[:, 1] + scores[:, 3] + random.logistic(0, 0.5, n_rows)
    return pd.DataFrame(columns | {"name": names, "label": np.where(odds > 0, "yes", "no")})


@cache
def tables(shape):
    """Frames by name. They lack 3% of their cells, and a tenth of `named` repeats other rows."""
    (n_rows, n_columns), random = SHAPES[shape], np.random.default_rng(7)
    whole = invented(n_rows + N_NEW, n_columns, random)
    labels, n_copies = whole.pop("label"), n_rows // 10

    def holed(rows):
        return rows.mask(random.random(rows.shape) < 0.03).reset_index(drop=True)

    copies = whole[:n_copies]
    copies = copies.mask(random.random(copies.shape) < 0.1, copies[::-1].set_axis(copies.index))
    named = holed(pd.concat([whole[: n_rows - n_copies], copies]))
    rows = holed(whole)
    X, is_picked = rows.drop(columns="name"), (labels == "yes") & (random.random(len(rows)) < 0.3)
    frames = {
        "X": X[:n_rows],
        "new": X[n_rows:],
        "labelled": pd.concat([X, labels], axis=1)[:n_rows],
        "text": rows[:n_rows],
        "named": named,
        "left": named[: n_rows // 2],
        "right": named[n_rows // 2 :],
        "few": X[:n_rows][is_picked[:n_rows]],
        "many": X[:n_rows][~is_picked[:n_rows]],
    }
    return {name: frame.reset_index(drop=True) for name, frame in frames.items()}
