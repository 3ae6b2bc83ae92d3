"""Training stops taking rows when they have ceased to help, and only then."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from simnet_dist import progress
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.linear.heads import LinearHead, Passes
from simnet_dist.network import learning_curve
from simnet_dist.network import scores as baselines
from simnet_dist.network.fit import Training
from simnet_dist.network.labelled import read_labelled
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table
from tests.network.tables import UNTUNED, patients
from tests.network.test_stage import run

N_ROWS = 70_000


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(learning_curve, "FIRST_ROWS", 4_000)


def noisy(n_columns, seed=0):
    """Sorted by class, so that the first rows would not do."""
    y = np.arange(N_ROWS) * 2 // N_ROWS
    X = np.random.default_rng(seed).normal(size=(N_ROWS, n_columns))
    X[:, 0] += y
    return X, y


def baseline(X, y, n_threads=1):
    with ThreadExecutor(n_threads) as executor:
        labelled = read_labelled(pd.DataFrame(X).add_prefix("x"), y, Schema(), executor)
        return baselines.fit_one_hot(Training(*labelled, 0, executor))


@pytest.mark.usefixtures("small_samples")
def test_a_flat_curve_stops_early_at_the_loss_of_all_rows(monkeypatch):
    stopped, again = baseline(*noisy(6)), baseline(*noisy(6), n_threads=3)
    monkeypatch.setattr(learning_curve, "FIRST_ROWS", N_ROWS)
    whole = baseline(*noisy(6))
    assert stopped.head.rows_used < N_ROWS / 2
    assert whole.head.rows_used is None
    np.testing.assert_array_equal(again.head.coefficients, stopped.head.coefficients)
    X, y = noisy(6, seed=1)
    assert log_loss(y, stopped(X)) < log_loss(y, whole(X)) + 0.001 * np.log(2)


@pytest.mark.usefixtures("small_samples")
@pytest.mark.parametrize("kind", ["a rare class", "many classes"])
def test_a_curve_that_keeps_falling_takes_all_rows(kind):
    X, y = noisy(6)
    if kind == "a rare class":
        X = np.column_stack([X, noisy(14, seed=2)[0]])
        y[::40] = 2
        X[::40, 1] += 2
        X[::40, 2:] *= 0.5
    else:
        y = np.arange(N_ROWS) % 30
        X += np.random.default_rng(1).normal(size=(30, 6))[y]
    assert baseline(X, y).head.rows_used is None


def test_a_rare_class_that_gains_is_not_lost_among_the_others():
    y = np.r_[np.arange(9_990) % 2, np.full(10, 2)]
    features = (y == 2).astype(float)[:, None]
    odds = np.log(np.bincount(y))
    before, after = (LinearHead(np.array([[0, 0, slope]]), odds) for slope in (0.0, 0.5))
    validation = Passes(Table.of(Rows.of(None, features, None, y)))
    old, new = (log_loss(y == 2, head.predict(features)[:, 2]) for head in (before, after))
    assert old - new < learning_curve.LEAST_GAIN * np.log(2)
    error = (old - new) / np.sqrt(10)
    expected = (old - new + error) / old
    assert learning_curve.largest_gain(before, after, validation) == pytest.approx(expected)


def test_up_to_half_a_million_rows_are_all_used():
    assert learning_curve.sample_sizes(500_000) == []
    assert learning_curve.sample_sizes(1_200_000) == [125_000, 250_000, 500_000]


@pytest.mark.usefixtures("small_samples")
def test_a_run_says_where_it_stopped(tmp_path):
    X, y = patients(50_000)
    X.assign(risk=y).to_csv(tmp_path / "a.csv", index=False)
    events = []
    with progress.listening(events.append):
        found = run(tmp_path, {**UNTUNED, "prototypes": 5, "selector": "random"})
    notices = " ".join(e.text for e in events if isinstance(e, progress.Notice))
    for name, scores in (("network", found), ("baseline", found["baselines"]["one_hot"])):
        assert f"Training the {name} stops at {scores['rows_used']:,} of the 40,000 rows" in notices
    assert "because more did not help" in (tmp_path / "run" / "report.html").read_text()


def test_sums_through_a_tree_are_the_same_for_any_workers(monkeypatch):
    monkeypatch.setattr("simnet_dist.linear.heads._MOST_ROWS_IN_TURN", 0)
    X, y = noisy(3)
    table, found = Table.of(Rows.of(None, X, None, y)), []
    for n_threads in (1, 3):
        with ThreadExecutor(n_threads) as executor:
            found += Passes(table, executor).total(lambda features, *_: (features.sum(axis=0),))
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0], X.sum(axis=0))
