"""A rerun keeps what is current, mends what is damaged and replaces only what it must."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import simnet_dist
from benchmarks.synthetic import write_table
from simnet_dist import progress
from simnet_dist.run.config import load_config
from simnet_dist.run.pipeline import run_pipeline
from tests.run.commands import assert_same_results, digests, read_json, refusal, simnet

DAMAGES = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "flipped": lambda path: path.write_bytes(flip(path.read_bytes())),
    "deleted": Path.unlink,
}


def flip(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.fixture
def config_for(run_arguments, table):
    def config_for(out, **overrides):
        given = {"table": str(table), "target": "label", "out": str(out)}
        return load_config(str(run_arguments[-1]), given | overrides)

    return config_for


def test_unchanged_input_does_no_work(folder, config_for):
    assert run_pipeline(config_for(folder)).stages_run == []


def test_a_killed_drivers_partial_files_are_removed_and_no_others(folder, config_for):
    ours = {"medoids.csv.de020f35.partial", "run.json.0a1b2c3d.partial"}
    theirs = {"notes.txt.de020f35.partial", "model.old.partial", "medoids.csv.partial"}
    for name in ours | theirs:
        (folder / name).touch()
    run_pipeline(config_for(folder))
    assert {path.name for path in folder.glob("*.partial")} == theirs


def test_force_redoes_only_what_changed_and_keeps_other_files(folder, config_for):
    (folder / "notes.txt").write_text("mine")
    outcome = run_pipeline(config_for(folder, **{"clusters.k": 3}), force=True)
    assert outcome.stages_run == ["metric", "matrix", "clusters", "report"]
    assert len(simnet_dist.load(folder, part="clusters").medoid_indices_) == 3
    assert (folder / "notes.txt").read_text() == "mine"


def test_new_input_leaves_no_result_of_the_old(folder, tmp_path):
    other = write_table(tmp_path / "other.csv", 300, seed=2)
    simnet("cluster", other, "-k", 2, "--out", folder, "--force")
    assert set(read_json(folder / "metrics.json")) == {"ingest", "metric", "clusters"}
    assert not (folder / "matrix.zarr").exists()
    assert isinstance(simnet_dist.load(folder), simnet_dist.KMedoids)


@pytest.mark.parametrize(
    ("path", "damage"),
    [
        *(("matrix.zarr/distance/c/0/0", damage) for damage in DAMAGES),
        *(("table.zarr/values/c/0/0", damage) for damage in DAMAGES),
        ("matrix.zarr/distance/zarr.json", "truncated"),
        ("clusters.parquet", "flipped"),
        ("model/model.json", "deleted"),
    ],
)
def test_damage_is_found_and_mended(folder, finished, run_arguments, path, damage):
    DAMAGES[damage](folder / path)
    status = simnet("status", folder, "--verify", "--json", code=1)
    assert json.loads(status.stdout)["damaged"] == [path]
    simnet(*run_arguments, "--out", folder)
    simnet("status", folder, "--verify")
    assert_same_results(folder, finished)


def test_a_damaged_matrix_is_never_clustered(folder, finished, table):
    DAMAGES["flipped"](folder / "matrix.zarr/distance/c/0/0")
    (folder / "medoids.csv").unlink()
    simnet("cluster", table, "--target", "label", "-k", 5, "--out", folder)
    assert_same_results(folder, finished)


def test_a_failed_rerun_leaves_the_last_good_model(folder, config_for, table, tmp_path):
    def fail_late(name, work):
        if name == "dann":
            raise OSError("the store is gone")
        work()

    before = digests(folder / "model")
    other = str(write_table(tmp_path / "other.csv", 900, seed=2))
    with pytest.raises(OSError, match="gone"):
        run_pipeline(config_for(folder, table=other), force=True, run_stage=fail_late)
    assert digests(folder / "model") == before
    assert not (folder / "metrics.json").exists()
    simnet("predict", folder, table, "--out", tmp_path / "out.csv")
    assert "failed" in simnet("status", folder).stdout


def test_input_that_changes_during_a_run(config_for, table, finished, tmp_path):
    def append_a_row(event):
        if event == progress.Notice("Stage: ingest"):
            moving.write_text(table.read_text() + table.read_text().splitlines()[1] + "\n")

    moving = Path(shutil.copy(table, tmp_path))
    config = config_for(tmp_path / "run", table=str(moving))
    with progress.listening(append_a_row), pytest.raises(simnet_dist.InputError, match="changed"):
        run_pipeline(config)
    shutil.copy(table, moving)
    run_pipeline(config)
    assert_same_results(tmp_path / "run", finished)


def test_an_edited_schema_is_applied_or_refused_but_never_lost(folder, table):
    schema = folder / "schema.toml"
    edited = schema.read_text().replace('type = "numeric"', 'type = "ignore"', 1)
    schema.write_text(edited)
    command = ["cluster", table, "--target", "label", "-k", 5, "--out", folder]
    assert "has been edited" in refusal(*command, "--force")
    simnet(*command, "--schema", schema, "--force")
    simnet(*command, "--schema", schema)
    assert schema.read_text() == edited
    assert "x0" not in pd.read_csv(folder / "medoids.csv")
