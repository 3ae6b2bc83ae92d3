"""Silhouettes, the choice of k, and cluster profiles."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, silhouette_score

from simnet_dist import Gower, KMedoids
from simnet_dist.cluster import problem as partition
from tests.cluster import naive


@pytest.mark.slow
def test_exact_silhouettes_over_several_tiles_equal_scikit_learns():
    points = np.random.default_rng(0).random((8300, 2))
    model = KMedoids(5, metric="manhattan", method="clara", random_state=0, n_jobs=1).fit(points)
    found = model.silhouette(points)
    assert found.mean == pytest.approx(silhouette_score(points, model.labels_, metric="manhattan"))
    assert (found.exact, found.low, found.high) == (True, found.mean, found.mean)


def test_weighted_silhouettes_equal_a_naive_loop():
    generator = np.random.default_rng(0)
    points, weights = generator.random((50, 2)), generator.uniform(0.1, 3, 50)
    points[0] += 100  # alone in its cluster
    matrix = naive.manhattan(points)
    model = KMedoids(4, metric="precomputed", random_state=0).fit(matrix, sample_weight=weights)
    labels = model.labels_
    expected = naive.silhouettes(matrix, labels, weights)
    found = model.silhouette(matrix, sample_weight=weights)
    assert found.mean == pytest.approx(np.average(expected, weights=weights))
    by_cluster = np.bincount(labels, expected * weights) / np.bincount(labels, weights)
    np.testing.assert_allclose(found.by_cluster, by_cluster, atol=1e-7)


@pytest.mark.parametrize("reference_rows", [600, 30_000])
@pytest.mark.slow
def test_the_sampled_interval_usually_holds_the_exact_value(reference_rows, monkeypatch):
    monkeypatch.setattr(partition, "_SAMPLE_ROWS", reference_rows)
    points = np.random.default_rng(0).normal(size=(2000, 3))
    model = KMedoids(4, metric="euclidean", method="clara", random_state=0, n_jobs=1).fit(points)
    exact = model.silhouette(points).mean
    sampled = [
        model.set_params(random_state=seed).silhouette(points, sample_size=200)
        for seed in range(60)
    ]
    assert sum(found.low <= exact <= found.high for found in sampled) >= 52
    assert all(0 < found.high - found.low < 0.06 for found in sampled)


@pytest.mark.parametrize(("n_rows", "n_groups"), [(300, 3), (5000, 6)])
@pytest.mark.slow
def test_auto_finds_the_planted_number_and_keeps_the_curve(n_rows, n_groups):
    frame, groups = naive.grouped_table(n_rows, n_groups)
    model = KMedoids("auto", learn_weights=False, random_state=0, n_jobs=1).fit(frame)
    assert model.n_clusters_ == n_groups
    assert adjusted_rand_score(groups, model.labels_) == 1
    curve = model.silhouette_curve_.set_index("k")
    assert curve["silhouette"].idxmax() == n_groups
    assert curve["mean_distance"].is_monotonic_decreasing
    exact = model.silhouette(frame).mean
    assert curve["low"][n_groups] - 1e-6 <= exact <= curve["high"][n_groups] + 1e-6


@pytest.mark.parametrize(("values", "k"), [([1], 1), ([1, 1, 1], 1), ([1, 2], 2), ([1, 2] * 20, 2)])
def test_auto_copes_with_few_distinct_rows(values, k):
    assert KMedoids("auto").fit(pd.DataFrame({"a": values})).n_clusters_ == k


def test_a_profile_names_what_sets_a_cluster_apart():
    frame = pd.DataFrame(
        {
            "age": [20, 21, 23, 22, 60, 64, 65],
            "pet": ["cat", "cat", "cat", "dog", "dog", "dog", "dog"],
            "smokes": [False] * 4 + [True] * 3,
            "same": ["x"] * 7,
        }
    )
    model = KMedoids(2, metric=Gower(types={"smokes": "asymmetric_binary"}), method="pam")
    profile = model.fit(frame).profile(frame)
    assert profile[["row", "size"]].to_numpy().tolist() == [[1, 4], [5, 3]]
    assert profile["columns"][0] == {
        "smokes": "False in 100% of rows, against 0% elsewhere",
        "age": "median 21, against 64 elsewhere",
        "pet": "cat in 75% of rows, against 0% elsewhere",
    }
    distances = model.transform(frame).min(axis=1)
    assert profile["max_distance"][1] == pytest.approx(distances[4:].max())
    assert profile["mean_distance"][0] == pytest.approx(distances[:4].mean())


def profile_of(inside, outside, **types):
    """What a profile says of the column `x`, where another column decides the clusters."""
    frame = pd.DataFrame({"x": [*inside, *outside], "side": "in"})
    frame.loc[len(inside) :, "side"] = "out"
    metric = Gower(types={"x": "numeric"} | types, weights={"side": 9})
    return KMedoids(2, metric=metric, method="pam").fit(frame).profile(frame)["columns"][0].get("x")


@pytest.mark.parametrize(
    ("inside", "outside", "text"),
    [
        ([20] * 5, [10, 20, 20, 20, 50], "20 in 100% of rows, against 60% elsewhere"),
        ([19, 20, 20, 21], [0, 5, 20, 40, 45], "19 to 21 in 100% of rows, against 20% elsewhere"),
        ([1e6 + 0.1] * 3, [1e6 + 0.3] * 3, "1000000.1 in 100% of rows, against 0% elsewhere"),
        ([1, 2, 3], [7, 8, 9], "median 2, against 8 elsewhere"),
        ([1, 2, 3], [np.nan] * 3, "missing in 0% of rows, against 100% elsewhere"),
    ],
)
def test_a_profile_describes_what_differs_where_medians_do_not(inside, outside, text):
    assert profile_of(inside, outside) == text


def test_a_profile_states_no_difference_that_only_its_sample_has():
    generator = np.random.default_rng(0)
    noise = {f"noise {i}": generator.permutation(["a", "b"] * 1500).tolist() * 2 for i in range(8)}
    frame = pd.DataFrame({"side": ["in"] * 3000 + ["out"] * 3000} | noise)
    model = KMedoids(2, metric=Gower(weights={"side": 99}), method="clara", random_state=0)
    assert [list(found) for found in model.fit(frame).profile(frame)["columns"]] == [["side"]] * 2


def test_the_profiles_of_a_real_table_state_only_differences(data_dir):
    frame = pd.read_csv(data_dir / "tables/hpc_jobs.csv.gz")
    columns = KMedoids(6, random_state=0, n_jobs=1).fit(frame).profile(frame)["columns"]
    assert sum("iterations" in found for found in columns) >= 4
    for text in (text for found in columns for text in found.values()):
        assert not re.search(r" (\S+)(?: of rows)?, against \1 elsewhere", text)
