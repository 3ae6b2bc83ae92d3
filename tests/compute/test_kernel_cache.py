"""Each case runs a copy of `jit.py` and its cache in new processes, with kernels beside it."""

import gc
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numba import TypingError

from simnet_dist.compute import jit, kernel_cache

KERNELS = """
import numpy as np
from simnet_dist import inner
from simnet_dist.compute.jit import kernel

@kernel()
def first(values):
    out = np.empty(1)
    out[0] = inner.scaled(values[0])
    return out

@kernel()
def hashed(text):
    return hash(text)
"""
INNER = """
from simnet_dist.constants import FACTOR
from simnet_dist.compute.jit import inlined

@inlined
def scaled(x):
    return FACTOR * x
"""
CALL = """
import sys
import numpy as np
from simnet_dist.outer import first
print(*first(np.ones(1, "f4")), *first(np.ones(1, "f8")), len(first.stats.cache_hits))
print("numba.np.arrayobj" in sys.modules)
"""
COMPILED, LOADED = ["2.0", "2.0", "0", "True"], ["2.0", "2.0", "2", "False"]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled") / "simnet_dist"
    (folder / "compute").mkdir(parents=True)
    for module in (jit, kernel_cache):
        shutil.copy(module.__file__, folder / "compute")
    sources = {"__init__": "", "outer": KERNELS, "inner": INNER, "constants": "FACTOR = 2"}
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    assert run(folder, CALL) == COMPILED
    return folder


@pytest.fixture
def package(compiled, tmp_path):
    return shutil.copytree(compiled, tmp_path / "simnet_dist")


def run(package, code, **variables):
    home = str(package.parent / "home")
    own = {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": "", **variables}
    command = [sys.executable, "-B", "-c", code]
    return subprocess.check_output(
        command, cwd=package.parent, env=os.environ | own, text=True, timeout=120
    ).split()


def test_each_signature_has_a_file_which_loads_without_the_compiler(package):
    assert len(list(package.glob("__pycache__/*"))) == 2  # so two writers cannot collide
    assert run(package, CALL) == LOADED


def test_a_change_in_an_inlined_file_compiles_again(package):
    (package / "constants.py").write_text("FACTOR = 3")
    assert run(package, CALL) == ["3.0", "3.0", "0", "True"]


def test_a_damaged_file_is_replaced_elsewhere_if_it_cannot_be_written(package):
    cut, blocked = package.glob("__pycache__/*")
    cut.write_bytes(cut.read_bytes()[:1000])
    blocked.unlink()
    blocked.mkdir()
    assert run(package, CALL) == COMPILED
    assert [path.name for path in package.parent.glob("home/**/*.nbc")] == [blocked.name]
    assert run(package, CALL) == LOADED


def test_code_that_needs_more_of_numba_gets_it(package):
    code = "from simnet_dist.outer import hashed as f; print(f('é') == hash('é'), f.stats[1] != {})"
    assert run(package, code) == ["True", "False"]
    assert run(package, code) == ["True", "True"]


def test_a_kernel_that_fails_to_compile_leaves_the_collector_on():
    assert jit.SKIPS_SUBROUTINE_CODE, "test this release of numba, and admit it in jit.py"
    with pytest.raises(TypingError):
        jit.kernel()(lambda values: values.unknown)(np.ones(1))
    assert gc.isenabled()
