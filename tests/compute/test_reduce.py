import os
from functools import partial
from operator import add, truediv

import pytest
from dask.utils import key_split
from distributed import Client, LocalCluster

from simnet_dist import progress
from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.executor import ThreadExecutor
from tests.compute import tasks
from tests.compute.test_dask_executor import IN_PROCESS
from tests.deploy.support import wait_for


def bracketed(numbers):
    """The left side takes the largest power of two that leaves something for the right."""
    if len(numbers) == 1:
        return str(numbers[0])
    half = max(2**power for power in range(20) if 2**power < len(numbers))
    return f"({bracketed(numbers[:half])} {bracketed(numbers[half:])})"


def on_scheduler(client, question):
    return client.run_on_scheduler(lambda dask_scheduler: question(dask_scheduler))


@pytest.mark.parametrize("n_threads", [1, 2, 7])
def test_the_tree_depends_on_block_numbers_alone(n_threads):
    with ThreadExecutor(n_threads) as executor:
        for count in (*range(1, 20), 100, 1025, 3001):
            found = executor.reduce_blocks(tasks.block_number, tasks.bracket, 8192 * count - 5)
            assert found == bracketed(range(count))
        assert executor.reduce(str, tasks.bracket, range(37)) == bracketed(range(37))


def test_dask_builds_the_same_tree_under_readable_names(client, tmp_path):
    with DaskExecutor(client, tmp_path) as executor:
        for count in (1, 3, 1001):
            found = executor.reduce_blocks(tasks.block_number, tasks.bracket, 8192 * count)
            assert found == bracketed(range(count))
        found = executor.reduce(str, tasks.bracket, range(37), label="Adding up")
        assert found == bracketed(range(37))
        wait_for(lambda: not on_scheduler(client, lambda s: len(s.tasks)), "results to be freed")
    keys = on_scheduler(client, lambda s: [entry[0] for entry in s.transition_log])
    assert {"block-number", "adding-up", "adding-up-merge"} <= set(map(key_split, keys))


def test_only_the_finished_result_of_each_group_reaches_the_driver(client, tmp_path):
    leaf = partial(tasks.StaysOnWorkers, os.getpid())
    with DaskExecutor(client, tmp_path) as executor:
        assert list(executor.reduce_groups(leaf, add, str, range(7), 3)) == ["3", "12", "6"]
    with ThreadExecutor(2) as executor:
        assert list(executor.reduce_groups(int, add, str, range(7), 3)) == ["3", "12", "6"]


def test_warnings_and_errors_come_through_the_tree(client, tmp_path):
    with DaskExecutor(client, tmp_path) as executor:
        with progress.listening((events := []).append):
            assert executor.reduce(tasks.warn_if_odd, add, range(20)) == 190
        assert [event.text for event in events] == ["1 is odd", "3 is odd"]
        with pytest.raises(ValueError, match="'first'"):
            executor.reduce(int, add, ["1", "first", "second"])
        with pytest.raises(ZeroDivisionError):
            executor.reduce(int, truediv, [1, 0, *range(1, 20)])


def test_quick_blocks_share_few_tasks_unless_their_results_are_large():
    def n_tasks(**options):
        with progress.listening((events := []).append), ThreadExecutor(2) as executor:
            stops = list(executor.map_blocks(max, 8192 * 4096, label="Work", **options))
        assert stops == list(range(8192, 8192 * 4097, 8192))
        return len(events) - 1

    assert n_tasks() < 100
    assert n_tasks(most_per_task=8) == 1 + 512  # and the probe


@pytest.mark.timeout(60)
@pytest.mark.slow
def test_a_sum_survives_the_loss_of_the_worker_that_holds_its_parts(tmp_path):
    def replace_the_worker(event):
        if event.done == 20:
            cluster.sync(cluster.workers[0].close)
            cluster.scale(2)

    with (
        LocalCluster(n_workers=1, **IN_PROCESS) as cluster,
        Client(cluster, set_as_default=False) as client,
        DaskExecutor(client, tmp_path) as executor,
        progress.listening(replace_the_worker),
    ):
        assert executor.reduce(abs, add, range(30), label="Adding") == 435


@pytest.mark.timeout(60)
@pytest.mark.slow
def test_an_adaptive_cluster_starts_from_no_workers(tmp_path):
    with (
        LocalCluster(n_workers=0, **IN_PROCESS) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        with DaskExecutor(client, tmp_path, timeout=20) as executor:
            assert list(executor.map(abs, [-1])) == [1]
