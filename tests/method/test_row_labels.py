"""Results name rows by their index labels too, so that `.loc` fetches the right ones."""

import numpy as np
import pandas as pd
import pytest

from simnet_dist import CLARA, Gower, KMedoids, SimnetWarning, load, match, outlier_scores

PLAIN = pd.DataFrame({"x": [0.0, 1, 10, 12, 30, 33], "town": list("aabbbc")})
INDEXES = [
    pd.Index([5, 3, 1, 0, 2, 4]),
    pd.Index(list("uvwxyz")),
    pd.MultiIndex.from_product([["p", "q"], [1, 2, 3]]),
]


@pytest.fixture(params=INDEXES, ids=["shuffled", "text", "two levels"])
def frame(request):
    return PLAIN.set_axis(request.param)


def assert_same_rows(frame, labels, positions):
    assert frame.loc[labels, "x"].tolist() == frame["x"].iloc[positions].tolist()


def test_matches(frame):
    a, b = frame.iloc[[1, 3, 5]], frame.iloc[[0, 2, 4]]
    with pytest.warns(SimnetWarning, match="unmatched"):
        pairs = match(a, b, exact="town")
    assert frame.loc[pairs["row_label"], "x"].tolist() == [1, 12]
    assert frame.loc[pairs["match_label"], "x"].tolist() == [0, 10]
    assert pairs.attrs["unmatched_labels"] == [frame.index[5]]


def test_a_plain_index_adds_no_column():
    assert list(match(PLAIN[:2], PLAIN)) == ["row", "match", "distance", "weight"]


@pytest.mark.parametrize("estimator", [KMedoids, CLARA])
def test_medoids(frame, estimator):
    model = estimator(3, random_state=0).fit(frame)
    assert frame.loc[model.medoid_row_labels_, "x"].tolist() == model.cluster_centers_["x"].tolist()


def test_outliers(frame):
    found = outlier_scores(frame, as_frame=True)
    assert found.index.equals(frame.index)
    np.testing.assert_array_equal(found["score"], outlier_scores(frame))
    assert_same_rows(frame, found["nearest_label"], found["nearest"])
    copies = outlier_scores(PLAIN, reference=frame, as_frame=True)
    assert copies["nearest_label"].tolist() == frame.index.tolist()


def test_neighbours(frame, tmp_path):
    gower = Gower().fit(frame)
    distances, rows = gower.kneighbors(n_neighbors=2)
    pairs = gower.kneighbors(n_neighbors=2, as_frame=True)
    assert pairs["rank"].tolist() == [1, 2] * 6
    np.testing.assert_array_equal(pairs["distance"], distances.ravel())
    assert_same_rows(frame, pairs["row_label"], np.arange(6).repeat(2))
    assert_same_rows(frame, pairs["neighbor_label"], rows.ravel())
    near = gower.radius_neighbors(frame[2:3], 0.05, as_frame=True)
    assert near["row_label"].tolist() == [frame.index[2]] * 2
    assert_same_rows(frame, near["neighbor_label"], [2, 3])
    gower.save(tmp_path / "model")
    assert "neighbor_label" not in load(tmp_path / "model").kneighbors(frame, as_frame=True)
