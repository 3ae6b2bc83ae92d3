"""The search on tables too large for one matrix, and awkward rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from benchmarks import datasets
from simnet_dist import Gower, InputError, KMedoids, SimnetWarning
from simnet_dist.cluster.estimator import weighted
from simnet_dist.cluster.fit import fit
from simnet_dist.cluster.options import MedoidOptions
from simnet_dist.cluster.problem import MedoidProblem
from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.distance.fitting import fit_table
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.sources import ArrayDistances, ComputedDistances, StoredDistances
from simnet_dist.papers import uci
from simnet_dist.store.matrix import StoredMatrix
from simnet_dist.table.schema import Schema
from tests.cluster.naive import grouped_table

ONE_THREAD = ThreadExecutor(1)
METHODS = ["auto", "pam", "fasterpam", "clara"]


def table_of(frame):
    return fit_table(frame, Schema(), ONE_THREAD)


def solve(table, k, executor, source=None, weights=None, seed=0, **settings):
    options = MedoidOptions(k=k, **settings)
    return fit(weighted(table, weights), options, executor, seed=seed, source=source)


@pytest.fixture(scope="module")
def table():
    return table_of(grouped_table(3300, gaps=0.3)[0])


@pytest.fixture(scope="module")
def sources(table, tmp_path_factory):
    """The same distances from every kind of source, with ragged tiles and undefined pairs."""
    computed = ComputedDistances(Metric(table.schema))
    values = table.values.read(0, table.n_rows)
    matrix = computed.metric.pairwise(values, values)
    np.fill_diagonal(matrix, 0)
    assert np.isnan(matrix).any()
    url = str(tmp_path_factory.mktemp("medoids") / "matrix.zarr")
    zarr.create_array(url, data=matrix, chunks=(1024, 1024), compressors=None)
    stored = StoredDistances(StoredMatrix.open(url))
    return {
        "computed": computed,
        "array": ArrayDistances(matrix),
        "stored": stored,
        "recomputed": replace(stored, computed=computed),
    }


@pytest.mark.parametrize("method", ["auto", "clara", "fasterpam"])
@pytest.mark.slow
def test_every_source_gives_the_same_medoids(table, sources, method):
    found = [
        solve(table, 7, ONE_THREAD, source, method=method, min_coverage=0, seed=3)
        for source in sources.values()
    ]
    assert len({(tuple(each.indices), each.loss) for each in found}) == 1


def test_every_source_gives_the_same_nearest_rows(table, sources):
    rows = table.read()
    columns = rows[::-41]
    matrix = sources["array"].matrix(rows, columns)
    expected = matrix.argmin(axis=1)
    expected[columns.numbers] = np.arange(len(columns))
    for source in sources.values():
        np.testing.assert_array_equal(source.nearest(rows, columns), [expected, matrix.min(axis=1)])


@pytest.mark.parametrize("method", ["auto", "clara"])
def test_workers_reading_a_store_give_the_medoids_of_one_thread(table, sources, method, client):
    alone = solve(table, 7, ONE_THREAD, method=method)
    with DaskExecutor(client) as executor:
        spread = solve(table, 7, executor, sources["stored"], method=method)
    assert (spread.indices.tolist(), spread.loss) == (alone.indices.tolist(), alone.loss)


def test_the_seed_alone_decides_a_weighted_search_over_many_blocks(client):
    table = table_of(grouped_table(40_000, gaps=0.05)[0])
    weights = np.random.default_rng(0).integers(0, 5, table.n_rows)
    alone = solve(table, 12, ONE_THREAD, weights=weights)
    assert weights[alone.indices].all()
    for executor in (ThreadExecutor(3), DaskExecutor(client)):
        with executor:
            found = solve(table, 12, executor, weights=weights)
        assert (found.indices.tolist(), found.loss) == (alone.indices.tolist(), alone.loss)
    other = solve(table, 12, ONE_THREAD, weights=weights, seed=1)
    assert other.indices.tolist() != alone.indices.tolist()


@pytest.mark.parametrize(("k", "limit"), [(10, 1.01), (100, 1.02)])
def test_the_near_linear_search_comes_close_to_fasterpam(data_dir, k, limit):
    table = table_of(datasets.adult(data_dir).drop(columns="income")[:5000])
    full = solve(table, k, ONE_THREAD, method="fasterpam").loss
    assert solve(table, k, ONE_THREAD, full_pass_rows=0).loss < limit * full


@pytest.mark.slow
def test_a_tiny_distinct_group_at_the_end_gets_a_medoid():
    points = np.random.default_rng(0).random((60_000, 3))
    points[-6:] += 1000
    model = KMedoids(5, metric="manhattan", random_state=0, n_jobs=1).fit(points)
    assert np.bincount(model.labels_)[model.labels_[-1]] == 6


def test_weighted_samples_stand_for_the_whole_table():
    weights = np.random.default_rng(0).pareto(1.2, 30_000)
    problem = MedoidProblem.create(
        weighted(table_of(grouped_table(30_000)[0]), weights), None, ONE_THREAD
    )
    for sample in problem.samples(1000, 3, 0, ONE_THREAD):
        assert len(set(sample.numbers)) == 1000
        assert weights.argmax() in sample.numbers
        assert sample.weights.sum() == pytest.approx(weights.sum(), rel=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_duplicate_rows_give_distinct_medoids(method):
    frame = pd.read_csv(Path(__file__).parents[1] / "data/cases/duplicate-rows.csv")
    for seed in range(5):
        model = KMedoids(3, method=method, random_state=seed).fit(frame)
        assert model.inertia_ == 0
        assert model.labels_[model.medoid_indices_].tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="only 3 distinct rows"):
        KMedoids(4, method=method).fit(frame)


@pytest.mark.parametrize("method", ["auto", "clara"])
def test_distinct_rows_that_no_sample_holds_are_found(method):
    points = np.zeros((30_000, 1))
    points[[7, 12_345, 29_998, 29_999], 0] = [1, 2, 3, 3]
    model = KMedoids(4, metric="l1", method=method, random_state=0, n_jobs=1).fit(points)
    assert sorted(model.cluster_centers_[:, 0]) == [0, 1, 2, 3]
    with pytest.raises(InputError, match="only 4 distinct rows"):
        model.set_params(n_clusters=5).fit(points)


def test_rows_of_shared_absences_count_as_duplicates_though_their_distance_is_undefined():
    frame = pd.DataFrame({"a": [0, 0, 0, 1, 1, 0], "b": [0, 0, 0, 0, 1, 1]})
    metric = Gower(types=dict.fromkeys(frame, "asymmetric_binary"))
    assert KMedoids(4, metric=metric).fit(frame).medoid_indices_.tolist() == [0, 3, 4, 5]


def test_medoids_at_distance_zero_through_a_gap_each_keep_their_cluster():
    frame = pd.DataFrame({"a": ["x", "x", "x"], "b": [np.nan, 1.5, 2.5]})
    assert KMedoids(3, min_coverage=0).fit(frame).labels_.tolist() == [0, 1, 2]


def horse_colic(data_dir, version):
    if version != "as published":
        return uci.horse_colic(str(data_dir), version).inputs[:297]
    paths = (data_dir / "uci" / f"horse-colic.{part}" for part in ("data", "test"))
    parts = (pd.read_csv(path, sep=r"\s+", header=None, na_values="?") for path in paths)
    return pd.concat(parts, ignore_index=True)[[0, 1, *range(3, 22)]]


@pytest.mark.parametrize("version", [23, 24, "as published"])
def test_nearly_empty_rows_do_not_capture_horse_colic(data_dir, version):
    frame = horse_colic(data_dir, version)
    for seed in range(5):
        model = KMedoids(14, random_state=seed).fit(frame)
        assert frame.iloc[model.medoid_indices_].notna().mean(axis=1).min() > 0.5
        assert np.bincount(model.labels_).max() < len(frame) / 3
    unguarded = KMedoids(14, method="pam", min_coverage=0).fit(frame)
    assert frame.iloc[unguarded.medoid_indices_].notna().mean(axis=1).min() < 0.5


def test_coverage_binds_on_a_large_table_too():
    frame = grouped_table(9000, gaps=0.4)[0]
    model = KMedoids(10, min_coverage=1, random_state=0, n_jobs=1).fit(frame)
    assert frame.iloc[model.medoid_indices_].notna().all(axis=None)


def test_too_few_complete_rows_warn_by_default_and_fail_on_request():
    frame = pd.DataFrame({"a": [1.5, 1.5, 1.5, 4.5, 9.5], "b": [2.5, 2.5, 2.5, None, None]})
    metric = Gower(types={"a": "numeric", "b": "numeric"}, gaps="skip")
    with pytest.warns(SimnetWarning, match="emptier rows became medoids"):
        assert KMedoids(3, metric=metric).fit(frame).medoid_indices_.tolist() == [0, 3, 4]
    with pytest.raises(InputError, match="lower min_coverage"):
        KMedoids(3, metric=metric, min_coverage=0.9).fit(frame)
