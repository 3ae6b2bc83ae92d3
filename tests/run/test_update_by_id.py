"""`simnet update` replaces and removes rows by id."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from simnet_dist import load
from simnet_dist.store import files
from tests.run.commands import QUICK, THREADS, digests, read_json, refusal, simnet
from tests.run.customers import as_json, customers, saved
from tests.run.test_update import assert_same, strange

DATA = Path(__file__).parents[1] / "data"
OLD = customers(400)
OLD.loc[7, "city"] = "Zzyzx"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    root = tmp_path_factory.mktemp("by-id")
    (root / "quick.toml").write_text(QUICK + THREADS)
    flags = ["--target", "churn", "--outcomes", "spend", "--config", root / "quick.toml"]
    simnet("run", saved(OLD, root / "old.csv"), *flags, "--out", root / "run")
    return root / "run"


@pytest.fixture
def run(fitted, tmp_path):
    return shutil.copytree(fitted, tmp_path / "run")


def counts(*arguments):
    result = as_json("update", *arguments)
    return [result[key] for key in ("appended", "changed", "removed", "rows")]


def predicted(run, frame, tmp_path):
    simnet("predict", run, saved(frame, tmp_path / "now.csv"), "--out", tmp_path / "now.parquet")
    return pd.read_parquet(tmp_path / "now.parquet")


def assert_follows(run, frame, tmp_path):
    """Compare the outputs with what the run's models give on the current rows."""
    expected = predicted(run, frame, tmp_path)
    for name in ("clusters", "embedding", "predictions"):
        found = pd.read_parquet(run / f"{name}.parquet")
        wanted = expected.iloc[found["row"]] if name == "predictions" else expected
        pd.testing.assert_frame_equal(
            found, wanted[found.columns].reset_index(drop=True), atol=1e-4
        )
    sizes = expected.groupby("cluster").size()
    assert pd.read_csv(run / "medoids.csv")["size"].tolist() == sizes.tolist()
    simnet("status", run, "--verify")


def text_of(folder):
    """All that a folder's files hold, with Parquet and zarr unpacked."""
    parts = []
    for path in filter(Path.is_file, folder.rglob("*")):
        if path.suffix == ".parquet":
            parts.append(str(pd.read_parquet(path).to_numpy().tolist()))
        elif path.name == "zarr.json" and read_json(path)["node_type"] == "array":
            parts.append(str(zarr.open(path.parent)[:].tolist()) * ("matrix" not in str(path)))
        else:
            parts.append(path.read_text(errors="ignore"))
    return "\n".join(parts)


def test_changed_rows_are_replaced_in_place_under_the_same_model(fitted, run, tmp_path):
    now = pd.concat([OLD, customers(5, 400)], ignore_index=True)
    changed = sorted({3, 250, int(pd.read_csv(run / "medoids.csv")["row"][0])})
    now.loc[changed, ["age", "city"]] = 77, "Pune"
    given = now.loc[[404, *changed, 9, 400, 401, 402, 403]].drop(columns=["churn", "spend"])
    assert counts(run, saved(given, tmp_path / "new.csv")) == [5, 3, 0, 405]
    now = pd.concat([now.loc[[*range(400), 404, 400, 401, 402, 403]], customers(2, 405)])
    assert counts(run, saved(now[-2:], tmp_path / "more.csv")) == [2, 0, 0, 407]
    assert_follows(run, now, tmp_path)
    listed = pd.read_parquet(run / "predictions.parquet")["row"].tolist()
    assert listed == [*changed, *range(400, 407)]
    assert digests(run / "model") == digests(fitted / "model")
    targets = [zarr.open(folder / "table.zarr/target")[:400] for folder in (run, fitted)]
    np.testing.assert_array_equal(*targets)
    assert "7 more rows came, 3 changed and 0 left" in (run / "report.html").read_text()


def test_a_deleted_row_leaves_no_trace_and_its_roles_pass_on(fitted, run, tmp_path):
    medoids, network = pd.read_csv(run / "medoids.csv"), read_json(run / "metrics.json")["network"]
    worked = network["worked_rows"][0]
    rows = [7, medoids["row"][1], worked["row"], *load(run).prototypes_.index[:3]]
    gone = OLD.loc[sorted(set(rows))]
    secrets = [*gone["customer"], "Zzyzx"]
    assert all(secret in text_of(run) for secret in ["Zzyzx", *gone["customer"][:1]])
    listing = saved(gone[["customer"]], tmp_path / "gone.csv")
    assert counts(run, "--delete", listing) == [0, 0, len(gone), 400 - len(gone)]
    text, now = text_of(run), OLD.drop(gone.index).reset_index(drop=True)
    assert [secret for secret in secrets if secret in text] == []
    assert worked["columns"] not in [
        row["columns"] for row in read_json(run / "metrics.json")["network"]["worked_rows"]
    ]
    assert_follows(run, now, tmp_path)
    after = pd.read_csv(run / "medoids.csv")
    assert after["cluster"].equals(medoids["cluster"])
    assert after["customer"].tolist() == now["customer"][after["row"]].tolist()
    distances = zarr.open(fitted / "matrix.zarr")["distance"][:]
    kept = np.delete(np.arange(400), gone.index)
    assert after["row"][1] == distances[medoids["row"][1], kept].argmin()
    found = zarr.open(run / "matrix.zarr")["distance"][:]
    np.testing.assert_array_equal(found, distances[np.ix_(kept, kept)])
    prototypes = load(run).prototypes_
    np.testing.assert_allclose(prototypes["age"].astype(float), now["age"][prototypes.index])
    before, later = (predicted(f, now, tmp_path).filter(like="probab") for f in (fitted, run))
    assert (before - later).abs().mean().max() < 0.02
    assert counts(run, "--delete", listing)[2] == 0
    assert counts(run, fitted.parent / "old.csv", "--full")[0] == 0  # a file that it has read


@pytest.mark.parametrize("scale", ["range", "log", "rank"])
def test_a_deleted_rows_numbers_leave_the_scales_and_other_distances_stay(scale, tmp_path):
    frame, numbers = customers(120).drop(columns="churn"), [987.654321, 5.4321987, -3.7654321]
    frame.loc[11, ["spend", "tenure", "visits"]] = numbers
    (config := tmp_path / "quick.toml").write_text(QUICK + THREADS)
    flags = ["--target", "age", "--scale", scale, "--config", config]
    simnet("run", saved(frame, tmp_path / "old.csv"), *flags, "--out", run := tmp_path / "run")
    now, starts = frame.drop(11), [repr(number)[:7] for number in numbers]

    def distances():
        return load(run, part="clusters").metric_.fit(now).transform(now)

    before, text = distances(), text_of(run)
    assert all(start in text for start in starts)
    simnet("update", run, "--delete", saved(frame.loc[[11], ["customer"]], tmp_path / "gone.csv"))
    text = text_of(run)
    assert [start for start in starts if start in text] == []
    np.testing.assert_allclose(distances(), before, atol=1e-6)
    assert_follows(run, now, tmp_path)


@pytest.mark.deploy
def test_a_full_export_on_a_cluster_equals_a_fresh_run(tmp_path, client):
    old, folder, fresh = customers(8300), tmp_path / "run", tmp_path / "fresh"
    now = pd.concat([old.drop(range(5, 8300, 50)), strange(customers(20, 8300))])
    now.iloc[::100, now.columns.get_loc("visits")] += 1
    flags = ["-k", 2, "--parts"]
    simnet("neighbors", saved(old, tmp_path / "table.csv"), "--out", folder, *flags)
    export, address = saved(now, tmp_path / "table.csv"), client.scheduler.address
    assert counts(folder, export, "--full", "--scheduler", address) == [20, 82, 166, 8154]
    simnet("neighbors", export, "--out", fresh, "--schema", folder / "schema.toml", *flags)
    assert_same("neighbors", folder, fresh)
    assert not (folder / "table.zarr/ids/c/1").exists()
    simnet("status", folder, "--verify")


@pytest.mark.parametrize(
    ("frame", "flag", "words"),
    [
        (OLD[:200], "--full", "remove 200 of the run's 400 rows"),
        (OLD[:200], "--delete", "--max-shrink"),
        (OLD[:9].drop(columns="customer"), "--delete", "needs the id column 'customer'"),
        (pd.concat([OLD[:9], OLD[:1].assign(age=1)]), "--quiet", "Give one row for each"),
    ],
)
def test_a_doubtful_table_changes_nothing(frame, flag, words, fitted, run, tmp_path):
    assert words in refusal("update", run, flag, saved(frame, tmp_path / "table.csv"))
    assert digests(run) == digests(fitted)


@pytest.mark.deploy
@pytest.mark.parametrize(("step", "fatal"), [("write_json", "network"), ("remove", "report.html")])
def test_an_interrupted_removal_is_all_or_nothing(step, fatal, fitted, run, tmp_path, monkeypatch):
    export, real = saved(OLD[:200], tmp_path / "table.csv"), getattr(files, step)

    def failing(url, *arguments):
        if fatal in url:
            raise OSError("The disk is gone.")
        real(url, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(files, step, failing)
        simnet("update", run, export, "--full", "--max-shrink", 1, code=1)
    if step == "write_json":
        assert digests(fitted).items() <= digests(run).items()
    else:
        assert "not finished" in refusal("drift", run, export)
    assert counts(run, export, "--full", "--max-shrink", 1)[3] == 200
    assert_follows(run, OLD[:200], tmp_path)
    assert OLD["customer"][399] not in text_of(run)


@pytest.mark.parametrize("stored", ["format-1/run", "format-2/nightly"])
def test_folders_of_earlier_releases_lose_their_medoids(stored, tmp_path):
    run = shutil.copytree(DATA / stored, tmp_path / "run")
    before = pd.read_parquet(run / "clusters.parquet")
    name, gone = before.columns[-1], pd.read_csv(run / "medoids.csv")["row"]
    listing = saved(before.loc[gone, [name]], tmp_path / "gone.csv")
    assert counts(run, "--delete", listing)[2] == len(gone)
    after = pd.read_parquet(run / "clusters.parquet")
    assert after[name].tolist() == before[name].drop(gone).tolist()
    assert (after["cluster"].to_numpy() == before["cluster"].drop(gone)).mean() > 0.7
    text = text_of(run)
    assert [own for own in before[name][gone] if repr(own) in text] == []
    simnet("status", run, "--verify")


@pytest.mark.parametrize(
    ("command", "output"),
    [
        (["outliers"], "outliers"),
        (["duplicates"], "duplicates"),
        (["match", "--treatment", "churn", "--treated", "yes"], "matched"),
        (["impute"], "imputed"),
    ],
)
def test_a_job_is_computed_again(command, output, tmp_path):
    old, run, fresh = OLD[:45].copy(), tmp_path / "run", tmp_path / "fresh"
    old.loc[::6, ["age", "plan"]] = np.nan
    flags = ["--id", "customer"]
    simnet(*command, saved(old, tmp_path / "old.csv"), *flags, "--out", run)
    now = old.drop([7, 12])
    simnet("update", run, "--delete", saved(old.loc[[7, 12]], tmp_path / "gone.csv"))
    new = saved(OLD[50:55].assign(city="Pune"), tmp_path / "new.csv")
    if output == "imputed":
        assert "can lose rows" in refusal("update", run, new)
    else:
        assert counts(run, new) == [5, 0, 0, 48]
        now = pd.concat([now, pd.read_csv(new)])
    text = text_of(run)
    assert [secret for secret in ("Zzyzx", *old["customer"][[7, 12]]) if secret in text] == []
    flags += ["--schema", run / "schema.toml"]
    simnet(*command, saved(now, tmp_path / "now.csv"), *flags, "--out", fresh)
    found, wanted = (pd.read_parquet(folder / f"{output}.parquet") for folder in (run, fresh))
    if output == "outliers":  # its fit is not bit for bit that of a fresh run
        found, wanted = found[["score", "customer"]], wanted[["score", "customer"]]
    pd.testing.assert_frame_equal(found, wanted, atol=0.005 * (output == "outliers"))
    simnet("status", run, "--verify")
