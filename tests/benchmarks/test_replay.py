"""The replay's arithmetic, on graphs that are small enough to work by hand."""

import json
import sys
import threading
from collections import defaultdict
from itertools import count, pairwise
from operator import add
from types import SimpleNamespace

import pytest
from distributed import Client, LocalCluster

from benchmarks.harness import watch
from benchmarks.replay_scaling import phases_at
from benchmarks.replay_simulation import Cluster, Simulation, Step, Work
from simnet_dist.compute import cut
from simnet_dist.compute.dask_executor import DaskExecutor
from tests.compute.test_dask_executor import IN_PROCESS

CORES = (1, 2, 16, 64, 256, 1000, 4000)


def seconds(steps, cores, **store):
    return pytest.approx(Simulation([[steps]], Cluster(cores, **store)).now)


def tasks(*lengths, **costs):
    return Step("tasks", [Work(length) for length in lengths], **costs)


def test_cores_share_tasks_but_not_serial_time():
    steps = [tasks(4, 1, 1, 3, serial=Work(2))]
    assert [seconds(steps, cores) for cores in (1, 2, 100)] == [11, 7, 6]


def test_the_scheduler_hands_out_one_task_at_a_time():
    assert seconds([tasks(*[1] * 100, driver_seconds=0.1)], 1000) == 100 * 0.1 + 1
    assert seconds([tasks(*[1] * 100, driver_seconds=0.1)], 1000, upkeep=0.5) == 100 * 0.2 + 1


def test_a_slow_task_holds_back_those_beyond_the_window():
    assert seconds([tasks(10, *[1] * 7)], 2) == 10
    assert seconds([tasks(10, *[1] * 8)], 2) == 11


def test_the_store_is_shared_and_a_stream_is_not():
    reading = [Step("reading", [Work(1, bytes=100, files=2)] * 4)]
    assert seconds(reading, 4, store_bandwidth=50) == 400 / 50 + 1
    assert seconds(reading, 4, store_bandwidth=1000, stream_bandwidth=50, latency=0.5) == 2 + 1 + 1


def test_the_driver_receives_results_in_turn():
    assert seconds([Step("writing", [Work(1, returned=10)] * 4)], 4, driver_bandwidth=10) == 1 + 4


def test_merges_form_a_tree():
    """Two merges of 16 run together, and a third takes those two and the last leaf."""
    assert seconds([tasks(*[1] * 33, merge=Work(1))], 33) == 1 + 16 + 3


@pytest.mark.parametrize(("step", "middle"), [(tasks(3), 3), (tasks(serial=Work(3)), 6)])
def test_stages_overlap_on_the_workers_and_take_turns_on_the_driver(step, middle):
    phases = [[[tasks(1)]], [[step], [step]], [[tasks(1)]]]
    assert Simulation(phases, Cluster(2)).now == pytest.approx(1 + middle + 1)


def test_the_executor_sizes_the_tasks_of_a_pass_and_never_cuts_a_block():
    step = Step("pass", [Work(64)], ranges=(64, None, 1))
    waited = DaskExecutor.task_cost * (64 - 8)  # for the probe
    assert [seconds([step], cores) for cores in (1, 1000)] == [64, 1 + waited]


@pytest.mark.parametrize("n_items", [100, 10_000, 100_000])
@pytest.mark.parametrize("item_seconds", [0.002, 0.02, 1])
def test_more_cores_never_make_a_pass_slower(n_items, item_seconds):
    work, cost = Work(n_items * item_seconds), DaskExecutor.task_cost
    step = Step("pass", [work], ranges=(n_items, None, 1), driver_seconds=cost)
    times = [Simulation([[[step]]], Cluster(cores)).now for cores in CORES]
    assert all(more <= 1.02 * fewer for fewer, more in pairwise(times))


@pytest.mark.parametrize("n_slots", [64, 256])
def test_a_real_scheduler_runs_as_many_tasks_as_the_replay(n_slots, tmp_path, monkeypatch):
    """By this clock an item takes 1 s. Tasks cost so much that the probe is awaited."""
    ticks = defaultdict(count)
    clock = SimpleNamespace(perf_counter=lambda: next(ticks[threading.get_ident()]))
    monkeypatch.setattr(cut, "time", clock)
    monkeypatch.setattr(DaskExecutor, "task_cost", 0.5)
    step = Step("pass", [Work(5000)], ranges=(5000, None, 1), merge=Work())
    with (
        LocalCluster(n_workers=1, **IN_PROCESS | {"threads_per_worker": n_slots}) as cluster,
        Client(cluster, set_as_default=False) as client,
        DaskExecutor(client, tmp_path) as executor,
    ):
        assert executor.reduce(abs, add, range(5000), n_rows=5000) == sum(range(5000))
        prefixes = cluster.scheduler.task_prefixes
        real = sum(prefixes[name].state_counts["memory"] for name in ("abs", "abs-merge"))
    assert real == Simulation([[[step]]], Cluster(n_slots)).totals["pass"]["tasks"]
    assert 70 < real < 150


def recording(n_rows, serial, lengths, n_bytes, n_files=1):
    task = {"bytes": n_bytes, "files": n_files, "inputs": 0, "overhead": 0, "sent": 0}
    step = {"stage": "only", "overlaps": False, "name": "work", "path": "a:f:2"}
    step["tasks"] = [task | {"seconds": seconds} for seconds in lengths]
    step |= {"serial": {"seconds": serial, "calls": serial}, "submitting": {}}
    checks = step | {"stage": "start", "tasks": [], "serial": {"seconds": n_rows, "calls": n_rows}}
    return {"rows": n_rows, "start_up": 0, "scheduling": 0, "alone": 0, "steps": [checks, step]}


@pytest.mark.parametrize(
    ("lengths", "n_bytes", "expected"),
    [
        ([1.2] * 2, 100, [1.2] * 2),  # the same bytes, so the time differs by chance
        ([1] * 8, 100, [1] * 80),
        ([4] * 2, 400, [40] * 2),
        ([1] * 32, 100, [1] * 3200),  # with the square of the rows
    ],
)
def test_two_sizes_tell_how_a_step_grows(lengths, n_bytes, expected):
    pair = recording(10, 2, [1, 1], 100), recording(40, 5, lengths, n_bytes)
    _, [checks], [steps] = phases_at(*pair, 400)
    assert sum(step.serial.seconds for step in checks) == 40
    assert sum(step.serial.seconds for step in steps) == pytest.approx(1 + 400 / 10)
    assert [task.seconds for task in steps[0].tasks] == pytest.approx(expected)


def test_the_bytes_of_an_import_are_no_growth():
    pair = recording(10, 0, [1], 100, n_files=0), recording(40, 0, [1], 10**6, n_files=0)
    [[step]] = phases_at(*pair, 400)[-1]
    assert [task.seconds for task in step.tasks] == [1]


@pytest.mark.deploy
def test_a_real_command_is_recorded_with_its_bytes_and_replayed(tmp_path):
    replay, file = [sys.executable, "-m", "benchmarks.replay"], tmp_path / "matrix.json"
    file.write_text(watch([*replay, "record", "matrix", 4096, 16384]).output)
    [step] = (s for s in json.loads(file.read_text())[1]["steps"] if s.get("name") == "matrix")
    per_cell = sum(task["bytes"] for task in step["tasks"]) / 16384**2
    assert 1 < per_cell < 1.5  # a byte is written, and each tile reads its rows
    assert "| 1,000,000 |" in watch([*replay, "show", file]).output
