"""Many clusters in little memory."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from simnet_dist import InputError, KMedoids
from simnet_dist.cluster import choice as silhouette
from simnet_dist.cluster import swaps
from tests.cluster.naive import grouped_table


@pytest.mark.parametrize(
    ("method", "n_rows", "k"),
    [("auto", 3200, 40), ("fasterpam", 400, 60), ("pam", 200, 9), ("clara", 200, 1)],
)
def test_computing_the_medoids_distances_again_changes_nothing(method, n_rows, k, monkeypatch):
    frame = grouped_table(n_rows, gaps=0.05)[0].round()  # with ties
    model = KMedoids(k, method=method, random_state=0, n_jobs=1)

    def results():
        model.fit(frame)
        return model.medoid_indices_.tolist(), model.inertia_, model.silhouette(frame).mean

    kept = results()
    monkeypatch.setattr(swaps, "MOST_CELLS", 0)
    monkeypatch.setattr(swaps, "MOST_TABLE_CELLS", 0)
    monkeypatch.setattr(silhouette, "_SUMS_AT_ONCE", 5000)
    assert results() == kept


def test_neither_search_nor_silhouette_holds_a_distance_for_each_row_and_medoid():
    frame = grouped_table(10_000)[0]
    KMedoids(3, n_jobs=1).fit(frame[:50]).silhouette(frame[:50])  # loads the kernels
    tracemalloc.start()
    try:
        model = KMedoids(8000, method="fasterpam", max_iter=0, n_jobs=1).fit(frame)
        model.silhouette(frame)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * 8000 * len(frame) / 2


def test_a_search_that_cannot_fit_the_machine_is_refused(tmp_path, monkeypatch):
    np.save(tmp_path / "own.npy", 1 - np.eye(1000, dtype=np.float32))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=8_000_000))
    model = KMedoids(900, metric="precomputed", random_state=0)
    with pytest.raises(InputError, match=r"900 medoids among 1,000 rows needs about .* fewer"):
        model.fit(tmp_path / "own.npy")
    assert model.set_params(n_clusters=2).fit(tmp_path / "own.npy").n_clusters_ == 2
