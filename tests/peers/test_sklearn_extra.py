"""Our PAM against scikit-learn-extra's. Run where the `sklearn-extra` extra is installed."""

import inspect

import numpy as np
import pytest

from simnet_dist import CLARA, Gower, KMedoids
from tests.cluster.naive import grouped_table

try:
    from sklearn_extra import cluster as extra
except (ImportError, ValueError) as error:  # beside NumPy 2, its wheels raise either
    reason = f"scikit-learn-extra does not import ({error}); install the sklearn-extra extra"
    pytest.skip(reason, allow_module_level=True)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def assert_same_clusters(ours, theirs):
    """They number clusters in the order of discovery, and we in the order of rows."""
    assert ours.medoid_indices_.tolist() == sorted(theirs.medoid_indices_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-6)
    np.testing.assert_array_equal(
        ours.medoid_indices_[ours.labels_], theirs.medoid_indices_[theirs.labels_]
    )


@pytest.mark.parametrize("k", [2, 5, 12])
@pytest.mark.parametrize("seed", range(3))
def test_pam_agrees_on_gower_distances(k, seed):
    frame = grouped_table(300, seed=seed)[0]
    matrix = Gower().fit_transform(frame).astype(np.float64)
    theirs = extra.KMedoids(k, metric="precomputed", method="pam", init="build").fit(matrix)
    assert_same_clusters(KMedoids(k, method="pam", min_coverage=0).fit(frame), theirs)


@pytest.mark.parametrize("init", ["build", "heuristic"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_the_same_arguments_give_the_same_model(metric, init):
    points, new = np.random.default_rng(0).normal(size=(2, 200, 4))
    arguments = {"n_clusters": 6, "metric": metric, "method": "pam", "init": init, "max_iter": 300}
    ours, theirs = KMedoids(**arguments).fit(points), extra.KMedoids(**arguments).fit(points)
    assert_same_clusters(ours, theirs)
    order = np.argsort(theirs.medoid_indices_)
    np.testing.assert_array_equal(ours.cluster_centers_, theirs.cluster_centers_[order])
    np.testing.assert_allclose(ours.transform(new), theirs.transform(new)[:, order], atol=1e-6)


@pytest.mark.parametrize("ours", [KMedoids, CLARA])
def test_their_parameters_and_attributes_exist_here(ours):
    theirs = getattr(extra, ours.__name__)
    assert set(inspect.signature(theirs).parameters) <= set(inspect.signature(ours).parameters)
    points = np.random.default_rng(0).random((200, 2))
    fitted = ours(3, metric="euclidean").fit(points)
    names = [name for name in vars(theirs(3).fit(points)) if name.endswith("_")]
    assert "labels_" in names
    assert [name for name in names if not hasattr(fitted, name)] == []
