"""Processes, waiting and tiny tables for tests that run the real thing."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

ROOT = Path(__file__).parents[2]
PYTHON = sys.executable
SIMNET = [PYTHON, "-m", "simnet_dist"]
PATIENCE = 240
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "dummy-id-7c1f", "AWS_SECRET_ACCESS_KEY": "dummy-secret-93be"}

# Every stage, with as little work as each allows.
QUICK_SETTINGS = """
target = "label"
[clusters]
k = 3
[network]
preset = "paper"
prototypes = 6
[dann]
kernels = ["class"]
components = [2]
hidden = 4
restarts = 1
max_strips = 2
"""


def unavailable(reason):
    """A developer's machine may lack a tool. CI must not."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require(*tools, root=False):
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        unavailable(f"needs {', '.join(missing)}: run scripts/install-system-packages.sh")
    if root and os.geteuid() != 0:
        unavailable("needs root")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return value


def assert_no_credentials(*contents):
    for content in contents:
        text = content if isinstance(content, str) else content.decode("latin-1")
        assert not [value for value in CREDENTIALS.values() if value in text]


def assert_stopped_cleanly(folder):
    assert json.loads((folder / "run.json").read_text())["state"] == "failed"
    leftovers = [*folder.glob("work/scratch/*"), *folder.rglob("*.partial")]
    assert not leftovers, leftovers


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def write_table(path, n_rows=240, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.integers(3, size=n_rows)
    frame = pd.DataFrame(
        {
            "size": rng.normal(3 * group).round(3),
            "age": np.where(rng.random(n_rows) < 0.1, np.nan, rng.integers(90, size=n_rows)),
            "colour": np.array(["red", "green", "blue"])[group],
            "label": np.where(group == 0, "yes", "no"),
        }
    )
    frame.to_csv(partial := f"{path}.partial", index=False)
    os.replace(partial, path)
    return path


def results(folder):
    """The content of a run's result files, to compare bit by bit."""
    names = ("clusters.parquet", "medoids.csv", "embedding.parquet", "model/model.json")
    found = {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}
    assert "clusters.parquet" in found
    return found


class Process:
    """A child in a session of its own, with its output in a file."""

    def __init__(self, command, log, env=None, cwd=None):
        self.log = log
        with log.open("w") as file:
            self.popen = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=os.environ | (env or {}),
                cwd=cwd or log.parent,
                start_new_session=True,
            )

    @property
    def output(self):
        return self.log.read_text()

    def descendants(self):
        return psutil.Process(self.popen.pid).children(recursive=True)

    def wait_for_text(self, text):
        wait_for(lambda: text in self.output or self.popen.poll() is not None, repr(text))
        assert text in self.output, self.output

    def finish(self, code=0):
        """Wait for the end, which must be with `code` and without a traceback."""
        assert self.popen.wait(PATIENCE) == code, self.output
        assert "Traceback" not in self.output, self.output
        return self.output

    def press_ctrl_c(self):
        os.killpg(self.popen.pid, signal.SIGINT)

    def kill(self):
        if self.popen.poll() is None:
            for process in self.descendants():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.popen.kill()
            self.popen.wait()


class Processes:
    """Starts processes, and ends them all at the end of the block."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def __call__(self, *command, **options):
        log = self.folder / f"process-{len(self.started)}.log"
        self.started.append(Process(command, log, **options))
        return self.started[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.started):
            process.kill()
