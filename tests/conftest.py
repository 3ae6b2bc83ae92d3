import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Tiles of 64 rows.
SMALL_TASKS = 32 * 64**2
# Set before anything imports Prefect or an S3 client; subprocesses inherit them.
os.environ.update(
    DO_NOT_TRACK="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS="false",
    PREFECT_HOME=os.path.join(tempfile.gettempdir(), f"simnet-tests-prefect-{os.getpid()}"),
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
)
os.environ.pop("PREFECT_API_URL", None)
# Set before anything imports numba. Where there is a GPU, the tests of device="cuda" use it.
_GPUS = shutil.which("nvidia-smi") and subprocess.getoutput("nvidia-smi --list-gpus")
os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "0" if "GPU 0:" in (_GPUS or "") else "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _ctrl_c_works():
    """A shell's background job ignores SIGINT, and its children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data_dir():
    """The folder that holds uci/ and proben1/."""
    if not os.environ.get("SIMNET_DATA"):
        pytest.skip("set SIMNET_DATA to the folder that holds the public data sets")
    return Path(os.environ["SIMNET_DATA"]).resolve()


@pytest.fixture(scope="session")
def client():
    """Two real worker processes."""
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture(scope="session")
def _postgres_url():
    from tests.postgres import postgres_server

    with postgres_server() as url:
        yield url


@pytest.fixture
def postgres(_postgres_url, monkeypatch):
    """The URL of an empty PostgreSQL database, whose password is in the environment."""
    from tests.postgres import PASSWORD, execute

    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    execute(_postgres_url, "drop schema public cascade", "create schema public")
    return _postgres_url


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def context_for(tmp_path):
    """Makes a stage's context, whose folder holds an ingested table."""
    from simnet_dist.compute.executor import ThreadExecutor
    from simnet_dist.distance.fitting import fit_table
    from simnet_dist.method.results import write_schema
    from simnet_dist.method.run_folder import RunFolder, StageRecord
    from simnet_dist.method.stage import StageContext
    from simnet_dist.run.config import RunConfig

    with ThreadExecutor(1, task_memory=SMALL_TASKS) as executor:

        def make(frame, declared, stage):
            out = str(tmp_path / "run")
            config = RunConfig(table="", out=out)
            folder = RunFolder(out)
            folder.stages[stage] = StageRecord({}, {})
            context = StageContext(folder, stage, config, executor, {stage: {}})
            table = fit_table(frame, declared, executor, url=context.url("table.zarr"))
            write_schema(context.url("work", "ingest"), table.schema)
            return context

        yield make
