"""On a real Prefect server: no cell reaches it, and no truncated export replaces good results."""

import json
import sqlite3
from contextlib import closing

import pytest

from simnet_dist.run.summary import Summary, escaped
from tests.deploy.support import PYTHON, SIMNET, wait_for
from tests.run.commands import QUICK, THREADS, digests
from tests.run.customers import customers, saved

pytestmark = pytest.mark.deploy

# One process takes all ticks, which saves importing Prefect anew.
TICKS = """
import itertools, json, pathlib, time
from simnet_dist.flows import scheduled
for tick in itertools.count():
    while not (order := pathlib.Path(f"go-{tick}")).exists():
        time.sleep(0.1)
    name, parameters = json.loads(order.read_text())
    state = getattr(scheduled, name)(**parameters, return_state=True)
    pathlib.Path("ended").write_text(str(state.state_details.flow_run_id))
    pathlib.Path("ended").rename(f"done-{tick}")
"""
SETTINGS = 'table = "export.csv"\nout = "runs"\ntarget = "churn"\nkeep = 1\n'
PLANTED = "planted"


@pytest.fixture
def flows(prefect_server, start):
    return start(PYTHON, "-c", TICKS, env=prefect_server.env)


@pytest.fixture
def tick(prefect_server, flows, tmp_path):
    """Export `rows`, run a flow, and return its run."""

    def run(rows, name="pipeline", **parameters):
        saved(rows, tmp_path / "export.csv")
        number = len(list(tmp_path.glob("done-*")))
        (order := tmp_path / "order").write_text(json.dumps([name, parameters]))
        order.rename(tmp_path / f"go-{number}")
        done = tmp_path / f"done-{number}"
        wait_for(lambda: done.exists() or flows.popen.poll() is not None, "a tick")
        assert done.exists(), flows.output
        return prefect_server.refresh({"id": done.read_text()})

    return run


def latest(out):
    return out / (out / "latest").read_text().strip()


def planted(*arguments, **options):
    rows = customers(*arguments, **options)
    return rows.assign(**{n: PLANTED + rows[n] for n in ("customer", "plan", "city", "churn")})


def stored_by(server):
    with closing(sqlite3.connect(server.home / "prefect.db", timeout=60)) as database:
        return "\n".join(database.iterdump())


def test_no_cell_reaches_the_server(prefect_server, start, flows, tick, tmp_path):
    config = tmp_path / "nightly.toml"
    levels = f'[read]\nmissing_in = {{ city = ["{PLANTED}Rome"] }}\n'
    config.write_text(SETTINGS + QUICK.replace("k = 5", "k = 3") + THREADS + levels)
    rows = planted(400)
    rows.loc[:20, "city"] = f"{PLANTED}OSLO"  # a warning quotes both spellings
    fitted = tick(rows, config=str(config))
    artifacts = {a["key"]: a["data"] for a in prefect_server.of_run("artifacts", fitted)}
    for finding in Summary.read(str(tmp_path / "runs")).findings:
        assert PLANTED in finding or escaped(finding) in artifacts["simnet-run-summary"]

    drifted = rows.reindex(range(500)).fillna(planted(100, 400).set_axis(range(400, 500)))
    drifted.loc[400:, "plan"] = f"{PLANTED}basic"
    assert tick(drifted, config=str(config))["state_name"] == "Completed"
    config.write_text(config.read_text().replace("k = 3", "k = 2"))  # a named cluster vanishes
    assert tick(drifted, config=str(config))["state_name"] == "Completed"

    bad = drifted.astype({"age": object})
    bad.loc[7, "age"] = f"{PLANTED}-age"
    table, scores = str(tmp_path / "export.csv"), str(tmp_path / "scores")
    failed = tick(bad, "scoring", model=str(tmp_path / "runs"), table=table, out=scores)
    assert "row 7, column 'age'" in failed["state"]["message"]
    assert "column 'age'" in tick(bad, config=str(config))["state"]["message"]
    command = (*SIMNET, "run", "--config", config, "--out", "direct")
    assert f"{PLANTED}-age" in start(*command, env=prefect_server.env).finish(2)
    assert f"{PLANTED}OSLO" in (latest(tmp_path / "runs") / "metrics.json").read_text()
    for words in ("-age", "OSLO", "basic"):
        assert PLANTED + words in flows.output

    def has_recorded_all_failures():
        with closing(sqlite3.connect(prefect_server.home / "prefect.db", timeout=60)) as database:
            query = "select distinct event from events where resource like '%column ''age''%'"
            return len(database.execute(query).fetchall()) >= 2  # of tasks and of flows

    wait_for(has_recorded_all_failures, "the events", seconds=60)
    stored = stored_by(prefect_server)
    assert all(words in stored for words in ("A warning about column ''city''", "Vanished"))
    assert [line for line in stored.splitlines() if PLANTED in line.lower()] == []


def test_a_truncated_export_replaces_and_removes_nothing(tick, tmp_path):
    config, runs, scores = (tmp_path / name for name in ("nightly.toml", "runs", "scores"))
    config.write_text(SETTINGS + QUICK + THREADS)
    fit = {"config": str(config)}
    score = {"model": str(runs), "table": str(tmp_path / "export.csv"), "out": str(scores)}
    score |= {"name": "scoring", "keep": 1, "file_type": "csv"}
    rows = customers(400)
    assert [tick(rows, **flow)["state_name"] for flow in (fit, score)] == ["Completed"] * 2
    good = {folder: digests(folder) for folder in (latest(runs), latest(scores))}

    unlabelled = rows.assign(churn=rows.churn.where(rows.index < 100))
    for export, flow, told in [
        (rows[:100], fit, "from 400 rows to 100"),
        (rows[:100], score, "from 400 rows to 100"),
        (unlabelled, fit, "from 400 rows with a target to 100"),
        (rows[:0], fit, "Error"),
        (rows[:0], score, "Error"),
    ]:
        state = tick(export, **flow)["state"]
        assert state["type"] == "FAILED"
        assert told in state["message"]
        assert {folder: digests(folder) for folder in (latest(runs), latest(scores))} == good
    assert len(list(scores.glob("*/predictions.csv"))) == 1
    assert tick(rows, **fit)["state_name"] == "Unchanged"

    config.write_text(f"max_shrink = 1\n{config.read_text()}")
    assert tick(rows[:100], **fit)["state_name"] == "Completed"
    assert tick(rows[:100], **score, max_shrink=1)["state_name"] == "Completed"
    assert not any(folder.exists() for folder in good)


def test_names_never_pass_to_clusters_that_are_numbered_anew(tick, tmp_path):
    config, runs = tmp_path / "nightly.toml", tmp_path / "runs"
    named = QUICK.replace("k = 5", 'k = 3\nnames = { 0 = "loyal" }')
    config.write_text(f'refit = "always"\n{SETTINGS}{named}{THREADS}')
    assert tick(customers(200), config=str(config))["state_name"] == "Completed"
    first = latest(runs)
    (first / "model/model.json").unlink()
    assert "clusters.names" in tick(customers(210), config=str(config))["state"]["message"]
    assert latest(runs) == first
