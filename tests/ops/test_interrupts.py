"""Each case is a new process, which may be sent a real Ctrl-C."""

import subprocess
import sys

COMMAND = """
import gc, signal, threading
from simnet_dist.cli import main, status

def stop_once(phase, info):
    gc.callbacks.remove(stop_once)
    {fault}

def work(**flags):
    gc.callbacks.append(stop_once)
    gc.collect()
    threading.Event().wait({seconds})

status.command.callback = work
main(["status", "run"])
"""


def run_with_fault_in_a_collection(fault, seconds):
    code = COMMAND.format(fault=fault, seconds=seconds)
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_ctrl_c_during_a_garbage_collection_stops_the_command():
    ended = run_with_fault_in_a_collection("signal.raise_signal(signal.SIGINT)", seconds=20)
    assert ended.returncode == 130
    (message,) = ended.stderr.splitlines()
    assert message.startswith("Error: Interrupted.")


def test_other_errors_in_a_collection_are_still_shown():
    ended = run_with_fault_in_a_collection("1 / 0", seconds=0)
    assert ended.returncode == 0
    assert "ZeroDivisionError" in ended.stderr
