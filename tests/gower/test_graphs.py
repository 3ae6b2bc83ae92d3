"""The manual's recipes, run as they stand, beside the same tools on the whole matrix."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import DBSCAN, HDBSCAN
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from threadpoolctl import threadpool_limits

from simnet_dist import Gower, InputError

PAGE = (Path(__file__).parents[2] / "docs" / "graphs.md").read_text()


def planted(n_rows):
    """Four groups, with missing values and identical rows."""
    generator, group = np.random.default_rng(0), np.arange(n_rows) % 4
    numbers = generator.normal(size=(n_rows, 2)) + 9 * group[:, None]
    table = pd.DataFrame(numbers.round(1), columns=["x", "y"]).assign(
        kind=[*"abcd"] * (n_rows // 4)
    )
    return table.assign(y=table["y"].mask(generator.random(n_rows) < 0.02)), group


def cooked(heading, table):
    names = {"table": table}
    for text in (PAGE, PAGE.partition(f"\n## {heading}\n")[2]):
        exec(re.search(r"```python\n(.*?)```", text, re.S)[1], names)
    return names


def matrix_of(table):
    return Gower(gaps="expected").fit_transform(table).astype(float)


def test_dbscan():
    table, _ = planted(1000)
    expected = DBSCAN(eps=0.02, min_samples=10, metric="precomputed").fit_predict(matrix_of(table))
    assert set(expected) == {-1, 0, 1, 2, 3}
    np.testing.assert_array_equal(cooked("DBSCAN", table)["labels"], expected)


def test_hdbscan():
    table, group = planted(1000)
    labels = cooked("HDBSCAN", table)["labels"]
    model = HDBSCAN(min_cluster_size=50, min_samples=10, metric="precomputed", copy=True)
    assert adjusted_rand_score(labels, model.fit_predict(matrix_of(table))) > 0.99
    assert adjusted_rand_score(labels, group) > 0.95


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("heading", ["t-SNE", pytest.param("UMAP", marks=pytest.mark.deploy)])
@pytest.mark.slow
def test_maps_keep_the_groups_apart(heading):
    table, group = planted(240)
    with threadpool_limits(1):  # on a busy machine, t-SNE's threads wait for each other
        points = cooked(heading, table)["points"]
    assert KNeighborsClassifier(15).fit(points, group).score(points, group) > 0.97


def test_scikit_learn_reads_our_neighbours_back_from_a_graph_with_the_rows_themselves():
    gower = Gower(gaps="expected").fit(planted(400)[0])
    graph = gower.kneighbors_graph(n_neighbors=6, include_self=True)
    theirs = NearestNeighbors(metric="precomputed").fit(graph).kneighbors(n_neighbors=5)
    np.testing.assert_array_equal(theirs, gower.kneighbors(n_neighbors=5))
    assert gower.kneighbors_graph(n_neighbors=1, include_self=True).indices.tolist() == [
        *range(400)
    ]
    with pytest.raises(InputError, match="Leave out X"):
        gower.kneighbors_graph(planted(8)[0], include_self=True)
