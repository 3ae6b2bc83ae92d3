import numpy as np
import pytest

from simnet_dist import DANN, InputError
from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.dann import sampling
from simnet_dist.dann.fit import fit
from simnet_dist.dann.options import DannOptions, DannParameters
from simnet_dist.dann.sampling import Sizes, draw_pairs, draw_samples
from simnet_dist.dann.trials import article_outputs
from simnet_dist.store.arrays import BLOCK_ROWS
from tests.dann.tables import numeric_table, rings

QUICK = {"components": (1, 2), "restarts": 2, "max_strips": 2}


def sweep(url=None, validation=None, table=None, **settings):
    plain = {"kernels": ("class",), "components": (2,), "restarts": 1, "hidden": "auto"}
    options = DannOptions(grid="full", **plain | settings)
    with ThreadExecutor(1) as executor:
        table, validation = (
            table or numeric_table(*rings()),
            validation or numeric_table(*rings(seed=1)),
        )
        return fit(table, options, executor, seed=0, validation=validation, results_url=url)


def weights(model):
    return model.embedding.network.weights


def sorted_table(n_rows=60_000):
    """Sorted by class, and the last 0.5% are a class of their own."""
    labels = np.searchsorted([n_rows * 0.7, n_rows * 0.995], np.arange(n_rows), side="right")
    values = np.random.default_rng(0).normal(size=(n_rows, 3)) + 6 * np.eye(3)[labels]
    return numeric_table(values, labels), values, labels


@pytest.mark.parametrize("cells_per_pass", [2**23, 20_000])
def test_pools_mix_all_blocks_and_classes(monkeypatch, cells_per_pass):
    monkeypatch.setattr(sampling, "_CELLS_PER_PASS", cells_per_pass)
    table, values, labels = sorted_table()
    validation, *pools = draw_samples(table, 0.2, Sizes(2000, 1000, 6), 0, ThreadExecutor(1))
    assert len(pools) == 6
    assert len(np.unique(np.concatenate([pool.numbers for pool in pools]))) > 8000
    for sample in (validation, *pools):
        assert len(np.unique(sample.numbers)) == len(sample) <= 2000
        assert len(np.unique(sample.numbers // BLOCK_ROWS)) == 8
        np.testing.assert_array_equal(sample.values, values[sample.numbers])
        np.testing.assert_array_equal(sample.classes, labels[sample.numbers])
        shares = np.bincount(sample.classes, sample.weights) / sample.weights.sum()
        np.testing.assert_allclose(shares, [0.7, 0.295, 0.005], rtol=0.25)
    assert not any(np.isin(pool.numbers, validation.numbers).any() for pool in pools)


def test_pairs_are_uniform_or_balanced_and_cross_blocks():
    _, pool = draw_samples(sorted_table()[0], 0.2, Sizes(2000, 1000, 1), 0, ThreadExecutor(1))
    for kind, shares in (("uniform", [0.7, 0.295, 0.005]), ("balanced", [1 / 3] * 3)):
        drawn = draw_pairs(pool, 100_000, kind, np.random.default_rng(0))
        np.testing.assert_allclose(np.bincount(pool.classes[drawn]) / 1e5, shares, atol=0.01)
        left, right = (pool.numbers[drawn] // BLOCK_ROWS).reshape(-1, 2).T
        assert (left != right).mean() > 0.7


def test_a_sorted_table_gives_the_same_network_on_dask_and_the_rare_class(client, tmp_path):
    table, values, labels = sorted_table()
    options = DannParameters(max_strips=2)
    found = []
    for executor in (ThreadExecutor(1), DaskExecutor(client, str(tmp_path))):
        with executor:
            found.append(fit(table.shared(executor), options, executor, seed=0))
    local, remote = found
    np.testing.assert_array_equal(weights(local), weights(remote))
    predicted = local.embedding.svm.predict(local.embedding.embed(values))
    assert (predicted[labels == 2] == 2).mean() > 0.95


@pytest.mark.slow
def test_stored_trials_are_reused_unless_damaged_or_stale(tmp_path):
    first = sweep(str(tmp_path), **QUICK)
    assert first.sweep.n_reused == 0
    folders = sorted(tmp_path.iterdir())
    assert {file.suffix for folder in folders for file in folder.iterdir()} == {".json", ".parquet"}
    (folders[0] / "model.json").write_text("{")
    next(folders[1].glob("*.parquet")).write_bytes(b"cut")
    for n_reused in (2, 4):
        again = sweep(str(tmp_path), **QUICK)
        assert again.sweep.n_reused == n_reused
        assert again.trials == first.trials
        np.testing.assert_array_equal(weights(again), weights(first))
    assert sweep(str(tmp_path), table=numeric_table(*rings(seed=2)), **QUICK).sweep.n_reused == 0
    assert sweep(str(tmp_path), **QUICK | {"max_strips": 1}).sweep.n_reused == 0


def test_early_stopping_keeps_the_best_strip():
    values, labels = rings()
    noisy = numeric_table(values, np.random.default_rng(0).permutation(labels))
    best = sweep(table=noisy, patience=3)
    assert best.n_strips < best.chosen["strips"] <= best.n_strips + 3
    shorter = sweep(table=noisy, max_strips=best.n_strips)
    np.testing.assert_array_equal(weights(best), weights(shorter))


def test_the_hidden_layer_grows_until_validation_stalls():
    table, validation = (numeric_table(*rings(600, 6, seed)) for seed in (0, 1))
    found = sweep(table=table, validation=validation, hidden="grow", max_strips=1)
    scores = [trial["score"] for trial in found.trials]
    assert [trial["n_hidden"] for trial in found.trials] == [8, 16, 32, 64][: len(scores)]
    assert len(scores) > 1
    assert all(np.diff(scores[:-1]) > 0)
    assert len(scores) == 4 or scores[-1] <= scores[-2]
    assert found.score == max(scores)


def test_a_diverged_trial_is_recorded_and_the_sweep_goes_on(tmp_path):
    values, labels = rings()
    values[0] = 1e3  # standardised, it is a far target for "original" alone
    table = numeric_table(values, labels)
    settings = {"kernels": ("original", "class"), "training": "pairs", "max_strips": 2}
    for _ in range(2):
        found = sweep(str(tmp_path), table=table, learning_rate=0.001, **settings)
        assert [trial["failure"] for trial in found.trials] == ["diverged in strip 1", None]
        assert found.chosen["kernel"] == "class"
    with pytest.raises(InputError, match="Every trial failed"):
        sweep(learning_rate=100, **settings)
    assert not any(trial["failure"] for trial in sweep(table=table, **settings).trials)


def test_the_constructors_defaults_are_the_options():
    parameters = DANN().get_params()
    assert DannParameters.from_parameters(parameters) == DannParameters()
    unchecked = set(parameters) - set(DannParameters.parameter_names().values())
    assert unchecked == {"metric", "split", "random_state", "n_jobs", "client", "work_dir"}


def test_the_articles_output_sizes():
    assert article_outputs(21) == [1, 4, 6, 9, 11, 14, 16, 19, 21, 24]
    assert article_outputs(120)[-1] == 132


def test_a_handful_of_validation_rows_does_not_stop_training_early():
    best = sweep(validation=numeric_table(*rings(9, seed=1)))
    assert best.n_strips >= 10
