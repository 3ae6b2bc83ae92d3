from dataclasses import replace

import numpy as np
import pytest

from simnet_dist import InputError
from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.dann import sampling
from simnet_dist.dann.kernels import KernelChoice
from simnet_dist.dann.protocol import Plan, article_outputs, run_protocol
from simnet_dist.dann.sampling import Sizes, draw_samples
from simnet_dist.dann.trial import Recipe
from simnet_dist.store.arrays import BLOCK_ROWS
from tests.dann.tables import numeric_table, rings

CLASS = [KernelChoice("class")]
QUICK = Plan(CLASS, (1, 2), restarts=2, recipe=Recipe(max_strips=2))


def sweep(plan, url=None, validation=None, table=None):
    with ThreadExecutor(1) as executor:
        validation = validation or numeric_table(*rings(seed=1))
        return run_protocol(table or numeric_table(*rings()), validation, plan, 0, executor, url)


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
    assert len(np.unique(np.concatenate([pool.rows for pool in pools]))) > 8000
    for sample in (validation, *pools):
        assert len(np.unique(sample.rows)) == len(sample) <= 2000
        assert len(np.unique(sample.rows // BLOCK_ROWS)) == 8
        np.testing.assert_array_equal(sample.values, values[sample.rows])
        np.testing.assert_array_equal(sample.labels, labels[sample.rows])
        shares = np.bincount(sample.labels, sample.weights) / sample.weights.sum()
        np.testing.assert_allclose(shares, [0.7, 0.295, 0.005], rtol=0.25)
    assert not any(np.isin(pool.rows, validation.rows).any() for pool in pools)


def test_pairs_are_uniform_or_balanced_and_cross_blocks():
    _, pool = draw_samples(sorted_table()[0], 0.2, Sizes(2000, 1000, 1), 0, ThreadExecutor(1))
    for kind, shares in (("uniform", [0.7, 0.295, 0.005]), ("balanced", [1 / 3] * 3)):
        drawn = pool.draw(100_000, kind, np.random.default_rng(0))
        np.testing.assert_allclose(np.bincount(pool.labels[drawn]) / 1e5, shares, atol=0.01)
        left, right = (pool.rows[drawn] // BLOCK_ROWS).reshape(-1, 2).T
        assert (left != right).mean() > 0.7


def test_a_sorted_table_gives_the_same_network_on_dask_and_the_rare_class(client, tmp_path):
    table, values, labels = sorted_table()
    plan = Plan(CLASS, restarts=2, recipe=Recipe(max_strips=2))
    found = []
    for executor in (ThreadExecutor(1), DaskExecutor(client, str(tmp_path))):
        with executor:
            found.append(run_protocol(table.shared(executor), 0.2, plan, 0, executor))
    local, remote = found
    np.testing.assert_array_equal(local.best.network.weights, remote.best.network.weights)
    predicted = local.best.svm.predict(local.best.network.forward(local.inputs.transform(values)))
    assert (predicted[labels == 2] == 2).mean() > 0.95


def test_stored_trials_are_reused_unless_damaged_or_stale(tmp_path):
    first = sweep(QUICK, str(tmp_path))
    assert first.n_reused == 0
    folders = sorted(tmp_path.iterdir())
    assert {file.suffix for folder in folders for file in folder.iterdir()} == {".json", ".parquet"}
    (folders[0] / "model.json").write_text("{")
    next(folders[1].glob("*.parquet")).write_bytes(b"cut")
    for n_reused in (2, 4):
        again = sweep(QUICK, str(tmp_path))
        assert again.n_reused == n_reused
        assert [t.summary() for t in again.records] == [t.summary() for t in first.records]
        np.testing.assert_array_equal(again.best.network.weights, first.best.network.weights)
    assert sweep(QUICK, str(tmp_path), table=numeric_table(*rings(seed=2))).n_reused == 0
    other = replace(QUICK, recipe=Recipe(max_strips=1))
    assert sweep(other, str(tmp_path)).n_reused == 0


def test_early_stopping_keeps_the_best_strip():
    values, labels = rings()
    noisy = numeric_table(values, np.random.default_rng(0).permutation(labels))
    best = sweep(Plan(CLASS, recipe=Recipe(patience=3)), table=noisy).best
    assert best.best_strip < best.strips <= best.best_strip + 3
    shorter = sweep(Plan(CLASS, recipe=Recipe(max_strips=best.best_strip)), table=noisy).best
    np.testing.assert_array_equal(best.network.weights, shorter.network.weights)


def test_the_hidden_layer_grows_until_validation_stalls():
    table, validation = (numeric_table(*rings(600, 6, seed)) for seed in (0, 1))
    plan = Plan(CLASS, (2,), "grow", recipe=Recipe(max_strips=1))
    found = sweep(plan, table=table, validation=validation)
    scores = [trial.score for trial in found.records]
    assert [trial.setting.n_hidden for trial in found.records] == [8, 16, 32, 64][: len(scores)]
    assert len(scores) > 1
    assert all(np.diff(scores[:-1]) > 0)
    assert len(scores) == 4 or scores[-1] <= scores[-2]
    assert found.best.score == max(scores)


def test_a_diverged_trial_is_recorded_and_the_sweep_goes_on(tmp_path):
    values, labels = rings()
    values[0] = 1e3  # standardised, it is a far target for "original" alone
    recipe = Recipe(training="pairs", learning_rate=0.001, max_strips=2)
    plan = Plan([KernelChoice("original"), *CLASS], (2,), recipe=recipe)
    for _ in range(2):
        found = sweep(plan, str(tmp_path), table=numeric_table(values, labels))
        assert [trial.failure for trial in found.records] == ["diverged in strip 1", None]
        assert found.best.setting.kernel == "class"
    with pytest.raises(InputError, match="Every trial failed"):
        sweep(replace(plan, recipe=replace(recipe, learning_rate=100)))
    automatic = replace(plan, recipe=replace(recipe, learning_rate=None))
    records = sweep(automatic, table=numeric_table(values, labels)).records
    assert not any(trial.failure for trial in records)


def test_the_articles_output_sizes():
    assert article_outputs(21) == [1, 4, 6, 9, 11, 14, 16, 19, 21, 24]
    assert article_outputs(120)[-1] == 132


def test_a_handful_of_validation_rows_does_not_stop_training_early():
    best = sweep(Plan(CLASS), validation=numeric_table(*rings(9, seed=1))).best
    assert best.best_strip >= 10
