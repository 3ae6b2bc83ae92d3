import pickle
from pathlib import Path

import numpy as np
import pytest

from simnet_dist.errors import DamagedDataError
from simnet_dist.store import arrays
from simnet_dist.store.arrays import BLOCK_ROWS, StoredArray

DATA = np.arange((2 * BLOCK_ROWS + 5) * 3.0).reshape(-1, 3)


@pytest.fixture
def stored(tmp_path):
    array = StoredArray.create(str(tmp_path / "values"), DATA.shape, DATA.dtype)
    array.write(0, DATA)
    return array


def test_rows_come_back_in_the_order_asked_for(stored):
    rows = np.array([len(DATA) - 1, 3, BLOCK_ROWS, 3])
    np.testing.assert_array_equal(stored.take(rows), DATA[rows])


def test_a_pickle_holds_the_url_and_no_data(stored):
    stored.read(0, 10)
    content = pickle.dumps(stored)
    assert len(content) < 600
    np.testing.assert_array_equal(pickle.loads(content).read(5, 9), DATA[5:9])


def test_zeros_are_written_and_unwritten_rows_are_an_error(tmp_path):
    array = StoredArray.create(str(tmp_path / "zeros"), (BLOCK_ROWS + 1,), np.float64)
    array.write(0, np.zeros(BLOCK_ROWS))
    assert not array.read(0, BLOCK_ROWS).any()
    with pytest.raises(DamagedDataError, match="missing"):
        array.read(BLOCK_ROWS, BLOCK_ROWS + 1)


def test_part_of_a_block_cannot_be_written(stored):
    with pytest.raises(ValueError, match="whole blocks"):
        stored.write(0, DATA[:10])


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b"", lambda b: b"\0" + b[1:]])
def test_a_damaged_chunk_never_reads_as_data(stored, damage):
    chunk = Path(arrays.chunk_url(stored.url, (1, 0)))
    chunk.write_bytes(damage(chunk.read_bytes()))
    with pytest.raises(DamagedDataError):
        stored.read(0, len(DATA))
    assert arrays.unreadable_chunks(stored.url, list(arrays.all_chunks(stored.url))) == [(1, 0)]
