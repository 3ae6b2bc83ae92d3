import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.linear import solver
from simnet_dist.linear.heads import HeadTrainer, Passes, calibrate
from simnet_dist.table.table import Rows, Table

C = 0.05
N_FEATURES = 12


def problem(n_rows, n_classes):
    X, y = make_classification(
        n_rows, N_FEATURES, n_informative=8, n_redundant=0, n_classes=n_classes, random_state=0
    )
    return X + 0.5, y


def reference(kind):
    return {
        "logistic": LogisticRegression(C=C, tol=1e-10, max_iter=2000),
        "lda": LinearDiscriminantAnalysis(solver="lsqr"),
        # A large intercept_scaling all but lifts liblinear's penalty on the intercept.
        "linear_svm": LinearSVC(C=C, dual=False, tol=1e-10, intercept_scaling=100),
    }[kind]


def ridge(kind):
    return np.eye(N_FEATURES) * (0 if kind == "lda" else 1 / C)


def assert_same_model(head, fitted, X, atol):
    ours, theirs = head.decide(X), fitted.decision_function(X).reshape(len(X), -1)
    if hasattr(fitted, "predict_proba"):
        ours, theirs = head.predict(X), fitted.predict_proba(X)
    np.testing.assert_allclose(ours, theirs, atol=atol)


def fit_in_blocks(kind, X, y, executor, **options):
    rows = Passes(Table.of(Rows.of(values=X, target=y)).for_tasks(executor), executor)
    trainer = HeadTrainer(kind, Rows.of(values=X[:2000], target=y[:2000]))
    start = trainer.fit(ridge(kind), tolerance=1e-5)
    return trainer.continuation(ridge(kind), start).fit(rows, "Training", **options)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("kind", ["logistic", "lda", "linear_svm"])
def test_heads_on_dask_agree_with_scikit_learn_and_with_threads(kind, n_classes, client, tmp_path):
    X, y = problem(17_000, n_classes)
    with DaskExecutor(client, str(tmp_path)) as executor:
        head = fit_in_blocks(kind, X, y, executor, tolerance=1e-10)
    with ThreadExecutor(1) as executor:
        local = fit_in_blocks(kind, X, y, executor, tolerance=1e-10)
    assert_same_model(head, reference(kind).fit(X, y), X, atol=5e-4)
    np.testing.assert_array_equal(head.coefficients, local.coefficients)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_a_sample_leaves_few_passes_over_all_rows(n_classes):
    X, y = problem(17_000, n_classes)
    with ThreadExecutor(1) as executor:
        head = fit_in_blocks("logistic", X, y, executor)
    assert head.passes <= 8
    assert_same_model(head, reference("logistic").fit(X, y), X, atol=0.01)


@pytest.mark.parametrize("kind", ["logistic", "linear_svm"])
def test_weights_agree_with_scikit_learn(kind):
    X, y = problem(600, 3)
    weights = np.random.default_rng(0).uniform(0, 3, len(y))
    head = HeadTrainer(kind, Rows.of(values=X, weights=weights, target=y)).fit(ridge(kind))
    assert_same_model(head, reference(kind).fit(X, y, sample_weight=weights), X, atol=1e-3)


@pytest.mark.parametrize("limit", ["EXACT_ROWS", "MOST_FACTOR_CELLS"])
def test_cheaper_curvature_reaches_the_same_minimum(limit, monkeypatch):
    monkeypatch.setattr(solver, limit, 500)
    X, y = problem(1500, 8)
    head = HeadTrainer("logistic", Rows.of(values=X, target=y)).fit(ridge("logistic"))
    assert_same_model(head, reference("logistic").fit(X, y), X, atol=1e-3)


@pytest.mark.parametrize("kind", ["logistic", "lda", "linear_svm"])
def test_separable_rows_and_repeated_features_need_no_penalty(kind):
    x = np.r_[np.linspace(0, 1, 20), np.linspace(2, 3, 20)]
    X, y = np.c_[x, x, np.ones(40)], (x > 1.5).astype(int)
    head = HeadTrainer(kind, Rows.of(values=X, target=y)).fit(np.zeros((3, 3)))
    np.testing.assert_array_equal(head.decide(X)[:, 0] > 0, y)


def test_calibration_recovers_the_scale_of_the_log_odds():
    generator = np.random.default_rng(0)
    decisions = generator.normal(size=(20_000, 1))
    classes = (generator.logistic(size=20_000) < 3 * decisions[:, 0]).astype(int)
    assert calibrate(decisions, classes, np.ones(20_000)) == pytest.approx(3, rel=0.05)
