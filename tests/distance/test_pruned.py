"""Every way to search gives the same bits as sorting the whole matrix."""

import pickle

import numpy as np
import pandas as pd
import pytest

from simnet_dist import Gower, InputError, KMedoids
from simnet_dist.distance import index
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.pruned import PrunedRows
from tests.distance.search_tables import by_sorting, case_with_texts, grouped, random_case
from tests.distance.tables import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")


def assert_as_in(matrix, gower, new, k, radius):
    distances, indices = gower.kneighbors(new, k)
    nearest, order = by_sorting(matrix, matrix.shape[1])
    assert_same_bits(distances, nearest[:, :k])
    np.testing.assert_array_equal(indices, order[:, :k])
    distances, indices = gower.radius_neighbors(new, radius)
    is_within = nearest <= radius
    assert list(map(len, indices)) == is_within.sum(axis=1).tolist()
    assert_same_bits(np.concatenate(distances), nearest[is_within])
    np.testing.assert_array_equal(np.concatenate(indices), order[is_within])


@pytest.mark.parametrize("seed", range(65))
def test_random_tables(seed):
    gower, rows, new, chance = random_case(seed)
    own = gower.fit_transform(rows)
    np.fill_diagonal(own, np.nan)
    k = int(chance.choice([1, 4, 30]))
    for queries, matrix in ((None, own), (new, gower.transform(new))):
        radius = float(np.nanquantile(matrix[:50], 0.02, method="lower"))  # so there is a tie
        for algorithm in ("tree", "brute")[: 1 + (seed % 5 == 0)]:
            assert_as_in(matrix, gower.set_params(algorithm=algorithm), queries, k, radius)


@pytest.mark.parametrize("seed", range(0, 65, 3))
def test_nearest_centres_where_nothing_comparable_counts_as_1(seed):
    gower, rows, _, _ = random_case(seed)
    values = gower.fit(rows)._model.values.data
    metric = Metric(gower.schema_, missing_as_level=seed % 2 == 0)
    centres = values[: len(values) // 2]
    found, expected = (
        p.nearest(values) for p in (PrunedRows(metric, centres), metric.prepare(centres))
    )
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("seed", range(8))
def test_texts_and_words_among_other_columns(seed):
    gower, rows, new, _ = case_with_texts(seed)
    gower.set_params(algorithm="tree")
    own = gower.fit_transform(rows)
    np.fill_diagonal(own, np.nan)
    for queries, matrix in ((None, own), (new, gower.transform(new))):
        radius = float(np.nanquantile(matrix, 0.05, method="lower"))
        assert_as_in(matrix, gower, queries, (1, 40)[seed % 2], radius)


def test_a_tree_compares_few_texts_and_is_chosen_for_them(ways):
    frame = grouped(5000)
    frame["name"] = list(map(str, np.random.default_rng(0).integers(10**9, size=len(frame))))
    gower = Gower(types={"name": "text"}).fit(frame)
    gower.kneighbors()
    values = gower._model.values.data
    assert PrunedRows(Metric(gower.schema_), values).probe(values, 10) < len(frame) / 10
    assert ways == ["tree"]


def test_more_levels_than_a_mask_has_bits():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"a": generator.integers(900, size=1200), "x": generator.random(1200)})
    gower = Gower(types={"a": "categorical"}, algorithm="tree")
    matrix = gower.fit(frame).transform(frame)
    assert_as_in(matrix, gower, frame, 3, 0.4)


def test_values_beyond_any_position_are_at_0_from_themselves():
    frame = pd.DataFrame({"x": [-1e299, -1e299, 0, 1, 1e299]})
    gower = Gower(ranges={"x": (0, 1)}, algorithm="tree").fit(frame)
    assert not gower.transform(frame).diagonal().any()
    assert_as_in(gower.transform(frame), gower, frame, 2, 0)


def test_a_function_of_whole_rows_has_no_bound():
    frame = grouped(150).fillna({"x": 0})
    gower = Gower(similarity=lambda a, b: 1 / (1 + (a.x - b.x).abs()), algorithm="tree").fit(frame)
    assert_as_in(gower.transform(frame), gower, frame, 3, 0.1)


def test_a_tree_reads_few_blocks_even_among_identical_rows():
    for frame in (grouped(40_000), grouped(3).sample(40_000, replace=True, random_state=0)):
        gower = Gower().fit(frame)
        values = gower._model.values.data
        assert PrunedRows(Metric(gower.schema_), values).probe(values, 10) < 0.15 * 40_000 / 64


@pytest.fixture
def ways(monkeypatch):
    """The names of the ways that searches have taken."""
    taken = []

    def spy(function, way):
        run = getattr(index, function)
        monkeypatch.setattr(index, function, lambda *given: taken.append(way) or run(*given))

    spy("search_brute_force", "brute")
    spy("search_tree", "tree")
    return taken


def test_auto_prunes_only_where_that_is_quicker(ways):
    noise = np.random.default_rng(0).random((15_000, 20))
    Gower().fit(grouped(15_000)).kneighbors()
    Gower().fit(noise).kneighbors()
    Gower().fit(grouped(15_000)).kneighbors(grouped(100))
    assert ways == ["tree", "brute", "brute"]


def test_auto_builds_a_tree_for_one_row_or_many_small_searches(ways):
    gower = Gower().fit(grouped(15_000))
    gower.kneighbors(grouped(1))
    gower = pickle.loads(pickle.dumps(gower))  # the tree is left behind
    for _ in range(12):
        gower.kneighbors(grouped(20))
    assert ways[:2] == ["tree", "brute"]
    assert ways[-1] == "tree"


def test_many_medoids_are_searched_as_a_tree(monkeypatch):
    frame = grouped(6000)
    model = KMedoids(3000, max_iter=0, init="random", random_state=0)
    searched, nearest = [], PrunedRows.nearest
    monkeypatch.setattr(
        PrunedRows, "nearest", lambda t, a: searched.append(len(a)) or nearest(t, a)
    )
    labels = model.fit(frame).predict(new := grouped(2500, seed=1))
    assert 2500 in searched
    np.testing.assert_array_equal(labels, np.nan_to_num(model.transform(new), nan=1).argmin(axis=1))


def test_a_radius_with_too_many_pairs_is_refused_with_their_number():
    gower = Gower().fit(np.arange(1e6)[:, None])
    with pytest.raises(InputError, match=r"0.3 holds about 5[012]0,000,000,000 pairs.* TB.*Lower"):
        gower.radius_neighbors(radius=0.3)


@pytest.mark.parametrize("radius", [-0.1, np.nan, "far", None])
def test_a_bad_radius(radius):
    with pytest.raises(InputError, match="radius must be a distance"):
        Gower().fit(grouped(9)).radius_neighbors(radius=radius)


def test_a_bad_algorithm():
    with pytest.raises(InputError, match="Unknown algorithm 'kd_tree'"):
        Gower(algorithm="kd_tree").fit(grouped(9))


def test_a_function_is_not_asked_about_the_same_values_again_and_again():
    asked = []
    gower = Gower(
        similarity={"kind": lambda a, b: asked.append(len(a)) or a == b}, algorithm="tree"
    )
    gower.fit(grouped(3000)).kneighbors()
    assert 0 < max(asked) <= 6 * 6
