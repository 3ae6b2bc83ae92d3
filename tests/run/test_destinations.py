"""No command writes over a file that is not its own, or into its input."""

import os
import shutil
import signal
import subprocess
import sys

import pandas as pd
import pyarrow.parquet as pq
import pytest

from simnet_dist.run.destination import work_folder_beside
from tests.run.commands import digests, refusal, simnet
from tests.run.customers import customers, saved

KILLED_WHILE_WRITING = """
import os, signal
from simnet_dist.cli import main
from simnet_dist.run import predict
predict._predict_block = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return saved(customers(60), tmp_path_factory.mktemp("lake") / "day.csv")


@pytest.fixture(scope="module")
def fitted(source, tmp_path_factory):
    simnet("cluster", source, "-k", 3, "--out", out := tmp_path_factory.mktemp("fitted") / "run")
    return out


@pytest.mark.parametrize("name", ["seats.parquet", "seats.csv", "seats.jsonl"])
def test_a_first_column_named_row_does_not_make_a_file_ours(name, fitted, source, tmp_path):
    out, seats = tmp_path / name, pd.DataFrame({"row": [1, 2]})
    if name.endswith(".parquet"):
        seats.to_parquet(out)
    else:
        out.write_text('"row"\n1\n' if name.endswith(".csv") else '{"row": 1}\n')
    before = digests(tmp_path)
    assert "--force" in refusal("predict", fitted, source, "--out", out)
    assert digests(tmp_path) == before
    simnet("predict", fitted, source, "--out", out, "--force")
    simnet("predict", fitted, source, "--out", out)


@pytest.mark.parametrize("has_attributes", [True, False])
def test_an_edited_prediction_is_the_users(has_attributes, fitted, source, tmp_path, monkeypatch):
    if not has_attributes:
        monkeypatch.delattr(os, "setxattr", raising=False)
    text, parquet = tmp_path / "p.csv", tmp_path / "p.parquet"
    for out in (text, text, parquet):
        simnet("predict", fitted, source, "--out", out)
    text.write_text(text.read_text() + "checked\n")
    pq.write_table(pq.read_table(parquet).append_column("note", [["seen"] * 60]), parquet)
    for out in (text, parquet):
        assert "--force" in refusal("predict", fitted, source, "--out", out)


def test_others_parts_need_force(fitted, source, tmp_path):
    (out := tmp_path / "p.parquet").mkdir()
    pd.DataFrame({"row": [1]}).to_parquet(out / "part-000000.parquet")
    assert "--force" in refusal("predict", fitted, source, "--out", out, "--parts")


def test_a_runs_files_are_never_replaced(fitted, source, tmp_path):
    run = shutil.copytree(fitted, tmp_path / "run")
    (tmp_path / "link").symlink_to(run)
    before = digests(run)
    for *command, out in (
        ("predict", run, source, run / "clusters.parquet"),
        ("predict", run, source, tmp_path / "link" / "run.json"),
        ("inspect", source, run / "schema.toml"),
        ("cluster", source, run / "model"),
    ):
        assert "belongs to the run" in refusal(*command, "--out", out, "--force")
    assert digests(run) == before


def test_nothing_is_written_into_an_input_folder(fitted, source, tmp_path):
    lake = shutil.copytree(source.parent, tmp_path / "lake")
    (tmp_path / "link").symlink_to(lake)
    for command in (
        ("cluster", lake, "--out", lake),
        ("cluster", lake, "--out", tmp_path / "link" / "run"),
        ("cluster", lake / "*.csv", "--out", lake),
        ("neighbors", source, "--query", lake, "--out", lake / "run"),
        ("predict", fitted, lake, "--out", lake / "p.csv", "--force"),
        ("predict", fitted, lake / "*.csv", "--out", lake / "p.csv"),
        ("drift", fitted, lake, "--out", lake / "drift.html"),
        ("inspect", lake, "--out", lake / "schema.toml"),
    ):
        assert "the input" in refusal(*command)
    assert os.listdir(lake) == ["day.csv"]
    simnet("predict", fitted, lake / "day*.csv", "--out", lake / "p.csv")
    assert "the input" in refusal("update", shutil.copytree(fitted, lake / "run"), lake)


def test_a_study_leaves_others_results_alone(tmp_path):
    (tmp_path / "results.md").write_text("mine")
    assert "results.md" in refusal("reproduce", "dann", "--data", tmp_path, "--out", tmp_path)
    assert os.listdir(tmp_path) == ["results.md"]


def test_the_next_prediction_removes_what_a_killed_one_left(fitted, source, tmp_path):
    command = [sys.executable, "-c", KILLED_WHILE_WRITING, "predict", fitted, source]
    assert subprocess.run([*command, "--out", tmp_path / "mon.csv"]).returncode == -signal.SIGKILL
    assert len(os.listdir(tmp_path)) == 2
    (tmp_path / "mine.csv.0123abcd.partial").touch()
    with work_folder_beside(str(tmp_path / "other.csv")) as in_use:
        simnet("predict", fitted, source, "--out", tmp_path / "tue.parquet")
        assert os.path.isdir(in_use)
    assert sorted(os.listdir(tmp_path)) == ["mine.csv.0123abcd.partial", "tue.parquet"]
