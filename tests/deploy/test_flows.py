"""`simnet run` and `simnet reproduce` as flows on a real Prefect server."""

import json
import os
import signal
import sqlite3
from contextlib import closing

import pytest
import s3fs
import yaml

from tests.deploy.support import (
    PYTHON,
    ROOT,
    SIMNET,
    assert_no_credentials,
    assert_stopped_cleanly,
    free_port,
    is_alive,
    results,
    wait_for,
)
from tests.papers.test_dann import write_fann

pytestmark = pytest.mark.deploy

STAGES = {"ingest", "split", "metric", "matrix", "clusters", "network", "dann", "report"}


def newest_run(api):
    return api.find(
        "flow_runs",
        sort="START_TIME_DESC",
        limit=1,
        flow_runs={"deployment_id": {"is_null_": True}},
    )[0]


def test_each_stage_is_a_task_and_an_outage_is_ridden_out(
    prefect_server, store, start, settings, undisturbed, tmp_path
):
    arguments = ("run", store.table, "--config", settings, "--out", "s3://bucket/flow")
    driver = start(*SIMNET, *arguments, "--workers", 2, env=prefect_server.env)
    driver.wait_for_text("Stage: network")
    with store.outage():
        driver.wait_for_text("stage failed; trying again")
    output = driver.finish()
    s3fs.S3FileSystem().get("s3://bucket/flow", str(tmp_path / "run"), recursive=True)
    assert results(tmp_path / "run") == undisturbed
    assert "Flow run" not in output

    run = newest_run(prefect_server)
    assert run["state_type"] == "COMPLETED"
    assert run["parameters"]["settings"]["table"] == store.table
    tasks = prefect_server.tasks_of(run, len(STAGES))
    assert set(tasks) == STAGES
    assert tasks["ingest"]["run_count"] == 1 < max(task["run_count"] for task in tasks.values())
    artifacts = prefect_server.of_run("artifacts", run)
    bars = {a["description"]: a["data"] for a in artifacts if a["type"] == "progress"}
    assert bars == dict.fromkeys([*STAGES, *(name for name in bars if ": " in name)], 100)
    (summary,) = (a for a in artifacts if a["key"] == "simnet-run-summary")
    assert "clusters" in summary["data"]
    logs = prefect_server.of_run("logs", run)
    assert any(log["message"].startswith("A warning") for log in logs)
    assert_no_credentials(output, json.dumps([run, tasks, artifacts, logs]))


def test_the_full_dann_grid_fans_out_through_prefect_and_dask(prefect_server, start, tmp_path):
    """With two restarts of two strips, on an invented set of two inputs."""
    code = """
from simnet_dist.cli import main
from simnet_dist.papers import dann

whole = dann._options
dann._options = lambda **settings: whole(**settings | {"restarts": 2, "max_strips": 2})
main()
"""
    write_fann(tmp_path / "gene.train.gz", 150, 0)
    write_fann(tmp_path / "gene.test.gz", 121, 1)
    study = (PYTHON, "-c", code, "reproduce", "dann", "--full", "--set", "gene", "--data", tmp_path)
    start(*study, "--out", tmp_path / "flow", "--workers", 2, env=prefect_server.env).finish()

    run = newest_run(prefect_server)
    assert run["state_type"] == "COMPLETED"
    assert run["parameters"]["settings"]["sets"] == ["gene"]
    (summary,) = (
        a
        for a in prefect_server.of_run("artifacts", run)
        if a["key"] == "simnet-study-dann-summary"
    )
    assert summary["data"] == (tmp_path / "flow/results.md").read_text()
    found = json.loads((tmp_path / "flow/results.json").read_text())
    article = found["sets"]["gene"]["article"]
    assert len(article["cells"]) == 5 * 4  # kernels, and the sizes 1, 2, 3 and 5
    assert article["trials"] > 2 * len(article["cells"])
    assert len({cell["n_hidden"] for cell in article["cells"]}) > 1

    (threads := tmp_path / "threads.toml").write_text('[compute]\ncluster = "threads"\n')
    start(*study, "--out", tmp_path / "direct", "--config", threads).finish()
    assert json.loads((tmp_path / "direct/results.json").read_text()) == found


def test_bad_input_is_one_message_and_is_not_retried(prefect_server, start, tmp_path):
    driver = start(
        *SIMNET, "reproduce", "networks", "--data", "absent", "--out", "out", env=prefect_server.env
    )
    (message,) = driver.finish(2).splitlines()
    assert "absent does not exist" in message
    run = newest_run(prefect_server)
    assert run["state_type"] == "FAILED"
    assert prefect_server.tasks_of(run, 1)["networks"]["run_count"] == 1


def test_a_long_list_of_files_is_recorded_in_part(prefect_server, start):
    code = """
from simnet_dist.flows.pipeline import call_as_flow

names = [f"{n:060}" for n in range(9000)]
call_as_flow("long", {"table": names, "read": {"types": dict.fromkeys(names, "ignore")}}, int)
"""
    start(PYTHON, "-c", code, env=prefect_server.env).finish()
    recorded = newest_run(prefect_server)["parameters"]["settings"]
    assert recorded["table"] == [*(f"{n:060}" for n in range(50)), "… 9,000 in all"]
    assert recorded["read"] == {"types": "…"}


def test_a_reboot_during_a_run_does_not_cancel_every_later_one(prefect_server):
    api = prefect_server
    nightly = yaml.safe_load((ROOT / "deploy/prefect.yaml").read_text())["deployments"][0]
    limit = nightly["concurrency_limit"]
    deployment = api.post(
        "deployments/",
        {
            "name": "rebooted",
            "flow_id": api.post("flows/", {"name": "rebooted"})["id"],
            "concurrency_limit": limit["limit"],
            "concurrency_options": {"collision_strategy": limit["collision_strategy"]},
        },
    )
    path = f"deployments/{deployment['id']}"

    def tick():
        run = api.post(f"{path}/create_flow_run", {})
        api.post(f"flow_runs/{run['id']}/set_state", {"state": {"type": "PENDING"}})
        return api.refresh(run)["state_type"]

    try:
        assert [tick(), tick()] == ["PENDING", "CANCELLED"]
        api.reboot()
        wait_for(lambda: tick() == "PENDING", "the dead run's slot", seconds=90)
    finally:
        api.request("DELETE", path)


def test_a_backlog_of_events_is_sent_in_silence(prefect_server, start):
    code = """
from simnet_dist.flows.pipeline import call_as_flow

def body():
    from prefect.events import emit_event
    for _ in range(200):
        emit_event("backlog", {"prefect.resource.id": "test"})

call_as_flow("backlog", {}, body)
"""
    assert start(PYTHON, "-c", code, env=prefect_server.env).finish() == ""


def test_an_api_that_is_down_is_named(start, table):
    url = f"http://127.0.0.1:{free_port()}/api"
    driver = start(*SIMNET, "run", table, "--out", "run", env={"PREFECT_API_URL": url})
    assert f"Cannot reach the Prefect API at {url}" in driver.finish(1)


@pytest.mark.parametrize(
    ("number", "word"), [(signal.SIGINT, "Interrupted"), (signal.SIGTERM, "Terminated")]
)
def test_a_temporary_server_records_a_signal_and_ends_with_the_command(
    start, table, settings, tmp_path, number, word
):
    arguments = ("run", table, "--config", settings, "--out", "run", "--prefect", "--workers", 2)
    driver = start(*SIMNET, *arguments, env={"PREFECT_HOME": str(tmp_path / "home")})
    driver.wait_for_text("Stage: clusters")
    family = driver.descendants()
    sockets = [socket for process in family for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
    os.killpg(driver.popen.pid, number)
    assert f"\nError: {word}." in driver.finish(128 + number)
    assert_stopped_cleanly(tmp_path / "run")
    wait_for(lambda: not any(map(is_alive, family)), "the server and workers to end", seconds=30)
    with closing(sqlite3.connect(tmp_path / "home" / "prefect.db")) as database:
        assert database.execute("select state_type from flow_run").fetchall() == [("CRASHED",)]
        tasks = dict(database.execute("select name, state_type from task_run"))
    assert tasks["ingest"] == tasks["matrix"] == "COMPLETED"
