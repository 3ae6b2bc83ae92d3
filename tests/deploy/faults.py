"""Faults that strike at a process's n-th call to a run folder: an open, rename, listing or removal.

Python's audit events show those calls, so the product needs no hooks of its own. A case is a folder
that holds the run folder `run`, the plan, and the notes through which its processes cooperate.
"""

import errno
import json
import os
import random
import re
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from click.testing import CliRunner

from simnet_dist.cli.main import main
from simnet_dist.compute import outputs
from simnet_dist.store.arrays import BLOCK_ROWS

KINDS = ("kill", "fail", "damage")

_CALLS = {"open", "os.rename", "os.remove", "os.scandir", "os.listdir"}
_IN_CASE = re.compile(r"(.*/case-[^/]+)/run(/|$)")
_CHUNK = re.compile(r".*/c(/\d+)+")
_thread = threading.local()


def watch(role):
    outputs.PART_ROWS = BLOCK_ROWS  # so that a small table has several parts

    def hook(event, arguments):
        if event not in _CALLS or getattr(_thread, "is_in_hook", False):
            return
        if found := _IN_CASE.match(path := str(arguments[0])):
            _thread.is_in_hook = True
            try:
                _on_call(Path(found[1]), role, event, path)
            finally:
                _thread.is_in_hook = False

    sys.addaudithook(hook)


def dask_setup(_worker):
    watch("worker")


def run_command(arguments):
    """The exit code and the messages of a command. An unexplained exception passes through."""
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    return result.exit_code, result.stderr


def _on_call(case, role, event, path):
    if (case / "struck").exists():
        return
    if not (case / "plan.json").exists():
        _append(case / f"{role}-{event}.stages", f"{_running_stages(case)}\n")
        return
    plan = json.loads((case / "plan.json").read_text())
    if f"{role}-{event}" != plan["calls"] or _append(case / "calls", ".") <= plan["number"]:
        return
    if plan["kind"] == "damage":
        _damage_a_chunk(case, random.Random(plan["seed"]))
    elif _is_first(case, os.path.relpath(path, case / "run")):
        if plan["kind"] == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise OSError(errno.EIO, os.strerror(errno.EIO), path)


def _append(path, text):
    """Returns the new length, which no other process gets."""
    with path.open("ab", buffering=0) as file:
        file.write(text.encode())
        return file.tell()


def _running_stages(case):
    """Stages that overlap all count, since a worker cannot tell whose task it runs."""
    with suppress(FileNotFoundError):
        stages = json.loads((case / "run/run.json").read_text())["stages"]
        return ",".join(name for name in stages if stages[name]["state"] == "running") or "between"
    return "between"


def _is_first(case, note):
    with suppress(FileExistsError), (case / "struck").open("x") as file:
        return file.write(note)
    return False


def _damage_a_chunk(case, chance):
    """First the array is drawn, or nearly all hits would be on the one with the most chunks."""
    arrays = {}
    for folder, _, names in os.walk(case / "run"):
        for path in filter(_CHUNK.fullmatch, (f"{folder}/{name}" for name in names)):
            arrays.setdefault(path.rpartition("/c/")[0], []).append(Path(path))
    if not arrays:
        return
    chunk = chance.choice(sorted(arrays[chance.choice(sorted(arrays))]))
    harm = chance.choice(["flip", "truncate", "delete"])
    with suppress(FileNotFoundError), chunk.open("r+b") as file:
        content = file.read()
        if not _is_first(case, f"{harm} {chunk.relative_to(case / 'run')}"):
            return
        place = file.seek(chance.randrange(len(content)))
        if harm == "flip":
            file.write(bytes([content[place] ^ 1]))
        elif harm == "truncate":
            file.truncate()
        else:
            chunk.unlink()
