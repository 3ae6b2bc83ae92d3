import shutil

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import simnet_dist
from simnet_dist.run.overview import describe_sample
from simnet_dist.store.files import write_json
from tests.method.released import FORMAT_1
from tests.run.commands import read_json


def plots_with(tmp_path, file, change):
    """The plots of a stored run after `change` has edited one of its JSON files."""
    run = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    change(content := read_json(run / file))
    write_json(str(run / file), content)
    return simnet_dist.plots(run)


@pytest.mark.parametrize("medoids", [[], [{"cluster": 1, "point": [9.0, -7.0]}]])
def test_the_map_holds_a_medoid_far_from_every_sampled_row(medoids, tmp_path):
    sample = {"points": [[0, 0], [1, 1]], "clusters": [0, 0], "medoids": medoids}
    figures = plots_with(tmp_path, "work/report/overview.json", lambda o: o.update(sample))
    [axes] = figures["map"].axes
    assert (axes.get_xlim()[1] > 9, axes.get_ylim()[0] < -7) == (bool(medoids), bool(medoids))


def test_the_ticks_of_the_importances_are_the_shares_that_they_stand_at(tmp_path):
    columns = [{"name": "age", "importance": 0.2}]
    figures = plots_with(tmp_path, "metrics.json", lambda m: m["network"].update(columns=columns))
    ticks = figures["importances"].axes[0].get_xticks()
    assert ticks * 100 == pytest.approx((ticks * 100).round())


def test_a_skewed_column_gets_a_logarithmic_axis(tmp_path):
    curve = {"column": "x", "type": "numeric", "effects": {"y": [0, 1, 2, 3, 4]}}
    curves = [curve | {"values": [0, 1, 5, 20, largest]} for largest in (30, 30_000)]
    figures = plots_with(tmp_path, "metrics.json", lambda m: m["network"].update(curves=curves))
    assert [figures[f"curve_{n}"].axes[0].get_xscale() for n in (1, 2)] == ["linear", "symlog"]


@pytest.mark.parametrize(("n_rows", "n_columns"), [(2, 1), (3, 2), (30, 5), (300, 2), (500, 40)])
def test_the_map_of_squared_euclidean_distances_is_that_of_principal_components(n_rows, n_columns):
    rows = np.random.default_rng(0).random((n_rows, n_columns))
    left, sizes, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    points = describe_sample(cdist(rows, rows, "sqeuclidean"), np.zeros(n_rows), [])["points"]
    assert pdist(points) == pytest.approx(pdist((left * sizes)[:, :2]), abs=1e-3)


@pytest.mark.parametrize("n_rows", [1, 100])
def test_equal_rows_lie_at_one_point_of_the_map(n_rows):
    assert not describe_sample(np.zeros((n_rows, n_rows)), np.zeros(n_rows), [])["points"].any()
