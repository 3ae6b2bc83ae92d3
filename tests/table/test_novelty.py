"""New rows that are unlike the fitted ones get a warning, and fresh rows get none."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import simnet_dist
from simnet_dist import progress
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.errors import SimnetWarning
from simnet_dist.method.migrate import upgrade_schema
from simnet_dist.table.column import Column
from simnet_dist.table.read import encode
from tests.table.support import read


def shop(n_rows, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "price": random.lognormal(4, 1, n_rows).round(2),
            "refund": random.lognormal(3, 1, n_rows) * (random.random(n_rows) < 0.2),
            "age": random.integers(18, 65, n_rows),
            "mass": random.normal(4200, 400, n_rows),
            "gain": random.standard_t(3, n_rows),
            "day": pd.Timestamp("2023-01-01")
            + pd.to_timedelta(random.integers(0, 365, n_rows), "D"),
            "town": random.choice(["Ely", "Rye", "Diss"], n_rows),
            "street": [f"s{number}" for number in random.zipf(1.3, n_rows)],
            "tags": [["a", "b"][: number + 1] for number in random.integers(0, 2, n_rows)],
        }
    )


def fit(frame, *columns):
    return read(frame, Column("street", "categorical"), *columns).schema


def warnings_on(rows, schema):
    told = []
    with progress.listening(told.append):
        encode(rows, schema, ThreadExecutor(1))
    return [event.text for event in told if getattr(event, "is_warning", False)]


def changed(n_rows, name, change, n_changed):
    rows = shop(n_rows, 1)
    rows[name] = pd.concat([change(rows[name][:n_changed]), rows[name][n_changed:]])
    return rows


@pytest.fixture(scope="module")
def schema():
    return fit(shop(1000, 0))


@pytest.mark.parametrize(
    ("name", "change", "n_changed", "n_rows", "words"),
    [
        ("mass", lambda x: x * 100, 200, 200, "outside its fitted range in 100% "),
        ("mass", lambda x: x * 100, 60, 200, "outside its fitted range in 30"),
        ("price", lambda x: x * 100, 200, 200, "outside its fitted range"),
        ("price", lambda x: x / 100, 200, 200, "smaller than its usual"),
        ("refund", lambda x: x / 100, 400, 400, "times smaller than its usual"),
        ("age", lambda x: x + 50, 40, 200, "outside its fitted range in 20% "),
        ("age", lambda x: x * 12, 2, 200, "far outside its fitted range in 1% "),
        ("age", lambda x: x * 0 + 180, 1, 1, "far outside its fitted range in 100% "),
        ("age", lambda x: x * 0 - 999, 1, 200, "(1 of 200)"),
        ("mass", lambda x: x / 1000, 1, 200, "(1 of 200)"),
        ("day", lambda x: x + pd.Timedelta(days=730), 50, 200, "fitted on 2023-01-01 to"),
        ("day", lambda x: x - pd.Timedelta(days=36524), 1, 200, "hold 1923-"),
        ("town", lambda x: x + "!", 50, 200, "not seen in fitting in 25% "),
        ("town", lambda x: x + "!", 1, 1, "(1 of 1)"),
        ("street", lambda x: x + "!", 200, 200, "not seen in fitting in 100% "),
        ("tags", lambda x: x.map(lambda tags: [*tags, "z"]), 80, 200, "in fitting in 40% "),
    ],
)
def test_the_warning_names_the_column_and_the_share(schema, name, change, n_changed, n_rows, words):
    [warning] = warnings_on(changed(n_rows, name, change, n_changed), schema)
    assert warning.startswith(f"Column '{name}'")
    assert words in warning


@pytest.mark.parametrize("n_fitted", [20, 200, 3000])
@pytest.mark.parametrize(
    "price",
    [Column("price"), Column("price", scale="quantile"), Column("price", range=(40, 60))],
    ids=["range", "quantile", "supplied"],
)
def test_fresh_rows_raise_no_alarm(n_fitted, price):
    for seed in range(3):
        schema = fit(shop(n_fitted, seed), price)
        for n_rows in (1, 10, 1000):
            assert warnings_on(shop(n_rows, 100 + seed), schema) == []


def test_a_schema_that_holds_only_ranges_still_warns(schema):
    bare = replace(schema, columns=tuple(replace(c, seen=None) for c in schema.columns))
    bare = upgrade_schema(bare)
    assert warnings_on(shop(500, 1), bare) == []
    assert "'age'" in warnings_on(changed(200, "age", lambda x: x + 50, 60), bare)[0]
    assert "'town'" in warnings_on(changed(200, "town", lambda x: x + "!", 60), bare)[0]


@pytest.mark.parametrize(
    ("name", "settings", "method"),
    [
        ("Gower", {}, "kneighbors"),
        ("KMedoids", {"n_clusters": 2}, "predict"),
        ("SimilarityLayer", {"n_prototypes": 5}, "transform"),
        ("SimilarityNetworkClassifier", {"n_prototypes": 5, "preset": "paper"}, "predict"),
        ("DANN", {"max_strips": 1}, "transform"),
    ],
)
def test_every_saved_estimator_warns(name, settings, method, tmp_path):
    rows = shop(200, 0)[["refund", "age"]].assign(refund=lambda f: f["age"] ** 2 - 18**2)
    getattr(simnet_dist, name)(**settings).fit(rows, (rows["age"] > 40).values).save(tmp_path)
    with pytest.warns(SimnetWarning, match="'refund' is over 10 times smaller"):
        getattr(simnet_dist.load(tmp_path), method)(rows.assign(refund=rows["refund"] / 100))


@pytest.mark.parametrize("n_rows", [2, 300])
def test_a_row_without_any_value_is_a_guess(n_rows):
    columns = ["age", "mass", "town"]
    schema, rows = read(shop(1000, 0)[columns]).schema, shop(n_rows, 1)[columns]
    assert not warnings_on(rows.mask(np.eye(n_rows, 3, dtype=bool)), schema)
    rows.loc[1] = None
    [warning] = warnings_on(rows, schema)
    assert f"a value in 1 of the {n_rows} new rows" in warning
