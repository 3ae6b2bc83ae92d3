"""`simnet update` beside a fresh run on all rows."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from simnet_dist import load
from simnet_dist.compute import outputs
from simnet_dist.store import files
from tests.run.commands import QUICK, THREADS, digests, read_json, refusal, simnet
from tests.run.customers import as_json, customers, saved

RELEASED = Path(__file__).parents[1] / "data" / "format-1"


def strange(frame):
    """With all that the fitted rows lacked: new levels, blanks, extremes, and copies."""
    frame = frame.copy()
    frame.loc[::7, "city"] = "Pune"
    frame.loc[::9, "age"] = np.nan
    frame.loc[::11, "visits"] *= 5
    frame.iloc[-6:, 1:] = frame.iloc[-1, 1:]
    return frame


def assert_same(name, folder, fresh):
    if name == "matrix":
        found, wanted = (zarr.open(f / "matrix.zarr")["distance"][:] for f in (folder, fresh))
        assert found.tobytes() == wanted.tobytes()
    else:
        found, wanted = (pd.read_parquet(f / "neighbors.parquet") for f in (folder, fresh))
        pd.testing.assert_frame_equal(found, wanted, check_exact=True)
        found, wanted = (read_json(f / "work" / name / "metrics.json") for f in (folder, fresh))
        assert found | {"warnings": []} == wanted | {"warnings": []}


@pytest.mark.parametrize(
    ("command", "n_rows", "flags"),
    [
        ("matrix", 90, ["--type", "city=text"]),
        ("matrix", 4200, ["--dtype", "uint8", "--gaps", "expected"]),
        ("neighbors", 90, ["-k", "70", "--type", "city=text"]),
        ("neighbors", 8300, ["-k", "3", "--algorithm", "tree"]),
        ("neighbors", 8192, ["-k", "3", "--gaps", "expected", "--parts"]),
    ],
)
def test_results_equal_a_fresh_run_with_the_schema(command, n_rows, flags, tmp_path):
    old = customers(n_rows)
    parts = [old, strange(customers(60, n_rows)), old[:2].assign(customer=["X1", "X2"])]
    paths = [saved(part, tmp_path / f"{place}.csv") for place, part in enumerate(parts)]
    folder, fresh = tmp_path / "run", tmp_path / "fresh"
    simnet(command, paths[0], "--out", folder, *flags)
    assert [as_json("update", folder, path)["appended"] for path in paths] == [0, 60, 2]
    simnet(command, *paths, "--out", fresh, "--schema", folder / "schema.toml", *flags)
    assert_same(command, folder, fresh)
    assert digests(folder / "table.zarr").keys() == digests(fresh / "table.zarr").keys()
    simnet("status", folder, "--verify")


@pytest.mark.parametrize("most_new_cells", [0, 10**6])
def test_ties_and_short_rows_are_corrected_in_the_first_releases_file(
    most_new_cells, tmp_path, monkeypatch
):
    monkeypatch.setattr("simnet_dist.gower.neighbors.update._MOST_NEW_CELLS", most_new_cells)
    frame = customers(8400)[["customer", "age", "plan", "tenure"]].round()
    frame.loc[:8299, "tenure"] = np.nan
    frame.loc[[3, 4], ["age", "plan"]] = np.nan
    frame.loc[[3, 4], "tenure"] = 1, 9
    old, new = saved(frame[:8300], tmp_path / "old.csv"), saved(frame[8300:], tmp_path / "new.csv")
    folder, fresh, flags = tmp_path / "run", tmp_path / "fresh", ["-k", 3, "--gaps", "skip"]
    simnet("neighbors", old, "--out", folder, "--type", "tenure=numeric", *flags)
    assert read_json(folder / "metrics.json")["neighbors"]["short_rows"] == 2
    stored = pd.read_parquet(folder / "neighbors.parquet")
    stored.drop(columns="overlap").to_parquet(folder / "neighbors.parquet", row_group_size=1000)
    record = read_json(folder / "run.json")
    record["stages"]["neighbors"]["files"]["neighbors.parquet"] = digests(folder)[
        "neighbors.parquet"
    ]
    (folder / "run.json").write_text(json.dumps(record))
    simnet("update", folder, new)
    simnet("neighbors", old, new, "--out", fresh, "--schema", folder / "schema.toml", *flags)
    assert_same("neighbors", folder, fresh)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    root = tmp_path_factory.mktemp("update")
    (root / "quick.toml").write_text(QUICK + THREADS)
    flags = ["--target", "churn", "--outcomes", "spend", "--config", root / "quick.toml"]
    command = ["run", saved(customers(400), root / "old.csv"), *flags]
    simnet(*command, "--out", root / "run")
    return root / "run", command


@pytest.fixture
def run(fitted, tmp_path):
    return shutil.copytree(fitted[0], tmp_path / "run")


@pytest.fixture
def new(tmp_path):
    return saved(customers(50, 400).drop(columns=["churn", "spend"]), tmp_path / "new.csv")


def test_new_rows_are_assigned_embedded_and_scored_as_by_predict(fitted, run, new, tmp_path):
    assert as_json("update", run, new)["refit"] == []
    simnet("predict", run, new, "--out", tmp_path / "scored.parquet")
    expected = pd.read_parquet(tmp_path / "scored.parquet").assign(row=range(400, 450))
    for name in ("clusters", "embedding", "predictions"):
        found = pd.read_parquet(run / f"{name}.parquet")
        pd.testing.assert_frame_equal(found[-50:].reset_index(drop=True), expected[found.columns])
        if name != "predictions":
            assert found[:400].equals(pd.read_parquet(fitted[0] / f"{name}.parquet"))
    rows, metrics = pd.read_parquet(run / "clusters.parquet"), read_json(run / "metrics.json")
    by_cluster = rows.groupby("cluster")["distance"]
    assert pd.read_csv(run / "medoids.csv")["size"].tolist() == by_cluster.size().tolist()
    means = [card["mean_distance"] for card in metrics["clusters"]["clusters"]]
    assert means == pytest.approx(by_cluster.mean().tolist(), rel=1e-5)
    assert "50 more rows" in (run / "report.html").read_text()
    assert digests(run / "model") == digests(fitted[0] / "model")


def test_parts_that_hold_only_old_rows_are_not_written_again(tmp_path, monkeypatch):
    for module in ("compute.outputs", "method.stage"):
        monkeypatch.setattr(f"simnet_dist.{module}.PART_ROWS", outputs.BLOCK_ROWS)
    old, run = saved(customers(16_300), tmp_path / "old.csv"), tmp_path / "run"
    simnet("cluster", old, "-k", 3, "--method", "clara", "--parts", "--out", run)
    first = run / "clusters.parquet" / "part-000000.parquet"
    written = first.stat().st_mtime_ns
    simnet("update", run, saved(customers(200, 16_300), tmp_path / "new.csv"))
    assert first.stat().st_mtime_ns == written
    assert pd.read_parquet(first.parent)["row"].tolist() == list(range(16_500))
    simnet("status", run, "--verify")


def test_a_known_file_is_ignored_under_any_name(fitted, run, new):
    simnet("update", run, new)
    before = digests(run)
    again = as_json("update", run, shutil.copy(new, new.with_name("copy.csv")), fitted[1][1])
    assert (again["appended"], again["rows"]) == (0, 450)
    assert digests(run) == before


@pytest.mark.parametrize("name", ["quiet.csv", "quiet.parquet", "blank.csv"])
def test_a_file_without_rows_appends_nothing_and_hinders_no_later_one(name, run, new):
    none, quiet = pd.read_csv(new)[:0], new.with_name(name)
    writers = {"quiet.csv": partial(saved, none), "quiet.parquet": none.to_parquet}
    writers.get(name, Path.touch)(quiet)
    result = as_json("update", run, quiet)
    assert result["appended"] == 0
    assert f"{quiet} has no rows" in result["warnings"][0]
    assert as_json("update", run, quiet, new)["appended"] == 50


def test_a_file_that_has_grown_gives_only_its_new_rows(run, tmp_path):
    export, first = tmp_path / "export.csv", pd.concat([customers(400), customers(30, 400)])
    assert as_json("update", run, saved(first, export))["appended"] == 30
    second = pd.concat([first, customers(5, 430)])
    assert as_json("update", run, saved(second, export))["appended"] == 5
    changed = second.assign(age=second["age"].where(np.arange(435) != 3, 99))
    assert as_json("update", run, saved(changed, export))["changed"] == 1
    assert as_json("update", run, saved(changed[1:], export))["rows"] == 435
    assert as_json("update", run, saved(customers(40, 435), export))["rows"] == 475


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda frame: frame.drop(columns="age"), "'age'"),
        (lambda frame: frame.drop(columns="customer"), "'customer'"),
        (lambda frame: frame.assign(age="old"), "'old'"),
    ],
)
def test_bad_rows_change_nothing(change, words, run, tmp_path):
    def results():
        return {name: digest for name, digest in digests(run).items() if "update" not in name}

    before = results()
    assert words in refusal("update", run, saved(change(customers(9, 400)), tmp_path / "bad.csv"))
    assert results() == before


def test_it_says_when_a_refit_is_due_and_why(run, tmp_path):
    older = customers(150, 400).assign(tenure=lambda frame: frame["tenure"] + 4)
    reasons = as_json("update", run, saved(older, tmp_path / "older.csv"))["refit"]
    assert "The median of 'tenure'" in reasons[0]
    result = simnet("update", run, saved(customers(3000, 550), tmp_path / "many.csv"))
    assert "grown by 788%" in result.stderr
    assert "A refit is due" in (run / "report.html").read_text()


@pytest.mark.parametrize(("step", "fatal_call"), [("write_json", 2), ("move", 1), ("move", 9)])
def test_an_interrupted_update_is_all_or_nothing(step, fatal_call, fitted, run, new, monkeypatch):
    whole, before, calls = shutil.copytree(run, run.with_name("whole")), digests(run), []
    simnet("update", whole, new)

    real = getattr(files, step)

    def dying(*arguments):
        calls.append(1)
        if len(calls) >= fatal_call:
            raise KeyboardInterrupt
        real(*arguments)

    with monkeypatch.context() as patched:
        patched.setattr(files, step, dying)
        simnet("update", run, new, code=130)
    if step == "move":
        assert "simnet update again" in refusal(*fitted[1], "--out", run)
        assert "simnet update again" in refusal("drift", run, new)
    else:
        assert digests(run).items() >= before.items()
    assert as_json("update", run, new)["rows"] == 450
    found, wanted = digests(run), digests(whole)
    assert found.keys() == wanted.keys()
    records = ("run.json", "metrics.json", "report.html")  # of times, and of tiles computed
    assert all(name.endswith(records) for name in found if found[name] != wanted[name])


def test_the_first_command_keeps_appended_rows_unless_forced(fitted, run, new):
    def n_rows():
        return len(pd.read_parquet(run / "clusters.parquet"))

    simnet("update", run, new)
    simnet(*fitted[1], "--out", run, "--force")
    assert n_rows() == 450
    (run / "medoids.csv").unlink()
    assert "holds appended rows" in refusal(*fitted[1], "--out", run)
    assert n_rows() == 450
    simnet(*fitted[1], "--out", run, "--force")
    assert n_rows() == 400
    assert not (run / "predictions.parquet").exists()
    assert as_json("update", run, new)["appended"] == 50


def test_new_labels_of_a_set_are_refused_where_rows_are_compared(tmp_path):
    frame = customers(60).assign(tags=["a;b", "b", "c;a"] * 20)
    flags = ["--type", "tags=set", "--out", tmp_path / "run"]
    simnet("matrix", saved(frame, tmp_path / "old.csv"), *flags)
    simnet(
        "update",
        tmp_path / "run",
        saved(customers(2, 70).assign(tags="a;b"), tmp_path / "known.csv"),
    )
    new = saved(customers(3, 60).assign(tags="a;z"), tmp_path / "new.csv")
    assert "'tags' has new labels" in refusal("update", tmp_path / "run", new)


@pytest.mark.parametrize(("stored", "command"), [("run", "matrix"), ("neighbors", "neighbors")])
def test_a_folder_of_the_first_release_takes_rows(stored, command, tmp_path, client):
    folder, table = shutil.copytree(RELEASED / stored, tmp_path / "run"), RELEASED / "table.csv"
    rows = pd.read_csv(table, dtype=str, keep_default_na=False)
    new = saved(
        rows[5:25][::-1].assign(shop_id=[f"n{row}" for row in range(20)]), tmp_path / "new.csv"
    )
    on_cluster = ["--scheduler", client.scheduler.address]
    assert as_json("update", folder, table, new, *on_cluster)["appended"] == 20
    settings = read_json(folder / "run.json")["parameters"]
    flags = ["-k", settings["neighbors"]["k"], "--gaps", "skip"] if command == "neighbors" else []
    flags += ["--schema", folder / "schema.toml", "--out", tmp_path / "fresh"]
    simnet(command, table, new, *flags)
    assert_same(command, folder, tmp_path / "fresh")
    simnet("status", folder, "--verify")
    if stored == "run":
        expected = load(folder, part="clusters").predict(new)
        assert pd.read_parquet(folder / "clusters.parquet")["cluster"][-20:].tolist() == [*expected]
