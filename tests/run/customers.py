"""An invented table of customers in three groups, of which any stretch can be drawn."""

import json

import numpy as np
import pandas as pd

from tests.run.commands import simnet


def customers(n_rows, first=0, groups=(0, 1, 2)):
    random = np.random.default_rng([first, n_rows])
    group = random.choice(groups, n_rows)
    return pd.DataFrame(
        {
            "customer": [f"C{number:07}" for number in range(first, first + n_rows)],
            "age": (25 + 18 * group + random.normal(0, 3, n_rows)).round(),
            "visits": (random.normal(30, 3, n_rows) - 12 * (group % 3)).round(1),
            "plan": np.array(["basic", "plus", "family", "business"])[group],
            "city": random.choice(["Oslo", "Lima"], n_rows, p=[0.97, 0.03]),
            "tenure": random.uniform(0, 10, n_rows).round(2),
            "spend": (100 + 50 * group + random.normal(0, 10, n_rows)).round(2),
            "churn": np.where(random.random(n_rows) < 0.1 + 0.25 * group, "yes", "no"),
        }
    )


def saved(frame, path):
    path.parent.mkdir(exist_ok=True)
    frame.to_csv(path, index=False)
    return path


def as_json(*arguments, code=0):
    return json.loads(simnet(*arguments, "--json", code=code).stdout)
