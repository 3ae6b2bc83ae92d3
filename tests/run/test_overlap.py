"""Independent stages run at once on Dask, and in turn where that would cost memory."""

import _thread
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from simnet_dist.errors import ClusterError, InputError
from simnet_dist.method.cost import Work
from simnet_dist.method.run_folder import FIRST, LAST
from simnet_dist.method.stage import Stage
from simnet_dist.run import pipeline as overlap
from simnet_dist.run.commands import COMMANDS, Command
from simnet_dist.run.config import load_config
from simnet_dist.run.pipeline import run_pipeline
from simnet_dist.store import files
from tests.run.commands import read_json


@pytest.fixture
def config_with(client, tmp_path, monkeypatch):
    """Settings for the command "both", whose stages "left" and "right" are given."""

    def make(left, right, held_bytes=0):
        work = Work(held_bytes=held_bytes)
        for name, run in {"left": left, "right": right}.items():
            module = SimpleNamespace(STAGE=Stage(run, lambda *_: work))
            monkeypatch.setitem(sys.modules, f"simnet_dist.{name}.stage", module)
        names = ("left", "right")
        monkeypatch.setitem(COMMANDS, "both", Command("", names, together=names))
        (table := tmp_path / "table.csv").write_text("x,y\n1,a\n2,b\n4,a\n")
        compute = {"scheduler": client.scheduler.address, "memory": "1GiB"}
        out = str(tmp_path / "run")
        return load_config(None, {"table": str(table), "out": out, "compute": compute})

    return make


def states(tmp_path):
    return {n: s["state"] for n, s in read_json(tmp_path / "run/run.json")["stages"].items()}


def test_stages_overlap_and_keep_their_temporary_arrays(config_with, tmp_path):
    both_run = threading.Barrier(2, timeout=60)

    def left(context):
        both_run.wait()
        return {}

    def right(context):
        kept = context.executor.share(context.table.values.read(0, 3))
        both_run.wait()
        for thread in threading.enumerate():
            if thread.name == "left":
                thread.join()
        return {"rows": len(kept.read(0, 3))}

    config = config_with(left, right)
    outcome = run_pipeline(config, "both")
    assert outcome.stages_run == [FIRST, "left", "right", LAST]
    assert outcome.metrics["right"]["rows"] == 3
    assert not leftovers(tmp_path)


def test_stages_that_would_not_fit_together_run_in_turn(config_with):
    def thread(context):
        return {"thread": threading.get_ident()}

    metrics = run_pipeline(config_with(thread, thread, 400 * 2**20), "both").metrics
    assert metrics["left"]["thread"] == metrics["right"]["thread"] == threading.get_ident()


def test_a_failure_costs_the_other_stage_nothing(config_with, tmp_path):
    def refuse(context):
        raise InputError("No.")

    with pytest.raises(InputError, match="No"):
        run_pipeline(config_with(refuse, lambda _: {}), "both")
    assert states(tmp_path) == {FIRST: "done", "left": "refused", "right": "done"}


def test_a_retry_after_a_fault_of_the_cluster_connects_anew(config_with):
    executors = []

    def flaky(context):
        executors.append(context.executor)
        if len(executors) == 1:
            raise ClusterError("Lost.")
        return {"sum": sum(context.executor.map(abs, [-1, -2]))}

    def with_retry(name, work):
        try:
            work()
        except ClusterError:
            work()

    outcome = run_pipeline(config_with(flaky, lambda _: {}), "both", run_stage=with_retry)
    assert outcome.metrics["left"]["sum"] == 3
    assert executors[0] is not executors[1]


def leftovers(tmp_path):
    return [*tmp_path.glob("run/work/scratch/*"), *tmp_path.rglob("*.partial")]


def test_ctrl_c_lets_a_stage_finish_the_file_that_it_is_writing(config_with, tmp_path):
    def write(context):
        with files.writing(files.join(context.work_url, "notes")) as file:
            _thread.interrupt_main()
            while context.executor.client.status != "closed":
                time.sleep(0.05)
            time.sleep(0.5)
            file.write(b"whole")
        return {}

    with pytest.raises(KeyboardInterrupt):
        run_pipeline(config_with(write, lambda _: {}), "both")
    assert (tmp_path / "run/work/left/notes").read_bytes() == b"whole"
    assert not leftovers(tmp_path)


@pytest.mark.parametrize(
    "go_on", [lambda e: list(e.map(abs, [1])), lambda e: e.allocate((3, 2), "float32"), id]
)
def test_a_stage_that_outlives_ctrl_c_changes_nothing(config_with, tmp_path, monkeypatch, go_on):
    monkeypatch.setattr(overlap, "_STOP_SECONDS", 0)
    both_run, has_ended = threading.Barrier(2, timeout=60), threading.Event()
    threads = []

    def linger(context):
        threads.append(threading.current_thread())
        if both_run.wait() == 0:
            _thread.interrupt_main()
        has_ended.wait(60)
        go_on(context.executor)
        return {}

    with pytest.raises(KeyboardInterrupt):
        run_pipeline(config_with(linger, linger), "both")
    has_ended.set()
    for thread in threads:
        thread.join()
    assert states(tmp_path) == {FIRST: "done", "left": "failed", "right": "failed"}
    assert not leftovers(tmp_path)
