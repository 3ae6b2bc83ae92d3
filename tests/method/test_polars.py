"""A Polars caller gets Polars back, and an Arrow stream is a table."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import simnet_dist as sd

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")
RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "age": RANDOM.integers(18, 80, 60),
        "pay": np.where(np.arange(60) % 9, RANDOM.normal(50, 9, 60).round(1), np.nan),
        "town": RANDOM.choice(["Ely", "Rye", "Looe"], 60),
    }
)
OLD = (ROWS["age"] > 50).to_numpy()
SETTINGS = {"random_state": 0, "n_jobs": 1}


def halves(kind):
    return kind(ROWS[:20]), kind(ROWS[20:].reset_index(drop=True))


def of_gower(kind):
    gower = sd.Gower(n_jobs=1).fit(kind(ROWS))
    return [
        gower.explain(kind(ROWS[:2]), kind(ROWS[:2][::-1].reset_index(drop=True))),
        gower.kneighbors(n_neighbors=2, as_frame=True),
        gower.radius_neighbors(kind(ROWS), 0.1, as_frame=True),
    ]


def of_clusters(kind):
    medoids = sd.KMedoids(2, **SETTINGS).fit(kind(ROWS))
    return [medoids.profile(kind(ROWS)), medoids.segments(kind(ROWS))]


def of_network(kind):
    network = sd.SimilarityNetworkClassifier(**SETTINGS).fit(kind(ROWS), OLD)
    methods = network.explain, network.contributions, network.comparables
    return [method(kind(ROWS[:3])) for method in methods]


def of_match(kind):
    pairs = sd.match(*halves(kind), **SETTINGS)
    assert pairs.attrs["unmatched"] == []
    return [pairs, sd.matched_table(*halves(kind), pairs)]


CALLS = {
    "gower": of_gower,
    "clusters": of_clusters,
    "network": of_network,
    "match": of_match,
    "outliers": lambda kind: [sd.outlier_scores(kind(ROWS), by_column=True, **SETTINGS)],
    "lookalikes": lambda kind: [sd.lookalikes(*halves(kind), **SETTINGS)],
    "duplicates": lambda kind: sd.find_duplicates(kind(ROWS), return_doubtful=True, **SETTINGS)[1:],
    "link": lambda kind: sd.link(kind(ROWS), kind(ROWS[:30]), return_doubtful=True, **SETTINGS),
}


def stream(frame):
    return pa.table(frame).to_reader()


@pytest.mark.parametrize("name", CALLS)
def test_polars_and_streams_give_what_pandas_does(name):
    results = (CALLS[name](kind) for kind in (pd.DataFrame, pl.from_pandas, stream))
    for expected, polars, streamed in zip(*results, strict=True):
        pd.testing.assert_frame_equal(streamed, expected, check_dtype=False)
        assert isinstance(polars, pl.DataFrame)
        assert polars.columns == [*filter(None, expected.index.names), *expected]
        for column, cells in expected.select_dtypes("number").items():
            np.testing.assert_array_equal(polars[column].to_numpy(), cells.to_numpy())


def test_a_stream_is_read_once_by_a_transformer():
    expected = sd.GowerImputer(**SETTINGS).fit_transform(pa.table(ROWS))
    assert sd.GowerImputer(**SETTINGS).fit_transform(stream(ROWS)).equals(expected)
    distances = sd.Gower(n_jobs=1).fit_transform(stream(ROWS))
    np.testing.assert_array_equal(distances, sd.Gower(n_jobs=1).fit_transform(ROWS))
