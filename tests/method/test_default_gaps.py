"""Which rule for missing values each use takes, and what missing values may not cause."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, pairwise_distances

from simnet_dist import CLARA, Gower, GowerImputer, KMedoids, load, match, outlier_scores

pytestmark = pytest.mark.filterwarnings("error")


def related(n_rows, share=0.0, seed=0):
    """Six columns that follow one hidden number, with this share of the cells missing."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(n_rows, 1)) + random.normal(0, 0.15, (n_rows, 6))
    return pd.DataFrame(values, columns=list("abcdef")).mask(random.random(values.shape) < share)


@pytest.fixture
def table():
    """Row 0 has nothing but a town."""
    frame = related(200).assign(town=["Ely", "Rye"] * 100)
    frame.loc[0, list("abcdef")] = np.nan
    return frame


def test_a_nearly_empty_row_is_nobodys_neighbour_but_distances_skip(table, tmp_path):
    Gower().fit(table).save(tmp_path / "model")
    for gower in (Gower().fit(table), load(tmp_path / "model")):
        assert 0 not in gower.kneighbors(n_neighbors=1)[1]
        assert not gower.radius_neighbors_graph(radius=0.01)[:, 0].nnz
        assert gower.transform(table[2:3])[0, 0] == 0
        assert gower.explain(0, 2).isna().sum(axis=1).tolist() == [6]
    assert Gower().fit_transform(table)[0, 2] == 0


@pytest.mark.parametrize("is_in_schema", [False, True])
@pytest.mark.parametrize("gaps", ["skip", "expected"])
def test_a_rule_that_is_set_holds_everywhere(table, gaps, is_in_schema, tmp_path):
    (path := tmp_path / "schema.toml").write_text(f'gaps = "{gaps}"')
    metric = Gower(schema=path) if is_in_schema else Gower(gaps=gaps)
    matrix = metric.fit(table).transform(table)
    assert (matrix[2, 0] == 0) == (gaps == "skip")
    distances, rows = metric.kneighbors(table, 3)
    np.testing.assert_array_equal(distances, np.take_along_axis(matrix, rows, 1))
    for method in ("auto", "pam"):
        model = KMedoids(2, metric=metric, method=method, learn_weights=False).fit(table)
        np.testing.assert_array_equal(model.transform(table)[0], matrix[0, model.medoid_indices_])
    assert KMedoids(2, metric=metric, random_state=0).fit(table).metric_.schema_.gaps == gaps
    pairs = match(table[2::20], table.drop(table.index[2::20]), metric, replace=True)
    assert (pairs["match"] == 0).tolist() == [gaps == "skip"] * 10


@pytest.mark.parametrize(
    ("model", "gaps"),
    [
        (KMedoids(2), "expected"),
        (KMedoids(2, metric=Gower(weights={"a": 1})), "expected"),
        (KMedoids(2, method="pam"), "skip"),
        (KMedoids(2, method="fasterpam"), "skip"),
        (CLARA(2), "skip"),
    ],
)
def test_only_textbook_clusters_skip(table, model, gaps):
    medoids = model.set_params(random_state=0).fit(table).medoid_indices_
    wanted = Gower(schema=model.schema_, gaps=gaps).fit_transform(table)[0, medoids]
    np.testing.assert_array_equal(model.transform(table)[0], wanted)


@pytest.mark.slow
def test_a_metric_changes_only_what_it_states(table):
    table = table.mask(related(200, 0.2, seed=1).isna().assign(town=False))

    def results(metric):
        pairs = match(table[180:], table[:180], metric, replace=True)
        filled = GowerImputer(metric).fit_transform(table)
        return pairs, filled, outlier_scores(table, metric, by_column=True)

    stated = Gower(types={"town": "categorical"})
    for found, wanted in zip(results(stated), results(None), strict=True):
        pd.testing.assert_frame_equal(found, wanted)


def same_town(a, b):
    return (a["town"] == b["town"]).to_numpy(float)


def test_a_function_of_whole_rows_needs_no_rule(table):
    metric = Gower(similarity=same_town)
    assert not outlier_scores(table[:30], metric).any()
    assert not metric.fit(table[:30]).kneighbors()[0].any()


@pytest.mark.parametrize("has_symptoms", [False, True])
def test_a_copy_scores_zero_and_nothing_else_does(has_symptoms):
    real, metric = related(300, 0.15), Gower()
    real.iloc[0] = np.nan
    if has_symptoms:  # joint absences give each pair its own total weight
        real[["x", "y"]] = np.random.default_rng(0).random((300, 2)) < 0.3
        metric = Gower(types=dict.fromkeys("xy", "asymmetric_binary"))
    assert not outlier_scores(real[1:].copy(), metric, reference=real).any()
    fresh = real[1:].assign(**related(300, 0.15, seed=1))
    scores = outlier_scores(fresh, metric, reference=real)
    parts = outlier_scores(fresh, metric, reference=real, by_column=True)
    assert scores.min() > 0
    np.testing.assert_allclose(parts.sum(axis=1), scores, atol=1e-6)
    assert not parts.to_numpy()[fresh.isna()].any()


def test_missing_values_alone_make_no_row_strange():
    complete = related(500)
    holed = complete.copy()
    holed.loc[100:149, list("def")] = np.nan
    strangest = np.argsort(-outlier_scores(holed))[:50]
    assert np.isin(strangest, range(100, 150)).sum() <= 5  # their share of all rows
    reference = related(500, 0.1, seed=1)
    before, after = (outlier_scores(rows, reference=reference) for rows in (complete, holed))
    assert (after <= before).all()


def test_a_copy_with_missing_values_is_the_nearest_row_and_the_match():
    real = related(300, 0.15)
    assert Gower().fit(real).kneighbors(real, 1)[1][:, 0].tolist() == list(range(300))
    assert match(real[:50], real)["match"].tolist() == list(range(50))


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("scale", [1e-4, 1])
def test_nan_in_your_own_matrix_counts_as_its_largest_distance(scale, is_stored, tmp_path):
    random = np.random.default_rng(0)
    groups = random.integers(0, 3, 150)
    matrix = scale * pairwise_distances(random.normal(size=(150, 2)) * 5 + groups[:, None] * 40)
    holes = np.triu(random.random(matrix.shape) < 0.1, 1)
    matrix[holes | holes.T] = np.nan
    filled = np.nan_to_num(matrix, nan=np.nanmax(matrix))
    np.save(path := tmp_path / "matrix.npy", matrix)
    given = path if is_stored else matrix
    model, wanted = (
        KMedoids(3, metric="precomputed", random_state=0).fit(X) for X in (given, filled)
    )
    np.testing.assert_array_equal(model.labels_, wanted.labels_)
    assert adjusted_rand_score(groups, model.labels_) > 0.8
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        load(tmp_path / "model").transform(given), wanted.transform(filled)
    )


def test_a_profile_says_which_rows_a_share_is_of():
    frame = pd.DataFrame({"x": [0.0] * 20 + [9.0] * 20, "pet": ["cat"] * 20 + ["dog"] * 20})
    frame.loc[10:29, "pet"] = None
    words = KMedoids(2, random_state=0).fit(frame).profile(frame)["columns"][0]["pet"]
    assert words == "cat in 100% of rows with a value, against 0% elsewhere"
