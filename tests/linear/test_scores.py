"""Confidence intervals hold the true scores about as often as they say."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from simnet_dist.linear import scores
from simnet_dist.network.ranking import Ranking, mean_auc
from simnet_dist.table.table import Rows


def draw(n_entities, seed, repeats=1):
    """Score a fixed model of a rare class, and one of numbers. An entity's rows are all equal."""
    random = np.random.default_rng(seed)
    signal, noise = random.normal(size=(2, n_entities)).repeat(repeats, axis=1)
    chances = expit(2 * signal - 2.5)
    classes = (random.random(n_entities).repeat(repeats) < chances).astype(int)
    buckets = scores.buckets_of(Rows.of(np.arange(n_entities).repeat(repeats)))
    weights = np.ones(len(classes))
    rankings = [
        Ranking(p, classes == c, weights, buckets) for c, p in enumerate((-chances, chances))
    ]
    counts = scores.class_sums(buckets, classes, chances > 0.5, 2)
    errors = scores.error_sums(buckets, signal + noise, signal, 0)
    return scores.merged(
        scores.with_intervals(scores.class_scores, counts),
        scores.with_intervals(scores.error_scores, errors),
        mean_auc(rankings),
        rankings[1].top_tenth(),
    )


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [1, 4])
def test_intervals_hold_the_truth_and_are_no_wider_than_need_be(repeats):
    truth, trials = draw(200_000, 0), [draw(500, seed, repeats) for seed in range(1, 61)]
    for name in truth["confidence"]:
        low, high = np.array([list(trial["confidence"][name].values()) for trial in trials]).T
        assert np.mean((low <= truth[name]) & (truth[name] <= high)) >= 0.85, name
        assert np.mean(high - low) < 1.5 * 3.92 * np.std([trial[name] for trial in trials]), name


def test_a_perfect_score_of_few_rows_is_not_certain():
    classes, buckets = np.arange(40) % 2, scores.buckets_of(Rows.of(np.arange(40)))
    found = scores.with_intervals(
        scores.class_scores, scores.class_sums(buckets, classes, classes, 2)
    )
    wilson = stats.binomtest(40, 40).proportion_ci(method="wilson")
    assert found["confidence"]["accuracy"] == pytest.approx(wilson._asdict(), abs=0.01)
