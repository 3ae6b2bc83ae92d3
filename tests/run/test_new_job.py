"""A stage is one record: the pipeline needs to know nothing else of it."""

import sys
from types import SimpleNamespace

from simnet_dist.method.cost import Work
from simnet_dist.method.run_folder import FIRST, LAST
from simnet_dist.method.stage import Stage
from simnet_dist.run import report
from simnet_dist.run.commands import COMMANDS, Command
from simnet_dist.run.config import load_config
from simnet_dist.run.estimate import estimate_run
from simnet_dist.run.pipeline import run_pipeline
from simnet_dist.store import files


def count_rows(context):
    files.write_bytes(context.url("count.txt"), b"%d" % context.table.n_rows)
    return {"rows": context.table.n_rows}


def test_a_new_stage_is_estimated_run_kept_and_mended(tmp_path, monkeypatch):
    stage = Stage(count_rows, lambda *_: Work(disk_bytes=7), outputs=("count.txt",))
    monkeypatch.setitem(sys.modules, "simnet_dist.stages.count", SimpleNamespace(STAGE=stage))
    monkeypatch.setitem(COMMANDS, "count", Command("Count the rows.", ("count",)))
    monkeypatch.setattr(report, "STAGES", (FIRST, "count", LAST))
    (tmp_path / "table.csv").write_text("x,y\n1,a\n2,b\n4,a\n")
    config = load_config(None, {"table": str(tmp_path / "table.csv"), "out": str(tmp_path / "run")})

    assert estimate_run(config, "count")["stages"]["count"]["disk_bytes"] == 7
    assert run_pipeline(config, "count").metrics["count"]["rows"] == 3
    assert run_pipeline(config, "count").stages_run == []
    (tmp_path / "run" / "count.txt").write_text("damaged")
    assert run_pipeline(config, "count").stages_run == ["count", LAST]
    assert (tmp_path / "run" / "count.txt").read_text() == "3"
