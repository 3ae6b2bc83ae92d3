import shutil
from itertools import count, islice

import numpy as np
import pytest

from simnet_dist import progress
from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.table.column import Column
from simnet_dist.table.sampling import copy_sample, split_table, stratified_rows
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table

SIZES = (30_000, 9_000, 3, 1)


@pytest.fixture(scope="module")
def table():
    target = np.repeat(np.arange(4.0), SIZES)
    target = np.insert(target, [0, 500, 20_000], np.nan)
    schema = Schema((Column("x", "numeric"),), Column("y", "categorical", levels=list("abcd")))
    return Table.in_memory(
        schema, values=np.arange(len(target), dtype=float)[:, None], target=target
    )


def whole(array):
    return array.read(0, array.shape[0])


def test_only_a_few_tasks_of_an_endless_list_are_in_flight():
    items = count()
    with ThreadExecutor(2) as executor:
        assert list(islice(executor.map(abs, items), 5)) == [0, 1, 2, 3, 4]
    assert next(items) < 20


def test_progress_counts_rows_to_the_end():
    events = []
    with progress.listening(events.append), ThreadExecutor(1) as executor:
        assert list(executor.map_blocks(max, 9000, label="Work")) == [8192, 9000]
    assert [(event.done, event.total) for event in events] == [
        (0, 9000),
        (8192, 9000),
        (9000, 9000),
    ]


def test_a_split_is_stratified_complete_and_the_same_on_dask(table, client, tmp_path):
    with ThreadExecutor(1) as executor:
        learning, held = split_table(table, 0.25, 7, executor)
    assert np.bincount(whole(held.target).astype(int)).tolist() == [7500, 2250, 1]
    rows = np.sort(np.concatenate([whole(learning.origin), whole(held.origin)]))
    np.testing.assert_array_equal(rows, np.flatnonzero(~np.isnan(whole(table.target))))
    np.testing.assert_array_equal(whole(learning.values)[:, 0], whole(learning.origin))
    with DaskExecutor(client, str(tmp_path)) as executor:
        _, again = split_table(table.shared(executor), 0.25, 7, executor)
        np.testing.assert_array_equal(whole(again.origin), whole(held.origin))


def test_a_stratified_sample_fills_each_quota_from_the_whole_table(table):
    with ThreadExecutor(1) as executor:
        rows = stratified_rows(table, np.full(4, 100), np.random.default_rng(0), executor)
    assert np.bincount(table.target.take(rows).astype(int)).tolist() == [100, 100, 3, 1]
    assert 10_000 < rows[:100].mean() < 20_000


def test_a_copied_sample_has_its_quotas_and_none_of_the_skipped_rows(table):
    aside, quotas = np.array([3000, 900, 1, 0]), np.array([20_000, 8_100, 2, 1])
    with ThreadExecutor(1) as executor:
        first = copy_sample(table, aside, 0 * aside, 7, executor).read()
        second = copy_sample(table, quotas, aside, 7, executor).read()
    for rows, wanted in ((first, aside), (second, quotas)):
        assert np.bincount(rows.target.astype(int), minlength=4).tolist() == wanted.tolist()
    assert len(np.union1d(first.values, second.values)) == aside.sum() + quotas.sum()


@pytest.mark.parametrize("quotas", [[8000, 300, 2, 1], [0, 50, 0, 0]])
def test_tasks_that_share_a_thin_samples_blocks_copy_the_same_rows(
    table, client, tmp_path, monkeypatch, quotas
):
    arguments = np.array(quotas), np.array([100, 10, 1, 0]), 7
    with ThreadExecutor(1) as executor:
        expected = copy_sample(table, *arguments, executor).read()
    monkeypatch.setattr("simnet_dist.table.sampling._BLOCKS_PER_PICK", 1)
    with DaskExecutor(client, str(tmp_path)) as executor:
        found = copy_sample(table.shared(executor), *arguments, executor).read()
    np.testing.assert_array_equal(found.values, expected.values)
    np.testing.assert_array_equal(found.target, expected.target)


def test_workers_remove_the_chunks_of_long_temporary_arrays(client, tmp_path, monkeypatch):
    monkeypatch.setattr("simnet_dist.compute.dask_executor._MOST_FILES_REMOVED_HERE", 1)
    left, remove = [], shutil.rmtree

    def rmtree(folder):
        left.extend(tmp_path.rglob("c/*/0"))
        remove(folder)

    with DaskExecutor(client, str(tmp_path)) as executor:
        for n_rows in (20_000, 10):
            executor.share(np.ones((n_rows, 2)))
        monkeypatch.setattr(shutil, "rmtree", rmtree)
    assert len(left) == 1
    assert not list(tmp_path.iterdir())
