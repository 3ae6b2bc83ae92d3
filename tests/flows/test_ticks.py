"""What a tick decides, without a Prefect server."""

import numpy as np
import pandas as pd
import pytest

from simnet_dist.flows import tasks
from simnet_dist.flows.scheduled import Tick
from simnet_dist.flows.withholding import ScheduleError
from simnet_dist.method.run_folder import latest_run
from simnet_dist.run.config import load_config
from tests.run.commands import QUICK, THREADS
from tests.run.customers import customers, saved

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")


@pytest.fixture
def told(monkeypatch):
    summaries = {}
    monkeypatch.setattr(tasks, "run_stage", lambda _, work: work())
    monkeypatch.setattr(tasks, "publish_summary", summaries.__setitem__)
    return summaries


@pytest.fixture
def tick(tmp_path, told):
    (path := tmp_path / "nightly.toml").write_text(f'table = "t.csv"\nout = "runs"{QUICK}{THREADS}')

    def tick(rows, command="train", **settings):
        saved(rows, tmp_path / "t.csv")
        Tick(load_config(str(path), settings), command).run()
        return told["tick"]

    return tick


def in_use(tmp_path):
    return latest_run(str(tmp_path / "runs"))


def table(n_rows):
    rows = customers(900)[:n_rows].drop(columns="churn")
    return rows.assign(rich=np.where(rows["spend"] > 175, "yes", "no"))


def test_latest_moves_only_to_a_refit_that_scores_about_as_well(tick, tmp_path):
    rows, target = table(900).drop(columns=["customer", "rich"]), "spend"
    tick(rows[:400], target=target)
    summary = tick(rows[:600], target=target)
    assert all(words in summary for words in ("# Refitted", "recent rows that neither learned"))
    good = in_use(tmp_path)

    broken = rows.copy()  # a join has given the earlier rows other rows' targets
    broken.loc[:599, target] = rows[target][:600].to_numpy()[::-1]
    for n_rows in (850, 900):
        with pytest.raises(ScheduleError, match=r"recent rows .* So `latest` stays"):
            tick(broken[:n_rows], target=target)
    assert (in_use(tmp_path), len(list((tmp_path / "runs").glob("2*")))) == (good, 3)
    assert "# Refitted" in tick(broken, target=target, max_worsening=1)
    assert in_use(tmp_path) != good


@pytest.mark.deploy
def test_worse_settings_are_refused_and_take_no_place_among_the_kept_runs(tick, told, tmp_path):
    tick(table(800), target="rich")
    first = in_use(tmp_path)
    with pytest.raises(ScheduleError, match=r"On \d+ rows that neither learned from"):
        tick(table(800), target="rich", **{"read.ignore": ["age", "visits", "plan", "spend"]})
    assert told["tick"].startswith("# Refit refused")
    tick(table(900), target="rich", keep=2)
    assert set(map(str, (tmp_path / "runs").glob("2*"))) == {first, in_use(tmp_path)}


@pytest.mark.deploy
def test_by_time_the_refit_is_not_scored_on_rows_that_it_learned(tick):
    rows = table(900).assign(day=pd.date_range("2020-01-01", periods=900))
    settings = {"target": "rich", "read.time": "day"}
    tick(rows[:500], **settings)
    assert "On 100 recent rows" in tick(rows[:600], **settings)
    rows.loc[:749, "rich"] = rows["rich"][:750].to_numpy()[::-1]
    with pytest.raises(ScheduleError, match="`latest` stays"):
        tick(rows, **settings)


@pytest.mark.deploy
def test_a_table_that_the_old_model_cannot_read_is_refitted(tick):
    tick(table(300), target="rich")
    assert "was not compared" in tick(table(300).drop(columns="age"), target="rich")


@pytest.mark.deploy
def test_a_tick_changes_and_removes_rows_by_id(tick, tmp_path):
    rows, settings = customers(300), {"command": "run", "clusters.k": 3}
    tick(rows, seed=1, **settings)
    tick(rows, **settings)
    first = in_use(tmp_path)
    rows.loc[5, "tenure"] = 1.25
    summary = tick(pd.concat([rows[2:], customers(3, 300)]), **settings)
    assert all(
        words in summary for words in ("Added 3 rows, changed 1 and removed 2", "1 older run")
    )
    ids = pd.read_parquet(f"{first}/clusters.parquet")["customer"]
    assert (in_use(tmp_path), len(ids), "C0000000" in set(ids)) == (first, 301, False)
    with pytest.raises(ScheduleError, match="shrunk from 301 rows to 150"):
        tick(rows[150:], **settings)
    assert "removed 148" in tick(rows[147:], max_shrink=1, **settings)
