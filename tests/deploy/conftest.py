import pytest

from tests.deploy.servers import PrefectServer, Store
from tests.deploy.support import QUICK_SETTINGS, SIMNET, Processes, results, write_table


@pytest.fixture
def start(tmp_path):
    """Start a process that ends with the test."""
    with Processes(tmp_path) as processes:
        yield processes


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("input") / "table.csv")


@pytest.fixture(scope="session")
def settings(table):
    path = table.with_name("quick.toml")
    path.write_text(QUICK_SETTINGS)
    return path


@pytest.fixture(scope="session")
def undisturbed(table, settings, tmp_path_factory):
    """The results of `simnet run` in threads, which every cluster and fault must reproduce."""
    folder = tmp_path_factory.mktemp("undisturbed")
    threads = folder / "threads.toml"
    threads.write_text(f'{settings.read_text()}[compute]\ncluster = "threads"\n')
    with Processes(folder) as start:
        start(*SIMNET, "run", table, "--config", threads, "--out", folder / "run").finish()
    return results(folder / "run")


@pytest.fixture(scope="module")
def store(table):
    """An S3 server with the table in `bucket`, and the environment that leads to it."""
    with Store(table) as started:
        yield started


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("prefect")) as start:
        yield PrefectServer(start)
