import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from simnet_dist import Gower, outlier_scores
from tests.method.tables import staff


def sales(n_rows, seed=9):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "amount": random.normal(50, 10, n_rows).round(2),
            "items": random.integers(1, 12, n_rows),
            "till": random.choice(list("abcde"), n_rows),
            "gift": random.random(n_rows) < 0.02,
        }
    )


def strangest(scores, n):
    return set(np.argsort(-scores)[:n])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_rows", [100, 500, 9000])
def test_one_huge_value_hides_no_other(n_rows):
    frame = sales(n_rows)
    frame.loc[[7, 8, 9], "amount"] = [-800, 2000, 1e250]
    parts = outlier_scores(frame, by_column=True)
    scores = outlier_scores(frame)
    assert np.argsort(-scores)[:3].tolist() == [9, 8, 7]
    assert (parts.loc[7:9, "amount"] > 0.8 * scores[7:10]).all()
    np.testing.assert_allclose(parts.sum(axis=1), scores, atol=1e-6)
    assert parts.min(axis=None) >= 0
    assert scores.max() <= 1


def test_one_score_finds_clumped_local_and_clashing_rows_together():
    random = np.random.default_rng(0)
    is_wide = np.arange(2000) >= 1000
    numbers = random.normal(size=(2000, 6)) * np.where(is_wide, 1, 0.1)[:, None]
    numbers += 4 * is_wide[:, None]
    numbers[:30] = [8, -2, 8, -2, 8, -2] + numbers[:30] / 10
    numbers[30:40] *= 6  # far from the tight group, but nearer than the wide group's own rows
    frame = pd.DataFrame(numbers).assign(kind=np.where(is_wide, "wide", "tight"))
    frame.loc[40:49, "kind"] = "wide"
    scores = outlier_scores(frame)
    for odd in (scores[:30], scores[30:40], scores[40:50]):
        assert roc_auc_score([1] * len(odd) + [0] * 1950, [*odd, *scores[50:]]) > 0.97


def test_a_rare_flag_does_not_outrank_an_extreme_amount():
    frame = sales(2000)
    frame.loc[5, "amount"] = 150
    assert strangest(outlier_scores(frame), 1) == {5}


def test_a_value_that_the_sample_lacks_is_found():
    frame = sales(30_000).assign(fee=0.0)
    frame.loc[11, "fee"] = 3
    frame.loc[12, "till"] = "z"
    found = outlier_scores(frame, as_frame=True)
    assert 11 in strangest(found["score"], 5)
    assert 12 in strangest(found["score"], 900)
    assert (found["nearest"] != found.index).all()


def test_weights_hold_and_units_do_not_matter():
    frame = sales(400)
    frame.loc[3, "amount"], frame.loc[4, "items"] = 300, 60
    scores = outlier_scores(frame)
    np.testing.assert_allclose(
        outlier_scores(frame.assign(amount=frame["amount"] * 1024)), scores, atol=1e-5
    )
    parts = outlier_scores(frame, Gower(weights={"amount": 0}), by_column=True)
    assert not parts["amount"].any()
    assert parts.sum(axis=1).idxmax() == 4
    assert outlier_scores(frame, Gower(weights={"amount": 5})).argmax() == 3


@pytest.mark.parametrize("gaps", ["expected", "skip"])
def test_missing_cells_get_no_part_and_hide_nothing(gaps):
    frame = staff(600, missing=0.15)
    frame.iloc[0], frame.iloc[1] = None, [None, 200.0, None, None, None]
    parts = outlier_scores(frame, Gower(gaps=gaps), by_column=True)
    scores, is_whole = parts.sum(axis=1), frame.notna().all(axis=1)
    assert not parts.to_numpy()[frame.isna()].any()
    assert scores.idxmax() == 1
    assert 0.35 < roc_auc_score(is_whole, scores) < 0.65


@pytest.mark.parametrize("odd", ["tags", "name", "hour", "day", "size", "price"])
def test_every_type_of_column_can_set_a_row_apart(odd):
    random = np.random.default_rng(0)
    usual = {
        "tags": [["a", "b"], ["a", "c"], ["b", "c"]],
        "name": ["Anna", "Anne", "Hanna"],
        "hour": [23.5, 0.0, 0.5],
        "day": pd.to_datetime(["2024-01-01", "2024-01-05", "2024-01-09"]),
        "size": ["S", "M", "L"],
        "price": [1.0, 10.0, 100.0],
    }
    frame = pd.DataFrame({n: [v[i] for i in random.integers(0, 3, 200)] for n, v in usual.items()})
    cells = [["x", "y"], "Bartholomew", 12.0, pd.Timestamp("1970-01-01"), "4XL", 1e-9]
    frame.at[0, odd] = dict(zip(usual, cells, strict=True))[odd]
    metric = Gower(
        types={"name": "text", "hour": "circular", "price": "logratio"},
        periods={"hour": 24},
        levels={"size": ["S", "M", "L", "XL", "2XL", "3XL", "4XL"]},
    )
    parts = outlier_scores(frame, metric, by_column=True)
    assert 0 in strangest(parts.sum(axis=1).to_numpy(), 10)
    assert parts.loc[0].idxmax() == odd
