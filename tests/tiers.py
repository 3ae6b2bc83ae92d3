"""Which tests `make test-quick` leaves out, and a guard that keeps it free of workers and browsers.

A test is `slow` if it starts a Dask cluster, a server, a browser or another Python, or takes over
about half a second. The fixtures and files below give the mark; other tests carry it by hand.
"""

import os
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
SLOW_FIXTURES = {"client", "browser", "store", "finished", "data_dir", "postgres"}
# Most tests in these run whole commands, simulate a GPU or fit on large tables.
SLOW_FILES = (
    "*/test_stage.py",
    "cli/*.py",
    "cluster/test_large_k.py",
    "compute/test_dask_executor.py",
    "compute/test_interrupts.py",
    "compute/test_kernel_cache.py",
    "compute/test_options.py",
    "compute/test_privacy.py",
    "compute/test_processors.py",
    "cuda/*.py",
    "distance/test_gaps.py",
    "distance/test_partitioned.py",
    "distance/test_pruned.py",
    "method/test_migrate.py",
    "network/test_contributions.py",
    "network/test_learning_curve.py",
    "network/test_shapes.py",
    "papers/*.py",
    "run/*.py",
    "test_docs.py",
)
_SLOW_PROGRAMS = ("python", "simnet", "dask", "prefect", "chrom", "node")  # node runs Playwright

_started = []


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    files = {pattern: set(TESTS.glob(pattern)) for pattern in SLOW_FILES}
    if stale := [pattern for pattern, found in files.items() if not found]:
        raise pytest.UsageError(f"SLOW_FILES names files that do not exist: {stale}")
    slow_files = set().union(*files.values())
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        is_on_s3 = any(isinstance(value, str) and value == "s3" for value in parameters)
        if item.path in slow_files or SLOW_FIXTURES & set(item.fixturenames) or is_on_s3:
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish(session):
    if "not slow" in session.config.option.markexpr:
        from distributed import Scheduler

        from simnet_dist.run import compile_ahead

        compile_ahead.SIGNATURES.clear()  # or else a first run would start another Python
        Scheduler.__init__ = lambda *_, **__: _refuse("a Dask cluster")
        sys.addaudithook(_refuse_slow_programs)


def _refuse_slow_programs(event, arguments):
    if event == "subprocess.Popen":
        program = os.path.basename(os.fsdecode(arguments[0]))
        if program.startswith(_SLOW_PROGRAMS):
            _refuse(program)


def _refuse(what):
    _started.append(what)
    raise RuntimeError(f"A quick test may not start {what}.")


@pytest.fixture(autouse=True)
def _nothing_slow_was_started():
    """Fail the test even if its code caught the refusal."""
    yield
    started, _started[:] = _started[:], []
    if started:
        pytest.fail(f"This test starts {started[0]}. Mark it with @pytest.mark.slow.")
