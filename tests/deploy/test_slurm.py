"""A real single-node Slurm on loopback, driven by the files in deploy/."""

import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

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


def test_slurms_refusal_reaches_the_user(slurm, start, table, tmp_path):
    config = tmp_path / "slurm.toml"
    config.write_text(COMPUTE.format(queue="no-such-queue"))
    driver = start(*SIMNET, "cluster", table, "--config", config, "--out", "run", env=slurm.env)
    assert "invalid partition" in driver.finish(1).lower()
