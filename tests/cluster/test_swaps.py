"""PAM, FasterPAM and CLARA against naive loops and R."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import datasets
from simnet_dist import CLARA, Gower, InputError, KMedoids
from simnet_dist.cluster import swaps
from simnet_dist.cluster.estimator import weighted
from simnet_dist.cluster.fit import fit
from simnet_dist.cluster.options import MedoidOptions
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.distance.sources import ArrayDistances, numbered_table
from simnet_dist.papers import uci
from tests.cluster import naive

R_RUNS = json.loads((Path(__file__).parents[1] / "data/oracles/pam.json").read_text())["runs"]
problems = st.tuples(st.integers(0, 10_000), st.integers(6, 24), st.integers(1, 5))


def solve(matrix, k, weights=None, seed=0, **settings):
    table, options = weighted(numbered_table(len(matrix)), weights), MedoidOptions(k=k, **settings)
    return fit(table, options, ThreadExecutor(1), seed=seed, source=ArrayDistances(matrix))


def weighted_problem(seed, n_rows):
    generator = np.random.default_rng(seed)
    return naive.manhattan(generator.random((n_rows, 3))), generator.uniform(0.1, 3, n_rows)


def test_a_line_worked_by_hand():
    found = solve(naive.manhattan(np.array([[0], [1], [2], [10], [11], [15]])), 2, method="pam")
    assert (found.indices.tolist(), found.loss) == ([1, 4], 7)


@given(problems)
def test_pam_and_its_build_equal_naive_loops(problem):
    seed, n_rows, k = problem
    matrix, weights = weighted_problem(seed, n_rows)
    built = solve(matrix, k, method="pam", weights=weights, max_iter=0)
    assert built.indices.tolist() == naive.build(matrix, k, weights)
    found = solve(matrix, k, method="pam", weights=weights)
    assert found.indices.tolist() == naive.pam(matrix, k, weights)
    assert found.loss == pytest.approx(naive.loss(matrix, found.indices, weights))


@given(problems, st.sampled_from(list(swaps.INITS)), st.booleans())
def test_no_swap_improves_on_fasterpam(problem, init, has_ties):
    seed, n_rows, k = problem
    matrix, weights = weighted_problem(seed, n_rows)
    if has_ties:
        matrix, weights = np.ceil(matrix * 3), np.ones(n_rows)
    found = solve(matrix, k, method="fasterpam", init=init, weights=weights, seed=seed)
    assert len(set(found.indices)) == k
    assert naive.best_swap(matrix, found.indices.tolist(), weights)[0] >= found.loss - 1e-8


@pytest.mark.parametrize("method", ["pam", "fasterpam", "auto"])
def test_a_matrix_too_large_to_keep_gives_the_same_medoids(method, monkeypatch):
    matrix, weights = weighted_problem(0, 900)
    kept = solve(matrix, 4, method=method, weights=weights)
    monkeypatch.setattr(swaps, "MOST_CELLS", 100)
    assert solve(matrix, 4, method=method, weights=weights).indices.tolist() == list(kept.indices)


@pytest.mark.parametrize("run", R_RUNS, ids=lambda run: f"{run['table']}-{run['k']}")
def test_pam_reaches_the_objectives_of_r(run, data_dir):
    if run["table"] == "adult":
        frame, metric = datasets.adult(data_dir).drop(columns="income"), Gower()
    else:
        problem = getattr(uci, run["table"])(str(data_dir))
        frame, metric = problem.inputs, Gower(types=problem.types, levels=problem.levels)
    model = KMedoids(run["k"], metric=metric, method="pam", min_coverage=0, n_jobs=1)
    model.fit(frame[: run["rows"]])
    assert model.inertia_ / run["rows"] == pytest.approx(run["objective"], rel=1e-6)
    assert run["tied_swap"] or model.medoid_indices_.tolist() == run["medoids"]
    model.set_params(max_iter=0).fit(frame[: run["rows"]])
    assert model.inertia_ / run["rows"] == pytest.approx(run["build_objective"], rel=1e-6)


def test_clara_keeps_its_best_sample_not_its_last():
    points = np.random.default_rng(0).random((600, 3))
    losses = [
        CLARA(5, metric="manhattan", n_sampling_iter=count, random_state=0).fit(points).inertia_
        for count in range(1, 9)
    ]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0]


def test_clara_on_a_sample_of_all_rows_is_pam():
    matrix, _ = weighted_problem(3, 30)
    model = CLARA(3, metric="precomputed", n_sampling=30).fit(matrix)
    assert model.inertia_ == pytest.approx(naive.loss(matrix, naive.pam(matrix, 3)))


def test_whole_weights_count_as_repeated_rows():
    generator = np.random.default_rng(1)
    points, counts = generator.random((60, 2)), generator.integers(0, 4, 60)
    model = KMedoids(4, metric="euclidean", method="pam")
    by_weight = model.fit(points, sample_weight=counts).cluster_centers_, model.inertia_
    assert counts[model.medoid_indices_].all()
    model.fit(points.repeat(counts, axis=0))
    np.testing.assert_array_equal(model.cluster_centers_, by_weight[0])
    assert model.inertia_ == pytest.approx(by_weight[1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "fastpam"}, "Did you mean 'fasterpam'"),
        ({"init": np.zeros((2, 2))}, "Unknown init"),
        ({"effort": 0}, "`effort` 0.0.*greater than 0"),
        ({"min_coverage": 50}, "`min_coverage` 50.0.*less than or equal to 1"),
        ({"max_iter": -1}, "`max_iter` -1.*greater than or equal to 0"),
        ({"n_clusters": 2.5}, "`n_clusters` 2.5.*valid integer"),
        ({"n_clusters": 11}, "Ask for fewer"),
        ({"metric": "euclidian"}, "Did you mean 'euclidean'"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(InputError, match=message):
        KMedoids(**{"n_clusters": 2, **settings}).fit(np.arange(20.0).reshape(10, 2))


def test_the_constructor_has_the_defaults_of_the_options():
    assert MedoidOptions.from_parameters(KMedoids().get_params()) == MedoidOptions(k=8)


def test_numbers_of_any_kind_are_accepted():
    model = KMedoids(np.int64(2), effort=2, max_iter=np.int8(3), min_coverage=False)
    assert model.fit(np.arange(20.0).reshape(10, 2)).n_clusters_ == 2


def test_clara_refuses_samples_smaller_than_the_number_of_clusters():
    with pytest.raises(InputError, match="n_sampling must be at least 3"):
        CLARA(3, n_sampling=2).fit(np.arange(20.0).reshape(10, 2))
