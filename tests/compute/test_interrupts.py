"""Signals are real, so each goes to a new process."""

import os
import subprocess
import sys

import pytest

from simnet_dist.run.config import RunConfig
from simnet_dist.run.pipeline import run_pipeline
from tests.deploy.support import write_table

COMMAND = """
import gc, signal, threading
from simnet_dist.cli import commands, main

def stop_once(phase, info):
    gc.callbacks.remove(stop_once)
    {fault}

def work(**flags):
    gc.callbacks.append(stop_once)
    gc.collect()
    threading.Event().wait({seconds})

commands.status_command.callback = work
main(["status", "run"])
"""
TWO_SIGTERMS = """
import os, signal
from simnet_dist.cli import display, main

remove_folder = os.rmdir

def signal_and_remove(*arguments, **options):
    signal.raise_signal(signal.SIGTERM)
    remove_folder(*arguments, **options)

os.rmdir = signal_and_remove
display.showing_progress = lambda quiet: signal.raise_signal(signal.SIGTERM)
main()
"""
JOBQUEUE = """
import contextlib, signal, sys
from simnet_dist.compute import cluster
from simnet_dist.errors import InputError

with contextlib.suppress(InputError), cluster.{call}:
    pass
assert "dask_jobqueue" in sys.modules
signal.raise_signal(signal.SIGINT)
"""


def run_with_fault_in_a_collection(fault, seconds):
    code = COMMAND.format(fault=fault, seconds=seconds)
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("name", "code", "word"), [("SIGINT", 130, "Interrupted"), ("SIGTERM", 143, "Terminated")]
)
def test_a_signal_during_a_garbage_collection_stops_the_command(name, code, word):
    ended = run_with_fault_in_a_collection(f"signal.raise_signal(signal.{name})", seconds=20)
    assert ended.returncode == code
    (message,) = ended.stderr.splitlines()
    assert message.startswith(f"Error: {word}.")


@pytest.mark.parametrize(
    "call", ["slurm_cluster(1, None, {'extra': []})", "named_cluster('dask_jobqueue:core', 1, {})"]
)
def test_ctrl_c_is_no_success_once_dask_jobqueue_is_imported(call):
    command = [sys.executable, "-c", JOBQUEUE.format(call=call)]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.stderr.endswith("KeyboardInterrupt\n")


def test_other_errors_in_a_collection_are_still_shown():
    ended = run_with_fault_in_a_collection("1 / 0", seconds=0)
    assert ended.returncode == 0
    assert "ZeroDivisionError" in ended.stderr


def test_sigterm_leaves_no_temporary_folder_even_if_it_comes_twice(tmp_path):
    (tmp_path / "table.csv").write_text("a\n1\n2\n")
    command = [sys.executable, "-c", TWO_SIGTERMS, "inspect", tmp_path / "table.csv"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    ended = subprocess.run(command, env=environment, check=False)
    assert ended.returncode == 143
    assert os.listdir(tmp_path) == ["table.csv"]


def test_an_interrupted_run_removes_what_its_workers_half_wrote(tmp_path):
    out = tmp_path / "run"
    out.mkdir()
    (out / "notes.partial").touch()

    def stop_in_a_write(name, work):
        work()
        (out / "work" / "rows.1234abcd.partial").touch()
        raise KeyboardInterrupt

    config = RunConfig(table=str(write_table(tmp_path / "table.csv")), out=str(out))
    with pytest.raises(KeyboardInterrupt):
        run_pipeline(config, "cluster", run_stage=stop_in_a_write)
    assert [path.name for path in out.rglob("*.partial")] == ["notes.partial"]
