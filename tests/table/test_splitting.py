"""The rule by which rows are set aside, on tables of each kind."""

import numpy as np
import pandas as pd
import pytest

from simnet_dist import Gower, SimilarityNetworkClassifier
from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.errors import InputError
from simnet_dist.gower.estimator import declared_schema
from simnet_dist.method.split_request import SplitRequest
from simnet_dist.method.tables import read_target

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.errors.SimnetWarning")


def visits(n_rows=600, per_customer=4):
    random = np.random.default_rng(0)
    customers = random.permutation(n_rows) // per_customer
    label = random.choice(["stays", "leaves"], n_rows, p=[0.8, 0.2])[customers]
    return pd.DataFrame({"customer_id": customers, "spend": random.normal(size=n_rows), "y": label})


def dated(rows, per_day=5):
    days = pd.to_timedelta(np.arange(len(rows)) // per_day, "D")
    return rows.assign(day=pd.Timestamp("2020-01-01") + days)


def found(rows, executor=None, *, groups=None, time=None, split="auto", **declared):
    executor = executor or ThreadExecutor(1)
    rows, request = SplitRequest.of(rows, split, groups, time)
    schema = request.declared(declared_schema(Gower(**declared), rows))
    return request.find(read_target(rows, "y", schema, "auto", executor)[0], executor)


def sides(rows, executor=None, **given):
    executor = executor or ThreadExecutor(1)
    table, split = found(rows, executor, **given)
    return [rows.iloc[part.read().numbers] for part in split.divide(table, 0.2, 0, executor)]


def folds(rows, **given):
    table, split = found(rows, **given)
    keys = split.keys(table, lambda array: array.read(0, len(rows)))
    dealt = split.folds(keys, keys.classes, 5, np.random.default_rng(0))
    return [(rows[a], rows[b]) for a, b in zip(dealt.learning, dealt.held, strict=True)]


def are_apart(learning, held, name):
    return len(held) > 0 and set(learning[name]).isdisjoint(held[name])


@pytest.mark.parametrize("form", [int, "C{}".format])
def test_a_repeating_id_is_no_input_and_its_rows_stay_together(form):
    rows = visits()
    rows["customer_id"] = rows["customer_id"].map(form)
    assert [column.name for column in found(rows)[0].schema.inputs] == ["spend"]
    learning, held = sides(rows)
    assert (len(learning), len(held)) == (480, 120)
    assert abs((held["y"] == "leaves").mean() - (rows["y"] == "leaves").mean()) < 0.03
    assert all(are_apart(*pair, "customer_id") for pair in [(learning, held), *folds(rows)])
    assert sorted(np.concatenate([held.index for _, held in folds(rows)])) == list(rows.index)


def test_which_id_is_the_entity():
    rows = visits()
    lines = rows.assign(
        order_id=rows["customer_id"] * 2 + np.arange(600) % 2, shop_id=np.arange(600) % 7
    )
    table, split = found(lines.assign(region_id=np.arange(600) % 40, line_id=np.arange(600)))
    assert split.entity == "customer_id"
    assert [column.name for column in table.schema.inputs] == ["spend", "shop_id", "region_id"]
    assert found(rows, types={"customer_id": "ignore"})[1].entity == "customer_id"
    for asked in ({"types": {"customer_id": "categorical"}}, {"split": "random"}):
        table, split = found(rows, **asked)
        assert split.is_random
        assert len(table.schema.inputs) == 2


def test_an_id_that_repeats_only_after_the_first_rows():
    month = visits(11_000, per_customer=1)
    rows = pd.concat([month, month.assign(spend=month["spend"] + 1)], ignore_index=True)
    assert are_apart(*sides(rows), "customer_id")


def test_groups_as_a_name_a_series_or_an_array_and_rows_without_one():
    rows = visits().rename(columns={"customer_id": "family"}).astype({"family": float})
    rows.loc[:299, "family"] = np.nan
    family = rows["family"]
    held = [
        sides(rows, groups=each)[1].index.tolist() for each in ("family", family, family.values)
    ]
    assert held[0] == held[1] == held[2]
    assert 40 < family[held[0]].isna().sum() < 80
    assert set(family[held[0]].dropna()).isdisjoint(family.drop(held[0]))


def test_copies_stay_together_but_rows_that_are_equal_by_chance_do_not():
    rows = visits(300, 1).rename(columns={"customer_id": "id"})
    doubled = pd.concat([rows, rows.assign(id=rows["id"] + 300)], ignore_index=True)
    assert all(are_apart(*pair, "spend") for pair in [sides(doubled), *folds(doubled)])
    assert found(rows)[1].is_random
    assert found(doubled.assign(spend=np.arange(600) % 100))[1].is_random


@pytest.mark.parametrize("step", [1, -1])
def test_rows_in_date_order_hold_out_the_latest(step):
    rows = dated(visits().drop(columns="customer_id"))[::step]
    learning, held = sides(rows)
    assert (len(learning), len(held)) == (480, 120)
    assert all(a["day"].max() < b["day"].min() for a, b in [(learning, held), *folds(rows)])
    assert found(rows, types={"day": "ignore"})[1].is_random


def test_shuffled_rows_are_split_by_time_only_on_request():
    rows = dated(visits().drop(columns="customer_id")).sample(frac=1, random_state=0)
    assert found(rows)[1].is_random
    latest = rows.nlargest(120, "day").index.sort_values()
    for time in ("day", rows["day"].to_numpy(), rows["day"].astype(str).tolist()):
        _, held = sides(rows, time=time, types={"day": "ignore"})
        assert held.index.sort_values().equals(latest)


def test_entities_and_time_together():
    rows = dated(visits())
    for learning, held in [sides(rows), *folds(rows)]:
        assert are_apart(learning, held, "customer_id")
        assert learning["day"].max() < held["day"].min()
    learning, held = sides(dated(visits().sort_values("customer_id"), per_day=8))
    assert (len(learning), len(held)) == (480, 120)  # new customers cost no earlier rows


def test_a_class_of_one_entity_or_of_late_rows_is_still_learned():
    rows = visits()
    rows.loc[rows["customer_id"] == 3, "y"] = "rare"
    late = dated(visits().drop(columns="customer_id"))
    late.loc[595:, "y"] = "rare"
    for table, size in ((rows, 4), (late, 5)):
        assert (sides(table)[0]["y"] == "rare").sum() == size
        assert all((learning["y"] == "rare").sum() == size for learning, _ in folds(table))


def test_beyond_the_sample_workers_split_as_threads_do(client, tmp_path):
    rows = visits(70_000)
    rows.loc[::50, "y"] = None
    copied = pd.concat([rows[:35_000].drop(columns="customer_id")] * 2, ignore_index=True)
    for table, name in ((copied, "spend"), (rows, "customer_id"), (dated(rows), "customer_id")):
        learning, held = sides(table)
        assert are_apart(learning, held, name)
        assert learning["y"].notna().all()
        if "day" in table:
            assert learning["day"].max() < held["day"].min()
        else:
            assert len(held) / (len(held) + len(learning)) == pytest.approx(0.2, abs=0.01)
    with DaskExecutor(client, str(tmp_path)) as workers:
        assert sides(table, workers)[1].index.equals(held.index)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"groups": "custmer_id"}, "group column 'custmer_id' is not in .* 'customer_id'"),
        ({"groups": "y"}, "target 'y' cannot be"),
        ({"groups": [1, 2]}, "600 rows, and groups has shape"),
        ({"groups": np.zeros(600)}, 'too few rows .*split="random"'),
        ({"time": "spent"}, "time column 'spent' .* 'spend'"),
        ({"time": "note"}, "'note' is categorical"),
        ({"time": ["soon"] * 600}, "dates or numbers"),
        ({"time": np.ones(600)}, "too few rows"),
    ],
)
def test_bad_requests_are_refused(given, words):
    with pytest.raises(InputError, match=words):
        SimilarityNetworkClassifier().fit(visits().assign(note="a"), "y", **given)
    with pytest.raises(InputError, match="takes no entity and no time"):
        SimilarityNetworkClassifier(split="random").fit(visits(), "y", **given)
