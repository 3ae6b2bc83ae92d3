"""A column type is one class: the rest of the package follows it, and so does the manual."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from simnet_dist import Gower, InputError, KMedoids, load
from simnet_dist.table import schema_file
from simnet_dist.table.types import TYPES, Comparison, Measured

POINTS = ["N", "NE", "E", "SE", "S", "SW", "W", "NW"]


class Compass(Measured):
    is_number = False

    def read_text(self, text, column):
        return np.array([POINTS.index(t) if t in POINTS else None for t in text.to_pylist()], float)

    def misfit(self, column, value):
        return "a point of the compass", "map it to one"

    def comparison(self, column):
        return Comparison("circle", span=4, period=8)

    def decode(self, column, slots):
        return [None if np.isnan(point) else POINTS[int(point)] for point in slots[:, 0]]


@pytest.fixture
def winds(monkeypatch):
    monkeypatch.setitem(TYPES, "compass", Compass())
    return pd.DataFrame({"wind": ["N", "NW", "S", None], "speed": [0.0, 10.0, 5.0, 10.0]})


def test_a_new_type_is_compared_saved_and_loaded(winds, tmp_path):
    gower = Gower(types={"wind": "compass"})
    distances = gower.fit_transform(winds)
    np.testing.assert_allclose(distances[0], [0, (1 / 4 + 1) / 2, (1 + 1 / 2) / 2, 1], atol=1e-6)
    gower.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").transform(winds), distances)
    with pytest.raises(InputError, match=r"row 1.*'up', which is not a point of the compass"):
        gower.transform(winds.replace("NW", "up"))


def test_a_new_type_is_clustered_and_decoded(winds):
    model = KMedoids(2, metric=Gower(types={"wind": "compass"}), random_state=0).fit(winds[:3])
    assert list(model.cluster_centers_["wind"]) == list(winds["wind"][model.medoid_indices_])


def test_a_model_with_an_unknown_type_is_refused_by_name(winds, tmp_path, monkeypatch):
    Gower(types={"wind": "compass"}).fit(winds).save(tmp_path / "model")
    monkeypatch.delitem(TYPES, "compass")
    schema_file._recall.cache_clear()  # as in a process that never had the type
    with pytest.raises(InputError, match="'wind' has the unknown type 'compass'"):
        load(tmp_path / "model")


@pytest.mark.slow
def test_a_schema_imports_no_compiler_or_estimator():
    code = "import sys, simnet_dist.table.schema; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "sklearn", "dask"} & set(loaded)


def test_the_manual_tabulates_the_types():
    rows = (f"| `{name}` | {t.distance} | {t.inferred_from} |" for name, t in TYPES.items())
    table = "\n".join(["| Type | Distance | Inferred from |", "| --- | --- | --- |", *rows])
    manual = (Path(__file__).parents[2] / "docs" / "columns.md").read_text()
    assert f"\n\n{table}\n\n" in manual, f"Put this table in docs/columns.md:\n{table}"
