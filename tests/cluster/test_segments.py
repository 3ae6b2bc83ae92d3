"""The table of segments, the segments' names, and an estimator's plots."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from simnet_dist import Gower, InputError, KMedoids, load, plots
from tests.run.commands import simnet
from tests.run.customers import as_json, saved

GROUP = np.repeat([0, 1, 2], [250, 200, 150])


@pytest.fixture(scope="module")
def shoppers():
    """Three groups that differ in two amounts, and by degrees in the other columns."""
    random = np.random.default_rng(0)

    def flags(*chances):
        return np.where(random.random(len(GROUP)) < np.take(chances, GROUP), "yes", "no")

    return pd.DataFrame(
        {
            "buys_beer": flags(0.25, 0.5, 0.75),
            "town": random.choice(["Ely", "Rye", "Hove"], len(GROUP)),
            "spend": random.lognormal(np.take([5, 7, 9], GROUP), 0.2),
            "trips": random.poisson(np.take([60, 5, 200], GROUP)),
            "churned": flags(0.7, 0.3, 0.05),
        }
    )


@pytest.fixture(scope="module")
def fitted(shoppers):
    return KMedoids(3, random_state=0).fit(shoppers.drop(columns="churned"))


def names_of(frame, k=2, **settings):
    """Name the clusters of a frame under the weights as given, largest first."""
    model = KMedoids(k, metric=Gower(**settings), method="pam").fit(frame)
    return model.segments(frame)["name"].tolist()[:-1]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_cells_are_means_and_one_level_s_shares(shoppers, fitted, is_weighted):
    weights = np.arange(len(shoppers)) % 3 + 1.0 if is_weighted else np.ones(len(shoppers))
    table = fitted.segments(shoppers, outcomes=["churned"], sample_weight=weights)
    expected = {
        "spend": shoppers["spend"],
        "trips": shoppers["trips"],
        "buys_beer: yes": shoppers["buys_beer"] == "yes",
        "churned: yes": shoppers["churned"] == "yes",
    }
    rows = [*(fitted.labels_ == cluster for cluster in table.index[:-1]), slice(None)]
    for name, values in expected.items():
        means = [np.average(values[some], weights=weights[some]) for some in rows]
        assert table[name].tolist() == pytest.approx(means)
    assert table["size"].tolist() == [250, 200, 150, 600]
    assert table.index[-1] == "all"


def test_outcomes_come_first_and_then_the_columns_that_separate_best(shoppers, fitted):
    columns = fitted.segments(shoppers, outcomes=["churned"]).columns.tolist()
    assert columns[:4] == ["name", "size", "share", "churned: yes"]
    assert set(columns[4:6]) == {"spend", "trips"}
    assert columns[6:] == ["buys_beer: yes"]


def test_segments_are_named_by_the_amounts_that_set_them_apart(shoppers, fitted):
    names = [set(name.split(", ")) for name in fitted.segments(shoppers)["name"][:-1]]
    assert names == [
        {"low spend", "mid-range trips"},
        {"medium spend", "few trips"},
        {"high spend", "many trips"},
    ]


@pytest.mark.parametrize(
    ("column", "levels", "expected"),
    [
        ("buys_beer", ["yes", "no"], ["buys beer", "buys no beer"]),
        ("is_member", [True, False], ["member", "not member"]),
        ("has_car", [1, 0], ["has car", "no car"]),
        ("insured", ["Y", "N"], ["insured", "not insured"]),
        ("smoker", ["yes", "no"], ["smoker", "smoker: no"]),
        ("status", ["married", "single"], ["married", "single"]),
        ("grade", ["B2", "high"], ["grade B2", "grade high"]),
        ("body_mass_g", [5000.5, 3000.5], ["high body mass", "low body mass"]),
        ("fuel_spend", [80.5, 0], ["high fuel spend", "no fuel spend"]),
        ("joined", pd.to_datetime(["2020-01-05", "2024-03-09"]), ["early joined", "late joined"]),
        ("tags", [["red"], ["blue"]], ["has red", "has blue"]),
    ],
)
def test_names_are_in_natural_words(column, levels, expected):
    frame = pd.DataFrame({column: [levels[0]] * 30 + [levels[1]] * 20})
    is_amount = isinstance(levels[0], float)
    assert names_of(frame, types={column: "numeric"} if is_amount else None) == expected


def test_no_name_rests_on_a_column_that_most_of_the_segment_lacks():
    place = np.arange(100)
    income = np.where(place % 10 < 7, np.nan, np.where(place < 60, 10.0, 90.0) + place % 7)
    frame = pd.DataFrame({"spend": place % 9 + 100.0 * (place >= 60), "income": income})
    assert names_of(frame) == ["low spend", "high spend"]


def test_an_outcome_that_was_fitted_brings_a_warning_and_gives_no_name(shoppers, fitted):
    with pytest.warns(UserWarning, match="'spend' helped to form"):
        table = fitted.segments(shoppers, outcomes=["spend"])
    assert not table["name"].str.contains("spend").any()
    assert table.columns[3] == "spend"


def test_names_are_distinct_where_segments_are_much_alike():
    frame = pd.DataFrame({"size": np.random.default_rng(0).random(300)})
    assert len(set(names_of(frame, 12))) == 12


def test_the_frame_is_the_report_s_table(shoppers, tmp_path):
    file, out = saved(shoppers, tmp_path / "shoppers.csv"), tmp_path / "run"
    metrics = as_json("cluster", file, "-k", 3, "--outcomes", "churned", "--out", out)["clusters"]
    table = load(out).segments(file, outcomes=["churned"]).loc[[0, 1, 2, "all"]]
    assert table["name"].tolist()[:3] == [card["name"] for card in metrics["clusters"]]
    columns = metrics["segments"]["columns"]
    for column, (_, values) in zip(columns, table.iloc[:, 3:].items(), strict=True):
        key = "value" if column["level"] is None else "share"
        assert values.tolist() == pytest.approx([cell[key] for cell in column["cells"]])


@pytest.mark.parametrize("flags", [[], ["--given-weights"]])
def test_a_summary_has_one_verdict(shoppers, tmp_path, flags):
    noise = pd.DataFrame(np.random.default_rng(0).random((400, 5)), columns=list("abcde"))
    said = {}
    for name, frame in {"groups": shoppers[["spend", "trips"]], "noise": noise}.items():
        command = ["cluster", saved(frame, tmp_path / f"{name}.csv"), "-k", 3, *flags]
        said[name] = " ".join(simnet(*command, "--out", tmp_path / name).stdout.split())
    assert "no natural groups" in said["noise"]
    assert not any(words in said["noise"] for words in ("separated", "Resampling finds"))
    assert "no natural groups" not in said["groups"]


def test_segments_refuse_an_unknown_outcome_and_another_metric(shoppers, fitted):
    with pytest.raises(InputError, match="churned"):
        fitted.segments(shoppers, outcomes=["churnd"])
    numbers = shoppers[["spend", "trips"]]
    with pytest.raises(InputError, match="Gower"):
        KMedoids(2, metric="euclidean").fit(numbers).segments(numbers)


def test_plots_of_an_estimator_show_its_own_distance(shoppers):
    few = shoppers[::4].drop(columns="churned")
    model = KMedoids("auto", random_state=0).fit(few)
    figures = plots(model, few)
    assert set(figures) == {"similarities", "heat_map", "map", "gains", "silhouette"}
    shown = np.sort(figures["heat_map"].axes[0].images[0].get_array(), axis=None)
    own = clone(model.metric_).fit_transform(few)
    np.testing.assert_allclose(shown, np.sort(own, None), atol=1e-3)
    assert set(plots(model)) == {"gains", "silhouette"}


def test_plots_take_any_metric_and_say_what_they_lack(shoppers):
    numbers = shoppers[["spend", "trips"]].to_numpy()[::4]
    model = KMedoids(3, metric="manhattan", random_state=0).fit(numbers)
    assert set(plots(model, numbers)) == {"heat_map", "map"}
    with pytest.raises(InputError, match=r"plots\(model, X\)"):
        plots(model)
    with pytest.raises(InputError, match="cannot draw a Gower"):
        plots(Gower().fit(numbers), numbers)
