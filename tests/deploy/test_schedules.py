"""The deployments of deploy/prefect.yaml under a real Prefect worker, and `simnet serve`."""

import re

import pandas as pd
import pytest
from distributed import Event

from simnet_dist import load
from tests.deploy.servers import PREFECT, Api
from tests.deploy.support import (
    QUICK_SETTINGS,
    ROOT,
    SIMNET,
    Processes,
    assert_stopped_cleanly,
    is_alive,
    results,
    wait_for,
    write_table,
)

pytestmark = pytest.mark.deploy

THREADS = '[compute]\ncluster = "threads"\n'


def write_config(path, out):
    path.write_text(f'table = "table.csv"\nout = "{out}"\n{QUICK_SETTINGS}{THREADS}')
    return path


def latest(out):
    return out / (out / "latest").read_text().strip()


def modified(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


class Deployments:
    def __init__(self, api, root):
        self.api, self.root = api, root
        self.by_name = {deployment["name"]: deployment for deployment in api.find("deployments")}

    def trigger(self, name, **parameters):
        path = f"deployments/{self.by_name[name]['id']}/create_flow_run"
        return self.api.post(path, {"parameters": parameters})

    def run(self, name, **parameters):
        return self.api.wait_for_end(self.trigger(name, **parameters))


@pytest.fixture(scope="module")
def deployments(prefect_server, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    write_table(root / "table.csv")
    write_config(root / "pipeline.toml", "runs")
    write_config(root / "sweep.toml", "sweeps")
    env = prefect_server.env | {
        "SIMNET_ROOT": str(root),
        "PWD": str(ROOT),
        "PREFECT_WORKER_QUERY_SECONDS": "1",
        "PREFECT_WORKER_PREFETCH_SECONDS": "0",
    }
    with Processes(tmp_path_factory.mktemp("worker")) as start:
        start(
            *PREFECT,
            "worker",
            "start",
            "--pool=simnet",
            "--type=process",
            env=prefect_server.env | env | {"PWD": "/"},
        )
        wait_for(lambda: prefect_server.find("work_pools"), "the work pool")
        deploy = ("--no-prompt", "deploy", "--all", "--prefect-file", "deploy/prefect.yaml")
        start(*PREFECT, *deploy, env=env, cwd=ROOT).finish()
        deployed = Deployments(prefect_server, root)
        # So that the hour at which the tests run does not matter.
        for deployment in deployed.by_name.values():
            prefect_server.remove_schedules(deployment)
        yield deployed


@pytest.fixture(scope="module")
def scheduled_runs(deployments):
    """Two runs of the pipeline that its schedule fired, and the files after the first."""
    api, deployment = deployments.api, deployments.by_name["nightly"]
    path = f"deployments/{deployment['id']}"
    api.post(f"{path}/schedules", [{"schedule": {"interval": 5}, "active": True}])
    wait_for(lambda: api.ended_runs(deployment), "a scheduled run")
    files = modified(deployments.root / "runs")
    wait_for(lambda: len(api.ended_runs(deployment)) >= 2, "a second scheduled run")
    api.remove_schedules(deployment)
    busy = {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
    ours = {"id": {"any_": [deployment["id"]]}}  # other tests share the server
    wait_for(lambda: not api.find("flow_runs", flow_runs=busy, deployments=ours), "the worker")
    return api.ended_runs(deployment), files


def test_the_deployments_have_schedules_and_typed_parameters(deployments):
    assert set(deployments.by_name) == {"nightly", "hourly", "weekly"}
    assert all(d["schedules"][0]["schedule"]["cron"] for d in deployments.by_name.values())
    path = f"deployments/{deployments.by_name['hourly']['id']}"
    for parameters in ({"explain": "perhaps"}, {"compute": {"workers": "many"}}):
        response = deployments.api.request(
            "POST", f"{path}/create_flow_run", {"parameters": parameters}
        )
        assert "Validation failed" in response.text


def test_a_scheduled_run_on_unchanged_input_does_no_work(deployments, scheduled_runs, undisturbed):
    (first, second, *_), files = scheduled_runs
    assert [first["state_name"], second["state_name"]] == ["Completed", "Unchanged"]
    assert first["auto_scheduled"]
    assert second["auto_scheduled"]
    folder = latest(deployments.root / "runs")
    assert results(folder) == undisturbed
    assert modified(folder).items() <= files.items()
    assert set(deployments.api.tasks_of(second, 1)) == {"fingerprint"}
    assert "simnet-run-summary" in {a["key"] for a in deployments.api.of_run("artifacts", first)}


@pytest.mark.usefixtures("scheduled_runs")
def test_latest_moves_only_on_success_and_scoring_follows_it(deployments):
    root, runs = deployments.root, deployments.root / "runs"
    rows = pd.read_csv(write_table(root / "new.csv", 50, seed=5)).drop(columns="label")
    first = latest(runs)
    assert deployments.run("hourly")["state_name"] == "Completed"
    scores = pd.read_parquet(latest(root / "scores") / "predictions.parquet")
    assert scores["prediction"].tolist() == load(runs).predict(rows).tolist()
    assert deployments.run("hourly")["state_name"] == "Unchanged"

    (root / "table.csv").write_text("size,colour\n1,red\n2,blue\n")
    failed = deployments.run("nightly")
    assert failed["state_name"] == "Failed"
    assert "'label'" in failed["state"]["message"]
    assert latest(runs) == first

    write_table(root / "table.csv", seed=1)
    assert deployments.run("nightly")["state_name"] == "Completed"
    assert results(latest(runs)) != results(first)
    assert deployments.run("hourly")["state_name"] == "Completed"
    assert len(list((root / "scores").glob("*/predictions.parquet"))) == 2


def test_a_sweep_takes_its_settings_as_a_parameter(deployments, table):
    out = deployments.root / "sweeps"
    dann = {"components": [3], "hidden": 4, "restarts": 1, "max_strips": 2}
    config = {"table": str(table), "out": str(out), "target": "label", "dann": dann}
    assert deployments.run("weekly", config=config)["state_name"] == "Completed"
    assert pd.read_parquet(latest(out) / "embedding.parquet").shape == (240, 1 + 3)


def test_cancelling_a_run_cancels_its_dask_work(deployments, client, table):
    def waiting_tasks():
        return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    release = Event(client=client)
    # Both workers are kept busy, so the run's tasks can end only by being cancelled.
    blockers = client.map(lambda _, event=release: event.wait(), range(2))
    out = deployments.root / "cancelled"
    compute = {"scheduler": client.scheduler.address}
    run = deployments.trigger(
        "weekly", config={"table": str(table), "out": str(out), "compute": compute}
    )
    try:
        wait_for(lambda: waiting_tasks() > len(blockers), "the run's tasks")
        deployments.api.post(f"flow_runs/{run['id']}/set_state", {"state": {"type": "CANCELLING"}})
        assert deployments.api.wait_for_end(run)["state_type"] == "CANCELLED"
        wait_for(lambda: waiting_tasks() == len(blockers), "the tasks to be dropped", seconds=30)
    finally:
        release.set()
    assert not (out / "latest").exists()


def test_serve_needs_one_command(start, tmp_path, undisturbed):
    write_table(tmp_path / "table.csv")
    config = write_config(tmp_path / "my run.toml", "runs")
    env = {"PREFECT_HOME": str(tmp_path / "home"), "PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    server = start(*SIMNET, "serve", config.name, "--interval", 10, env=env)
    server.wait_for_text("Stop with Ctrl-C")
    address = re.search(r"http://127\.0\.0\.1:\d+", server.output)[0]
    for key in (None, "simnet:wrong"):
        refused = Api(f"{address}/api", key).request("POST", "flows/", {"name": "stranger"})
        assert refused.status_code == 401
    assert Api(address).request("GET", "ui-settings").json()["auth"] == "BASIC"
    api = Api(f"{address}/api", re.search(r"password: (\S+)", server.output)[1])
    (deployment,) = api.find("deployments")
    wait_for(lambda: len(api.ended_runs(deployment)) >= 2, "two runs")
    first, second, *_ = api.ended_runs(deployment)
    assert [first["state_name"], second["state_name"]] == ["Completed", "Unchanged"]
    assert results(latest(tmp_path / "runs")) == undisturbed
    starting = {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
    wait_for(lambda: api.find("flow_runs", flow_runs=starting), "a run to interrupt")
    family = server.descendants()
    server.press_ctrl_c()
    server.finish()
    wait_for(lambda: not any(map(is_alive, family)), "its server to end", seconds=30)


def test_sigterm_ends_serve_and_its_run(start, tmp_path):
    write_table(tmp_path / "table.csv", n_rows=20_000)
    config = write_config(tmp_path / "run.toml", "runs")
    env = {"PREFECT_HOME": str(tmp_path / "home"), "PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    server = start(*SIMNET, "serve", config, "--interval", 1000, env=env)
    (ingest,) = wait_for(lambda: list(tmp_path.glob("runs/*/work/ingest")), "a run to begin")
    family = server.descendants()
    server.popen.terminate()
    assert server.popen.wait(120) == 143, server.output
    wait_for(lambda: not any(map(is_alive, family)), "its server and run to end", seconds=30)
    assert_stopped_cleanly(ingest.parents[1])


@pytest.mark.parametrize(
    ("flags", "message"),
    [((), "either --cron or --interval"), (("--cron", "daily"), "not a cron expression")],
)
def test_serve_refuses_a_bad_schedule_before_it_starts_a_server(start, tmp_path, flags, message):
    write_table(tmp_path / "table.csv")
    output = start(*SIMNET, "serve", write_config(tmp_path / "run.toml", "runs"), *flags).finish(2)
    assert message in output
    assert "Starting" not in output
