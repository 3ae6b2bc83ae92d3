import functools

import numpy as np
import pandas as pd
import pytest

from simnet_dist import Gower, InputError, load
from tests.distance import functions
from tests.distance.tables import assert_close, assert_same_bits

FRUIT = pd.DataFrame({"word": ["pear", "plum", "fig", None], "size": [0.0, 1.0, 4.0, 2.0]})
NEW = pd.DataFrame({"word": ["feijoa", "peach"], "size": [4.0, 0.0]})


def test_a_column_function_sees_values_and_no_gaps():
    gower = Gower(similarity={"word": functions.same_initial}, weights={"word": 3})
    assert_close(gower.fit_transform(FRUIT)[0], [0, 0.0625, 1, 0.5])
    assert_close(gower.transform(NEW), [[1, 0.9375, 0, 0.5], [0, 0.0625, 1, 0.5]])
    assert gower.kneighbors(NEW, 1, return_distance=False).tolist() == [[2], [0]]
    assert_close(gower.explain(NEW, 1), [[0.75, 0.1875], [0, 0.0625]])


def test_a_row_function_replaces_the_mean():
    gower = Gower(similarity=functions.near_in_size)
    assert_close(gower.fit_transform(FRUIT)[0], 1 - np.exp([0, -1, -4, -2]) * [1, 0.5, 0.5, 0.5])
    assert gower.kneighbors(n_neighbors=1)[1].ravel().tolist() == [1, 0, 3, 1]
    with pytest.raises(InputError, match="no per-column parts"):
        gower.explain(0, 1)


def test_a_columns_dtype_does_not_depend_on_its_gaps():
    frame = pd.DataFrame({"on": [True, False, None], "empty": np.nan})
    functions = {"on": lambda a, b: ~(a ^ b), "empty": lambda a, b: a * 0}
    gower = Gower(similarity=functions, types={"empty": "numeric"})
    assert_close(gower.fit_transform(frame)[0], [0, 1, np.nan])


def test_nan_skips_the_column():
    gower = Gower(similarity={"word": lambda a, b: np.where(a == b, 1, np.nan)})
    assert_close(gower.fit_transform(FRUIT)[0], [0, 0.25, 1, 0.5])


def test_rounding_in_a_function_cannot_break_symmetry():
    frame = pd.DataFrame({"x": np.random.default_rng(0).random(90)})
    distances = Gower(similarity={"x": lambda a, b: 1 - abs(a - b) * 0.9 - 1e-6 * a}).fit_transform(
        frame
    )
    assert_same_bits(distances, distances.T)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, b: a + b, "'size' returned .*from 0"),
        (lambda a, b: 1.0, r"returned shape \(\)"),
        (lambda a, b: 1 if a == b else 0, "failed with ValueError.*two pandas Series"),
    ],
)
def test_a_faulty_function_is_named(function, message):
    with pytest.raises(InputError, match=message):
        Gower(similarity={"size": function}).fit_transform(FRUIT)


@pytest.mark.parametrize(
    "similarity", [{"word": functions.same_initial}, "tests.distance.functions:near_in_size"]
)
def test_saved_by_import_name_and_loaded_with_consent(similarity, tmp_path):
    gower = Gower(similarity=similarity).fit(FRUIT)
    gower.save(tmp_path)
    with pytest.raises(InputError, match="trust"):
        load(tmp_path)
    assert_same_bits(load(tmp_path, trust=True).transform(NEW), gower.transform(NEW))


def test_a_lambda_cannot_be_saved(tmp_path):
    with pytest.raises(InputError, match="no import name"):
        Gower(similarity={"word": lambda a, b: a == b}).fit(FRUIT).save(tmp_path)


def test_a_wrapper_is_not_saved_as_the_function_whose_name_it_took(tmp_path):
    @functools.wraps(functions.same_initial)
    def milder(a, b):
        return (1 + functions.same_initial(a, b)) / 2

    with pytest.raises(InputError, match="gives another"):
        Gower(similarity={"word": milder}).fit(FRUIT).save(tmp_path)
