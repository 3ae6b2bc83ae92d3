"""Scores that hold on new entities and later periods, and what the summary says of them."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import split_tables
from simnet_dist import DANN, SimilarityNetworkRegressor, load
from simnet_dist.dann import fit as dann_fit
from tests.run.commands import QUICK, THREADS, read_json, refusal, simnet

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.errors.SimnetWarning")
MEMORISING = "[network]\nscaling = 'given'\ncolumn_weights = 'given'\nsharpness = 3.0\n"


def train(folder, rows, *flags, config=MEMORISING, command="train"):
    folder.mkdir(exist_ok=True)
    rows.to_csv(folder / "rows.csv", index=False)
    (folder / "config.toml").write_text(config + THREADS)
    given = "--target", "y", "--config", folder / "config.toml", "--out", folder / "run"
    summary = simnet(command, folder / "rows.csv", *given, *flags).stdout
    return " ".join(summary.split()), read_json(folder / "run" / "metrics.json")


def rmse(model, rows):
    return np.sqrt(np.mean((model.predict(rows) - rows["y"]) ** 2))


def test_the_reported_error_is_that_on_new_households(tmp_path):
    rows, new = split_tables.household_amounts(np.random.default_rng(0), 250)
    summary, metrics = train(tmp_path, rows)
    assert "one 'household_id' stay on one side, because that id repeats" in summary
    model = load(tmp_path / "run")
    true = rmse(model, new.drop(columns="household_id"))
    assert metrics["network"]["rmse"] == pytest.approx(true, rel=0.15)
    low, high = model.predict_interval(new).T
    assert new["y"].between(low, high).mean() >= 0.85

    new[:20].to_csv(tmp_path / "with.csv", index=False)
    new[20:40].drop(columns=["household_id", "y"]).to_csv(tmp_path / "without.csv", index=False)
    new[:20].assign(household_id=range(-20, 0)).to_csv(tmp_path / "others.csv", index=False)
    for name in ("with.csv", "without.csv", "others.csv"):
        simnet("update", tmp_path / "run", tmp_path / name)
    predicted = pd.read_parquet(tmp_path / "run" / "predictions.parquet")["prediction"]
    assert predicted.tolist() == pytest.approx(model.predict(pd.concat([new[:40], new[:20]])))

    summary, metrics = train(tmp_path / "random", rows, "--split", "random")
    assert "on a random split, as you asked" in summary
    assert metrics["network"]["rmse"] < 0.7 * true


def test_intervals_hold_where_every_row_stands_twice():
    rows, new = split_tables.household_amounts(np.random.default_rng(0), 200, rows_each=1)
    rows = pd.concat([rows, rows]).drop(columns="household_id")
    model = SimilarityNetworkRegressor(scaling="rank", sharpness=3.0, random_state=0).fit(rows, "y")
    low, high = model.predict_interval(new).T
    assert new["y"].between(low, high).mean() >= 0.85
    assert (high - low).mean() < 40  # the noise needs 28


def test_the_latest_rows_are_scored_and_then_learned(tmp_path):
    rows = split_tables.steady(np.random.default_rng(0))[0][::3].copy()
    rows["y"] += 100 * (np.arange(len(rows)) >= 0.8 * len(rows))
    summary, metrics = train(tmp_path, rows, config=QUICK)
    assert "latest rows by 'date', because the rows are in that order" in summary
    assert metrics["network"]["rmse"] > 90
    assert rmse(load(tmp_path / "run"), rows[-100:]) < 50
    given = "train", tmp_path / "rows.csv", "--target", "y", "--out", tmp_path / "other"
    assert "Did you mean 'date'?" in refusal(*given, "--time", "dat")


def test_a_trend_goes_on_beyond_the_last_date_and_is_explained(tmp_path):
    rows, later = (part[::4] for part in split_tables.trend(np.random.default_rng(0)))
    SimilarityNetworkRegressor(scaling="given", random_state=0).fit(rows, "y").save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert rmse(model, later) < 12  # the noise is 10, and the last level would give 16
    assert later["y"].between(*model.predict_interval(later).T).mean() >= 0.85
    pair = later[:1].merge(later["date"].iloc[[0, -1]], "cross", suffixes=("_first", ""))
    parts = model.contributions(pair)
    assert parts.sum(axis=1).tolist() == pytest.approx(model.predict(pair), rel=1e-4)
    assert parts["date"].diff().iloc[1] == pytest.approx(0.25 * 89, rel=0.2)


def test_the_seasons_go_on():
    rows, later = (part[::5] for part in split_tables.seasons(np.random.default_rng(0)))
    model = SimilarityNetworkRegressor(scaling="given", random_state=0).fit(rows, "y")
    assert model.settings_["forecast"] == "seasons"
    assert rmse(model, later) < 12


def test_a_dann_validates_on_other_entities(tmp_path, monkeypatch):
    rows = split_tables.household_labels(np.random.default_rng(0))[0][:400]
    rows, drawn, run_sweep = rows.rename(columns={"household_id": "home"}), [], dann_fit.run_sweep

    def watched(data, *others):
        drawn.append([set(rows["home"].iloc[t.read().numbers]) for t, _ in data[0].samples])
        return run_sweep(data, *others)

    monkeypatch.setattr(dann_fit, "run_sweep", watched)
    DANN(2, max_strips=1, n_restarts=1).fit(rows, "y", groups="home")
    summary, _ = train(tmp_path, rows, "--group", "home", config=QUICK, command="embed")
    assert "one 'home' stay on one side, as you asked" in summary
    assert [validation.isdisjoint(pool) for validation, pool in drawn] == [True, True]


@pytest.mark.parametrize("is_numeric", [False, True])
def test_a_column_that_gives_the_target_away_opens_the_summary(tmp_path, is_numeric):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(400, 3)), columns=["a", "b", "y"])
    rows["y"] += rows["a"]
    rows["invoice"] = np.exp(rows["y"])
    if not is_numeric:  # only those who left have one
        rows = rows.assign(y=rows["y"] > 0, invoice=rows["b"].where(rows["y"] > 0))
    summary, metrics = train(tmp_path, rows, config=QUICK)
    _, honest = train(tmp_path / "honest", rows, "--ignore", "invoice", config=QUICK)
    assert honest["network"]["giveaway"] is None
    score = "rmse" if is_numeric else "accuracy"
    without = metrics["network"]["giveaway"]["without"][score]
    assert without == pytest.approx(honest["network"][score], rel=0.03)
    first = summary.partition(". ")[0]
    assert first.startswith("'invoice' alone nearly gives 'y' away: without it")
    assert (f"{without:.2f}"[:3] if is_numeric else f"{without:.1%}") in first
    if is_numeric:
        with pytest.warns(UserWarning, match="'invoice' alone nearly gives the target away"):
            SimilarityNetworkRegressor(preset="paper").fit(rows, "y")
