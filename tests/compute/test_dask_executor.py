import concurrent.futures
import os
import platform
import sys
import threading
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster, Status

from simnet_dist import progress
from simnet_dist.compute import cluster as clusters
from simnet_dist.compute import dask_executor
from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.options import ComputeOptions
from simnet_dist.errors import ClusterError, InputError
from simnet_dist.run.executors import open_executor
from tests.compute import tasks
from tests.deploy.support import wait_for

# Workers as threads of this process: they start at once.
IN_PROCESS = {
    "processes": False,
    "threads_per_worker": 1,
    "protocol": "tcp://",
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "memory_limit": 0,
}


@pytest.fixture
def cluster():
    with LocalCluster(n_workers=1, **IN_PROCESS) as started:
        yield started


@pytest.fixture
def own_client(cluster):
    with Client(cluster, set_as_default=False) as connected:
        yield connected


@pytest.mark.parametrize(
    "error",
    [
        InputError("bad row"),
        TimeoutError("slow store"),
        ConnectionResetError(104, "store gone"),
        concurrent.futures.CancelledError("gave up"),
    ],
)
def test_a_tasks_own_exception_comes_through(client, tmp_path, error):
    with DaskExecutor(client, tmp_path) as executor, pytest.raises(type(error)) as raised:
        list(executor.map(tasks.fail_with, [error]))
    assert raised.value.args == error.args


def test_an_interrupt_cancels_what_has_not_started(client, tmp_path):
    def interrupted_while_consuming():
        with DaskExecutor(client, tmp_path / "work") as executor:
            results = executor.map(tasks.leave_trace, [tmp_path / f"{n}.ran" for n in range(99)])
            next(results)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as interrupt:
        interrupted_while_consuming()
    assert interrupt.traceback  # which keeps the generator alive
    wait_for(
        lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)),
        "the scheduler to drop our tasks",
        seconds=20,
    )
    assert os.listdir(tmp_path / "work") == []


def test_another_version_is_found_before_any_task(client, tmp_path, monkeypatch):
    monkeypatch.setattr(dask_executor, "__version__", "9.9")
    with pytest.raises(ClusterError, match=r"this process has 9\.9\. Install the same"):
        DaskExecutor(client, tmp_path).__enter__()


def test_an_estimator_checks_that_workers_see_its_work_dir(client):
    from simnet_dist import Gower

    only_ours = "memory://ops-test"
    with pytest.raises(ClusterError, match=r"cannot read memory://ops-test.*work_dir"):
        Gower(client=client, work_dir=only_ours).fit([[1.0], [2.0]])


def test_a_store_that_workers_cannot_write_is_found(own_client, tmp_path, monkeypatch):
    write_bytes = dask_executor.files.write_bytes

    def write_as_the_driver_only(url, content):
        if content != b"driver":
            raise PermissionError("read-only")
        write_bytes(url, content)

    monkeypatch.setattr(dask_executor.files, "write_bytes", write_as_the_driver_only)
    with pytest.raises(ClusterError, match=f"cannot write to {tmp_path} .*read-only"):
        DaskExecutor(own_client, tmp_path).__enter__()


def test_a_module_that_workers_lack_is_named(client, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("def same(x):\n    return x\n")
    monkeypatch.syspath_prepend(tmp_path)
    same = __import__("only_here").same
    with DaskExecutor(client, tmp_path) as executor, pytest.raises(ClusterError, match="only_here"):
        list(executor.map(same, [1]))
    del sys.modules["only_here"]


def test_workers_may_join_and_leave(cluster, own_client, tmp_path):
    squares = []
    with DaskExecutor(own_client, tmp_path) as executor:
        executor.clear_scratch()  # as between stages; the newcomers must still pass the check
        for square, _ in executor.map(tasks.square_slowly, range(40)):
            squares.append(square)
            if workers := {5: 3, 25: 1}.get(len(squares)):
                cluster.scale(workers)
                wait_for(lambda n=workers: executor.n_threads == n, "the new count", seconds=30)
    assert squares == [number**2 for number in range(40)]


def test_losing_the_last_worker_ends_in_an_error(cluster, own_client, tmp_path):
    with DaskExecutor(own_client, tmp_path) as executor:
        executor._timeout = 1
        cluster.scale(0)
        wait_for(lambda: not own_client.nthreads(), "the worker to leave")
        with pytest.raises(ClusterError, match=r"no active worker after 1 s\. Start workers"):
            list(executor.map(abs, [1]))


@pytest.mark.timeout(60)
def test_a_task_on_a_paused_worker_ends_in_an_error(cluster, own_client, tmp_path, monkeypatch):
    (worker,) = cluster.workers.values()

    def pause_with_a_task_waiting(_):
        wait_for(lambda: worker.state.ready, "the second task")
        worker.loop.add_callback(setattr, worker, "status", Status.paused)
        worker.loop.add_callback(cluster.scale, 2)
        wait_for(lambda: len(cluster.scheduler.workers) == 2, "an idle worker")

    monkeypatch.setattr(tasks, "hook", pause_with_a_task_waiting, raising=False)
    with (
        DaskExecutor(own_client, tmp_path, timeout=2) as executor,
        pytest.raises(ClusterError, match=f"{worker.address} .* paused for 2 s"),
    ):
        list(executor.map(tasks.call_hook, [0, 1]))


def test_a_task_may_take_longer_than_the_timeout(own_client, tmp_path):
    with DaskExecutor(own_client, tmp_path, timeout=2) as executor:
        assert list(executor.map(time.sleep, [2.5])) == [None]


def test_a_closed_client_is_a_lost_scheduler(own_client, tmp_path):
    with DaskExecutor(own_client, tmp_path) as executor:
        own_client.close()
        with pytest.raises(ClusterError, match="Lost the Dask scheduler"):
            list(executor.map(abs, [1]))


def test_a_cluster_in_place_of_a_client_is_explained(cluster):
    with pytest.raises(InputError, match=r"pass Client\(cluster\)"):
        DaskExecutor(cluster)


def test_any_cluster_class_can_be_named(tmp_path):
    options = ComputeOptions(
        cluster="distributed:LocalCluster",
        workers=2,
        cluster_options={"n_workers": 0, **IN_PROCESS},
    )
    with open_executor(options, str(tmp_path), prefer_threads=True) as executor:
        assert list(executor.map(abs, [-1, -2])) == [1, 2]
        wait_for(lambda: executor.n_threads == 2, "both workers", seconds=30)
    assert executor.client.status == "closed"


class StuckCluster(LocalCluster):
    def __exit__(self, *_):
        self.close()
        threading.Event().wait()


@pytest.mark.timeout(60)
def test_a_cluster_that_never_starts_or_closes_is_given_up(monkeypatch):
    monkeypatch.setattr(clusters, "_CLUSTER_CLOSE_SECONDS", 0.1)
    notices = []
    with (
        progress.listening(notices.append),
        clusters._started("stuck", StuckCluster, None, {"n_workers": 0, **IN_PROCESS}),
    ):
        monkeypatch.setattr(clusters, "_CLUSTER_START_SECONDS", 0.1)
    assert "did not close" in notices[0].text
    with pytest.raises(ClusterError, match=r"did not start.*no answer in 0\.1 s"):
        clusters._started("stuck", threading.Event().wait, None, {}).__enter__()


def test_more_workers_send_no_more_heartbeats_but_stay_alive():
    assert [n / clusters.heartbeat_seconds(n, 300) for n in (16, 128, 1000)] == [16] * 3
    assert clusters.heartbeat_seconds(10_000, 300) == 75
    assert clusters.heartbeat_seconds(2, None) == 0.5  # as in Dask


def test_slurm_workers_never_pause_and_keep_the_users_prologue(monkeypatch):
    monkeypatch.setattr(clusters, "scale", lambda *_: None)
    options = {
        "job_script_prologue": ["module load python"],
        "security": None,
        "scheduler_options": {"host": "127.0.0.1"},
    }
    with clusters.slurm_cluster(1, None, options) as client:
        script = client.cluster.job_script()
    assert "MEMORY__PAUSE=False\nmodule load python\n" in script


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the threshold is glibc's")
def test_workers_with_dasks_defaults_reuse_freed_memory(client, tmp_path):
    def page_faults(n_arrays):
        import resource

        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(n_arrays):
            np.ones(2**21, np.uint8)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    with DaskExecutor(client, str(tmp_path)) as executor:
        [faults] = executor.map(page_faults, [200])
    assert faults < 20 * 2**21 / 4096
