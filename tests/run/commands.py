"""Run the simnet command and compare what it leaves."""

import hashlib
import json
import subprocess
import sys

import pandas as pd
from click.testing import CliRunner

from simnet_dist.cli.main import main

SIMNET = [sys.executable, "-m", "simnet_dist"]
# Small enough for every stage to take about a second.
QUICK = """
[clusters]
k = 5
[network]
preset = "paper"
prototypes = 20
[dann]
components = [2]
restarts = 2
max_strips = 2
"""
THREADS = '[compute]\ncluster = "threads"\n'


def simnet(*arguments, code=0):
    """Run a command in this process, and check its exit code."""
    result = CliRunner().invoke(main, [str(word) for word in arguments], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def refusal(*arguments):
    """The one message of a command that must exit with 2."""
    errors = simnet(*arguments, "--quiet", code=2).stderr
    assert errors.count("Error:") == 1, errors
    return errors


def start(*arguments):
    """Start a command as the leader of its own process group."""
    return subprocess.Popen(
        [*SIMNET, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def read_json(path):
    return json.loads(path.read_text())


def digests(folder):
    return {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".lock"
    }


def assert_same_results(folder, expected):
    for name in ("clusters.parquet", "embedding.parquet"):
        found, wanted = pd.read_parquet(folder / name), pd.read_parquet(expected / name)
        pd.testing.assert_frame_equal(found, wanted, check_exact=True)
    for name in ("matrix.zarr", "table.zarr", "model"):
        assert digests(folder / name) == digests(expected / name), name
    assert (folder / "medoids.csv").read_text() == (expected / "medoids.csv").read_text()
