"""What the simulator cannot show: that the kernels compile, for the types that they are given."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from simnet_dist.compute.devices import on_device
from simnet_dist.distance.metric import Metric
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema

pytestmark = pytest.mark.deploy


def launched(monkeypatch, weight):
    """Each kernel's name and argument types, as the host passes them."""
    from simnet_dist.distance.cuda.streams import Stream

    launches = []

    def record(stream, kernel, n_threads, n_grid_rows, *arguments):
        typed = [a if hasattr(a, "dtype") else np.array(a) for a in arguments]
        launches.append([kernel.py_func.__name__, [[a.dtype.name, len(a.shape)] for a in typed]])

    monkeypatch.setattr(Stream, "launch", record)
    columns = Column("a", "numeric", range=(0, 1)), Column("b", "numeric", weight, range=(0, 1))
    with on_device("cuda"):
        rows = Metric(Schema(columns)).prepare(np.eye(2))
    rows.distances(np.eye(2))
    rows.nearest(np.eye(2))
    return launches


def test_the_kernels_compile_for_an_h100_with_exact_arithmetic(monkeypatch):
    launches = [*launched(monkeypatch, 1), *launched(monkeypatch, 1e-6)[:2]]
    words = [(name, arguments[0][0]) for name, arguments in launches if name != "merge"]
    assert words == [(name, w) for w in ("int32", "int64") for name in ("write_tile", "search")]
    done = subprocess.run(
        [sys.executable, "-m", "tests.cuda.compiler"],
        input=json.dumps(launches),
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for (name, arguments), result in zip(launches, json.loads(done.stdout), strict=True):
        ptx, log = result["ptx"], result["log"]
        assert ".target sm_90" in ptx
        assert not re.search(r"\.(approx|full|ftz)\b|\bfma\.", ptx), name
        assert name == "merge" or "div.rn.f32" in ptx
        if arguments[0][0] == "int32":  # the usual case keeps its sums in registers
            assert "sad.s32" in ptx
            assert " 0 bytes spill stores" in log, log
            assert int(re.search(r"(\d+) bytes stack frame", log)[1]) <= 512, log
            assert int(re.search(r"(\d+) registers", log)[1]) <= 128, log
