"""Each table in tests/data/arrivals is read rightly with default settings."""

import json
from pathlib import Path

import numpy as np
import pytest

from simnet_dist import Gower, InputError

FOLDER = Path(__file__).parents[1] / "data" / "arrivals"
CASES = {case["name"]: case for case in json.loads((FOLDER / "cases.json").read_text())}
# Some cases allow either a reading or a refusal. These get the refusal.
REFUSED = {"two-tables-json", "two-digit-years", "multi-select"}
pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.errors.SimnetWarning")


@pytest.mark.parametrize("name", CASES)
def test_arrival(name):
    given, expect = CASES[name]["input"], CASES[name]["expect"]
    source = [FOLDER / part for part in given] if isinstance(given, list) else FOLDER / given
    gower = Gower()
    if name in REFUSED:
        word = expect.get("refused_naming") or expect["or_refused_naming"]
        with pytest.raises(InputError, match=word):
            gower.fit(source)
        return
    found = gower.fit_transform(source)
    types = {column.name: column.type for column in gower.schema_.columns}
    assert types.items() >= expect.get("types", {}).items()
    clean = Gower(types=expect.get("types")).fit_transform(FOLDER / expect["same_as"])
    np.testing.assert_allclose(found, clean, rtol=0, atol=1e-5)
