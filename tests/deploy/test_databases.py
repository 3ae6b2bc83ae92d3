"""The scheduled flows on a table in a real PostgreSQL."""

import sys

import pandas as pd
import pytest

from tests.deploy.support import QUICK_SETTINGS
from tests.postgres import PASSWORD, execute

pytestmark = pytest.mark.deploy

TICKS = """
import sys
from simnet_dist.flows.scheduled import pipeline, scoring
from tests.postgres import execute

folder, url = sys.argv[1:]
def score():
    table, read = {"out_database": url, "out_table": "scores"}, {"sql": "select * from customers"}
    return scoring(f"{folder}/runs", url, f"{folder}/scores", read=read, return_state=True, **table)

states = [pipeline(f"{folder}/job.toml", return_state=True), score(), score()]
execute(url, "drop table scores")
states.append(score())
execute(url, "insert into customers values (0, 1, 'green', 'no')")
states += [pipeline(f"{folder}/job.toml", return_state=True), score()]
print("States:", *(state.name for state in states))
"""


def test_schedules_read_and_write_tables(postgres, prefect_server, start, tmp_path, pytestconfig):
    execute(
        postgres,
        """create table customers as select n as id, (n % 3 * 3 + sin(n))::numeric(5, 2) as size,
        (array['red', 'green', 'blue'])[1 + n % 3] as colour,
        case n % 3 when 0 then 'yes' else 'no' end as label from generate_series(1, 240) n""",
        f"create role nightly login password '{PASSWORD}' connection limit 0",
        "grant all on schema public to nightly",
        "grant all on customers to nightly",
    )
    url = postgres.replace("tester", "nightly")
    (tmp_path / "job.toml").write_text(
        f'table = "{url}#customers"\nout = "runs"\n{QUICK_SETTINGS}[compute]\ncluster = "threads"\n'
    )
    env = prefect_server.env | {"PYTHONPATH": str(pytestconfig.rootpath)}
    ticks = start(sys.executable, "-c", TICKS, tmp_path, url, env=env)
    ticks.wait_for_text("The snapshot stage failed; trying again")
    execute(postgres, "alter role nightly connection limit -1")
    assert ticks.popen.wait() == 0, ticks.output
    assert "States: Completed Completed Unchanged Completed Completed Completed" in ticks.output

    latest = tmp_path / "scores" / (tmp_path / "scores/latest").read_text().strip()
    scores = pd.read_parquet(latest / "predictions.parquet")
    assert len(scores) == 241
    stored = execute(postgres, "select * from scores order by 1")
    assert stored == list(scores.itertuples(index=False, name=None))
    assert len(list((tmp_path / "runs").glob("2*"))) == 1
    assert not list(tmp_path.rglob(".simnet-*"))
    assert PASSWORD not in ticks.output + str(prefect_server.find("logs"))
