import re
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.cluster import DBSCAN
from sklearn.utils.estimator_checks import parametrize_with_checks

from simnet_dist import Gower, InputError, load
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.distance.fitting import column_shares, fit_table, refit_schema
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from tests.distance.tables import assert_close, assert_same_bits, mixed

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")

PEOPLE = pd.DataFrame({"age": [20, 30, 60, 0], "town": ["Ely", "ELY", "Rye", "Rye"]})


@parametrize_with_checks([Gower(n_jobs=1)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_ranges_markers_and_mappings():
    gower = Gower(ranges={"age": (0, 100)}, missing={"age": [0]}, mappings={"town": {"ELY": "Ely"}})
    assert_close(gower.fit_transform(PEOPLE)[0], [0, 0.05, 0.7, 1])
    assert_close(gower.transform(PEOPLE.iloc[[1, 3], ::-1])[:, 2], [0.65, 0])


def test_an_array_is_declared_by_position():
    distances = Gower(types={1: "categorical"}, weights={0: 3}).fit_transform(
        [[0, 1], [1, 2], [4, 9]]
    )
    assert_close(distances[0], [0, (0.75 + 1) / 4, 1])


def test_a_schema_file_declares_and_parameters_override(tmp_path):
    path = tmp_path / "schema.toml"
    path.write_text('target = "town"\n[columns.age]\ntype = "numeric"\nrange = [0, 100]\n')
    for table in (PEOPLE, PEOPLE[["age"]]):
        assert_close(Gower(schema=path).fit_transform(table)[0], [0, 0.1, 0.4, 0.2])
    assert_close(
        Gower(schema=path, ranges={"age": (0, 20)}).fit_transform(PEOPLE)[0], [0, 0.5, 1, 1]
    )


def test_a_runs_schema_fits_a_table_without_its_id(tmp_path):
    path = tmp_path / "schema.toml"
    path.write_text('id = "key"\n[columns.key]\ntype = "ignore"\n')
    with_id = PEOPLE.assign(key=[4, 9, 1, 7])
    assert_same_bits(*(Gower(schema=path).fit_transform(table) for table in (PEOPLE, with_id)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"agee": 2}}, "Did you mean 'age'"),
        ({"weights": [1, 2]}, "dictionary"),
        ({"weights": {"age": -1}}, "weight"),
        ({"weights": {"age": 0, "town": 0}}, "weight above 0"),
        ({"types": {"age": "circular"}}, "period"),
        ({"schema": "absent.toml"}, "does not exist"),
        ({"similarity": 3}, "function"),
        ({"similarity": {"age": "no_such_module:f"}}, "Cannot import"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(InputError, match=message):
        Gower(**options).fit(PEOPLE)


def test_a_matrix_beyond_memory_is_refused():
    with pytest.raises(InputError, match="kneighbors"):
        Gower().fit_transform(np.random.default_rng(0).random((2_000_000, 1)))


def test_balanced_weights_equalise_the_shares_and_are_stable():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "skewed": generator.lognormal(0, 1, 900),
            "kind": generator.choice(list("abcd"), 900),
            "off": 1.5,
        }
    )
    declared = Schema((Column("off", weight=0),), balance_weights=True)
    with ThreadExecutor(1) as executor:
        assert column_shares(fit_table(frame, Schema(), executor), executor)[0] < 0.2
        table = fit_table(frame, declared, executor)
        np.testing.assert_allclose(column_shares(table, executor), [0.5, 0.5, 0], atol=1e-3)
        assert refit_schema(table, executor) == table.schema
    with pytest.raises(ValueError, match="would replace the weight"):
        Gower(balance_weights=True, weights={"kind": 7}).fit(frame)


def test_explain_splits_a_distance_by_column():
    sample = mixed(40, weights={"hour": 3})
    gower = sample.gower()
    distances = gower.fit_transform(sample.frame)
    parts = gower.explain(3, range(40))
    assert list(parts) == list(sample.frame)
    assert_close(parts.sum(axis=1), distances[3])
    assert parts.isna().to_numpy()[sample.frame.isna().to_numpy()].all()
    pd.testing.assert_frame_equal(gower.explain(sample.frame.iloc[[3]], sample.frame), parts)


def test_explain_compares_new_rows_by_value():
    gower = Gower().fit(PEOPLE)
    others = pd.DataFrame({"age": [35, 20], "town": ["Bath", "Wye"]})
    assert_close(gower.explain({"age": 20, "town": "Wye"}, others), [[0.125, 0.5], [0, 0]])
    assert_close(gower.explain(PEOPLE.iloc[0], 2), [[1 / 3, 0.5]])
    with pytest.raises(InputError, match="no row 4"):
        gower.explain(0, 4)
    with pytest.raises(InputError, match="Cannot pair 2 rows with 3"):
        gower.explain([0, 1], [0, 1, 2])


def test_dbscan_finds_the_same_clusters_in_the_graph_as_in_the_matrix():
    generator = np.random.default_rng(0)
    group = generator.integers(3, size=150)
    frame = pd.DataFrame(
        {"x": (5 * group + generator.normal(size=150)).round(1), "kind": group == 1}
    )
    gower, dbscan = Gower(), DBSCAN(eps=0.02, metric="precomputed")
    expected = dbscan.fit_predict(gower.fit_transform(frame))
    graph = gower.kneighbors_graph(n_neighbors=60)
    assert graph.nnz == 150 * 60
    assert (graph.data == 0).any()
    assert expected.max() >= 2
    np.testing.assert_array_equal(dbscan.fit_predict(graph), expected)
    assert (gower.kneighbors_graph(frame[:4], 3, "connectivity").sum(axis=1) == 3).all()


def test_save_and_load(tmp_path):
    sample = mixed(70)
    gower = sample.gower(balance_weights=True).fit(sample.frame)
    gower.save(tmp_path / "model")
    new = mixed(9, seed=1).frame
    assert_same_bits(load(tmp_path / "model").transform(new), gower.transform(new))


def test_threads_and_small_tasks_change_nothing():
    sample = mixed(600)
    with ThreadExecutor(2, task_memory=2**16) as executor:
        pieced = sample.gower(client=executor).fit_transform(sample.frame)
    assert_same_bits(pieced, sample.gower().fit_transform(sample.frame))


def test_on_dask(client, tmp_path):
    frame = mixed(300, names=["number", "colour", "hour"]).frame.infer_objects()
    options = {"periods": {"hour": 24}, "similarity": {"colour": lambda a, b: 0.5 + 0.5 * (a == b)}}
    local = Gower(**options).fit(frame)
    remote = Gower(**options, client=client, work_dir=tmp_path).fit(dd.from_pandas(frame, 3))
    assert_same_bits(remote.transform(frame[:50]), local.transform(frame[:50]))
    np.testing.assert_array_equal(remote.kneighbors(), local.kneighbors())
    assert not list(tmp_path.iterdir())


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "distances.md").read_text()
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)), names)
    assert names["gower"].kneighbors(n_neighbors=1)[1].ravel().tolist() == [1, 0, 3, 2]


@pytest.mark.parametrize(
    "settings",
    [
        {"weights": pd.Series({"age": 2.0})},
        {"levels": {"town": pd.Index(["Rye", "Ely", "ELY"])}},
        {"missing": {"age": {0}}},
        {"ranges": {"seen": (pd.Timestamp("2019-01-01"), pd.Timestamp("2021-01-01"))}},
        {"ranges": {"seen": (np.datetime64("2019-01-01", "ns"), np.datetime64("2021-01-01"))}},
    ],
)
def test_settings_in_pandas_and_numpy_types_are_saved(settings, tmp_path):
    rows = PEOPLE.assign(seen=pd.date_range("2020-01-01", periods=4, freq="30D"))
    gower = Gower(**settings).fit(rows)
    gower.save(tmp_path)
    assert_same_bits(clone(load(tmp_path)).fit(rows).transform(rows), gower.transform(rows))


def test_a_series_is_refused_with_the_way_to_make_a_frame():
    gower = Gower().fit(frame := pd.DataFrame({"x": [1, 2], "y": [3, 5]}))
    with pytest.raises(InputError, match=r"df.iloc\[\[3\]\]"):
        gower.kneighbors(frame.iloc[0], 1)
