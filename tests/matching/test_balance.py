"""Balance by default, the lookups that it must leave alone, and effects."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from simnet_dist import Gower, InputError, SimnetWarning, match, matched_table
from simnet_dist.distance.index import Index
from simnet_dist.matching import exchange, matcher
from simnet_dist.matching import fit as parts
from tests.run.commands import read_json, simnet

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")
DESIGNS = [
    {},
    {"ratio": 2},
    {"replace": True},
    {"replace": True, "ratio": 3, "caliper": 0.15},
    {"exact": "job"},
    {"ratio": 2, "exact": "job", "caliper": 0.15},
]


def people(n_rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "income": random.lognormal(10, 1, n_rows),
            "age": random.normal(45, 12, n_rows),
            "region": random.choice(list("ABCDEFGH"), n_rows),
            "job": random.choice(list("uvwxyz"), n_rows),
        }
    )
    return frame.assign(age=frame["age"].mask(random.random(n_rows) < 0.1))


def study(n_rows=2000, seed=0, strength=0.7):
    """The rich and the old are treated more often, and spend more. The effect is 1."""
    frame, random = people(n_rows, seed), np.random.default_rng([seed, 1])
    score = np.log(frame["income"]) - 10 + (frame["age"].fillna(45) - 45) / 20
    is_treated = strength * score + random.logistic(size=n_rows) > 2.6
    frame["spend"] = 2 * score + is_treated + random.normal(size=n_rows)
    return frame[is_treated], frame[~is_treated]


def differences(a, b, pairs):
    numbers = pd.get_dummies(pd.concat([a, b]).drop(columns="spend"), dtype=float)
    numbers = numbers.assign(log=np.log(numbers["income"]), gap=numbers["age"].isna() * 1.0)
    weights = pairs["weight"].to_numpy()
    treated, controls = (
        side.mul(weights, axis=0).sum() / side.notna().mul(weights, axis=0).sum()
        for side in (numbers.iloc[pairs["row"]], numbers.iloc[len(a) + pairs["match"]])
    )
    return ((treated - controls) / numbers[: len(a)].std()).abs()


@pytest.mark.parametrize("has_tree", [False, True])
@pytest.mark.parametrize("design", DESIGNS)
def test_every_design_is_balanced_and_keeps_its_rules(design, has_tree, monkeypatch):
    if has_tree:
        monkeypatch.setattr(exchange, "Index", partial(Index, algorithm="tree"))
    a, b = study()
    pairs, plain = (match(a, b, outcomes="spend", learn_weights=x, **design) for x in (True, False))
    left = differences(a, b, pairs)
    assert left.pop("log") < 0.1 < differences(a, b, plain)["log"]
    assert left.max() < 0.03
    matrix = Gower(gaps="expected").fit_transform(pd.concat([a, b]).drop(columns="spend"))
    np.testing.assert_array_equal(pairs["distance"], matrix[pairs["row"], len(a) + pairs["match"]])
    assert pairs["distance"].max() <= np.float32(design.get("caliper", 1))
    assert sorted(pairs["row"].value_counts()) == sorted(plain["row"].value_counts())
    assert not pairs.duplicated(["row", "match"] if "replace" in design else "match").any()
    np.testing.assert_allclose(pairs.groupby("row")["weight"].sum(), 1)
    if "exact" in design:
        assert a["job"].iloc[pairs["row"]].tolist() == b["job"].iloc[pairs["match"]].tolist()
    blind = match(a.drop(columns="spend"), b.drop(columns="spend"), **design)
    pd.testing.assert_frame_equal(blind, pairs)


def test_controls_with_skipped_values_are_not_taken_for_copies():
    a, b = study()
    assert differences(a, b, match(a, b, Gower(gaps="skip"), outcomes="spend"))["gap"] < 0.03


def test_a_huge_value_hides_no_imbalance():
    a, b = study()
    a.iloc[0, 0], b.iloc[0, 0] = 1e10, 1e10
    pairs = match(a, b, outcomes="spend")
    assert stats.ks_2samp(a["income"], b["income"].iloc[pairs["match"]]).statistic < 0.07


@pytest.mark.parametrize("design", [{"exact": "job"}, {"replace": True}])
def test_parts_are_balanced_and_share_their_controls(design, monkeypatch, client, tmp_path):
    monkeypatch.setattr(parts, "_FEWEST_ROWS_PER_PART", 1000 if "exact" in design else 100)
    a, b = study(3000)
    pairs = match(a, b, outcomes="spend", **design)
    remote = match(a, b, outcomes="spend", client=client, work_dir=tmp_path, **design)
    pd.testing.assert_frame_equal(remote, pairs, check_exact=True)
    assert remote.attrs == pairs.attrs
    assert differences(a, b, pairs).drop("log").max() < 0.04
    weights = pairs.groupby("match")["weight"].sum()
    assert pairs.attrs["effective_controls"] == pytest.approx(len(a) ** 2 / (weights**2).sum())


def test_a_large_match_takes_turns_among_a_sample_of_controls(monkeypatch):
    monkeypatch.setattr(matcher, "_CONTROL_CELLS", 2**15)
    a, b = study(25_000)
    assert differences(a, b, match(a, b, outcomes="spend", replace=True)).max() < 0.03


@pytest.mark.parametrize("replace", [False, True])
def test_the_same_people_a_year_later_are_looked_up(replace):
    b = people(600).dropna()
    a = b.nlargest(100, "income").assign(age=lambda f: f["age"] + 1, income=lambda f: f.income + 9)
    pairs = match(a, b, replace=replace)
    pd.testing.assert_frame_equal(pairs, match(a, b, replace=replace, learn_weights=False))
    assert (pairs["row_label"] == pairs["match_label"]).mean() > 0.95


def test_products_are_looked_up_by_title_though_prices_differ():
    random = np.random.default_rng(0)
    words = ["".join(word) for word in random.choice(list("abcdefghij"), (900, 6))]
    titles = [" ".join(words[i : i + 3]) for i in range(0, 900, 3)]
    b = pd.DataFrame({"title": titles, "price": random.uniform(10, 100, 300)})
    a = b[:60].assign(title=b["title"].str[:13] + " boxed new", price=b["price"] * 0.7)
    pairs = match(a, b, Gower(types={"title": "words"}))
    assert pairs["match"].tolist() == list(range(60))
    a = b[:60].assign(price=random.uniform(10, 30, 60))
    pairs = match(a, b, Gower(types={"title": "categorical"}))
    assert pairs["match"].tolist() == list(range(60))


def test_rows_of_the_same_population_get_their_nearest():
    real, synthetic = people(1000), people(300, seed=2)
    nearest = match(synthetic, real, replace=True, learn_weights=False)
    pd.testing.assert_frame_equal(match(synthetic, real, replace=True), nearest)


def test_near_copies_are_found_among_rows_that_are_balanced():
    a, b = (side.drop(columns="spend").dropna() for side in study())
    pairs = match(pd.concat([b[:30].assign(age=b["age"][:30] + 0.01), a]), b, replace=True)
    assert pairs["match"][:30].tolist() == list(range(30))
    assert max(abs(line["difference_after"]) for line in pairs.attrs["balance"]) < 0.03


def test_effects_and_variance_ratios_agree_with_the_matched_table():
    a, b = (side.assign(left=side["spend"] > 2, weight=1) for side in study())
    b.loc[b.index[::7], "spend"] = np.nan
    pairs = match(a, b, ratio=3, replace=True, outcomes=["spend", "left"])
    table = matched_table(a, b, pairs)
    assert table["weight_"].eq(1).all()
    treated, controls = table[table["treated"]], table[~table["treated"]]
    spend, left = pairs.attrs["effects"]
    by_row = treated.set_index("subclass")["spend"] - controls.groupby("subclass")["spend"].mean()
    assert (spend["effect"], spend["rows"]) == pytest.approx((by_row.mean(), by_row.count()))
    assert left["control"] == pytest.approx(
        np.average(controls["left"], weights=controls["weight"])
    )
    variance = np.cov(controls["income"], aweights=controls["weight"], ddof=0)
    income = pairs.attrs["balance"][0]
    assert income["variance_ratio_after"] == pytest.approx(a["income"].var(ddof=0) / variance)
    with pytest.raises(InputError, match="tables that were matched"):
        matched_table(a, b[:5], pairs)


def test_without_imbalance_or_reuse_the_interval_is_that_of_a_paired_t_test():
    a, b = (pd.DataFrame({"x": np.arange(30.0) / 7, "y": people(30, s)["income"]}) for s in (0, 1))
    [effect] = match(a, b, outcomes="y").attrs["effects"]
    wanted = stats.ttest_rel(a["y"], b["y"]).confidence_interval()
    assert (effect["low"], effect["high"]) == pytest.approx(wanted)


@pytest.mark.slow
def test_intervals_hold_the_effect_where_controls_are_reused():
    held = []
    for seed in range(60):
        a, b = study(700, seed, strength=1.2)
        random = np.random.default_rng(seed)
        a, b = a.assign(noisy=1.0), b.assign(noisy=random.normal(size=len(b)))
        found = match(a, b, replace=True, outcomes=["spend", "noisy"]).attrs["effects"]
        held += [effect["low"] <= 1 <= effect["high"] for effect in found]
    assert np.mean(held) >= 0.92


@pytest.mark.parametrize(
    ("options", "message"),
    [({"outcomes": "spnd"}, "spend"), ({"outcomes": "job", "exact": "job"}, "cannot be exact")],
)
def test_outcomes_that_cannot_be(options, message):
    with pytest.raises(InputError, match=message):
        match(*study(300), **options)


@pytest.mark.slow
def test_the_first_sentence_says_that_the_sides_do_not_overlap(tmp_path):
    a, b = study(600, strength=4)
    with pytest.warns(SimnetWarning, match=r"No balanced match exists.*\(replace=True\)"):
        pairs = match(a, b, outcomes="spend")
    pd.concat([a.assign(arm=1), b.assign(arm=0)]).to_parquet(tmp_path / "t.parquet", index=False)
    flags = ["--treatment", "arm", "--outcomes", "spend", "--out", tmp_path / "run"]
    said = " ".join(simnet("match", tmp_path / "t.parquet", *flags).stdout.split())
    assert said.startswith("No balanced match exists")
    assert "with a 95% interval from" in said
    assert (
        read_json(tmp_path / "run" / "metrics.json")["match"]["effects"] == pairs.attrs["effects"]
    )
    assert pd.read_csv(tmp_path / "run" / "effects.csv")["outcome"].tolist() == ["spend"]


@pytest.mark.parametrize(("name", "most"), [("nsw_cps", 0.03), ("nhefs", 0.03), ("lalonde", 1.026)])
@pytest.mark.parametrize("replace", [False, True])
def test_public_studies(name, most, replace, data_dir):
    if not (path := data_dir / "jobs" / "studies" / f"{name}.csv.gz").exists():
        pytest.skip("SIMNET_DATA has no jobs/studies")
    table = pd.read_csv(path)
    is_treated = table.pop("treated") == 1
    pairs = match(table[is_treated], table[~is_treated], replace=replace, outcomes="outcome")
    lines = pd.DataFrame(pairs.attrs["balance"]).query("compared")
    assert lines["difference_after"].abs().max() <= (0.03 if replace else most)
