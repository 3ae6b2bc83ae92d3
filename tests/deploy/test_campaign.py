"""A few cases of the campaign of random faults: one of each kind."""

import pytest

from tests.deploy.support import PYTHON, ROOT

pytestmark = pytest.mark.deploy


def test_random_faults_end_in_the_undisturbed_results(start):
    output = start(PYTHON, "-m", "tests.deploy.campaign", "0-2", cwd=ROOT).finish()
    assert output.count("passed; hit") == 3
