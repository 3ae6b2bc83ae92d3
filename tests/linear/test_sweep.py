import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight

from simnet_dist import InputError, sweep_linear_svm
from simnet_dist.linear import sweep as scores
from simnet_dist.linear.sweep import COSTS, fit_svms, newton_path
from simnet_dist.table.table import Rows


def problem(n_classes):
    shares = [0.7, 0.3] if n_classes == 2 else [0.6, 0.3, 0.1]
    X, y = make_classification(
        600, 6, n_informative=4, n_classes=n_classes, weights=shares, random_state=0
    )
    return X[:400], y[:400], X[400:], y[400:]


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_newton_agrees_with_liblinear_at_every_cost(n_classes, class_weight):
    X, y, X_val, _ = problem(n_classes)
    for model in fit_svms(Rows.of(values=X, target=y), class_weight=class_weight):
        reference = LinearSVC(C=model.cost, dual=False, tol=1e-10, max_iter=10_000)
        reference.fit(X, y, sample_weight=compute_sample_weight(class_weight, y))
        expected = np.vstack([reference.coef_.T, reference.intercept_])
        np.testing.assert_allclose(model.coefficients, expected, atol=1e-5)
        np.testing.assert_array_equal(model.predict(X_val), reference.predict(X_val))


@given(st.integers(0, 10_000), st.integers(2, 80), st.integers(1, 12), st.booleans())
def test_newton_ends_where_the_gradient_vanishes(seed, n_rows, n_columns, is_separable):
    generator = np.random.default_rng(seed)
    design = generator.normal(size=(n_rows, n_columns)).round(seed % 3) * 10.0 ** (seed % 4 - 2)
    design = np.column_stack([design, design[:, 0], np.ones(n_rows)])
    signs = np.where((design[:, 0] if is_separable else generator.normal(size=n_rows)) > 0, 1, -1)
    weights = generator.uniform(0, 2, n_rows)
    for cost, w in zip(COSTS, newton_path(design, signs, weights, COSTS), strict=True):
        pull = 2 * cost * (weights * signs * np.maximum(0, 1 - signs * (design @ w))) @ design
        np.testing.assert_allclose(w, pull, atol=1e-7 * max(1, cost))


def test_the_public_sweep_with_either_solver_and_on_dask(client, tmp_path):
    X, y, X_val, y_val = problem(3)
    names = np.array(["b", "c", "a"])
    rows = X, names[y], X_val, names[y_val]
    found = sweep_linear_svm(*rows, n_jobs=1)
    assert min(c for c in COSTS if found.scores[c] == max(found.scores.values())) == found.C
    expected = LinearSVC(C=found.C, tol=1e-10).fit(X, names[y]).predict(X_val)
    np.testing.assert_array_equal(found.predict(X_val), expected)
    liblinear = sweep_linear_svm(*rows, solver="liblinear", n_jobs=1)
    assert liblinear.scores == pytest.approx(found.scores, abs=0.005)
    on_dask = sweep_linear_svm(*rows, client=client, work_dir=tmp_path)
    np.testing.assert_array_equal(on_dask.coef, found.coef)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"C": [0, 1]}, "`C` 0.0: .* greater than 0"),
        ({"solver": "newtn"}, "'newton'"),
        ({"class_weight": 2}, "None"),
    ],
)
def test_bad_sweep_settings(settings, message):
    with pytest.raises(InputError, match=message):
        sweep_linear_svm(*problem(2), **settings)


def test_scores_against_their_definitions():
    true, predicted = np.random.default_rng(0).choice(3, (2, 200), p=[0.7, 0.2, 0.1])
    predicted[:100], predicted[-1] = true[:100], 3
    confusion = scores.confusion_matrix(true, predicted, 4)
    assert scores.accuracy(confusion) == pytest.approx(accuracy_score(true, predicted))
    each = [balanced_accuracy_score(true == c, predicted == c) for c in range(3)]
    assert scores.mean_balanced_accuracy(confusion) == pytest.approx(np.mean(each))
