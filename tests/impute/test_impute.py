import datetime
import tracemalloc
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.impute import KNNImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from simnet_dist import (
    DANN,
    Gower,
    GowerImputer,
    InputError,
    KMedoids,
    SimilarityLayer,
    SimnetWarning,
    load,
)
from simnet_dist.impute import fit
from tests.method.tables import staff, with_ids
from tests.run.commands import read_json, refusal, simnet

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")


def test_a_number_is_the_weighted_mean_of_the_nearest_rows_that_have_it():
    frame = staff(49).mask(  # too few rows to learn from
        lambda f: np.random.default_rng(1).random(f.shape) < [0.1, 0.2, 0.1, 0, 0]
    )
    filled = GowerImputer(n_donors=3).fit_transform(frame)
    distances = Gower(gaps="expected", weights={"pay": 0}).fit_transform(frame)
    lacks = frame["pay"].isna().to_numpy()
    nearest = np.argsort(distances[lacks][:, ~lacks])[:, :3]
    near = np.sort(distances[lacks][:, ~lacks])[:, :3]
    weights = (near + near.mean(axis=1, keepdims=True) / 2) ** -2
    wanted = np.average(frame["pay"][~lacks].to_numpy()[nearest], axis=1, weights=weights)
    np.testing.assert_allclose(filled["pay"][lacks], wanted, rtol=1e-5)
    pd.testing.assert_frame_equal(filled.mask(frame.isna()), frame, check_exact=True)


def test_it_beats_the_mode_and_scaled_nearest_neighbours():
    truth, holed = staff(600), staff(600, missing=0.1)
    filled, numbers = GowerImputer().fit_transform(holed), holed.select_dtypes("number")
    peer = KNNImputer().fit_transform(numbers / numbers.std())[:, 1] * numbers["pay"].std()
    assert np.abs(filled["pay"] - truth["pay"]).sum() < np.abs(peer - truth["pay"]).sum() / 2
    assert (filled["site"] == truth["site"])[holed["site"].isna()].mean() > 0.9


def test_columns_that_say_nothing_of_the_filled_one_lose_weight():
    noise = pd.DataFrame(np.random.default_rng(1).random((300, 8))).add_prefix("noise")
    frame = staff(300).join(noise)
    weights = GowerImputer().fit(frame).weights_.loc["pay"]
    assert weights[noise.columns].max() < weights["age"] / 2
    assert GowerImputer(learn_weights=False).fit(frame).weights_.loc["pay", "noise0"] == 1


def test_columns_that_say_nothing_of_each_other_get_about_their_mean_and_mode():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1000, 3)), columns=list("xyz"))
    frame["side"] = random.choice(["left", "right"], 1000, p=[0.3, 0.7])
    holed = frame.mask(random.random(frame.shape) < 0.1)
    usual, one = (
        GowerImputer(n_donors=n).fit_transform(holed).where(holed.isna()) for n in (None, 1)
    )
    assert usual["x"].std() < 0.2  # the plain mean of five donors has 0.45
    assert (usual["side"].dropna() == "right").mean() > 0.95
    assert one["x"].dropna().isin(holed["x"]).all()
    assert one["x"].std() > 0.8
    assert (one["side"].dropna() == "right").mean() < 0.8


def test_repeated_measurements_are_filled_from_each_other():
    """Sampled pairs hardly show such rows, so weights that are learned from them mislead."""
    random = np.random.default_rng(0)
    truth = random.normal(size=(300, 8)).repeat(2, axis=0) + random.normal(0, 0.05, (600, 8))
    holed = truth.copy()
    holed[:200:2, 0] = np.nan
    imputer = GowerImputer()
    assert np.std((imputer.fit_transform(holed) - truth)[:200:2, 0]) < 0.15
    assert imputer.weights_.iloc[0].tolist() == [0] + [1] * 7


def test_a_mean_is_rounded_to_what_its_column_can_hold():
    seconds = pd.Series([0, 1, None, 3, 11])
    frame = pd.DataFrame(
        {
            "at": pd.to_datetime(seconds, unit="s").astype("timestamp[s][pyarrow]"),
            "wait": pd.to_timedelta(seconds, "s").astype("duration[s][pyarrow]"),
            "fee": [Decimal("1"), Decimal("1.50"), None, Decimal("2.25"), Decimal("3")],
        }
    )
    filled = GowerImputer().fit_transform(frame)
    assert filled.dtypes.equals(frame.dtypes)
    assert filled.loc[2].tolist() == [pd.Timestamp(4e9), pd.Timedelta(4e9), Decimal("1.94")]


def test_every_kind_of_column_keeps_its_dtype_and_gets_its_own_kind_of_value():
    day, time = datetime.date, datetime.time
    pairs = {
        "float32": pd.Series([1.5, 9.25], dtype="float32"),
        "nullable": pd.Series([3, 80], dtype="Int16"),
        "arrow": pd.Series([3, 80], dtype="int64[pyarrow]"),
        "boolean": pd.Series([True, False], dtype="boolean"),
        "flags": pd.Series([True, False], dtype=object),
        "words": pd.Series(["a", "b"], dtype="string"),
        "category": pd.Series([7, 9], dtype="category"),
        "ordered": pd.Series(["low", "high"], dtype=pd.CategoricalDtype(["low", "high"], True)),
        "zoned": pd.Series(
            pd.to_datetime(["2020-01-01 08:00", "2024-06-01 09:30"]).tz_localize("CET")
        ),
        "moment": pd.Series(["2020-01-01", "2024-06-01"], dtype="datetime64[s]"),
        "day": pd.Series([day(2020, 1, 1), day(2024, 6, 1)]),
        "written_day": pd.Series(["25/01/2020", "13/06/2024"], dtype=object),
        "month": pd.Series(pd.PeriodIndex(["2020-01", "2024-06"], freq="M")),
        "wait": pd.Series(pd.to_timedelta(["1h", "3D"])),
        "clock": pd.Series([time(23, 30), time(11)]),
        "mass": pd.Series(["2.5 kg", "70 kg"], dtype=object),
        "tags": pd.Series([{1, 2}, {3}]),
        "lists": pd.Series([["x", "y"], []]),
        "name": pd.Series(["Zoë", "Tom"], dtype=object),
        "hour": pd.Series([23.5, 12.0]),
        "rare": pd.Series(["no", "yes"], dtype=object),
        "price": pd.Series([0.1, 1000.0]),
    }
    truth = pd.DataFrame(pairs).iloc[[0, 1] * 15].set_axis(list("ab") * 15)
    holed = truth.mask(np.eye(*truth.shape, dtype=bool))
    types = {"name": "text", "hour": "circular", "rare": "asymmetric_binary", "price": "logratio"}
    metric = Gower(types=types, periods={"hour": 24})
    before, filled = holed.copy(), GowerImputer(metric, add_indicator=True).fit_transform(holed)
    pd.testing.assert_frame_equal(filled[truth.columns], truth, check_exact=True)
    np.testing.assert_array_equal(filled.iloc[:, truth.shape[1] :], holed.isna())
    pd.testing.assert_frame_equal(holed, before)


def test_declared_markers_are_filled_and_whole_numbers_stay_whole():
    frame = pd.DataFrame({"glucose": [90, 95, 0, 96, 180], "age": [30, 31, 32, 33, 70]})
    filled = GowerImputer(Gower(missing={"glucose": [0]}), n_donors=3).fit_transform(frame)
    pd.testing.assert_frame_equal(filled, frame.replace({"glucose": {0: 95}}))


def test_equally_near_donors_share_the_load_by_the_seed():
    frame = pd.DataFrame({"team": ["red"] * 1400, "x": [*np.arange(1000.0), *[np.nan] * 400]})
    first, again, other = (
        GowerImputer(n_donors=1, random_state=seed).fit_transform(frame)["x"][1000:]
        for seed in (0, 0, 1)
    )
    assert first.nunique() > 100
    assert first.mean() == pytest.approx(500, abs=80)
    assert first.equals(again)
    assert (first != other).mean() > 0.9


def test_a_row_with_nothing_to_compare_is_filled_too():
    frame = staff(60, missing=0.1)
    frame.iloc[5] = None
    assert GowerImputer(Gower(gaps="skip")).fit_transform(frame).notna().all(axis=None)
    alone = GowerImputer().fit_transform(pd.DataFrame({"x": [1.0, None, 3.0]}))
    assert alone["x"].tolist() == [1, 2, 3]


def test_a_metric_that_declares_only_what_is_inferred_changes_nothing():
    frame = staff(200, missing=0.2)
    declared = GowerImputer(Gower(types={"site": "categorical"})).fit_transform(frame)
    assert declared.equals(GowerImputer().fit_transform(frame))
    assert not declared.equals(GowerImputer(Gower(gaps="skip")).fit_transform(frame))


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, "file"])
def test_new_rows_come_back_as_the_fitted_columns_in_their_order(output, kind, tmp_path):
    frame = with_ids(staff(40))[["staff_id", "age", "pay"]]
    imputer = GowerImputer(add_indicator=True).set_output(transform=output).fit(frame)
    new = frame[["pay", "age"]][:3].assign(extra=1)
    new.to_parquet(path := tmp_path / "new.parquet")
    found = imputer.transform(path if kind == "file" else kind(new))
    assert list(found.columns) == imputer.get_feature_names_out().tolist()
    assert [list(found[name]) for name in ("age", "pay")] == [list(new["age"]), list(new["pay"])]
    is_polars = output == "polars" or (output == "default" and kind is pl.from_pandas)
    assert isinstance(found, pl.DataFrame if is_polars else pd.DataFrame)


@pytest.mark.parametrize(
    "make",
    [
        Gower,
        partial(KMedoids, 2),
        partial(SimilarityLayer, n_prototypes=3),
        partial(DANN, 2, max_strips=1, random_state=0),
    ],
)
def test_no_other_transformer_depends_on_the_order_of_columns(make):
    frame = staff(40)[["age", "pay", "site"]].set_axis(range(100, 140))
    fitted = make().set_output(transform="pandas").fit(frame, frame["age"] > 40)
    found = fitted.transform(frame.iloc[:, ::-1].assign(extra=1))
    pd.testing.assert_frame_equal(found, fitted.transform(frame))
    assert found.index.equals(frame.index)


def test_many_different_categories_are_filled_in_little_memory():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.random(24_000), "sku": pd.Categorical(range(24_000))})
    imputer = GowerImputer(n_jobs=1).fit(frame)
    new = frame[:8192].assign(sku=None)
    GowerImputer(n_jobs=1).fit(frame).transform(new)  # compiles the kernels
    tracemalloc.start()
    try:
        imputer.transform(new)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def test_new_rows_in_a_pipeline_and_after_loading(tmp_path):
    holed, new = staff(200, missing=0.1), staff(30, seed=1, missing=0.2)
    imputer = GowerImputer().fit(holed)
    imputer.save(tmp_path)
    pd.testing.assert_frame_equal(load(tmp_path).transform(new), imputer.transform(new))
    reordered = imputer.transform(new.assign(site=np.nan).iloc[:, ::-1])
    assert set(reordered["site"]) == {"Ely", "Rye", "Wye"}
    numbers = holed[["age", "pay"]]
    pipeline = make_pipeline(GowerImputer(add_indicator=True), LinearRegression())
    assert pipeline.fit(numbers, staff(200)["pay"]).score(numbers, staff(200)["pay"]) > 0.8
    assert pipeline[0].get_feature_names_out().tolist() == pipeline[1].feature_names_in_.tolist()


def test_a_sample_of_donors_keeps_a_rare_columns_values(monkeypatch):
    monkeypatch.setattr(fit, "MOST_DONOR_CELLS", 1)
    monkeypatch.setattr(fit, "_FEWEST_DONORS", 100)
    frame = staff(3000).assign(bonus=[7.0] + [np.nan] * 2999)
    with pytest.warns(SimnetWarning, match="sample of 10[01] of 3,000"):
        assert (GowerImputer().fit_transform(frame)["bonus"] == 7).all()


@pytest.mark.parametrize("empty", [np.nan, None])
def test_a_column_without_values_is_named(empty, tmp_path):
    frame = staff(20).assign(notes=empty)
    with pytest.raises(InputError, match=r"no value at all.*'notes'"):
        GowerImputer().fit(frame)
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert "'notes'" in refusal("impute", tmp_path / "t.csv", "--out", tmp_path / "out")
    kept = GowerImputer(Gower(types={"notes": "ignore"})).fit_transform(frame)
    pd.testing.assert_frame_equal(kept, frame)


def test_a_separator_at_the_end_of_each_line_is_no_column_to_fill(write, tmp_path):
    simnet("impute", write("x,y,\n1,5,\n2,,\n3,5,\n"), "--out", tmp_path / "out")
    assert pd.read_parquet(tmp_path / "out" / "imputed.parquet")["y"].tolist() == [5, 5, 5]


def test_the_command_and_a_cluster_give_the_whole_table_back(client, tmp_path):
    frame = with_ids(staff(10_500, missing=0.01)).assign(row="x", note=" kept as it is ")
    frame["age"] = frame["age"].astype("Int64").astype(object).mask(frame.index == 10_400, 30.5)
    frame.to_csv(table := tmp_path / "staff.csv", index=False)
    simnet("impute", table, "--out", tmp_path / "out", "--ignore", "note")
    found, frame = pd.read_parquet(tmp_path / "out" / "imputed.parquet"), pd.read_csv(table)
    metric = Gower(types={"note": "ignore"})
    wanted = GowerImputer(metric, client=client, work_dir=tmp_path).fit_transform(frame)
    assert found["filled"].map(list).tolist() == [
        list(frame.columns[r]) for r in frame.isna().values
    ]
    found = found.drop(columns=["row", "filled"]).rename(columns={"row_": "row"})
    pd.testing.assert_frame_equal(found, wanted, check_dtype=False, check_exact=True)
    n_cells = read_json(tmp_path / "out" / "metrics.json")["impute"]["cells"]
    assert n_cells == frame.isna().sum().sum()
    assert "Donors found mostly by" in (tmp_path / "out" / "report.html").read_text()


@parametrize_with_checks([GowerImputer()])
def test_it_follows_scikit_learn(estimator, check):
    check(estimator)
