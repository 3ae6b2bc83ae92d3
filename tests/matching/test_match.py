"""The match of least distance beside SciPy's optimal assignment on the whole matrix."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment

from simnet_dist import Gower, InputError, SimnetWarning, match, matched_table, progress
from simnet_dist.distance.index import Index
from simnet_dist.matching import auction, matcher
from simnet_dist.matching import fit as parts
from simnet_dist.matching.options import MatchOptions
from simnet_dist.matching.stage import match_rows
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from tests.distance.search_tables import grouped, random_case
from tests.method.support import configured
from tests.method.tables import staff
from tests.run.commands import read_json, refusal, simnet

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")
nearest_match = partial(match, learn_weights=False)


def sides(n_treated, n_controls, seed=0):
    """The treated crowd where controls are few."""
    frame = grouped(n_treated + n_controls, seed)
    noise = np.random.default_rng(seed).normal(size=len(frame))
    is_treated = (frame["x"].fillna(0) + noise).rank() > n_controls
    return frame[is_treated], frame[~is_treated]


def matrix_of(a, b, gower=None):
    gower = Gower(gaps="expected") if gower is None else gower
    return gower.fit_transform(pd.concat([a, b]))[: len(a), len(a) :]


def assert_optimal(pairs, matrix, ratio=1, caliper=1, within=1e-4):
    np.testing.assert_array_equal(pairs["distance"], matrix[pairs["row"], pairs["match"]])
    assert pairs["match"].is_unique
    assert (pairs["distance"] <= np.float32(caliper)).all()
    # A pair gains more than any distances cost, and the more the fewer matches its row has.
    gains = matrix.size * np.tile(np.arange(ratio, 0, -1), len(matrix))[:, None]
    distances = matrix.repeat(ratio, axis=0).astype(float)
    costs = np.where(distances <= np.float32(caliper), distances - gains, 0)
    rows, matches = linear_sum_assignment(costs)
    is_pair = costs[rows, matches] < 0
    assert sorted(np.bincount(pairs["row"], minlength=len(matrix))) == sorted(
        np.bincount(rows[is_pair] // ratio, minlength=len(matrix))
    )
    best = distances[rows, matches][is_pair].sum()
    assert pairs["distance"].astype(float).sum() == pytest.approx(best, rel=within, abs=1e-5)


@pytest.mark.parametrize("seed", range(26))
@pytest.mark.slow
def test_random_tables_of_every_type(seed, monkeypatch):
    if seed % 4:  # tables this small get a tree only by force
        for module in (auction, matcher):
            monkeypatch.setattr(module, "Index", partial(Index, algorithm="tree"))
    gower, rows, _, chance = random_case(seed)
    n_first, ratio = int(chance.integers(10, 60)), int(chance.choice([1, 1, 3]))
    a, b = rows[:n_first], rows[n_first : chance.choice([70, 1400])]
    matrix = matrix_of(a, b, gower)
    caliper = float(np.nanquantile(matrix, 0.05, method="lower")) if seed % 3 else 1.0
    assert_optimal(nearest_match(a, b, gower, ratio, caliper=caliper), matrix, ratio, caliper)
    pairs = nearest_match(a, b, gower, ratio, replace=True, caliper=caliper)
    nearest = np.sort(matrix, axis=1)[:, :ratio]
    np.testing.assert_array_equal(pairs["distance"], nearest[nearest <= np.float32(caliper)])
    np.testing.assert_array_equal(pairs["distance"], matrix[pairs["row"], pairs["match"]])
    assert not pairs.duplicated(["row", "match"]).any()


@pytest.mark.parametrize(("n_controls", "ratio"), [(1050, 1), (2600, 2)])
def test_contested_controls_in_a_tree(n_controls, ratio, monkeypatch):
    monkeypatch.setattr(auction, "_TOLERANCE_PER_ROW", 1)  # as for a large table
    a, b = sides(1050 // ratio, n_controls)
    assert_optimal(
        nearest_match(a, b, ratio=ratio), matrix_of(a, b), ratio, within=auction.TOLERANCE
    )


def test_a_caliper_keeps_as_many_pairs_as_can_be_had():
    a, b = np.arange(200.0)[:, None] + 0.9, np.arange(200.0)[:, None]
    assert nearest_match(a, b, caliper=0.005)["match"].tolist() == list(range(200))


@pytest.mark.parametrize("with_replacement", [False, True])
def test_exact_groups_in_several_tasks(with_replacement, monkeypatch, client, tmp_path):
    monkeypatch.setattr(parts, "_FEWEST_ROWS_PER_PART", 70)
    a, b = sides(150, 500)
    agree = a["kind"].fillna("").to_numpy()[:, None] == b["kind"].fillna("").to_numpy()
    matrix = np.where(agree, matrix_of(a, b), np.nan)
    pairs = nearest_match(a, b, exact="kind", replace=with_replacement)
    if with_replacement:
        np.testing.assert_array_equal(pairs["distance"], np.nanmin(matrix[pairs["row"]], axis=1))
    else:
        assert_optimal(pairs, matrix)
    assert sorted([*pairs["row"], *pairs.attrs["unmatched"]]) == list(range(150))
    remote = nearest_match(
        a, b, exact="kind", replace=with_replacement, client=client, work_dir=tmp_path
    )
    pd.testing.assert_frame_equal(remote, pairs, check_exact=True)
    assert remote.attrs == pairs.attrs


def test_controls_come_a_stretch_at_a_time_with_replacement(monkeypatch):
    a, b = sides(40, 20_000)
    whole = nearest_match(a, b, ratio=3, replace=True)
    monkeypatch.setattr(matcher, "_CONTROL_CELLS", 1)
    pd.testing.assert_series_equal(
        nearest_match(a, b, ratio=3, replace=True).distance, whole.distance
    )


@pytest.mark.parametrize("with_replacement", [False, True])
def test_the_seed_breaks_ties(with_replacement):
    a, b = (pd.DataFrame({"kind": ["x", "y"] * n}) for n in (100, 2000))
    first, again, other = (match(a, b, replace=with_replacement, random_state=s) for s in (0, 0, 1))
    assert not first["distance"].any()
    assert first["match"].nunique() > 180
    assert 1500 < first["match"].mean() < 2500
    assert first.equals(again)
    assert not first.equals(other)


def test_a_slow_kind_of_match_is_announced(monkeypatch):
    monkeypatch.setattr("simnet_dist.matching.fit._MANY_PAIRS", 6)
    a, b = pd.DataFrame({"score": [0.1, 0.7]}), pd.DataFrame({"score": [0.2, 0.4, 0.9]})
    with pytest.warns(SimnetWarning, match="compete along a single column"):
        match(a, b)


def test_balance_worked_by_hand():
    a = pd.DataFrame({"x": [0.0, 2, 50], "kind": ["p", "q", "q"]})
    b = pd.DataFrame({"x": [1.0, 1, 3, None], "kind": ["p", "p", "q", "p"]})
    pairs = match(a, b, ratio=2, replace=True, caliper=0.05)
    assert pairs.attrs["unmatched"] == [2]
    x, missing, kind = pairs.attrs["balance"]
    assert (x["treated_before"], x["control_before"]) == pytest.approx((52 / 3, 5 / 3))
    assert x["difference_before"] == pytest.approx(47 / 3 / np.std([0, 2, 50]))
    assert (x["treated_after"], x["control_after"]) == (1, 2)  # each row's controls count once
    assert (missing["level"], missing["control_before"], missing["control_after"]) == (
        "(missing)",
        0.25,
        0,
    )
    assert (kind["level"], kind["control_before"], kind["difference_after"]) == ("q", 0.25, 0)


def test_names_are_matched_as_text_and_ids_are_not_compared():
    names = [
        f"{first} {last}" for first in ("Ann", "Joseph", "Zoë") for last in ("Lee", "Kowalski")
    ]
    a = pd.DataFrame({"id": range(6), "name": [name.upper()[:-1] for name in names[::-1]]})
    b = pd.DataFrame({"id": range(60), "name": [*names, *(f"Someone {i}" for i in range(54))]})
    pairs = match(a, b.assign(phone=1), Gower(types={"name": "text"}))
    assert pairs["match"].tolist() == [5, 4, 3, 2, 1, 0]
    assert pairs["distance"].max() < 0.2
    assert pairs.attrs["balance"] == []


A = pd.DataFrame({"x": [1.0, 2, 3], "town": ["Ely", "Ely", "Rye"]})
B = pd.DataFrame({"x": [1.5, 2.5, 3.5, 9], "town": ["Ely", "Hull", "Hull", "Hull"]})


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (A, B, {"ratio": 2}, "Too few controls: 3 rows at a ratio of 2 need 6, and there are 4"),
        (B, A, {}, "Too few controls.*Swap the two sides"),
        (A, B, {"ratio": 5, "replace": True}, "need 5, and there are 4"),
        (A, B[1:], {"exact": "town"}, "No row can be matched.*no control.*'town' is Ely"),
        (A, B, {"exact": ["twon"]}, "Did you mean 'town'"),
        (A.assign(e=None), B.assign(e=None), {"exact": "e"}, "'e' has no value at all"),
        (
            A,
            B.assign(town=None),
            {"exact": "town"},
            "'town' has no value at all among the controls",
        ),
        (A, B[:0], {}, "empty: the second table"),
        (A, B.add_prefix("_"), {}, "No column is in both"),
        (A, B, {"caliper": -1}, "caliper"),
        (A, B, {"ratio": 0}, "ratio"),
    ],
)
def test_what_cannot_be_met(a, b, options, message):
    with pytest.raises(InputError, match=message):
        match(a, b, **options)


@pytest.mark.parametrize(
    ("b", "options", "message"),
    [
        (B, {"exact": "town"}, "2 of 3 .* no control, .*'town' is Rye.* too few .*'town' is Ely"),
        (B, {"caliper": 0.01}, "3 of 3 rows are unmatched.*within the caliper"),
        (B, {"caliper": 1, "ratio": 2}, "2 matched rows have fewer than 2"),
        (B.assign(x=np.nan), {}, "'x' has no value at all among the controls"),
        (B.assign(y=1), {}, "Only the second table has 'y'"),
    ],
)
def test_what_is_met_in_part(b, options, message):
    with pytest.warns(SimnetWarning, match=message):
        match(A, b, **options)


@pytest.mark.slow
def test_the_command_on_one_table_and_on_two(tmp_path):
    a, b = (
        side.assign(id=[f"={i}" for i in range(len(side))], paid=1.5) for side in sides(60, 200)
    )
    expected = match(*(s.drop(columns=["id", "paid"]) for s in (a, b)), exact="kind", caliper=0.1)
    a.to_csv(tmp_path / "a.csv", index=False)
    b.to_parquet(tmp_path / "b.parquet", index=False)
    pd.concat([b.assign(arm="placebo"), a.assign(arm="drug")]).to_csv(
        tmp_path / "t.csv", index=False
    )
    flags = ["--exact", "kind", "--caliper", 0.1, "--id", "id", "--target", "paid", "--out"]
    one = [tmp_path / "t.csv", "--treatment", "arm"]
    assert "--treated" in refusal("match", *one, *flags, tmp_path / "one")
    assert "or else two tables" in refusal("match", tmp_path / "t.csv", *flags, tmp_path / "one")
    simnet("match", *one, "--treated", "drug", *flags, tmp_path / "one")
    two = ["match", tmp_path / "a.csv", tmp_path / "b.parquet", *flags, tmp_path / "two"]
    assert "About 260 rows" in simnet(*two, "--dry-run").stdout
    assert f"{len(expected)} of 60 rows are matched" in simnet(*two).stdout
    for name, first_treated in (("one", 200), ("two", 0)):
        pairs, lone = (
            pd.read_parquet(tmp_path / name / f"{n}.parquet") for n in ("matches", "unmatched")
        )
        assert list(pairs) == ["row", "match", "distance", "weight", "id", "match_id"]
        assert (pairs["id"] == "=" + (pairs["row"] - first_treated).astype(str)).all()
        assert (pairs["match_id"] == "=" + pairs["match"].astype(str)).all()
        assert pairs["distance"].sum() == pytest.approx(expected["distance"].sum())
        assert lone["id"].tolist() == [f"={row}" for row in expected.attrs["unmatched"]] != []
        balance = pd.read_csv(tmp_path / name / "balance.csv").set_index("column")
        assert not balance.loc["paid", "compared"]
        matched = pd.read_parquet(tmp_path / name / "matched.parquet")
        ours = matched_table(a, b, expected)
        assert matched["id"][matched["treated"]].tolist() == pairs["id"].tolist()
        assert matched["row"][~matched["treated"]].tolist() == pairs["match"].tolist()
        assert matched["x"].sum() == pytest.approx(ours["x"].sum())
        assert "Unmatched rows" in (tmp_path / name / "report.html").read_text()
    assert "Keeping the finished match" in simnet(*two).stderr


def test_an_interrupted_match_keeps_its_parts(context_for, monkeypatch):
    monkeypatch.setattr(parts, "_FEWEST_ROWS_PER_PART", 50)
    frame = grouped(400).assign(arm=[1, 0, 0, None] * 100)
    context = context_for(frame, Schema(target=Column("arm")), "match")
    context = configured(context, match=MatchOptions(treatment="arm", exact=["kind"]))

    def interrupt(event):
        if getattr(event, "label", "") == "Matching" and event.done == 5:
            raise KeyboardInterrupt

    with progress.listening(interrupt), pytest.raises(KeyboardInterrupt):
        match_rows(context)
    events = []
    with progress.listening(events.append):
        resumed = match_rows(context)
    assert next(e.total for e in events if getattr(e, "label", "") == "Matching") == 8 - 5
    assert (resumed["treated"], resumed["controls"]) == (100, 200)
    np.testing.assert_equal(match_rows(context), resumed)


def test_lalonde(data_dir, tmp_path):
    if not (path := data_dir / "linkage" / "lalonde.csv").exists():
        pytest.skip("SIMNET_DATA has no linkage/lalonde.csv")
    simnet(
        "match",
        path,
        "--treatment",
        "treat",
        "--outcomes",
        "re78",
        "--given-weights",
        "--out",
        tmp_path,
    )
    men = pd.read_csv(path).drop(columns="re78")
    is_treated = men.pop("treat") == 1
    pairs = pd.read_parquet(tmp_path / "matches.parquet").assign(match=lambda p: p["match"] - 185)
    assert_optimal(pairs, matrix_of(men[is_treated], men[~is_treated]))
    terms = read_json(tmp_path / "metrics.json")["match"]["balance"]
    black = next(term for term in terms if term["level"] == "black")
    assert black["difference_before"] == pytest.approx(1.7615, abs=1e-4)
    assert black["control_before"] == pytest.approx(87 / 429)


def test_it_warns_of_categories_that_the_sides_spell_differently(recwarn):
    a, b = (staff(40, seed).assign(union=[True, False] * 20) for seed in (0, 1))
    match(a, b)
    assert not recwarn
    with pytest.warns(SimnetWarning, match="share no value in column 'union'"):
        match(a, b.astype({"union": int}))
