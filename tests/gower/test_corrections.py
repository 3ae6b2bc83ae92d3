"""The pairs that appended rows bring to earlier ones, beside those of a whole matrix."""

import numpy as np
import pytest

from simnet_dist.distance.layout import NO_NEIGHBOR
from simnet_dist.distance.pruned import keys_of
from simnet_dist.distance.search import Pairs
from simnet_dist.gower.neighbors.update import Corrections
from tests.distance.search_tables import by_sorting, random_case
from tests.distance.tables import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")


@pytest.mark.parametrize("seed", range(200, 215))
def test_only_new_rows_that_beat_the_last_neighbour_are_found(seed):
    gower, rows, _, _ = random_case(seed)
    matrix, k, n_old = gower.fit_transform(rows), 4, len(rows) // 2
    np.fill_diagonal(matrix, np.nan)
    last = by_sorting(matrix[:n_old, :n_old], k)[0][:, -1].copy()
    limits = np.where(np.isnan(last), NO_NEIGHBOR, keys_of(last, np.zeros(n_old, np.int64)))
    distances, indices = by_sorting(matrix[:n_old, n_old:], k)
    is_wanted = distances < np.nan_to_num(last, nan=2)[:, None]

    algorithm, found = ("auto", "tree", "brute")[seed % 3], []
    search = gower._model.index().search(None, k)
    pieces = [slice(start, start + 200) for start in range(n_old, len(rows), 200)]
    correct = Corrections(
        search, algorithm, pieces, limits.__getitem__, lambda _, part: found.append(part)
    )
    correct([slice(start, min(start + 128, n_old)) for start in range(0, n_old, 128)])
    pairs = Pairs.join(found)
    np.testing.assert_array_equal(pairs.rows, is_wanted.nonzero()[0])
    assert_same_bits(pairs.split()[0], distances[is_wanted])
    np.testing.assert_array_equal(pairs.split()[1], n_old + indices[is_wanted])
