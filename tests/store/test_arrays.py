import pickle
from pathlib import Path

import numpy as np
import pytest
import zarr

from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.errors import DamagedDataError
from simnet_dist.method.run_folder import RunFolder
from simnet_dist.method.stage import append_rows
from simnet_dist.store import arrays, files
from simnet_dist.store.arrays import BLOCK_ROWS, StoredArray
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table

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
    chunk = Path(stored.file_url(BLOCK_ROWS))
    chunk.write_bytes(damage(chunk.read_bytes()))
    with pytest.raises(DamagedDataError):
        stored.read(0, len(DATA))
    assert arrays.unreadable_chunks(stored.url, [(0, 0), (1, 0), (2, 0)]) == [(1, 0)]


LONG = np.random.default_rng(0).normal(size=(9 * BLOCK_ROWS + 5, 9)).round(2)
LONG[::7, 1], LONG[::5, 2] = np.nan, -0.0


@pytest.fixture
def sharded(tmp_path):
    array = StoredArray.create(str(tmp_path / "values"), LONG.shape, LONG.dtype, 4 * BLOCK_ROWS)
    array.write(0, LONG)
    return array


@pytest.mark.parametrize("file_rows", [BLOCK_ROWS, 2 * BLOCK_ROWS])
@pytest.mark.parametrize(
    "data",
    [
        LONG[: 2 * BLOCK_ROWS + 5],
        LONG[:3].astype(np.float32).reshape(3, 3, 3),
        LONG[:BLOCK_ROWS, 0] > 0,
        np.arange(BLOCK_ROWS + 1, dtype=np.uint64),
        np.array(["", "é\0", "007"] * 3000, object),
        np.empty((0, 2)),
    ],
    ids=lambda data: f"{data.dtype}{data.shape}",
)
def test_the_zarr_library_reads_the_same_rows(data, file_rows, tmp_path):
    url = str(tmp_path / "array")
    StoredArray.create(url, data.shape, data.dtype, file_rows).write(0, data)
    ours = StoredArray.open(url).read(0, len(data) + 1)
    assert (ours.dtype, ours.flags.c_contiguous) == (data.dtype, True)
    for found in (ours, zarr.open_array(url, mode="r")[:]):
        assert repr(found.tolist()[-9000:]) == repr(data.tolist()[-9000:])
        np.testing.assert_array_equal(found.astype(data.dtype), data)


def test_codes_and_rounded_numbers_take_few_bytes(tmp_path):
    data = np.column_stack([LONG[:, :4], np.sign(LONG[:, 4:])])
    StoredArray.create(url := str(tmp_path / "array"), data.shape, data.dtype).write(0, data)
    assert files.size(url) < data.nbytes / 3


@pytest.mark.parametrize("root", ["local", "s3", "hdfslike"], indirect=True)
def test_a_pass_opens_each_file_once_and_a_sample_reads_only_its_blocks(root, monkeypatch):
    array = StoredArray.create(f"{root}/values", LONG.shape, LONG.dtype, 4 * BLOCK_ROWS)
    array.write(0, LONG)
    opened, read_bytes = [], files.read_bytes
    monkeypatch.setattr(files, "read_bytes", lambda url: opened.append(url) or read_bytes(url))
    rows = np.array([len(LONG) - 1, BLOCK_ROWS, 3 * BLOCK_ROWS, 6 * BLOCK_ROWS + 1])
    np.testing.assert_array_equal(array.take(rows), LONG[rows])
    assert not opened
    task_copy = pickle.loads(pickle.dumps(array))
    blocks = [task_copy.read(*span) for span in arrays.row_blocks(len(LONG))]
    np.testing.assert_array_equal(np.concatenate(blocks), LONG)
    assert opened == [f"{root}/values/c/{file}/0" for file in range(3)]


def test_a_pass_from_the_middle_of_a_file_reads_no_block_twice(sharded, monkeypatch):
    fetched, fetch = [], StoredArray._fetch
    monkeypatch.setattr(
        StoredArray, "_fetch", lambda *given: fetched.append(fetch(*given)) or fetched[-1]
    )
    rows = np.arange(BLOCK_ROWS + 9, len(LONG), 2)
    taken = [sharded.take(part) for part in np.array_split(rows, 11)]
    np.testing.assert_array_equal(np.concatenate(taken), LONG[rows])
    assert [list(chunks) for chunks in fetched] == [[1], [2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]


def test_part_of_a_shard_cannot_be_written(sharded):
    with pytest.raises(ValueError, match="whole blocks"):
        sharded.write(0, LONG[:BLOCK_ROWS])


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[:-9], lambda b: b[:20], lambda b: b"\1" + b[1:], lambda b: b[:-99] + b"\0" * 99],
)
def test_a_damaged_shard_never_reads_as_data(sharded, damage):
    shard = Path(sharded.file_url(4 * BLOCK_ROWS))
    shard.write_bytes(damage(shard.read_bytes()))
    for read in (lambda: sharded.take([7 * BLOCK_ROWS]), lambda: sharded.read(0, len(LONG))):
        with pytest.raises(DamagedDataError):
            read()
    assert arrays.unreadable_chunks(sharded.url, [(0, 0), (1, 0), (2, 0)]) == [(1, 0)]


def test_a_shard_with_too_few_chunks_is_damaged(sharded):
    Path(sharded.file_url(len(LONG) - 1)).replace(sharded.file_url(0))
    for read in (lambda: sharded.take([3 * BLOCK_ROWS]), lambda: sharded.read(0, 4 * BLOCK_ROWS)):
        with pytest.raises(DamagedDataError):
            read()


def test_appended_rows_replace_only_the_last_shard(tmp_path):
    n_old = 5 * BLOCK_ROWS + 3
    old = StoredArray.create(str(tmp_path / "old"), (n_old, 9), LONG.dtype, 4 * BLOCK_ROWS)
    old.write(0, LONG[:n_old])
    added, staging = Table.in_memory(Schema(), values=LONG[n_old:]), RunFolder(str(tmp_path))
    grown = append_rows(Table(Schema(), old), added, staging, ThreadExecutor(1))
    np.testing.assert_array_equal(grown.values.read(0, len(LONG)), LONG)
    staged = staging.path("table.zarr", "values")
    names = files.list_files(staged)
    assert names == ["c/1/0", "c/2/0", "zarr.json"]
    for name in names:
        files.move(f"{staged}/{name}", f"{old.url}/{name}")
    np.testing.assert_array_equal(StoredArray.open(old.url).read(0, len(LONG)), LONG)


@pytest.mark.parametrize("data", [DATA, DATA[:, 0].astype(str).astype(object)])
def test_an_array_of_an_earlier_format_is_extended_in_that_format(data, tmp_path):
    old, new = str(tmp_path / "old"), str(tmp_path / "new")
    codecs = [zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle"), zarr.codecs.Crc32cCodec()]
    zarr.create_array(
        old,
        shape=data[:9000].shape,
        dtype=str if data.dtype == object else data.dtype,
        chunks=(BLOCK_ROWS, *data.shape[1:]),
        compressors=codecs,
    )[:] = data[:9000]
    longer = (first := StoredArray.open(old)).extended(new, len(data), 4 * BLOCK_ROWS)
    longer.write(BLOCK_ROWS, data[BLOCK_ROWS:])
    files.move(first.file_url(0), longer.file_url(0))
    assert StoredArray.open(new).read(0, len(data)).tolist() == data.tolist()
    assert zarr.open_array(new, mode="r")[:].tolist() == data.tolist()
