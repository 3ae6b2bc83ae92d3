"""A growing table: on a schedule, after a kill, and on S3."""

import pandas as pd
import pytest
import s3fs

from tests.deploy.support import PYTHON, SIMNET, wait_for
from tests.run.commands import QUICK, THREADS, simnet
from tests.run.customers import as_json, customers, saved
from tests.run.test_update import assert_same
from tests.run.test_update_by_id import text_of

pytestmark = pytest.mark.deploy

# One process takes a tick for each line that it is told to, which saves importing Prefect anew.
TICKS = """
import pathlib, sys, time
from simnet_dist.flows.scheduled import pipeline
for tick in range(int(sys.argv[2])):
    while not pathlib.Path(f"go-{tick}").exists():
        time.sleep(0.1)
    state = pipeline(sys.argv[1], return_state=True)
    pathlib.Path("ended").write_text(str(state.state_details.flow_run_id))
    pathlib.Path("ended").rename(f"done-{tick}")
"""


def test_ticks_append_new_rows_and_refit_drifted_ones(prefect_server, start, tmp_path):
    config, runs = tmp_path / "nightly.toml", tmp_path / "runs"
    settings = 'table = "exports"\nout = "runs"\ntarget = "churn"\nkeep = 1\n'
    config.write_text(settings + QUICK.replace("k = 5", "k = 3") + THREADS)
    flows = start(PYTHON, "-c", TICKS, config, 6, env=prefect_server.env)
    numbers = iter(range(6))

    def tick(rows=None):
        number = next(numbers)
        if rows is not None:
            saved(rows, tmp_path / "exports" / f"{number}.csv")
        (tmp_path / f"go-{number}").touch()
        done = tmp_path / f"done-{number}"
        wait_for(lambda: done.exists() or flows.popen.poll() is not None, "a tick")
        assert done.exists(), flows.output
        run = prefect_server.refresh({"id": done.read_text()})
        artifacts = {a["key"]: a["data"] for a in prefect_server.of_run("artifacts", run)}
        latest = runs / (runs / "latest").read_text().strip()
        labels = pd.read_parquet(latest / "clusters.parquet")["cluster"].tolist()
        return run["state_name"], artifacts["simnet-tick-summary"], latest, labels

    state, told, first, fitted = tick(customers(400))
    assert (state, told.split()[1]) == ("Completed", "Fitted")
    state, told, latest, _ = tick()
    assert (state, told.split()[1], latest) == ("Unchanged", "Unchanged", first)

    state, told, latest, labels = tick(customers(40, 400))
    assert (state, latest, labels[:400], len(labels)) == ("Completed", first, fitted, 440)
    assert all(words in told for words in ("# Appended", "40 rows", "No drift"))
    assert tick()[0] == "Unchanged"

    (first / "notes.txt").write_text("mine")
    state, told, latest, refitted = tick(customers(100, 440).assign(tenure=lambda f: f.tenure + 5))
    assert (state, refitted[:440], len(refitted)) == ("Completed", labels, 540)
    assert all(words in told for words in ("# Refitted", "'tenure'", "100.0% keep", "1 old run"))
    assert [path.name for path in first.iterdir()] == ["notes.txt"]

    (tmp_path / "exports" / "2.csv").unlink()
    state, told, last, labels = tick()
    assert (len(labels), last) == (500, latest)
    assert all(words in told for words in ("# Updated", "removed 40"))


def test_a_killed_update_resumes(start, tmp_path):
    old, new = (saved(customers(6000, n), tmp_path / f"{n}.csv") for n in (0, 6000))
    run, fresh = tmp_path / "run", tmp_path / "fresh"
    simnet("matrix", old, "--dtype", "uint8", "--out", run)
    update = start(*SIMNET, "update", run, new, "--workers", 1)
    wait_for(lambda: (run / "work/update/matrix.zarr/distance/zarr.json").exists(), "the tiles")
    update.kill()
    assert as_json("update", run, new)["rows"] == 12_000
    simnet("matrix", old, new, "--dtype", "uint8", "--schema", run / "schema.toml", "--out", fresh)
    assert_same("matrix", run, fresh)
    simnet("status", run, "--verify")


@pytest.mark.usefixtures("store")
def test_a_run_on_s3_takes_rows_on_workers(tmp_path):
    bucket, run, fresh = s3fs.S3FileSystem(), "s3://bucket/growing", tmp_path / "fresh"
    paths = [saved(customers(n, n), tmp_path / f"{n}.csv") for n in (300, 40)]
    bucket.put(str(paths[0]), "bucket/exports/1.csv")
    for command in (["matrix"], ["neighbors", "--parts"], ["cluster", "-k", 3]):
        simnet(*command, "s3://bucket/exports", "--out", run)
    bucket.put(str(paths[1]), "bucket/exports/2.csv")
    assert as_json("update", run, "s3://bucket/exports", "--workers", 2)["appended"] == 40
    assert not as_json("drift", run, "s3://bucket/exports/2.csv")["drifted"]
    simnet("status", run, "--verify")
    assert as_json("cluster", *paths, "--like", run, "--out", tmp_path / "b")["clusters"]["like"]
    bucket.invalidate_cache()
    bucket.get(run, str(folder := tmp_path / "run"), recursive=True)
    for command in ("matrix", "neighbors"):
        simnet(command, *paths, "--schema", folder / "schema.toml", "--out", fresh)
        assert_same(command, folder, fresh)
    assert not (folder / "work" / "update").exists()
    gone = pd.read_csv(folder / "medoids.csv")[["customer"]]
    bucket.put(str(saved(gone, tmp_path / "gone.csv")), "bucket/gone.csv")
    assert as_json("update", run, "--delete", "s3://bucket/gone.csv", "--workers", 2)["rows"] == 337
    simnet("status", run, "--verify")
    bucket.invalidate_cache()
    bucket.get(run, str(erased := tmp_path / "erased"), recursive=True)
    text = text_of(erased)
    assert [customer for customer in gone["customer"] if customer in text] == []
