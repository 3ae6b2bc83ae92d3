import warnings
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from simnet_dist import InputError, SimnetWarning, lookalikes
from simnet_dist.lookalike import fit, model
from simnet_dist.network.options import NetworkOptions
from tests.run.commands import THREADS, read_json, refusal, simnet

pytestmark = pytest.mark.slow


def customers(n_rows, seed=0):
    """The good ones spend much and live in the north. The other columns are noise."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n_rows, 5)).round(3), columns=["spend", *"abcd"])
    X = X.assign(region=random.choice(["north", "south"], n_rows))
    return X, (X["spend"] > 0.5) & (X["region"] == "north")


@pytest.fixture
def quick(monkeypatch):
    """A classifier that tunes little, for tests that are not about the ranking's quality."""
    settings = {"scaling": "rank", "column_weights": "information", "sharpness": 1.0}
    monkeypatch.setattr(fit, "NetworkOptions", partial(NetworkOptions, **settings))


@pytest.fixture(scope="module")
def ranked():
    """The seeds are in the pool too, and so are 30 copies of a good row."""
    X, is_good = customers(500)
    X = pd.concat([X, X[is_good][-1:].loc[lambda f: f.index.repeat(30)]], ignore_index=True)
    X = X.assign(customer_id=[f"c{i}" for i in range(530)]).set_axis(range(1000, 1530))
    seeds = X[:500][is_good.to_numpy()][:30]
    with pytest.warns(SimnetWarning, match="'customer_id' is left out"):
        return seeds, X, lookalikes(seeds, X, n_jobs=1)


def test_the_best_rows_are_like_the_seeds_and_say_why(ranked):
    seeds, pool, picks = ranked
    assert sorted(picks["row_label"]) == list(pool.index.difference(seeds.index))
    assert picks["score"].is_monotonic_decreasing
    rows = pool.loc[picks["row_label"]]
    assert list(rows["customer_id"]) == list(pool["customer_id"].iloc[picks["row"]])
    assert list(rows["customer_id"]) == list(picks["customer_id"])
    assert ((rows["spend"] > 0.5) & (rows["region"] == "north"))[:60].mean() > 0.9
    assert {names[0] for names in picks["columns"][:60]} <= {"spend", "region"}
    is_south = (rows["region"] == "south").to_numpy()
    assert not any("region" in names for names in picks["columns"][is_south])
    first = picks.iloc[0]
    assert first["seed_customer_id"] == list(seeds["customer_id"].iloc[first["seeds"]])
    assert first["seed_labels"] == list(seeds.index[first["seeds"]])
    nearest = seeds["spend"].to_numpy()[[near[0] for near in picks["seeds"][:60]]]
    assert np.corrcoef(nearest, rows["spend"][:60])[0, 1] > 0.5


def test_a_row_is_not_penalised_for_having_been_learned_as_no_seed(ranked, monkeypatch):
    seeds, pool, picks = ranked
    [score] = picks["score"][picks["row"] >= 500].unique()
    monkeypatch.setattr(fit, "folds_of", lambda rows: np.full(len(rows), -1))  # one head
    with pytest.warns(SimnetWarning):
        penalised = lookalikes(seeds, pool, n_jobs=1).set_index("row")["score"][500]
    assert score > 0.7
    assert score > penalised + 0.1


def test_the_column_that_chose_the_seeds_is_left_out(quick):
    X, is_good = customers(300)
    is_seed = is_good & (X.index < 200)
    X = X.assign(
        bought=is_seed, basket=np.where(is_seed, X["a"], np.nan), points=X["b"] + 9 * is_seed
    )
    with pytest.warns(SimnetWarning, match="'bought', 'basket', 'points'"):
        picks = lookalikes(X[is_seed], X[~is_seed], 10, n_jobs=1)
    assert len(picks) == 10
    assert is_good[picks["row_label"]].mean() >= 0.8


def test_a_repeating_id_is_no_input_and_an_entitys_rows_share_a_head(quick):
    X, is_good = customers(100)
    X = X.assign(customer_id=X.index + 500).loc[X.index.repeat(3)]
    is_seed = is_good[X.index].to_numpy() & (X.index < 60)
    X["a"] += np.tile([0, 1e-7, 2e-7], 100)
    with pytest.warns(SimnetWarning, match="'customer_id' is a repeating id"):
        picks = lookalikes(X[is_seed], X[~is_seed], n_jobs=1)
    assert picks.groupby("row_label")["score"].std().max() < 1e-4


def test_seeds_that_nothing_sets_apart_get_a_warning():
    X, _ = customers(300)
    with pytest.warns(SimnetWarning, match="no better than chance"):
        picks = lookalikes(X[:60], X, n_jobs=1)
    assert sorted(picks["row"]) == list(range(60, 300))  # without ids, seeds are known by values


def test_rows_that_only_share_a_seeds_values_or_row_number_stay(quick):
    pool = pd.DataFrame({"id": range(1, 41), "plan": list("abcd") * 10, "age": [20, 60] * 20})
    seeds = pd.DataFrame({"id": range(1, 9), "plan": "c", "age": 20})
    with warnings.catch_warnings(action="ignore"):
        picks = lookalikes(seeds, pool, n_jobs=1)
    assert len(picks) == 40
    assert list(picks["row"][:10]) == list(range(2, 40, 4))


def test_bad_input():
    X, _ = customers(30)
    with pytest.raises(InputError, match="no rows but the seeds"):
        lookalikes(X, X[:9])
    with pytest.raises(InputError, match="`n` 0"):
        lookalikes(X[:9], X, 0)
    with pytest.raises(InputError, match="no data rows"):
        lookalikes(X[:0], X)
    assert "Give two tables" in refusal("lookalikes", "a.csv", "--out", "unused")


@pytest.fixture
def command(tmp_path, monkeypatch, quick):
    """A run on a pool of three blocks, of which few rows are learned and explained."""
    monkeypatch.setattr(fit, "_FEWEST_POOL_ROWS", 0)
    monkeypatch.setattr(model, "EXPLAINED_BY_DEFAULT", 100)
    pool, is_good = customers(20_000)
    pool = pool.assign(customer_id=[f"={i}" for i in range(len(pool))])
    seeds, paths = pool[is_good][-20:], [tmp_path / "seeds.parquet", tmp_path / "pool.parquet"]
    for table, path in zip((seeds, pool), paths, strict=True):
        table.to_parquet(path, index=False)
    (tmp_path / "run.toml").write_text(THREADS)
    run = tmp_path / "run"
    output = simnet("lookalikes", *paths, "--out", run, "--config", tmp_path / "run.toml").stdout
    return seeds, pool, run, output


def test_the_command_ranks_a_pool_as_sorting_its_scores_does(command):
    seeds, pool, run, output = command
    assert "ranks 19,980 rows of the pool by how much they look like 20 seeds" in output
    picks, scores = (pd.read_parquet(run / f"{name}.parquet") for name in ("lookalikes", "scores"))
    naive = scores.dropna().sort_values("score", ascending=False, kind="stable", ignore_index=True)
    pd.testing.assert_frame_equal(picks[list(naive)], naive, check_exact=True)
    assert list(scores["row"][scores["score"].isna()]) == list(seeds.index)
    assert list(picks["columns"].notna()) == [True] * 100 + [False] * 19_880
    best = pd.read_csv(run / "best.csv")
    assert list(best["spend"]) == list(pool["spend"][picks["row"][:1000]])
    assert read_json(run / "metrics.json")["lookalikes"]["seeds_in_pool"] == 20
    assert "The best picks" in (run / "report.html").read_text()


@pytest.mark.deploy
def test_workers_find_what_the_command_does(command, client, tmp_path):
    seeds, pool, run, _ = command
    picks = pd.read_parquet(run / "lookalikes.parquet")
    with pytest.warns(SimnetWarning):
        found = lookalikes(seeds, dd.from_pandas(pool, 3), 50, client=client, work_dir=tmp_path)
    assert found[["row", "score"]].equals(picks[["row", "score"]][:50])
    assert list(found["seeds"]) == list(map(list, picks["seeds"][:50]))


@pytest.mark.deploy
def test_households_that_redeem_are_found_from_200_of_them(data_dir):
    rows = pd.read_csv(data_dir / "groups" / "households.csv.gz").query("got_campaign == 'yes'")
    is_redeemer, shares = rows.pop("redeemed") == "yes", []
    for draw in range(10):
        picked = np.random.default_rng(draw).choice(rows.index[is_redeemer], 200, replace=False)
        with warnings.catch_warnings(action="ignore"):
            picks = lookalikes(rows.loc[np.sort(picked)], rows, 200, n_jobs=1)
        shares.append(is_redeemer[picks["row_label"]].mean())
    assert np.mean(shares) >= 0.55
