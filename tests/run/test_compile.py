import json
import os
import subprocess
import sys

import numba
import numpy as np
import pandas as pd
import pytest

from simnet_dist.run import compile_ahead
from simnet_dist.run.commands import all_stages
from simnet_dist.run.config import load_config
from simnet_dist.run.pipeline import run_pipeline
from simnet_dist.run.rehearsal import compile_for_families

HASH = ("cluster.kernels.hash_rows", "u4[:, ::1],")
LOAD = """
import numpy as np
from simnet_dist.cluster.kernels import hash_rows
print(*hash_rows(np.ones((1, 99), "u4")), len(hash_rows.stats.cache_hits))
"""
# Prints the kernels that neither a rehearsal nor another kernel calls, and the wrong signatures.
REHEARSE = """
import json, sys
from importlib import import_module
from numba.extending import is_jitted
from simnet_dist.run import compile_ahead as ahead, rehearsal

called = rehearsal.rehearse()
kernels = {k for m in sys.argv[1:] for k in vars(import_module(m)).values() if is_jitted(k)}
inner = {name for kernel in kernels for name in kernel.__code__.co_names}
missed = [k.__name__ for k in kernels if not k.signatures and k.__name__ not in inner]
listed = {pair for stage in ahead.SIGNATURES.values() for pair in stage.items()}
wrong = [name for name, text in listed if (name, ahead.argument_types(name, text)) not in called]
print(json.dumps([missed, wrong]))
"""


@pytest.fixture
def started(monkeypatch):
    """The processes that compile ahead. These only wait."""
    processes = []

    def start(wanted):
        processes.append(subprocess.Popen(["sleep", "100"]))
        processes[-1].wanted = dict(wanted)
        return processes[-1]

    monkeypatch.setattr(compile_ahead, "start_compiling", start)
    return processes


def test_one_process_compiles_ahead_from_the_first_miss_to_the_end(started):
    assert set(compile_ahead.SIGNATURES) <= set(all_stages())
    with compile_ahead.compiling_ahead(["ingest", "clusters"]):
        assert not started
        function = numba.njit(lambda x: x)
        function(1), function(1.0)
        (process,) = started
        assert process.wanted == compile_ahead.SIGNATURES["clusters"]
        assert process.poll() is None
    assert process.returncode is not None


@pytest.mark.parametrize(
    ("compute", "is_allowed"),
    [({"workers": 2}, True), ({"workers": 1}, False), ({"workers": 2, "memory": "2GB"}, False)],
)
def test_compiling_ahead_keeps_to_the_users_limits(
    compute, is_allowed, started, monkeypatch, tmp_path
):
    monkeypatch.setattr(compile_ahead, "SIGNATURES", {"ingest": dict([HASH])})
    pd.DataFrame({"x": np.arange(20) / 3}).to_csv(tmp_path / "rows.csv", index=False)
    settings = {"table": str(tmp_path / "rows.csv"), "out": str(tmp_path / "out")}
    settings |= {f"compute.{key}": value for key, value in compute.items()}

    def compile_and_run(stage, work):
        if stage == "report":
            numba.njit(lambda x: x)(1)
        return work()

    config = load_config(None, settings | {"compute.cluster": "threads"})
    run_pipeline(config, "neighbors", run_stage=compile_and_run)
    assert [process.poll() is not None for process in started] == [True] * is_allowed


def test_a_run_calls_the_signatures_that_are_compiled_ahead_for_it(tmp_path):
    x = np.random.default_rng(0).normal(size=(120, 2))
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x[:, 0] > 0}).to_csv(tmp_path / "rows.csv")
    settings = {"table": str(tmp_path / "rows.csv"), "out": str(tmp_path / "out"), "target": "y"}
    run_pipeline(load_config(None, settings))
    for stage in ("clusters", "network", "dann"):
        for name, text in compile_ahead.SIGNATURES[stage].items():
            called = compile_ahead.kernel_named(name).signatures
            assert compile_ahead.argument_types(name, text) in called, name


def test_portable_code_serves_a_processor_that_it_was_not_compiled_for(monkeypatch, tmp_path):
    from simnet_dist.cluster.kernels import hash_rows

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    compile_for_families([HASH])
    files = set(tmp_path.rglob("*.nbc"))
    (expected,) = hash_rows(np.ones((1, 99), "u4"))
    found = subprocess.check_output([sys.executable, "-c", LOAD], text=True)
    assert found.split() == [str(expected), "1"]
    assert set(tmp_path.rglob("*.nbc")) == files


@pytest.mark.deploy
def test_the_rehearsal_calls_every_kernel_and_each_signature_that_is_compiled_ahead(pytestconfig):
    root = pytestconfig.rootpath
    modules = [
        str(path.relative_to(root).with_suffix("")).replace(os.sep, ".")
        for path in root.glob("simnet_dist/**/*.py")
        if "@kernel(" in path.read_text() and "cuda" not in path.parts
    ]
    assert len(modules) > 10
    found = subprocess.check_output([sys.executable, "-c", REHEARSE, *modules])
    assert json.loads(found) == [[], []]
