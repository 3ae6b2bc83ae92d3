"""Each case runs a copy of `jit.py` in new processes, with kernels beside it."""

import shutil
import subprocess
import sys

import pytest

from simnet_dist.compute import jit

KERNELS = """
from simnet_dist import inner
from simnet_dist.compute.jit import kernel

@kernel()
def first(values):
    return inner.scaled(values[0])
"""
INNER = """
from simnet_dist.constants import FACTOR
from simnet_dist.compute.jit import kernel

@kernel(inline="always")
def scaled(x):
    return FACTOR * x
"""
CALL = """
import numpy as np
from simnet_dist.outer import first
print(first(np.ones(1, "f4")), first(np.ones(1, "f8")), len(first.stats.cache_hits))
"""
# Two writers find the cache empty. The second to write the index is the first to write its code.
RACE = """
import numpy as np
from numba.core.caching import IndexDataCacheFile as File
from simnet_dist.outer import first

load_index, save_data, late = File._load_index, File._save_data, []
File._load_index = lambda self: {}
File._save_data = lambda *arguments: late.append(arguments)
first(np.ones(1, "f4"))
File._save_data = save_data
first(np.ones(1, "f8"))
for arguments in late:
    save_data(*arguments)
"""


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "simnet_dist"
    (folder / "compute").mkdir(parents=True)
    shutil.copy(jit.__file__, folder / "compute")
    sources = {"__init__": "", "outer": KERNELS, "inner": INNER, "constants": "FACTOR = 2"}
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    return folder


def run(package, code):
    command = [sys.executable, "-B", "-c", code]
    return subprocess.check_output(command, cwd=package.parent, text=True, timeout=120).split()


def test_two_first_compilations_at_once_are_both_kept(package):
    run(package, RACE)
    assert run(package, CALL) == ["2.0", "2.0", "2"]


def test_a_change_in_an_inlined_file_compiles_again(package):
    assert run(package, CALL) == ["2.0", "2.0", "0"]
    (package / "constants.py").write_text("FACTOR = 3")
    assert run(package, CALL) == ["3.0", "3.0", "0"]
