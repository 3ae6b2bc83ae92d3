"""How a pass is cut into tasks, by counting them."""

import math
from functools import partial

import numpy as np
import pytest

from simnet_dist.compute.cut import Cut, Run
from simnet_dist.compute.dask_executor import DaskExecutor

COST = 0.002


def runs(n_items, seconds_per_item, n_threads, most=None):
    cut = Cut(range(n_items), n_threads, COST, most)
    cut.probe.seconds_per_item = seconds_per_item
    return [cut.probe, *cut.take(n_items, n_threads)]


@pytest.mark.parametrize("n_items", [1, 2, 9, 1000, 122_071])
@pytest.mark.parametrize("seconds_per_item", [None, 0, 0.01, 100])
def test_runs_hold_each_item_once_and_no_more_than_allowed(n_items, seconds_per_item):
    found = runs(n_items, seconds_per_item, 16, most=12)
    assert [item for run in found for item in run.items] == list(range(n_items))
    assert all(run.first == run.items[0] and len(run) <= 12 for run in found)


@pytest.mark.parametrize("n_items", [123, 12_208, 122_071])
@pytest.mark.parametrize("seconds_per_item", [0.003, 0.05])
def test_the_work_limits_the_tasks_however_many_threads_there_are(n_items, seconds_per_item):
    best = math.sqrt(n_items * seconds_per_item / COST)
    counts = [len(runs(n_items, seconds_per_item, n)) for n in (2, 16, 128, 1000, 10**6)]
    assert counts[0] <= counts[-1] + 1
    assert abs(counts[-1] - counts[-2]) <= 1  # the probe may differ
    assert best / 1.5 <= counts[-1] <= 1.5 * best + 2


@pytest.mark.parametrize("seconds_per_item", [None, 0, 0.05, 100])
def test_no_run_leaves_its_group(seconds_per_item):
    cut = Cut(range(700), 16, COST, group_size=7)
    cut.probe.seconds_per_item = seconds_per_item
    found = [cut.probe, *cut.take(700, 16)]
    assert sum(map(len, found)) == 700
    assert all(run.items[0] // 7 == run.items[-1] // 7 for run in found)


def test_slow_items_each_get_a_thread():
    assert len(runs(500, 10, 1000)) == 500


def test_few_threads_get_few_tasks_and_do_not_wait_for_the_probe():
    assert len(runs(256, 0.01, 2)) == 1 + 8
    assert Cut(range(256), 2, COST).patience(2) == 0


def test_a_run_is_timed_without_its_first_item(monkeypatch):
    clock, run = [0.0], Run(0, [30.0, 2.0])
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    for seconds in run:
        clock[0] += seconds
    assert run.seconds_per_item == 2


@pytest.mark.parametrize(("size", "n_fetched_ahead"), [(10, 3), (100_000, 0)])
def test_only_small_results_are_fetched_ahead(client, tmp_path, size, n_fetched_ahead):
    with DaskExecutor(client, tmp_path) as executor:
        results = executor.map(partial(np.full, size), range(4))
        submit = executor._submit

        def submit_and_finish(*arguments):
            client.gather(futures := submit(*arguments))
            return futures

        executor._submit = submit_and_finish
        assert next(results)[0] == 0
        assert sum(map(bool, executor._unfinished.values())) == n_fetched_ahead
        assert [result[-1] for result in results] == [1, 2, 3]
        assert not executor._unfinished
