"""Schedules go on from the folders that an earlier release left."""

import json
import shutil

import pandas as pd
import pytest

from tests.deploy.support import PYTHON
from tests.method.test_migrate import FORMAT_1, FORMAT_2, TABLE, copy_of, more_shops, results

pytestmark = pytest.mark.deploy

OLD_NAME = "20200101T000000Z-0123456789ab"
TICKS = """
import json, shutil
from pathlib import Path
from simnet_dist.flows.scheduled import pipeline, scoring
here = Path.cwd()
states = [pipeline(str(here / "run.toml"), return_state=True).name]
shutil.copytree("runs", "after-first")
shutil.copy("new.csv", "exports")
states += [pipeline(str(here / "run.toml"), return_state=True).name for _ in range(2)]
places = [str(here / name) for name in ("runs", "exports", "scores")]
states += [scoring(*places, "csv", keep=1, return_state=True).name for _ in range(2)]
Path("states.json").write_text(json.dumps(states))
"""


def test_ticks_keep_an_old_run_append_to_it_and_score_with_it(prefect_server, start, tmp_path):
    runs, scores, config = tmp_path / "runs", tmp_path / "scores", tmp_path / "run.toml"
    folder, _ = copy_of(FORMAT_1 / "run", tmp_path)
    for place in (runs, scores / OLD_NAME, tmp_path / "exports"):
        place.mkdir(parents=True)
    folder.rename(runs / OLD_NAME)
    shutil.copy(FORMAT_2 / "predictions.csv", scores / OLD_NAME)  # without a mark or rows.txt
    for place in (runs, scores):
        (place / "latest").write_text(OLD_NAME)
    shutil.copy(TABLE, tmp_path / "exports")
    more_shops(tmp_path / "new.csv")
    settings = config.read_text().replace("fitted.csv", "exports").replace(str(folder), str(runs))
    config.write_text(settings)

    start(PYTHON, "-c", TICKS, env=prefect_server.env).finish()
    states = json.loads((tmp_path / "states.json").read_text())
    assert states == ["Unchanged", "Completed", "Unchanged", "Completed", "Unchanged"]
    assert results(tmp_path / "after-first" / OLD_NAME).items() >= results(FORMAT_1 / "run").items()
    assert (runs / "latest").read_text() == OLD_NAME
    assert len(pd.read_parquet(runs / OLD_NAME / "clusters.parquet")) == 64
    latest = scores / (scores / "latest").read_text().strip()
    assert len(pd.read_csv(latest / "predictions.csv")) == 64
    assert (scores / OLD_NAME / "predictions.csv").exists()
