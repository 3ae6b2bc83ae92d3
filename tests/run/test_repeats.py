"""`simnet update` adds no row twice, and builds on nothing that is damaged."""

import shutil

import numpy as np
import pandas as pd
import pytest

from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.store.arrays import BLOCK_ROWS
from simnet_dist.table import overlap as repeats
from tests.run.commands import digests, read_json, refusal, simnet
from tests.run.customers import as_json, customers, saved

OLD, NEW = customers(400), customers(100, 400)


def fit(frame, folder):
    simnet("cluster", saved(frame, folder / "old.csv"), "-k", 3, "--out", folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Runs with and without ids, and the files that they read."""
    frames = {"ids": OLD, "none": OLD.drop(columns="customer")}
    return {name: fit(frame, tmp_path_factory.mktemp(name)) for name, frame in frames.items()}


@pytest.fixture
def run(fitted, tmp_path):
    return shutil.copytree(fitted["ids"], tmp_path / "run")


@pytest.fixture
def run_without_ids(fitted, tmp_path):
    return shutil.copytree(fitted["none"], tmp_path / "run")


def ids(run):
    return pd.read_parquet(run / "clusters.parquet")["customer"].tolist()


def test_first_rows_equal_a_dictionarys_across_searches(monkeypatch):
    monkeypatch.setattr(repeats, "_ROWS_PER_SEARCH", BLOCK_ROWS)
    monkeypatch.setattr(repeats, "_KEYS_PER_READ", 1000)
    keys, seen = np.random.default_rng(0).integers(0, 15_000, 20_000).astype(np.uint64), {}
    expected = [seen.setdefault(key, row) for row, key in enumerate(keys.tolist())]
    with ThreadExecutor(1) as executor:
        found = repeats.first_rows(lambda start, stop: keys[start:stop], 77, 20_000, executor)
    assert found.read(0, 20_000).tolist() == expected[77:]


@pytest.mark.parametrize(
    "exports",
    [
        [pd.concat([OLD[-50:], NEW])],
        [pd.concat([OLD.sort_values("age"), NEW])],
        [NEW, NEW.sort_values("age")],
    ],
    ids=["overlap", "sorted", "retry"],
)
def test_equal_rows_are_skipped_by_id(exports, run, tmp_path):
    paths = [saved(frame, tmp_path / f"{place}.csv") for place, frame in enumerate(exports)]
    assert "Skipping" in simnet("update", run, *paths).stderr
    assert ids(run) == [*OLD["customer"], *NEW["customer"]]
    simnet("status", run, "--verify")


def test_a_few_known_ids_among_many_on_a_cluster(run, tmp_path, client):
    many = customers(2 * BLOCK_ROWS + 50, 400)
    export = pd.concat([many[:9000], OLD[5:8], many[9000:], many[:2]])
    path = saved(export, tmp_path / "new.csv")
    simnet("update", run, path, "--scheduler", client.scheduler.address)
    assert ids(run) == [*OLD["customer"], *many["customer"]]


def test_rows_without_their_outcomes_are_still_equal(tmp_path):
    flags = ["--target", "churn", "--outcomes", "spend", "--out", run := tmp_path / "run"]
    simnet("matrix", saved(OLD, tmp_path / "old.csv"), *flags)
    export = pd.concat([OLD[-9:], NEW]).drop(columns=["churn", "spend"])
    assert as_json("update", run, saved(export, tmp_path / "new.csv"))["appended"] == 100
    labelled = saved(NEW, tmp_path / "labelled.csv")
    assert as_json("update", run, labelled)["changed"] == 100


@pytest.mark.parametrize(
    "exports",
    [[pd.concat([OLD[-8:], NEW])], [NEW, NEW[::-1]], [OLD.assign(spend=OLD["spend"] + 1)]],
    ids=["overlap", "retry", "changed"],
)
def test_without_ids_repeats_are_refused(exports, run_without_ids, tmp_path):
    before = digests(run_without_ids)
    paths = [
        saved(f.drop(columns="customer"), tmp_path / f"{n}.csv") for n, f in enumerate(exports)
    ]
    assert "--like" in refusal("update", run_without_ids, *paths)
    assert digests(run_without_ids) == before


@pytest.mark.parametrize(
    ("columns", "arrange"),
    [
        (["age", "plan", "spend"], lambda frame: frame),
        (["age", "plan", "spend"], lambda frame: frame.sort_values("age")),
        (["age", "visits", "tenure", "plan", "spend"], lambda frame: frame[::-1][30:]),
    ],
    ids=["in place", "sorted", "reversed and cut"],
)
def test_without_ids_a_known_file_with_a_changed_column_is_refused(columns, arrange, tmp_path):
    run, changed = fit(OLD[columns], tmp_path), arrange(OLD.assign(spend=OLD["spend"] + 0.005))
    assert "--like" in refusal("update", run, saved(changed[columns], tmp_path / "old.csv"))
    fresh = saved(customers(400, 400)[columns], tmp_path / "old.csv")
    assert as_json("update", run, fresh)["appended"] == 400


@pytest.mark.parametrize("columns", [["plan", "churn"], ["age", "plan", "city"], ["age", "visits"]])
def test_rows_that_are_equal_by_chance_are_appended(columns, tmp_path):
    run, new = fit(OLD[columns], tmp_path), customers(1000, 400)[columns]
    assert as_json("update", run, saved(new, tmp_path / "new.csv"))["appended"] == 1000


def test_ids_that_repeat_in_the_run_do_not_identify_rows(tmp_path):
    def orders(frame):
        return frame.assign(customer=[f"C{row % 90}" for row in range(len(frame))])

    run, old = tmp_path / "run", saved(orders(OLD), tmp_path / "old.csv")
    simnet("matrix", old, "--id", "customer", "--out", run)
    assert as_json("update", run, saved(orders(NEW), tmp_path / "new.csv"))["appended"] == 100
    assert "equal an earlier" in refusal("update", run, saved(orders(OLD)[50:], tmp_path / "b.csv"))


def test_row_numbers_that_start_again_are_no_ids(tmp_path):
    for name, frame in (("old", OLD), ("new", NEW)):
        frame.drop(columns="customer").to_csv(tmp_path / f"{name}.csv")
    simnet("matrix", tmp_path / "old.csv", "--out", tmp_path / "run")
    assert (tmp_path / "run" / "table.zarr" / "ids").exists()
    assert as_json("update", tmp_path / "run", tmp_path / "new.csv")["appended"] == 100


def cut_clusters(run):
    pd.read_parquet(run / "clusters.parquet")[:50].to_parquet(run / "clusters.parquet")


def sort_medoids(run):
    pd.read_csv(run / "medoids.csv")[::-1].to_csv(run / "medoids.csv", index=False)


@pytest.mark.parametrize(
    "damage", [cut_clusters, sort_medoids, lambda run: (run / "clusters.parquet").unlink()]
)
def test_damage_is_not_extended_and_sealed(damage, run, tmp_path):
    damage(run)
    before = digests(run)
    assert "has changed" in simnet("update", run, saved(NEW, tmp_path / "n.csv"), code=1).stderr
    assert digests(run) == before
    simnet("status", run, "--verify", code=1)


def test_like_lists_no_moves_from_damaged_clusters(fitted, run, tmp_path):
    stored = pd.read_parquet(run / "clusters.parquet")
    stored.assign(cluster=0).to_parquet(run / "clusters.parquet")
    table, out = fitted["ids"].with_name("old.csv"), tmp_path / "refit"
    assert "damaged" in simnet("cluster", table, "--like", run, "--out", out).stderr
    assert not (out / "moves.parquet").exists()


def test_a_report_copies_no_damaged_metrics_of_another_command(fitted, run):
    table, metrics = fitted["ids"].with_name("old.csv"), run / "work" / "clusters" / "metrics.json"
    metrics.write_text(metrics.read_text().replace('"rows": 400', '"rows": 4'))
    assert "clusters stage again" in simnet("matrix", table, "--out", run, code=1).stderr
    simnet("cluster", table, "-k", 3, "--out", run)
    assert read_json(run / "metrics.json")["clusters"]["rows"] == 400
