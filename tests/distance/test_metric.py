"""Metric on encoded rows: the same bits from every route."""

import pickle

import numpy as np
import pytest

from simnet_dist.distance.cpu import packed
from simnet_dist.distance.cpu.kernel import BYTE_UNMATCHED
from simnet_dist.distance.layout import new_keys, split_keys
from simnet_dist.distance.metric import Metric
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from tests.distance.tables import KINDS, assert_close, assert_same_bits, mixed

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")

WEIGHTS = {
    "equal": {},
    "uneven": {name: 0.3 + place for place, name in enumerate(KINDS)},
    "lopsided": {"number": 1e-6},
}


@pytest.fixture(scope="module", params=WEIGHTS)
def fitted(request):
    sample = mixed(333, weights=WEIGHTS[request.param])
    gower = sample.gower(gaps="skip").fit(sample.frame)
    metric, values = Metric(gower.schema_), gower._model.values.data.copy()
    values[7] = np.nan
    return metric, values, metric.pairwise(values, values)


def test_symmetric_to_the_bit(fitted):
    _, _, whole = fitted
    assert_same_bits(whole, whole.T)
    assert np.isnan(whole[7]).all()
    assert (np.delete(whole.diagonal(), 7) == 0).all()


def test_a_cell_does_not_depend_on_its_tile_or_batch(fitted):
    metric, values, whole = fitted
    generator = np.random.default_rng(0)
    for height, width in [
        (1, 1),
        (1, 333),
        (333, 1),
        (33, 63),
        (65, 64),
        (2, 129),
        (0, 5),
        (5, 0),
    ] * 3:
        rows, columns = generator.permutation(333)[:height], generator.permutation(333)[:width]
        assert_same_bits(
            metric.pairwise(values[rows], values[columns]), whole[np.ix_(rows, columns)]
        )


def test_bytes_that_were_never_packed_are_never_read(monkeypatch):
    """A column of too many levels leaves its bytes as they were allocated."""
    allocate = packed.aligned

    def littered(*shape_and_type):
        array = allocate(*shape_and_type)
        array[:] = BYTE_UNMATCHED
        return array

    monkeypatch.setattr(packed, "aligned", littered)
    levels = tuple(map(str, range(300)))
    metric = Metric(Schema(tuple(Column(name, "categorical", levels=levels) for name in "ab")))
    values = np.column_stack([np.arange(300.0), np.arange(300) % 3])
    assert_close(metric.pairwise(values, values), (values[:, None] != values).mean(axis=2))


def test_paired_and_parts_agree_with_the_matrix(fitted):
    metric, values, whole = fitted
    left, right = np.random.default_rng(1).integers(333, size=(2, 9000))
    assert_same_bits(metric.paired(values[left], values[right]), whole[left, right])
    distances, weights = metric.parts(values[left], values[right])
    with np.errstate(invalid="ignore"):
        assert_close((distances * weights).sum(axis=1) / weights.sum(axis=1), whole[left, right])


def test_nearest_counts_undefined_as_one_and_takes_the_first_of_a_tie(fitted):
    metric, values, whole = fitted
    medoids = np.r_[7, 100:170, 100:170]
    indices, distances = metric.prepare(values[medoids]).nearest(values)
    defined = np.nan_to_num(whole[:, medoids], nan=1)
    np.testing.assert_array_equal(indices, defined.argmin(axis=1))
    assert_same_bits(distances, defined.min(axis=1))


@pytest.mark.parametrize("undefined", [np.nan, 0.25, 1])
@pytest.mark.parametrize("k", [1, 5, 400])
def test_rows_may_be_offered_in_any_order(fitted, k, undefined):
    metric, values, whole = fitted
    generator = np.random.default_rng(k)
    rows = generator.integers(20, size=400)  # each some twenty times, so that most ranks are ties
    expected = np.nan_to_num(whole[np.ix_(rows, rows)], nan=undefined)
    shuffled = generator.permutation(400)
    found, least = metric.prepare(values[rows[shuffled]], shuffled).nearest(
        values[rows], undefined=undefined
    )
    first = np.argsort(expected, axis=1, kind="stable")[:, 0]
    assert_same_bits(least, expected[np.arange(400), first])
    np.testing.assert_array_equal(found, np.where(np.isnan(least), -1, first))

    np.fill_diagonal(expected, np.nan)
    order = np.argsort(expected, axis=1, kind="stable")[:, :k]
    nearest, offset = np.take_along_axis(expected, order, axis=1), 2**32 - 200
    for offered in (np.arange(400), np.arange(400)[::-1], shuffled):
        keys = new_keys(400, k)
        for part in np.split(offered, [0, 1, 64, 200]):
            prepared = metric.prepare(values[rows[part]], offset + part)
            prepared.top_k(values[rows], keys, own=offset + np.arange(400), undefined=undefined)
        distances, numbers = split_keys(np.sort(keys))
        assert_same_bits(distances, nearest)
        np.testing.assert_array_equal(numbers, np.where(np.isnan(nearest), -1, offset + order))


def test_a_missing_category_may_be_a_level_in_every_method():
    columns = (*(Column(n, "categorical") for n in "ab"), Column("c", "numeric", range=(0, 1)))
    metric = Metric(Schema(columns), missing_as_level=True)
    values = np.array([[0, np.nan, np.nan], [np.nan, np.nan, 0], [1, 0, 0]])
    expected = np.array([[0, 1 / 2, 1], [1 / 2, 0, 2 / 3], [1, 2 / 3, 0]])
    assert_close(metric.prepare(values).distances(values), expected)
    assert_close(metric.paired(values, values[1:2]), expected[1])
    assert_close(metric.prepare(values[:1]).nearest(values)[1], expected[0])
    assert metric.presence(values).tolist() == [[True, True, False], [True] * 3, [True] * 3]
    assert np.isnan(values).sum() == 4


def test_out_may_be_any_rectangle_and_nothing_beyond_it_is_touched(fitted):
    metric, values, whole = fitted
    packed = metric.prepare(values[:70])
    for place in [np.s_[2:42, 3:73], np.s_[2:42, 0:140:2], np.s_[41:1:-1, :70]]:
        canvas = np.full((50, 150), -1, np.float32)
        packed.distances(values[:40], canvas[place], undefined=1)
        assert_same_bits(canvas[place], np.nan_to_num(whole[:40, :70], nan=1))
        assert np.count_nonzero(canvas != -1) == 40 * 70


def test_arrays_of_the_wrong_shape_are_refused(fitted):
    metric, values, _ = fitted
    with pytest.raises(ValueError, match="do not match"):
        metric.prepare(values).nearest(values[:, :-1])
    with pytest.raises(ValueError, match="out must be"):
        metric.prepare(values).distances(values, np.empty((3, 3), np.float32))
    with pytest.raises(ValueError, match="keys must be"):
        metric.prepare(values).top_k(values, new_keys(3, 2))
    with pytest.raises(ValueError, match="needs a number"):
        metric.prepare(values, np.arange(3)).nearest(values)
    with pytest.raises(ValueError, match="undefined must be"):
        metric.prepare(values).nearest(values, undefined=2)


def test_coverage_is_the_share_of_weight_present():
    schema = Schema((Column("a", "numeric", 3, range=(0, 1)), Column("b", "categorical")))
    values = np.array([[0, 0], [np.nan, 0], [0, np.nan], [np.nan, np.nan]])
    assert Metric(schema).coverage(values).tolist() == [1, 0.25, 0.75, 0]


def test_a_million_levels_stay_apart_and_out_of_the_pickle():
    levels = tuple(map(str, range(10**6)))
    metric = Metric(Schema(tuple(Column(n, "categorical", levels=levels) for n in "ab")))
    codes = np.array([0, 253, 254, 255, 256, 65536, 999_998, 999_999, 1_000_001], float)
    values = np.column_stack([codes, codes])
    for n_packed in (2, 3, 4, 9):  # the first few fit a byte
        assert_close(metric.pairwise(values, values[:n_packed]), 1 - np.eye(9, n_packed))
    assert len(pickle.dumps(metric)) < 3000


def test_more_matching_categories_than_a_byte_counts():
    metric = Metric(Schema(tuple(Column(str(n), "categorical") for n in range(700))))
    values = (np.random.default_rng(0).random((20, 700)) < 0.05).astype(float)
    assert_close(metric.pairwise(values, values), (values[:, None] != values).mean(axis=2))
