"""A few cases of the campaign of random faults: one of each kind."""

import pytest

from tests.deploy.support import PYTHON, ROOT

pytestmark = pytest.mark.deploy


@pytest.mark.parametrize(("seeds", "flags"), [([0, 1], []), ([23], ["--parts"])])
def test_random_faults_end_in_the_undisturbed_results(start, seeds, flags):
    output = start(PYTHON, "-m", "tests.deploy.campaign", *seeds, *flags, cwd=ROOT).finish()
    assert output.count("passed; hit") == len(seeds)
