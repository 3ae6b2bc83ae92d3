"""A numeric array skips Arrow, and must still be read as the same numbers in a frame are."""

import warnings

import numpy as np
import pandas as pd
import pytest

from simnet_dist import Gower
from simnet_dist.errors import InputError, SimnetWarning

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.errors.SimnetWarning")


def numbers(n_rows, dtype=float):
    return np.random.default_rng(0).normal(0, 9, (n_rows, 4)).astype(dtype)


def with_cells(array, cells, value):
    array[cells] = value
    return array


ARRAYS = {
    "float64": numbers(50),
    "float32 by columns": np.asfortranarray(numbers(50, np.float32)),
    "integers": numbers(50, np.int16),
    "missing values": with_cells(numbers(3001), np.s_[::3, 1], np.nan),
    "an empty column": with_cells(numbers(50), np.s_[:, 2], np.nan),
    "sentinels": with_cells(numbers(50), np.s_[:3, 0], -9999),
    "sentinels above a later extreme": with_cells(
        with_cells(numbers(10_050), np.s_[:3, 0], -9999), np.s_[-1, 0], -1e6
    ),
}


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_an_array_is_read_as_its_frame(array):
    direct, framed = Gower().fit(array), Gower().fit(pd.DataFrame(array))
    assert repr(direct.schema_) == repr(framed.schema_)
    assert [c.seen for c in direct.schema_.inputs] == [c.seen for c in framed.schema_.inputs]
    np.testing.assert_array_equal(
        direct.transform(array[:20]), framed.transform(pd.DataFrame(array[:20]))
    )


def test_the_fitted_rows_are_a_copy():
    array = numbers(20)
    gower = Gower().fit(array)
    before = gower.transform(numbers(2))
    array[:] = 0
    np.testing.assert_array_equal(gower.transform(numbers(2)), before)


def test_infinity_is_refused_with_its_row():
    array = with_cells(numbers(20), np.s_[7, 1], -np.inf)
    for call in (Gower().fit, Gower().fit(numbers(20)).transform):
        with pytest.raises(InputError, match=r"row 7.*infinite"):
            call(array)


def test_new_rows_in_another_unit_are_warned_of():
    gower = Gower().fit(numbers(500))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        gower.transform(numbers(100))
    with pytest.warns(SimnetWarning, match="outside its fitted range"):
        gower.transform(numbers(100) * 1000)


@pytest.mark.parametrize(
    "declared",
    [
        {},
        {"types": {"x": "logratio"}},
        {"types": {"x": "categorical"}},
        {"types": {"x": "ordinal"}},
        {"scales": {"x": "rank"}},
        {"scales": {"x": "quantile"}},
        {"ranges": {"x": (2, 5)}},
        {"periods": {"x": 7}},
    ],
    ids=str,
)
def test_the_expected_distance_is_the_mean_over_all_pairs(declared):
    frame = pd.DataFrame({"x": np.random.default_rng(0).geometric(0.2, 200)})
    gower = Gower(**declared)
    mean = gower.fit_transform(frame).sum(dtype=float) / (200 * 199)
    assert gower.schema_.inputs[0].expected == pytest.approx((mean, 1), abs=1e-6)
