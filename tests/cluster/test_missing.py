"""A missing value gives a row no advantage as a medoid, unless a real group shares it."""

import numpy as np
import pandas as pd
import pytest

from simnet_dist import Gower, KMedoids, SimilarityNetworkClassifier
from tests.cluster import naive
from tests.cluster.test_stage import run

METHODS = ["auto", "pam", "fasterpam", "clara"]


def survey(n_rows, seed=0):
    """Overlapping groups, and a column of many levels that a blank would let a row skip."""
    generator = np.random.default_rng(seed)
    levels = {"job": 12, "sex": 2, "school": 3, "home": 3}
    answers = {
        name: generator.choice([f"{name} {i}" for i in range(count)], n_rows)
        for name, count in levels.items()
    }
    return pd.DataFrame(answers | {"age": generator.normal(45, 12, n_rows).round()})


def blanked(frame, columns, share):
    is_blank = np.random.default_rng(1).random((len(frame), len(columns))) < share
    return frame.assign(**frame[columns].mask(is_blank))


def count_incomplete(frame, rows):
    return frame.iloc[rows].isna().any(axis=1).sum()


@pytest.mark.parametrize("share", [0.002, 0.01, 0.05])
@pytest.mark.parametrize("method", METHODS)
def test_blanks_in_one_column_give_no_medoid(method, share):
    frame = blanked(survey(2000), ["job"], share)
    model = KMedoids(6, method=method, random_state=0, n_jobs=1).fit(frame)
    assert count_incomplete(frame, model.medoid_indices_) == 0


@pytest.mark.parametrize(("n_rows", "k"), [(600, "auto"), (3500, 6), (26_000, 6)])
def test_scattered_blanks_give_no_medoid_and_distances_stay_gowers(n_rows, k):
    frame = blanked(survey(n_rows), ["job", "sex", "school", "home", "age"], 0.05)
    model = KMedoids(k, random_state=0, n_jobs=1).fit(frame)
    assert count_incomplete(frame, model.medoid_indices_) == 0
    medoids = frame.iloc[model.medoid_indices_]
    distances = Gower(schema=model.metric_.schema_, n_jobs=1).fit(frame).transform(medoids)
    assert model.inertia_ == pytest.approx(distances.min(axis=0).sum())


@pytest.mark.parametrize("min_coverage", [0, 0.6])
def test_a_number_only_limits_the_candidates_of_the_textbook_method(min_coverage):
    frame = blanked(survey(60), ["job"], 0.1)
    model = KMedoids(3, method="pam", min_coverage=min_coverage).fit(frame)
    matrix = Gower().fit_transform(frame)
    assert model.inertia_ == pytest.approx(naive.loss(matrix, naive.pam(matrix, 3)))
    assert count_incomplete(frame, model.medoid_indices_) > 0


@pytest.mark.parametrize("share", [0.002, 0.01, 0.05])
def test_blanks_leave_the_clusters_of_a_real_survey(data_dir, share):
    complete = pd.read_csv(data_dir / "tables/gss_wages.csv.gz").dropna()[:8000]
    frame = blanked(complete, ["occrecode"], share)
    plain = {"learn_weights": False, "random_state": 0, "n_jobs": 1}  # so that losses compare
    whole, model = (KMedoids(6, **plain).fit(f) for f in (complete, frame))
    assert count_incomplete(frame, model.medoid_indices_) == 0
    assert model.transform(complete).min(axis=1).sum() < 1.005 * whole.inertia_


def workers_and_retired(n_rows, n_retired):
    generator = np.random.default_rng(0)
    is_retired, is_senior = np.arange(n_rows) < n_retired, generator.random(n_rows) < 0.5
    frame = pd.DataFrame(
        {
            "age": np.where(is_retired, 72, 30 + 18 * is_senior) + generator.normal(0, 4, n_rows),
            "pay": np.where(is_retired, 15, 35 + 30 * is_senior) + generator.normal(0, 4, n_rows),
            "employer": np.where(is_retired, None, np.where(is_senior, "bank", "shop")),
        }
    )
    return frame, is_retired


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_retired", [45, 300])
def test_a_group_that_always_lacks_a_column_has_one_medoid(method, n_retired):
    frame, is_retired = workers_and_retired(1000, n_retired)
    frame = blanked(frame, ["employer"], 0.02)
    model = KMedoids(3, method=method, random_state=0, n_jobs=1).fit(frame)
    assert is_retired[model.medoid_indices_].tolist() == [True, False, False]
    assert count_incomplete(frame, model.medoid_indices_) == 1
    assert np.mean((model.labels_ == 0) == is_retired) > 0.99
    assert model.profile(frame)["columns"][0]["employer"].startswith("missing in 100% of rows")


def test_a_shared_blank_counts_towards_its_group_as_a_level_would():
    frame, is_retired = workers_and_retired(1000, 300)
    frame["sex"] = np.random.default_rng(2).choice(["f", "m"], 1000)
    frame["pay"] = np.random.default_rng(3).normal(40, 5, 1000)
    frame["employer"] = frame["employer"].mask(~is_retired, "shop")
    models = (
        KMedoids(4, random_state=0).fit(f) for f in (frame, frame.fillna({"employer": "none"}))
    )
    assert [is_retired[model.medoid_indices_].sum() for model in models] == [2, 2]


@pytest.mark.filterwarnings("ignore:.*no values?")
def test_an_empty_row_is_no_cluster_of_its_own():
    frame = survey(40).reindex(range(41))
    assert 40 not in KMedoids(12, random_state=0).fit(frame).medoid_indices_


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.slow
def test_a_runs_matrix_gives_blanks_no_advantage(tmp_path, dtype):
    frame = blanked(survey(500), ["job"], 0.05)
    settings = {"clusters__k": 6, "clusters__learn_weights": False, "read__gaps": "skip"}
    metrics, _ = run(frame, tmp_path, "matrix", matrix__dtype=dtype, **settings)
    assert metrics["distances"] == "stored"
    assert count_incomplete(frame, [card["row"] for card in metrics["clusters"]]) == 0


@pytest.mark.parametrize("selector", ["pam", "per_class", KMedoids()], ids=str)
def test_blanks_give_no_prototype(selector):
    frame = blanked(survey(400), ["job"], 0.05)
    model = SimilarityNetworkClassifier(
        preset="paper", selector=selector, n_prototypes=8, random_state=0, n_jobs=1
    )
    assert count_incomplete(frame, model.fit(frame, frame["age"] > 45).prototype_indices_) == 0
