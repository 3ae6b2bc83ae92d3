import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from simnet_dist import GowerImputer, load
from simnet_dist.impute.normal import FOLDS, Normal
from tests.method.released import FORMAT_1
from tests.method.tables import staff


def test_it_learns_sums_and_rules():
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(1500, 8)), columns=list("abcdefgh"))
    truth = x.assign(
        amount=x["a"] + x["b"] - x["c"] + 2 * (x["d"] > 0.5) * (x["e"] > 0),
        kind=(x["f"] > 0) * (1 + (x["g"] + x["h"] > 0) + 2 * (x["a"] > 0)),
    ).astype({"kind": "category"})
    new = truth[1000:].assign(amount=None, kind=None)
    filled = GowerImputer().fit(truth[:1000]).transform(new)
    with threadpool_limits(1):
        peer = HistGradientBoostingRegressor().fit(x[:1000], truth["amount"][:1000])
        peers_errors = peer.predict(x[1000:]) - truth["amount"][1000:]
    assert (filled["amount"] - truth["amount"]).std() < 0.8 * peers_errors.std()
    assert (filled["kind"] == truth["kind"][1000:]).mean() > 0.92


def test_rows_of_the_same_day_fill_each_other():
    random = np.random.default_rng(0)
    day = random.integers(0, 300, 1500)
    frame = pd.DataFrame({"day": day, "rate": random.random(300)[day], "x": random.random(1500)})
    frame["weekday"] = np.array(list("MTWRFSU"))[day % 7]
    holed = frame.copy()
    holed.loc[:199, ["rate", "weekday"]] = None
    filled = GowerImputer().fit_transform(holed)[:200]
    assert (filled["weekday"] == frame["weekday"][:200]).mean() > 0.95
    assert (filled["rate"] - frame["rate"][:200]).abs().median() < 0.05


def test_one_huge_value_spoils_no_other_cell():
    truth = staff(500)
    holed = truth.assign(pay=truth["pay"].mask(truth.index < 100))
    holed.loc[200, "pay"], holed.loc[201, "shoe"] = 1e200, -1e200
    errors = (GowerImputer().fit_transform(holed)["pay"] - truth["pay"])[:100]
    assert errors.abs().median() < 2.5  # the noise has 0.67, and the mean 11


def test_the_linear_estimate_is_the_conditional_mean():
    random = np.random.default_rng(0)
    rows = random.normal(size=(3000, 6)) @ random.normal(size=(6, 6))
    holed = np.where(random.random(rows.shape) < 0.2, np.nan, rows)
    normal = Normal.fit(holed, np.zeros(6, bool))
    covariance = np.linalg.inv(normal.precisions[FOLDS])
    np.testing.assert_allclose(covariance, np.cov(rows.T), atol=0.25)
    for row, found in zip(holed[:30], normal.predict(holed[:30], slice(0, 2)), strict=True):
        known = 2 + np.flatnonzero(~np.isnan(row[2:]))
        pull = np.linalg.solve(covariance[np.ix_(known, known)], (row - normal.means)[known])
        np.testing.assert_allclose(found, normal.means[:2] + covariance[:2, known] @ pull, 1e-6)


def test_columns_that_were_complete_are_learned_the_same_at_any_time(tmp_path):
    new = staff(40, seed=1, missing=0.3)
    early, late = (GowerImputer(n_jobs=n).fit(staff(300)) for n in (1, 2))
    early.save(tmp_path)
    late.transform(new[:1])
    pd.testing.assert_frame_equal(late.transform(new), load(tmp_path).transform(new))


def test_an_imputer_of_format_2_answers_as_it_did(tmp_path):
    folder = FORMAT_1.with_name("format-2") / "imputer"
    holed, wanted = (pd.read_parquet(folder / f"{name}.parquet") for name in ("holed", "filled"))
    load(folder / "model").save(tmp_path)
    for saved in (folder / "model", tmp_path):
        pd.testing.assert_frame_equal(load(saved).transform(holed), wanted)
    assert wanted["remote"].between(0.1, 0.9).any()
