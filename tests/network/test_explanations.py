import numpy as np
import pandas as pd
import pytest

from simnet_dist import SimilarityNetworkClassifier as Network
from tests.network.tables import UNTUNED, patients


def fit(X, y, **settings):
    return Network(n_prototypes=15, random_state=0, n_jobs=1, **{**UNTUNED, **settings}).fit(X, y)


@pytest.mark.parametrize("top", [2, None])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("head", "sharpness"), [("logistic", 1), ("lda", 0), ("linear_svm", 0)])
def test_contributions_and_intercept_add_up_to_the_decision(head, sharpness, n_classes, top):
    X, y = patients(120, n_classes=n_classes)
    network = fit(X, y, head=head, sharpness=sharpness)
    lines = network.explain(X[:20], top)
    decisions = network.decision_function(X[:20])
    expected = np.abs(decisions) if n_classes == 2 else decisions.max(axis=1)
    by_row = lines.groupby("row")
    np.testing.assert_allclose(by_row["contribution"].sum(), expected, atol=1e-9)
    np.testing.assert_array_equal(by_row["prediction"].first(), network.predict(X[:20]))
    if top is None:
        np.testing.assert_allclose(lines["contribution"][lines["role"] == "others"], 0, atol=1e-9)


def test_prototypes_are_real_rows_with_the_columns_that_agree_and_differ():
    X, y = patients(120, gaps=0)
    network = fit(X, y)
    every, few = network.explain(X[:10], None), network.explain(X[:10], 1)
    listed = few.dropna(subset="prototype")
    assert len(listed) == 20
    for line in listed.itertuples():
        pushes = every["contribution"][(every["row"] == line.row) & every["prototype"].notna()]
        assert line.contribution == (pushes.max() if line.role == "for" else pushes.min())
        assert (line.dose, line.ward) == tuple(X.loc[line.prototype, ["dose", "ward"]])
        assert line.label == y[line.prototype]
        assert "ward" in (line.agrees if line.ward == X["ward"][line.row] else line.differs)
        assert sorted(line.agrees + line.differs) == sorted(X.columns)


def test_a_column_named_like_one_of_ours_is_kept():
    X, y = patients(60, gaps=0)
    X = X.rename(columns={"ward": "label", "noise": "row"})
    line = fit(X, y).explain(X[:1]).iloc[0]
    assert (line["label_"], line["row_"]) == tuple(X.loc[line["prototype"], ["label", "row"]])


def test_curves_add_up_to_the_decision_of_complete_rows():
    X, y = patients(200, gaps=0.1)
    network = fit(X, y)
    curves = network.column_curves_
    generator = np.random.default_rng(0)
    rows = pd.DataFrame({name: generator.choice(c.index, 50) for name, c in curves.items()})
    summed = sum(curves[name].loc[rows[name], "mid"].to_numpy() for name in curves)
    assert np.ptp(network.decision_function(rows) - summed) < 1e-4
    assert curves["ward"]["mid"].idxmax() == "west"
    assert curves["dose"]["mid"].iloc[-1] > curves["dose"]["mid"].iloc[0] + 3


def test_the_largest_contributions_are_modest_and_come_from_nearby_prototypes():
    (X, y), (new, _) = patients(200), patients(30, seed=1, gaps=0)
    lines = (
        Network(random_state=0, n_jobs=1, **UNTUNED)
        .fit(X, y)
        .explain(new, None)
        .dropna(subset="prototype")
    )
    lines["nearness"] = lines.groupby("row")["similarity"].rank(pct=True)
    leading = lines[lines["role"] == "for"].groupby("row").first()
    assert leading["nearness"].median() > 0.9
    assert leading["contribution"].median() < leading["decision"].median()
