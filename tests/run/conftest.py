import shutil

import pytest

from benchmarks.synthetic import write_table
from tests.run.commands import QUICK, THREADS, simnet


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("input") / "table.csv", 1200)


@pytest.fixture(scope="session")
def run_arguments(table):
    config = table.with_name("quick.toml")
    config.write_text(QUICK + THREADS)
    return ["run", table, "--target", "label", "--config", config]


@pytest.fixture(scope="session")
def finished(run_arguments, tmp_path_factory):
    """A finished run that tests only read."""
    out = tmp_path_factory.mktemp("finished") / "run"
    simnet(*run_arguments, "--out", out)
    return out


@pytest.fixture
def folder(finished, tmp_path):
    """A copy of the finished run that a test may change."""
    return shutil.copytree(finished, tmp_path / "run")
