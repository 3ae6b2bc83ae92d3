"""The hand-worked cases, R's daisy, and the naive reference."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simnet_dist import Gower
from tests.distance.tables import KINDS, assert_close, mixed

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")

CASES = Path(__file__).parents[1] / "data" / "cases"
DAISY = Path(__file__).parents[1] / "data" / "oracles" / "daisy"
WORKED = json.loads((CASES / "cases.json").read_text())
FROM_R = json.loads((DAISY / "cases.json").read_text())["cases"]


def as_frame(path, case):
    frame = pd.read_csv(path)
    for name, dtype in case.get("dtypes", {}).items():
        levels = case.get("levels", {}).get(name)
        frame[name] = frame[name].astype(pd.CategoricalDtype(levels, True) if levels else dtype)
    return frame


@pytest.mark.parametrize("load", [as_frame, lambda path, _: path], ids=["frame", "file"])
@pytest.mark.parametrize("case", WORKED, ids=lambda case: case["name"])
def test_worked_cases(case, load):
    gower = Gower(types=case["types"], levels=case.get("levels"), weights=case["weights"])
    distances = gower.fit_transform(load(CASES / case["file"], case))
    if "query_file" in case:
        distances = gower.transform(load(CASES / case["query_file"], case))
    assert_close(distances, np.array(case["expected"]["distances"], float))


@pytest.mark.parametrize("case", FROM_R, ids=lambda case: case["name"])
def test_daisy(case):
    def of(key):
        return {column["name"]: column[key] for column in case["columns"] if key in column}

    gower = Gower(types=of("type"), levels=of("levels"), weights=of("weight"))
    frame = pd.read_csv(DAISY / case["input"], skip_blank_lines=False)
    assert_close(gower.fit_transform(frame), np.loadtxt(DAISY / case["expected"], delimiter=","))


@given(
    weights=st.dictionaries(
        st.sampled_from(list(KINDS)), st.sampled_from([1, 1, 2, 0.37, 1e-5, 900]), min_size=1
    ),
    n_rows=st.sampled_from([25, 63, 64, 65]),
    gaps=st.sampled_from([0, 0.3]),
    seed=st.integers(0, 999),
)
def test_agrees_with_the_naive_reference(weights, n_rows, gaps, seed):
    sample = mixed(n_rows, seed, list(weights), gaps, weights)
    queries = sample.frame.iloc[-12:]
    assert_close(sample.gower().fit(sample.frame).transform(queries), sample.expected(queries))


@pytest.mark.parametrize("weights", [{}, {"number": 3.3, "code": 1e-7}], ids=["equal", "lopsided"])
def test_new_rows_beyond_the_range_and_with_unseen_labels(weights):
    names = [name for name in KINDS if name not in ("ranked", "tied")]
    sample, new = mixed(130, 1, names, weights=weights), mixed(20, 2, names).frame
    new["number"] = 1e6 + np.array([-1e12, -40, -12, 0, 9, 15, 25, 1e3, 1e15, 1e300] * 2)
    new["constant"] = [2.5, 2.5000001, -7, None] * 5
    new["colour"] = ["c1", "mauve", "teal", None] * 5
    new["tags"] = [["t1", "unseen"], [], None, ["t2", "t35"]] * 5
    assert_close(sample.gower().fit(sample.frame).transform(new), sample.expected(new))


def test_far_values_keep_their_small_differences():
    frame = pd.DataFrame({"x": [0.5, 1e9, 1e9 + 0.25, -1e300, np.nan]})
    distances = Gower(ranges={"x": (0, 1)}).fit_transform(frame)
    assert_close(distances[1], [1, 0, 0.25, 1, np.nan])
    assert_close(distances[3], [1, 1, 1, 0, np.nan])


def test_podani_by_hand():
    # Ranks 1-3, 4 and 5-6 leave gaps of 1, 1 and, from end to end, 2.
    frame = pd.DataFrame({"x": list("aaabcc")})
    gower = Gower(levels={"x": list("abc")}, scales={"x": "podani"})
    assert_close(gower.fit_transform(frame)[0], [0, 0, 0, 0.5, 1, 1])
