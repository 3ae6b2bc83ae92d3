"""The estimate follows the table's shape, and a run that cannot fit is refused at once."""

import json
import shutil
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest

from benchmarks.synthetic import write_shape
from simnet_dist import DANN, progress
from simnet_dist.compute.options import ComputeOptions
from simnet_dist.run import estimate
from simnet_dist.run.config import load_config
from simnet_dist.run.executors import open_executor
from simnet_dist.run.pipeline import check_run, run_pipeline
from simnet_dist.store.files import format_bytes
from simnet_dist.table.options import TableOptions
from tests.run.commands import refusal, simnet


@pytest.fixture(scope="module")
def long_table(tmp_path_factory):
    return write_shape(tmp_path_factory.mktemp("long") / "table.csv", 300_000, 2)


def dry_run(*arguments):
    return json.loads(simnet(*arguments, "--dry-run", "--json").stdout)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def leave_free(monkeypatch, n_bytes):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=n_bytes))


def warnings_of_checks(command, table, out, **settings):
    config = load_config(None, {"table": str(table), "out": str(out), **settings})
    events = []
    with progress.listening(events.append):
        check_run(config, command)
    return [event.text for event in events if getattr(event, "is_warning", False)]


def test_too_little_memory_is_refused_with_the_figure_of_the_dry_run(long_table, tmp_path):
    command = ["cluster", long_table, "-k", 1500, "--memory", "500MB", "--out", tmp_path / "run"]
    estimate, message = dry_run(*command), refusal(*command)
    assert estimate["refusal"] in " ".join(message.split())
    assert format_bytes(estimate["stages"]["clusters"]["memory_bytes"]) in message
    assert "--memory allows 500 MB" in message
    assert "fewer clusters" in message
    assert not (tmp_path / "run").exists()


def test_without_a_limit_the_machine_is_the_limit(long_table, tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=5e8))
    flags = ["-k", 100, "--method", "pam", "--out", tmp_path / "run"]
    message = refusal("cluster", long_table, *flags)
    assert "this machine has 500 MB" in message
    assert "--method auto" in message
    assert not (tmp_path / "run").exists()


def test_a_network_too_large_for_the_memory_is_refused(table, tmp_path):
    flags = ["--components", 5000, "--memory", "1GiB", "--out", tmp_path / "run"]
    assert "The dann stage needs about" in refusal("embed", table, *flags)


@pytest.mark.parametrize("command", ["run", "cluster", "neighbors", "train", "embed"])
def test_an_ordinary_table_passes_in_the_least_memory_and_in_silence(command, table, tmp_path):
    settings = {"target": "label", "compute": {"memory": "500MB"}}
    assert warnings_of_checks(command, table, tmp_path, **settings) == []


@pytest.mark.deploy
def test_a_wide_table_fits_a_gibibyte(tmp_path):
    wide = write_shape(tmp_path / "wide.csv", 500, 2000)
    flags = ["--target", "label", "--memory", "1GiB", "--out", tmp_path / "run"]
    estimate = dry_run("run", wide, *flags)
    assert estimate["refusal"] is None
    assert estimate["total"]["memory_bytes"] < 2**30


def test_neighbours_that_would_fill_the_disk_are_refused(table, tmp_path, monkeypatch):
    command = ["neighbors", table, "--out", tmp_path / "run"]
    leave_free(monkeypatch, 4e6)
    message = refusal(*command, "-k", 1000)
    assert "has room for 4 MB" in message
    assert "fewer neighbours with -k" in message
    assert not (tmp_path / "run").exists()
    simnet(*command, "-k", 5)


def test_finished_work_needs_no_room(run_arguments, folder, monkeypatch):
    leave_free(monkeypatch, 1000)
    assert "Keeping the finished dann" in simnet(*run_arguments, "--out", folder).stderr


@pytest.mark.parametrize("n_numeric", [0, 6])
def test_the_disk_for_neighbours_is_known_within_a_factor_of_two(n_numeric, tmp_path):
    table = write_shape(tmp_path / "table.csv", 1500, n_numeric, 6)
    command = ["neighbors", table, "-k", 800, "--out", tmp_path / "run"]
    said = dry_run(*command)["total"]["disk_bytes"]
    simnet(*command)
    assert 0.5 < said / size_of(tmp_path / "run") < 2


def test_a_long_run_says_so_before_it_starts(long_table, tmp_path):
    [text] = warnings_of_checks(
        "cluster", long_table, tmp_path, clusters={"k": 50, "method": "pam"}
    )
    assert "This run will take about" in text
    assert "--method auto" in text


def test_the_dry_run_counts_what_the_driver_does_for_each_row(table, tmp_path, monkeypatch):
    first_rows, _ = estimate.preview(table, TableOptions(), None)

    def driver_seconds(n_rows, *flags):
        monkeypatch.setattr(estimate, "preview", lambda *_: (first_rows, n_rows))
        cluster = ["--scheduler", "tcp://127.0.0.1:9", "--workers", 1000, *flags]
        total = dry_run("cluster", table, "-k", 100, "--out", tmp_path, *cluster)["total"]
        assert total["driver_seconds"] < total["seconds"]
        return total["driver_seconds"]

    in_parts = driver_seconds(10**9, "--parts")
    assert driver_seconds(10**7, "--parts") < in_parts < driver_seconds(10**9) / 2


def test_many_classes_make_a_run_long(tmp_path):
    table = write_shape(tmp_path / "table.csv", 200_000, 8, 0, 500)
    [text] = warnings_of_checks("train", table, tmp_path / "run", target="label")
    assert "its network stage the longest" in text
    assert "500 classes" in text


def test_classes_that_a_sorted_file_hides_are_announced_before_training(tmp_path):
    table = write_shape(tmp_path / "table.csv", 200_000, 8, 0, 500)
    pd.read_csv(table).sort_values("label").to_csv(table, index=False)
    config = load_config(
        None, {"table": str(table), "out": str(tmp_path / "run"), "target": "label"}
    )

    def stop_after_ingest(name, work):
        if name != "ingest":
            raise InterruptedError
        work()

    events = []
    with progress.listening(events.append), pytest.raises(InterruptedError):
        run_pipeline(config, "train", run_stage=stop_after_ingest)
    assert any("500 classes" in getattr(event, "text", "") for event in events)


def test_threads_share_the_memory_of_their_process(tmp_path):
    options = ComputeOptions(cluster="threads", workers=8, memory="2GiB")
    with open_executor(options, str(tmp_path), prefer_threads=True) as executor:
        assert executor.n_threads * executor.task_memory < 2**30


@pytest.mark.parametrize("kernel", ["dpca", "original"])
def test_a_dann_holds_no_array_of_columns_by_columns(kernel):
    X = np.random.default_rng(0).normal(size=(40, 1500))
    model = DANN(2, kernel=kernel, n_hidden=4, n_restarts=1, max_strips=1, n_jobs=1)
    model.fit(X[:, :3], np.arange(40) % 2)  # loads the libraries
    tracemalloc.start()
    try:
        model.fit(X, np.arange(40) % 2)
        assert tracemalloc.get_traced_memory()[1] < 8 * 1500**2
    finally:
        tracemalloc.stop()


def test_a_query_needs_no_column_but_the_inputs(tmp_path):
    (tmp_path / "table.csv").write_text("x,w\n1,1\n2,1\n4,2\n")
    (tmp_path / "query.csv").write_text("x\n3.5\n")
    flags = ["--row-weight", "w", "--query", tmp_path / "query.csv", "--out", tmp_path / "run"]
    simnet("neighbors", tmp_path / "table.csv", "-k", 1, *flags)
    assert pd.read_parquet(tmp_path / "run" / "neighbors.parquet")["neighbor"].tolist() == [2]
