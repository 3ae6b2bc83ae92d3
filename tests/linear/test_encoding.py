import numpy as np

from simnet_dist.linear.encoding import Encoding
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema

NAN = np.nan


def encode(column, fitted, new=None):
    fitted = np.array(fitted, float).reshape(len(fitted), -1)
    encoding = Encoding.from_state(Encoding.from_values(Schema((column,)), fitted).state())
    return encoding.transform(fitted if new is None else np.array(new, float).reshape(len(new), -1))


def test_numbers_are_standardised_and_gaps_marked():
    found = encode(Column("a", "numeric"), [1, 3, NAN, NAN])
    np.testing.assert_allclose(found, [[-1, -1], [1, -1], [0, 1], [0, 1]])
    found = encode(Column("a", "logratio"), [1, 100], [10, 100, NAN])
    np.testing.assert_allclose(found, [[0], [1], [0]], atol=1e-12)


def test_constant_and_huge_numbers_stay_finite():
    np.testing.assert_array_equal(encode(Column("a", "numeric"), [0.1] * 7), np.zeros((7, 1)))
    np.testing.assert_allclose(encode(Column("a", "numeric"), [-1e300, 1e300]), [[-1], [1]])
    assert encode(Column("a", "numeric"), [0, 1e-9], [1e308]) == 1e6


def test_levels_are_capped_and_an_unseen_one_matches_none():
    column = Column("a", "categorical", levels=tuple(map(str, range(500))))
    fitted = [*range(500), 499, 499]
    found = encode(column, fitted, [499, 300, 700])
    assert found.shape == (3, 64)
    np.testing.assert_allclose(found[0] - found[2], np.eye(64)[-1] * 2)
    np.testing.assert_array_equal(found[1], found[2])


def test_angles_wrap_around():
    found = encode(Column("hour", "circular", period=24), range(24), [23, 1, 3, 25])
    steps = np.linalg.norm(found - found[1], axis=1)
    np.testing.assert_allclose(steps[[0, 3]], [steps[2], 0], atol=1e-12)


def test_sets_have_a_count_and_an_indicator_per_label():
    column = Column("tags", "set", levels=tuple(map(str, range(40))))
    found = encode(column, [[1, 2**31, 0], [3, 2**31 + 1, 2**7]])
    np.testing.assert_allclose(found, [[-1, -1, 0, -1], [1, 1, 0, 1]])
