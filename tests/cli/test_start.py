"""What a command on a small table must not import or start."""

import json
import shutil
import subprocess
import sys

import pytest

from benchmarks.synthetic import write_table
from simnet_dist.run import executors
from simnet_dist.run.config import load_config
from tests.run.commands import QUICK, simnet

# Runs commands in turn, as the script does, and lists the modules after each.
SCRIPT = """
import json, sys
from simnet_dist.cli import main
loaded = []
for sys.argv[1:] in json.loads(sys.argv[1]):
    main(standalone_mode=False)
    loaded.append(list(sys.modules))
print(json.dumps(loaded))
"""
NEVER = {"sklearn", "matplotlib", "dask", "distributed", "prefect", "rich"}
SCIPY = {f"scipy.{name}" for name in ("linalg", "optimize", "sparse", "spatial", "stats")}


def modules_after(*commands):
    words = json.dumps([[str(word) for word in command] for command in commands])
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, words], text=True)
    return [set(names) for names in json.loads(output.splitlines()[-1])]


@pytest.mark.slow
def test_commands_import_only_what_they_need(table, finished, tmp_path):
    (config := tmp_path / "quick.toml").write_text(QUICK)
    commands = [
        ["predict", finished, table, "--out", tmp_path / "predictions.csv"],
        ["neighbors", table, "--out", tmp_path / "neighbors"],
        ["run", table, "--target", "label", "--config", config, "--out", tmp_path / "run"],
    ]
    for command in commands[:2]:  # numba imports SciPy to compile, so fill its cache here
        simnet(*command)
    shutil.rmtree(tmp_path / "neighbors")
    helped, predicted, searched, ran = modules_after(["--help"], *commands)
    assert "numpy" not in helped
    assert not predicted & (NEVER | SCIPY | {"zarr", "jinja2"})
    assert not searched & (NEVER | SCIPY | {"zarr"})
    assert not ran & NEVER


@pytest.mark.parametrize(
    ("command", "n_rows", "compute", "on_threads"),
    [
        ("run", 1000, {}, True),
        ("run", 20_000, {}, False),
        ("cluster", 20_000, {}, True),
        ("run", 1000, {"workers": 2}, False),
        ("run", 1000, {"cluster": "local"}, False),
    ],
)
def test_workers_start_only_for_long_work_or_on_request(
    tmp_path, command, n_rows, compute, on_threads
):
    table = str(write_table(tmp_path / "table.csv", n_rows))
    config = load_config(None, {"table": table, "out": str(tmp_path / "run"), "compute": compute})
    assert executors.runs_on_threads(config, command) == on_threads
