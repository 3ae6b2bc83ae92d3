"""The default cluster: quiet, on loopback, and gone when its driver is."""

import dask.config
import psutil
import pytest

from simnet_dist.compute.options import ComputeOptions
from simnet_dist.errors import ClusterError
from simnet_dist.run.executors import open_executor
from tests.compute import tasks
from tests.deploy.support import PYTHON, ROOT, SIMNET, assert_stopped_cleanly, is_alive, wait_for

pytestmark = pytest.mark.deploy

# It has no `__main__` guard: workers must not run it again.
DRIVER = """
import time
from simnet_dist.run.executors import open_executor
from simnet_dist.compute.options import ComputeOptions
from tests.compute.tasks import has_imported, keep_a_semaphore

try:
    with open_executor(ComputeOptions(workers=2), "work", prefer_threads=False) as executor:
        assert not any(executor.map(has_imported, ["prefect"]))
        list(executor.map(keep_a_semaphore, [0]))
        print("working", flush=True)
        list(executor.map(time.sleep, [1000] * 4))
except KeyboardInterrupt:
    print("interrupted")
"""
RECORDING_CLUSTER = """
from pathlib import Path
from distributed import LocalCluster

class Cluster(LocalCluster):
    def __init__(self):
        super().__init__(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")

    def __exit__(self, *failure):
        super().__exit__(*failure)
        Path("closed").touch()
"""


@pytest.fixture
def driver(start, tmp_path):
    (tmp_path / "driver.py").write_text(DRIVER)
    process = start(PYTHON, "driver.py", env={"PYTHONPATH": str(ROOT)})
    process.wait_for_text("working")
    return process


def test_it_listens_on_loopback_and_ctrl_c_ends_it_in_silence(driver, tmp_path):
    family = [psutil.Process(driver.popen.pid), *driver.descendants()]
    sockets = [socket for process in family for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
    driver.press_ctrl_c()
    assert driver.finish() == "working\ninterrupted\n"
    wait_for(lambda: not any(map(is_alive, family)), "the workers to end", seconds=30)
    assert not list((tmp_path / "work").iterdir())


def test_workers_end_when_the_driver_is_killed(driver):
    family = driver.descendants()
    assert len(family) >= 2
    driver.popen.kill()
    wait_for(lambda: not any(map(is_alive, family)), "the workers to end", seconds=30)


def test_sigterm_closes_a_started_cluster_and_is_recorded(start, table, settings, tmp_path):
    (tmp_path / "recording.py").write_text(RECORDING_CLUSTER)
    config = tmp_path / "run.toml"
    config.write_text(f'{settings.read_text()}[compute]\ncluster = "recording:Cluster"\n')
    driver = start(*SIMNET, "run", table, "--config", config, "--out", "run")
    driver.wait_for_text("Stage: clusters")
    driver.popen.terminate()
    assert "Error: Terminated." in driver.finish(143)
    assert (tmp_path / "closed").exists()
    assert_stopped_cleanly(tmp_path / "run")


def test_a_task_that_kills_every_worker_ends_in_advice(tmp_path, capfd):
    options = ComputeOptions(workers=1, timeout=60)
    with (
        # As on a busy machine, every restart takes longer than Dask would allow.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10ms"}),
        open_executor(options, str(tmp_path), prefer_threads=False) as executor,
    ):
        with pytest.raises(ClusterError, match="--memory"):
            list(executor.map(tasks.die, [0]))
        assert list(executor.map(abs, [-1])) == [1]
    assert capfd.readouterr().err == ""
