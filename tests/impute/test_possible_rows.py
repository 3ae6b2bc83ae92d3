import numpy as np
import pandas as pd
import pytest

from simnet_dist import Gower, GowerImputer

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")


@pytest.fixture(params=[{}, {"n_donors": 1}, {"learn_weights": False}], ids=str)
def fill(request):
    def filled(frame, share=0.25):
        holed = frame.mask(np.random.default_rng(1).random(frame.shape) < share)
        found = GowerImputer(**request.param).fit_transform(holed)
        assert found.notna().all(axis=None)
        return found

    return filled


@pytest.mark.parametrize("n_rows", [12, 300])
def test_flags_counts_and_tariffs_get_values_that_they_can_have(fill, n_rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "smoker": np.arange(n_rows) % 2.0,
            "visits": random.poisson(20, n_rows).astype(float),
            "fee": np.resize([0.1, 0.25, 0.25, 0.1] if n_rows < 50 else [0.1, 0.25, 0.8], n_rows),
            "mass": random.normal(70, 10, n_rows),
        }
    )
    filled = fill(frame, 0.15)
    assert set(filled["smoker"]) == {0, 1}
    assert not (filled["visits"] % 1).any()
    assert set(filled["fee"]) == set(frame["fee"])
    assert (filled["mass"] % 1).all()


def test_linked_answers_agree(fill):
    random = np.random.default_rng(7)
    age = random.integers(60, 95, 600)
    fell = random.random(600) < 0.25 + (age - 60) / 70
    frame = pd.DataFrame(
        {
            "age": age,
            "falls": fell * random.integers(1, 20, 600),
            "cost": fell * random.uniform(50, 900, 600),
            "care": np.where(fell, random.choice(["treated", "untreated"], 600), "no fall"),
            "place": np.where(fell, random.choice(["home", "street"], 600), "nowhere"),
        }
    )
    filled = fill(frame, 0.3)
    answers = filled[["falls", "cost", "care", "place"]] == [0, 0, "no fall", "nowhere"]
    assert (answers.nunique(axis=1) == 1).all()


def test_a_town_stays_in_its_country(fill):
    random = np.random.default_rng(0)
    town = random.integers(60, size=900)
    frame = pd.DataFrame({"town": town, "country": town % 7}).astype("category")
    filled = fill(frame.assign(x=random.random(900)))
    assert (filled["town"].astype(int) % 7 == filled["country"].astype(int)).all()


def test_orders_are_kept(fill):
    random = np.random.default_rng(8)
    days = random.integers(1, 9, (400, 3)).cumsum(axis=1) + random.integers(0, 1400, (400, 1))
    frame = pd.DataFrame(days.astype("M8[D]"), columns=["ordered", "sent", "arrived"])
    frame["asked"] = random.uniform(10, 1000, 400)
    frame["paid"] = frame["asked"] * random.choice([1, 0.99, 0.9], 400)
    filled = fill(frame)
    assert (filled["ordered"] < filled["sent"]).all()
    assert (filled["sent"] < filled["arrived"]).all()
    assert (filled["paid"] <= filled["asked"]).all()


def test_an_order_holds_for_new_rows_beyond_the_fitted_ones():
    start = np.arange(200.0)
    imputer = GowerImputer().fit(pd.DataFrame({"start": start, "end": start + 1 + start % 3}))
    filled = imputer.transform(pd.DataFrame({"start": [900, None], "end": [None, -50]}))
    assert (filled["start"] < filled["end"]).all()


def test_an_order_of_unrelated_columns_drives_no_value_out_of_its_range():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"age": random.uniform(20, 60, 200), "pay": random.uniform(50, 9e3, 200)})
    frame.loc[0], frame.loc[1] = [np.nan, 0], [21, 55]
    assert 30 < GowerImputer().fit_transform(frame)["age"][0] < 50


def test_guesses_for_a_mostly_missing_column_bind_no_other():
    random = np.random.default_rng(0)
    size = random.uniform(0, 100, 600)
    frame = pd.DataFrame({"size": size, "price": 2 * size + random.normal(size=600)})
    frame["finish"] = np.where(size < 20, random.choice(["matt", "gloss"], 600), None)
    filled = GowerImputer().fit_transform(frame.assign(price=frame["price"][100:]))
    assert (filled["price"] - frame["price"]).abs().max() < 10


def test_a_flag_stays_a_flag_where_an_order_asks_for_more():
    flag = np.arange(100) % 2.0
    imputer = GowerImputer().fit(pd.DataFrame({"share": flag * np.arange(100) / 100, "flag": flag}))
    assert imputer.transform(pd.DataFrame({"share": [7.0], "flag": [np.nan]}))["flag"][0] == 1


def test_a_column_of_weight_zero_is_filled_but_says_nothing_of_the_others():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.random(300), "y": random.random(300)})
    frame["outcome"] = frame["x"] + frame["y"]
    imputer = GowerImputer(Gower(weights={"outcome": 0})).fit(frame)
    new = frame[:50].assign(x=np.nan)
    filled = imputer.transform(new)["x"]
    assert filled.equals(imputer.transform(new.assign(outcome=0.1))["x"])
    outcome = imputer.transform(frame.assign(outcome=np.nan))["outcome"]
    assert (outcome - frame["outcome"]).std() < 0.1
