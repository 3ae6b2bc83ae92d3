"""A real S3 server and a real Prefect server on loopback."""

from contextlib import contextmanager, suppress

import httpx
import pytest
import yaml

from tests.deploy.support import CREDENTIALS, PYTHON, ROOT, free_port, wait_for

PREFECT = [PYTHON, "-m", "prefect"]


class Store:
    """It runs in this process, so that its objects outlast an outage."""

    table = "s3://bucket/table.csv"

    def __init__(self, local_table):
        self._local_table, self._port = local_table, free_port()
        self._patch = pytest.MonkeyPatch()

    def __enter__(self):
        import s3fs

        self._start()
        environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._port}",
            "AWS_DEFAULT_REGION": "eu-west-1",
            "AWS_MAX_ATTEMPTS": "1",  # give up on an outage in seconds
        }
        for name, value in (environment | CREDENTIALS).items():
            self._patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        if not s3fs.S3FileSystem().exists("bucket"):
            s3fs.S3FileSystem().mkdir("bucket", region_name="eu-west-1")
        s3fs.S3FileSystem().put(str(self._local_table), self.table)
        return self

    def __exit__(self, *_):
        self._server.stop()
        self._patch.undo()

    def _start(self):
        from moto.server import ThreadedMotoServer

        self._server = ThreadedMotoServer("127.0.0.1", self._port, verbose=False)
        self._server.start()

    @contextmanager
    def outage(self):
        self._server.stop()
        try:
            yield
        finally:
            self._start()


class Api:
    """Prefect's REST API, as an independent view of what the flows recorded."""

    def __init__(self, url, key=None):
        self.url, self._auth = url, key and tuple(key.split(":"))

    def is_up(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health").is_success
        return False

    def request(self, method, path, body=None):
        def answer():
            url = f"{self.url}/{path}"
            response = httpx.request(method, url, json=body, auth=self._auth, timeout=60)
            return response.status_code != 503 and response  # SQLite is busy

        return wait_for(answer, "the API", seconds=60)

    def post(self, path, body):
        response = self.request("POST", path, body)
        assert response.is_success, response.text
        return response.json()

    def find(self, kind, **filters):
        return self.post(f"{kind}/filter", filters)

    def of_run(self, kind, run):
        by_run = {"flow_run_id": {"any_": [run["id"]]}}
        return self.find(kind, **{kind: by_run})

    def remove_schedules(self, deployment):
        path = f"deployments/{deployment['id']}/schedules"
        for schedule in self.request("GET", path).json():
            self.request("DELETE", f"{path}/{schedule['id']}").raise_for_status()

    def refresh(self, run):
        return self.request("GET", f"flow_runs/{run['id']}").json()

    def ended_runs(self, deployment):
        return self.find(
            "flow_runs",
            deployments={"id": {"any_": [deployment["id"]]}},
            flow_runs={"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}},
            sort="START_TIME_ASC",
        )

    def wait_for_end(self, run):
        ends = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
        wait_for(lambda: self.refresh(run)["state_type"] in ends, "the flow run to end")
        return self.refresh(run)

    def tasks_of(self, run, count):
        """The server records task runs a moment after they happen."""

        def ended():
            tasks = {t["name"]: t for t in self.of_run("task_runs", run) if t["end_time"]}
            return len(tasks) >= count and tasks

        return wait_for(ended, f"{count} task runs", seconds=60)


class PrefectServer(Api):
    """It has the settings of the Compose stack's."""

    def __init__(self, start):
        self._start, self._port = start, free_port()
        super().__init__(f"http://127.0.0.1:{self._port}/api")
        self.home = start.folder / "home"
        self.env = {"PREFECT_API_URL": self.url, "PREFECT_HOME": str(self.home)}
        self._boot()

    def reboot(self):
        self._server.kill()
        self._boot()

    def _boot(self):
        services = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
        quicker = {
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
            "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "3",
            "PREFECT_SERVER_SERVICES_REPOSSESSOR_LOOP_SECONDS": "2",
            "PREFECT_SERVER_CONCURRENCY_INITIAL_DEPLOYMENT_LEASE_DURATION": "30",  # the least
        }
        server = self._server = self._start(
            *PREFECT,
            "server",
            "start",
            "--host=127.0.0.1",
            f"--port={self._port}",
            env=services["prefect-server"]["environment"] | self.env | quicker,
        )
        wait_for(lambda: self.is_up() or server.popen.poll() is not None, "the Prefect server")
        assert self.is_up(), server.output
