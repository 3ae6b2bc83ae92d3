"""A real single-node Slurm on loopback, driven by the files in deploy/."""

import asyncio
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from distributed import Worker

from simnet_dist.compute import cluster
from simnet_dist.compute.options import ComputeOptions
from simnet_dist.run.executors import open_executor
from tests.deploy.support import (
    PYTHON,
    ROOT,
    SIMNET,
    Processes,
    free_port,
    require,
    results,
    wait_for,
)

pytestmark = pytest.mark.deploy

SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
JobCompType=jobcomp/filetxt
JobCompLoc={home}/jobs.txt
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000
PartitionName=debug Nodes=ALL Default=YES State=UP
"""

COMPUTE = """
[compute]
cluster = "slurm"
workers = 2
memory = "1GiB"
[compute.cluster_options]
queue = "{queue}"
interface = "lo"
"""


class Slurm:
    def __init__(self, home):
        self.home = home
        path = f"{Path(PYTHON).parent}:{os.environ['PATH']}"
        self.env = {"SLURM_CONF": str(home / "slurm.conf"), "PATH": path, "HOME": str(home)}

    def ask(self, *command):
        return subprocess.run(
            command, env=os.environ | self.env, capture_output=True, text=True
        ).stdout.strip()


@pytest.fixture(scope="module")
def slurm():
    require("munged", "mungekey", "slurmctld", "slurmd", "sbatch", root=True)
    # Not below pytest's folder: a socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as start:
        slurm = Slurm(home := Path(folder))
        host, ports = socket.gethostname().partition(".")[0], (free_port(), free_port())
        (home / "slurm.conf").write_text(SLURM_CONF.format(host=host, ports=ports, home=home))
        (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        start("mungekey", "--create", "--keyfile", home / "munge.key").finish()
        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        flags = [f"--{flag}={home}/munge.{suffix}" for flag, suffix in files.items()]
        start("munged", "--foreground", "--force", *flags)
        wait_for((home / "munge.socket").exists, "munged")
        start("slurmctld", "-D", env=slurm.env)
        start("slurmd", "-D", env=slurm.env)
        wait_for(lambda: slurm.ask("sinfo", "-h", "-o", "%T") == "idle", "Slurm", seconds=60)
        yield slurm
        slurm.ask("scancel", "--partition=debug")
        wait_for(lambda: not slurm.ask("squeue", "-h"), "the jobs to end")


def test_a_submitted_driver_starts_workers_and_gets_the_same_results(
    slurm, start, table, settings, undisturbed, tmp_path
):
    config = tmp_path / "slurm.toml"
    config.write_text(settings.read_text() + COMPUTE.format(queue="debug"))
    arguments = ("run", "--config", config, table, "--out", "run")
    start(
        "sbatch", "--output=driver.log", ROOT / "deploy/slurm.sbatch", *arguments, env=slurm.env
    ).finish()
    wait_for(lambda: not slurm.ask("squeue", "-h"), "the driver and its workers to end")
    jobs = (slurm.home / "jobs.txt").read_text()
    assert "Name=simnet-driver JobState=COMPLETED" in jobs, (tmp_path / "driver.log").read_text()
    assert jobs.count("Name=simnet JobState=") == 2
    assert results(tmp_path / "run") == undisturbed
    assert "tls://127.0.0.1" in "".join(log.read_text() for log in tmp_path.glob("slurm-*.out"))
    assert not list(slurm.home.glob(".simnet-tls-*"))


@pytest.mark.parametrize("cores", [1, 2])  # a job of several workers numbers their names
def test_a_job_that_ends_is_replaced(slurm, tmp_path, monkeypatch, cores):
    for name, value in slurm.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cluster, "_JOB_LOST_SECONDS", 2)
    options = ComputeOptions(
        cluster="slurm", timeout=120, cluster_options={"interface": "lo", "cores": cores}
    )
    with open_executor(options, str(tmp_path), prefer_threads=False) as executor:
        (first,) = executor.map(os.getenv, ["SLURM_JOB_ID"])
        time.sleep(1.5)  # for the job's worker to be noticed
        slurm.ask("scancel", first)  # the same signals as at the time limit
        wait_for(lambda: not executor.client.nthreads(), "the workers to end")
        (second,) = executor.map(os.getenv, ["SLURM_JOB_ID"])
        assert int(second) == int(first) + 1
    wait_for(lambda: not slurm.ask("squeue", "-h"), "the second job to be cancelled", seconds=45)


def test_no_task_is_blamed_when_all_jobs_end_at_once(monkeypatch):
    """The workers stand in for jobs, and live in this process."""
    monkeypatch.setattr(cluster, "scale", lambda *_: None)
    options = {"security": None, "scheduler_options": {"host": "127.0.0.1"}}

    async def end_together(address):
        settings = {"nthreads": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        workers = [await Worker(address, **settings) for _ in range(48)]
        tasks = client.map(asyncio.sleep, range(100, 148))
        while not all(worker.state.executing_count for worker in workers):
            await asyncio.sleep(0.05)
        for worker in workers:
            worker.batched_stream.abort()  # killed: no word to the scheduler
        await asyncio.gather(*(worker.close(executor_wait=False) for worker in workers))
        return tasks

    with cluster.slurm_cluster(48, None, options) as client:
        tasks = client.sync(end_together, client.scheduler.address)
        wait_for(lambda: not client.nthreads(), "the workers to end")
        states = [client.cluster.scheduler.tasks[task.key].state for task in tasks]
    assert "erred" not in states


def test_slurms_refusal_reaches_the_user(slurm, start, table, tmp_path):
    config = tmp_path / "slurm.toml"
    config.write_text(COMPUTE.format(queue="no-such-queue"))
    driver = start(*SIMNET, "cluster", table, "--config", config, "--out", "run", env=slurm.env)
    assert "invalid partition" in driver.finish(1).lower()
