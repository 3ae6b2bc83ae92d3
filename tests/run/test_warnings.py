"""A warning stands beside its result, and a long value is never shown whole."""

import html
import json
import re
import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.synthetic import write_table
from simnet_dist import progress
from simnet_dist.cluster import stage as clusters
from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.errors import InputError
from simnet_dist.run import predict
from simnet_dist.run.page import render_report
from simnet_dist.run.summary import Summary
from simnet_dist.table.overlap import refuse_overlap
from tests.run.commands import QUICK, THREADS, read_json, refusal, simnet
from tests.table.support import read, read_new

FIRST_FORMAT = Path(__file__).parents[1] / "data" / "format-1" / "run"
ITS_TABLE = FIRST_FORMAT.with_name("table.csv")


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "table.csv", 200)


@pytest.fixture
def flags(tmp_path):
    (tmp_path / "quick.toml").write_text(QUICK + THREADS)
    return ["--config", tmp_path / "quick.toml", "--out", tmp_path / "run"]


def section(run, name):
    page = (run / "report.html").read_text()
    return html.unescape(re.search(f'<section id="{name}">.*?</section>', page, re.DOTALL)[0])


def test_the_training_table_is_refused_as_the_test_table(table, flags, tmp_path):
    message = refusal("run", table, "--target", "label", "--test", table, *flags)
    assert "is the training table" in message
    assert not (tmp_path / "run" / "metrics.json").exists()


@pytest.mark.parametrize(
    ("n_values", "shared", "fresh", "words"),
    [
        (1000, 600, 0, "is the training"),
        (1000, 150, 150, "50%"),
        (1000, 0, 300, None),
        (2, 600, 0, "is the training"),
        (2, 0, 600, None),
    ],
)
def test_overlap_is_found_in_any_order_but_chance_repeats_are_none(n_values, shared, fresh, words):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, n_values, (1200, 4)) / 10)
    training = read(frame[:600])
    test = read_new(frame[600 - shared : 600 + fresh][::-1], training)
    with pytest.raises(InputError, match=words) if words else nullcontext():
        refuse_overlap(training, test, ThreadExecutor(1))


def test_warnings_of_checks_and_tasks_stay_with_a_kept_stage(table, flags, tmp_path, monkeypatch):
    cluster = clusters.cluster

    def doubtful(context):
        list(context.executor.map(progress.warn, ["From a <task>."] * 2))
        return cluster(context)

    with monkeypatch.context() as patch:
        stage = replace(
            clusters.STAGE, run=doubtful, check=lambda *_: progress.warn("From a check.")
        )
        patch.setattr(clusters, "STAGE", stage)
        simnet("cluster", table, *flags)
    assert "From a check." in simnet("cluster", table, *flags).stderr
    simnet("neighbors", table, *flags)
    metrics = read_json(tmp_path / "run" / "metrics.json")
    assert metrics["clusters"]["warnings"] == ["From a check.", "From a <task>."]
    assert metrics["neighbors"]["warnings"] == []
    assert "From a <task>." in section(tmp_path / "run", "clusters")
    assert "<task>" not in (tmp_path / "run" / "report.html").read_text()


def test_a_warning_on_a_worker_reaches_the_caller(client, tmp_path):
    told = []
    with DaskExecutor(client, str(tmp_path)) as executor, progress.listening(told.append):
        list(executor.map(progress.warn, ["One.", "Two."]))
    assert told == [progress.Notice(text, is_warning=True) for text in ("One.", "Two.")]


def test_rows_in_another_unit_are_warned_of_by_every_command(table, flags, tmp_path):
    run, cents, frame = tmp_path / "run", tmp_path / "cents.csv", pd.read_csv(table)
    frame.assign(x0=frame["x0"] * 100).to_csv(cents, index=False)
    simnet("train", table, "--target", "label", "--test", cents, *flags)
    simnet("neighbors", table, "--target", "label", "--query", cents, *flags)
    for name in ("network", "neighbors"):
        assert "'x0' lies outside its fitted range" in section(run, name)
    arguments = ["--out", tmp_path / "out.csv", "--json"]
    [warning] = json.loads(simnet("predict", run, cents, *arguments).stdout)["warnings"]
    assert "'x0' lies outside its fitted range" in warning
    assert json.loads(simnet("predict", run, table, *arguments).stdout)["warnings"] == []


def test_a_run_that_stored_no_warnings_renders(tmp_path):
    run = shutil.copytree(FIRST_FORMAT, tmp_path / "run")
    assert "unseen row" in render_report(Summary.read(str(run)))
    record = read_json(run / "run.json")
    stages = record["stages"]
    stages["split"]["parameters"] = {"test": stages["ingest"]["parameters"]["table"]}
    (run / "run.json").write_text(json.dumps(record))
    assert "unseen row" not in render_report(Summary.read(str(run)))


def test_long_values_are_shortened_for_display_and_whole_in_data(flags, tmp_path):
    long, run, table = "w" * 5000, tmp_path / "run", tmp_path / "long.csv"
    kinds = np.resize([f"a{long}", f"b{long}"], 60)
    columns = [[f"{row}{long}" for row in range(60)], kinds, np.arange(60) % 7, kinds]
    names = [f"id{long}", long, long, "label"]
    pd.DataFrame(zip(*columns, strict=True), columns=names).to_csv(table, index=False)
    shared = [table, "--target", "label", "--id", names[0]]
    shown = [
        simnet("inspect", *shared).output,
        simnet("inspect", table, "--type", long, code=2).output,
        simnet("cluster", *shared, *flags).output,
        simnet("train", *shared, *flags).output,
        simnet("predict", run, table, "--out", tmp_path / "out.csv").output,
        (run / "report.html").read_text(),
    ]
    assert [place for place, text in enumerate(shown) if "w" * 101 in text] == []
    assert "elsewhere" in section(run, "clusters")
    predictions = pd.read_csv(tmp_path / "out.csv")
    assert predictions[names[0]].tolist() == columns[0]
    assert set(predictions["prediction"]) == set(kinds)


def test_predict_spares_its_input_under_any_name(tmp_path):
    table = shutil.copy(ITS_TABLE, tmp_path / "new.csv")
    (tmp_path / "link.csv").symlink_to(table)
    for source in (tmp_path / "n*.csv", tmp_path / "link.csv"):
        assert "is the input" in refusal("predict", FIRST_FORMAT, source, "--out", table, "--force")


@pytest.mark.parametrize("fault", [OSError, KeyboardInterrupt])
def test_a_failed_prediction_leaves_nothing(tmp_path, monkeypatch, fault):
    def fail(*_):
        raise fault

    monkeypatch.setattr(predict, "_predict_block", fail)
    with pytest.raises(fault), progress.listening(lambda _: None):
        predict.predict_table(str(FIRST_FORMAT), str(ITS_TABLE), str(tmp_path / "out.csv"))
    assert list(tmp_path.iterdir()) == []
