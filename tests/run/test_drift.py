"""`simnet drift`, on changes that are known."""

import numpy as np
import pandas as pd
import pytest

from tests.run.commands import digests, refusal, simnet
from tests.run.customers import as_json, customers, saved


def dated(frame, first):
    days = pd.to_timedelta(first + np.arange(len(frame)) // 20, "D")
    return frame.assign(joined=pd.Timestamp("2024-01-01") + days)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("drift")
    flags = ["-k", 3, "--outcomes", "spend,churn,joined", "--out", root / "run"]
    simnet("cluster", saved(dated(customers(3000), 0), root / "old.csv"), *flags)
    return root / "run"


@pytest.fixture
def drift_of(run, tmp_path):
    def drift_of(frame, *flags, code=0):
        new = saved(dated(frame, 150), tmp_path / "new.csv")
        return as_json("drift", run, new, "--out", tmp_path / "drift.html", *flags, code=code)

    return drift_of


@pytest.mark.parametrize("n_rows", [1, 12, 300, 60_000])
def test_rows_from_the_same_source_raise_no_alarm(n_rows, drift_of):
    drift = drift_of(customers(n_rows, 3000), "--exit-code")
    assert (drift["drifted"], drift["columns"], drift["rows"]) == (False, [], n_rows)


@pytest.mark.parametrize("n_rows", [5, 200])
def test_too_few_rows_to_tell_are_not_passed_in_silence(n_rows, drift_of):
    warnings = drift_of(customers(n_rows, 3000))["warnings"]
    assert ("With 5 rows, only gross drift would show." in warnings) == (n_rows == 5)
    assert len(warnings) <= (n_rows == 5)


def test_tiny_clusters_do_not_make_every_new_row_look_far(tmp_path):
    table = saved(customers(600), tmp_path / "old.csv")
    simnet("cluster", table, "-k", 210, "--out", tmp_path / "run")
    drift = as_json("drift", tmp_path / "run", saved(customers(600, 600), tmp_path / "new.csv"))
    assert drift["distances"]["size"] > 0.1
    assert not drift["drifted"]


def every(step, value):
    return lambda cells: cells.where(cells.index % step > 0, value)


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("tenure", lambda cells: cells + 2, "The median of 'tenure' went from 5"),
        ("tenure", every(5, np.nan), "missing in 20% of the new rows, against 0%"),
        ("city", every(12, "Pune"), "new levels in 8% of the new rows"),
        ("city", every(4, "Lima"), "Column 'city' has changed"),
        ("spend", lambda cells: cells * 100, "The median of 'spend'"),
    ],
)
def test_a_changed_column_is_named_alone(column, change, words, drift_of, tmp_path):
    frame = customers(2000, 3000)
    frame[column] = change(frame[column])
    drift = drift_of(frame, "--exit-code", code=3)
    assert (drift["drifted"], drift["columns"]) == (True, [column])
    assert words in drift["reasons"][0]
    assert "The data has drifted" in (tmp_path / "drift.html").read_text()
    assert drift_of(frame, "--ignore", column)["columns"] == []


def test_what_is_rare_has_drifted_when_its_share_multiplies_or_vanishes(tmp_path):
    def payments(name, seed, low, high):
        random = np.random.default_rng(seed)

        def rarely(share, value, others):
            return np.where(random.random(2000) < share, value, random.choice(others, 2000))

        amounts = np.arange(500) / 10
        columns = {
            "rises": rarely(low, "yes", ["no"]),
            "falls": rarely(high, "fax", ["web", "shop"]),
            "vanishes": rarely(0.02 * (low < high), "fax", ["web", "shop"]),
            "tags": rarely(low, "a;z", ["a;b", "b;c", "c"]),
            "missing": rarely(low / 2, np.nan, amounts),
            "grade": rarely(low, 3, [1, 2, 4, 5]),
            "refund": rarely(low, -1, [0] * 500 + [*amounts]),
            "steady": rarely(0.01, "yes", ["no"]),
        }
        return saved(pd.DataFrame(columns), tmp_path / f"{name}.csv")

    run = tmp_path / "run"
    simnet("cluster", payments("old", 0, 0.01, 0.08), "-k", 2, "--type", "tags=set", "--out", run)
    assert not as_json("drift", run, payments("same", 1, 0.01, 0.08))["drifted"]
    drift = as_json("drift", run, payments("new", 2, 0.08, 0.01))
    assert drift["columns"] == ["rises", "falls", "vanishes", "tags", "missing", "grade", "refund"]
    assert "Column 'vanishes' has changed: 'fax' holds 0% of the new rows" in drift["reasons"][2]


def test_the_size_of_a_shift_is_the_largest_gap_between_the_distributions(drift_of):
    from scipy.stats import ks_2samp

    frame = customers(2000, 3000).assign(tenure=lambda frame: frame["tenure"] * 1.1)
    [found] = [c for c in drift_of(frame)["details"] if c["name"] == "tenure"]
    expected = ks_2samp(customers(3000)["tenure"], frame["tenure"]).statistic
    assert found["size"] == pytest.approx(expected, abs=1e-3)


def test_new_combinations_of_old_values_show_in_the_distances(drift_of):
    frame = customers(2000, 3000)
    drift = drift_of(frame.assign(plan=frame["plan"].to_numpy()[::-1]))
    assert (drift["columns"], drift["distances"]["drifted"]) == ([], True)


def test_another_mix_of_groups_shows_in_the_shares(drift_of):
    assert drift_of(customers(2000, 3000, groups=(0, 0, 0, 1, 2)))["clusters"]["drifted"]


def test_outcomes_may_be_unknown_yet_and_the_run_is_left_alone(run, drift_of):
    before = digests(run)
    assert not drift_of(customers(500, 3000).drop(columns=["spend", "churn"]))["drifted"]
    assert digests(run) == before


def test_the_page_replaces_nothing_else(run, tmp_path):
    new = saved(customers(5), tmp_path / "new.csv")
    assert "is the input" in refusal("drift", run, new, "--out", new)
    mine = saved(customers(3), tmp_path / "mine.html")
    assert "holds something else" in refusal("drift", run, new, "--out", mine)


@pytest.mark.parametrize("narrow", ["old", "new"])
def test_float32_is_no_drift(narrow, tmp_path):
    fees = np.random.default_rng(0).choice([0.1, 0.2, 0.4, 0.8], (2, 600, 2))
    for name, values in zip(("old", "new"), fees, strict=True):
        frame = pd.DataFrame(values.astype("f4" if name == narrow else "f8"), columns=["a", "b"])
        frame.to_parquet(tmp_path / f"{name}.parquet")
    simnet("cluster", tmp_path / "old.parquet", "-k", 3, "--out", tmp_path / "run")
    assert as_json("drift", tmp_path / "run", tmp_path / "new.parquet")["reasons"] == []
