"""A few cases of the campaign of random faults: one of each kind, with and without --parts."""

import pytest

from tests.deploy.support import PYTHON, ROOT

pytestmark = pytest.mark.deploy


def test_random_faults_end_in_the_undisturbed_results(start):
    campaign = PYTHON, "-m", "tests.deploy.campaign", "0-2", "--stages", "clusters", "network"
    assert start(*campaign, cwd=ROOT).finish().count("passed; hit") == 3


def test_an_update_and_a_prediction_survive_a_kill(start):
    campaign = PYTHON, "-m", "tests.deploy.campaign", "0", "6", "--rows", "600"
    output = start(*campaign, "--stages", "update", "predict", cwd=ROOT).finish()
    assert output.count("passed; hit") == 2
    assert all(f'"stage": "{name}"' in output for name in ("update", "predict"))
