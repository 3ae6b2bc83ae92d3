import pickle
from dataclasses import replace
from pathlib import Path

import dask.array as da
import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr

from simnet_dist import InputError, progress
from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.executor import DEFAULT_TASK_MEMORY
from simnet_dist.compute.tasks import Tiling, upper_batches
from simnet_dist.distance.matrix import write_matrix
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import DamagedDataError
from simnet_dist.gower.estimator import declared_schema
from simnet_dist.gower.matrix.options import MatrixOptions
from simnet_dist.gower.matrix.stage import _stored_bytes, store_matrix
from simnet_dist.store import files
from simnet_dist.store.matrix import StoredMatrix
from tests.distance.tables import assert_close, assert_same_bits, mixed
from tests.method.support import configured

SAMPLE = mixed(150, names=["number", "colour", "hour"], gaps=0.3)
ALL = slice(None)


@pytest.fixture(scope="module")
def expected():
    distances = SAMPLE.gower().fit_transform(SAMPLE.frame)
    assert np.isnan(distances).any()
    return distances


@pytest.fixture
def context(context_for):
    return context_for(SAMPLE.frame, declared_schema(SAMPLE.gower()), "matrix")


def chunk_files(context):
    return sorted(Path(context.url("matrix.zarr", "distance")).glob("c/*/*"))


def stored(context):
    return StoredMatrix.open(context.url("matrix.zarr")).read(ALL, ALL)


def test_ragged_tiles_open_in_zarr_dask_and_xarray(context, expected):
    metrics, url = store_matrix(context), context.url("matrix.zarr")
    assert (metrics["stored"], metrics["tile"], metrics["tiles_computed"]) == (True, 64, 6)
    assert metrics["bytes"] == sum(path.stat().st_size for path in chunk_files(context))
    assert_same_bits(stored(context), expected)
    assert_same_bits(zarr.open_group(url, mode="r")["distance"][:], expected)
    assert_same_bits(da.from_zarr(url, "distance").compute(scheduler="sync"), expected)
    assert_same_bits(
        xr.open_zarr(url, consolidated=False, chunks=None)["distance"].values, expected
    )
    matrix = StoredMatrix.open(f"{url}/distance")
    assert matrix.is_exact
    assert_same_bits(pickle.loads(pickle.dumps(matrix)).read(slice(60, 70), ALL), expected[60:70])


@pytest.mark.parametrize(("dtype", "bound"), [("uint16", 1 / 131068), ("uint8", 1 / 508)])
def test_rounded_matrices_decode_within_the_bound(context, expected, dtype, bound):
    assert (
        store_matrix(configured(context, matrix=MatrixOptions(dtype=dtype)))["largest_error"]
        == bound
    )
    by_xarray = xr.open_zarr(context.url("matrix.zarr"), consolidated=False, chunks=None)[
        "distance"
    ]
    for decoded in (stored(context), by_xarray.values):
        np.testing.assert_allclose(decoded, expected, rtol=0, atol=bound + 1e-7)
    steps = round(0.5 / bound)  # the medoid search rounds computed distances in just this way
    assert_same_bits(
        stored(context), np.rint(expected.astype(float) * steps).astype(np.float32) / steps
    )
    pick = np.array([5, 0]), np.array([70, 3, 3])
    picked = StoredMatrix.open(context.url("matrix.zarr")).read(slice(64, 128), ALL, pick)
    assert_same_bits(picked, stored(context)[64:128][np.ix_(*pick)])
    assert not StoredMatrix.open(context.url("matrix.zarr")).is_exact


def test_an_interrupted_matrix_is_refused_and_resumes_with_its_tile_size(context, expected):
    def interrupt(event):
        if getattr(event, "done", 0) >= 2:
            raise KeyboardInterrupt

    with progress.listening(interrupt), pytest.raises(KeyboardInterrupt):
        store_matrix(context)
    for url in (context.url("matrix.zarr"), context.url("matrix.zarr", "distance")):
        with pytest.raises(InputError, match="not finished"):
            StoredMatrix.open(url)
    context.executor.task_memory = DEFAULT_TASK_MEMORY
    metrics = store_matrix(context)
    assert (metrics["tile"], metrics["tiles_computed"]) == (64, 4)
    assert_same_bits(stored(context), expected)


def test_a_rerun_rewrites_only_the_tiles_of_deleted_chunks(context):
    store_matrix(context)
    paths = chunk_files(context)
    contents, times = [p.read_bytes() for p in paths], [p.stat().st_mtime_ns for p in paths]
    paths[3].unlink()  # the mirror of tile (0, 1)
    paths[8].unlink()
    with pytest.raises(DamagedDataError):
        stored(context)
    assert store_matrix(context)["tiles_computed"] == 2
    assert [path.read_bytes() for path in paths] == contents
    assert {i for i, path in enumerate(paths) if path.stat().st_mtime_ns != times[i]} <= {1, 3, 8}
    assert store_matrix(context)["tiles_computed"] == 0


def test_a_flipped_bit_never_reads_as_a_distance(context):
    store_matrix(context)
    content = bytearray(chunk_files(context)[1].read_bytes())
    content[100] ^= 1
    chunk_files(context)[1].write_bytes(content)
    with pytest.raises(DamagedDataError):
        stored(context)


def test_on_dask(context, expected, client):
    with DaskExecutor(client, context.url("work"), context.executor.task_memory) as executor:
        store_matrix(replace(context, executor=executor))
    assert_same_bits(stored(context), expected)


def test_on_an_object_store(context, expected, tmp_path):
    url = f"memory://{tmp_path}/matrix.zarr"
    arguments = (
        url,
        Metric(context.table.schema),
        context.table.values,
        "float32",
        context.executor,
    )
    assert [write_matrix(*arguments)[1] for _ in range(2)] == [6, 0]
    assert_same_bits(StoredMatrix.open(url).read(ALL, ALL), expected)


def test_auto_says_that_it_is_over_budget(context):
    events = []
    with progress.listening(events.append):
        assert not store_matrix(configured(context, matrix=MatrixOptions(budget="10kB")))["stored"]
    assert "over the budget of 10 kB" in events[0].text
    assert not files.exists(context.url("matrix.zarr"))


def test_a_matrix_that_cannot_fit_the_disk(tmp_path):
    with pytest.raises(InputError, match=r"takes 40\.0 PB"):
        _stored_bytes(10**8, MatrixOptions(mode="always"), str(tmp_path))
    assert _stored_bytes(10**8, MatrixOptions(budget="100PB"), str(tmp_path)) == 0
    assert _stored_bytes(100, MatrixOptions(mode="never"), str(tmp_path)) == 0


def test_written_tiles_count_as_room(context, monkeypatch):
    options = MatrixOptions(mode="always")
    store_matrix(configured(context, matrix=options))
    monkeypatch.setattr(files, "free_bytes", lambda _: 10)
    assert _stored_bytes(150, options, context.folder.url) == 150 * 150 * 4 + 4


def test_a_million_rows_make_bounded_tiles_and_lazy_batches():
    tiling = Tiling.for_memory(10**6, DEFAULT_TASK_MEMORY)
    assert tiling.side == 1984
    batches = upper_batches(np.ones((tiling.n_across,) * 2, bool), 16)
    assert next(batches) == (0, list(range(16)))
    assert 16 + sum(len(columns) for _, columns in batches) == tiling.n_upper


def _save_npy(url, array):
    with fsspec.open(url, "wb") as file:
        np.save(file, array)


OWN = np.random.default_rng(0).random((9, 9))
OWN[:3, :3] = 0  # zarr leaves this chunk out
SAVERS = {
    "npy": lambda url: _save_npy(url, OWN),
    "fortran": lambda url: _save_npy(url, np.asfortranarray(OWN.astype(">f4"))),
    "zarr2": lambda url: zarr.create_array(url, data=OWN, chunks=(3, 3), zarr_format=2),
    "group": lambda url: zarr.open_group(url).create_array("d", data=OWN, chunks=(3, 9)),
}


@pytest.mark.parametrize("protocol", ["", "memory://"])
@pytest.mark.parametrize("form", SAVERS)
def test_a_users_matrix(form, protocol, tmp_path):
    url = f"{protocol}{tmp_path}/own"
    SAVERS[form](url)
    matrix = StoredMatrix.open(url)
    assert (matrix.n_rows, matrix.tile, matrix.is_gower) == (9, 9, False)
    assert_close(matrix.read(slice(1, 6), slice(2, 9)), OWN[1:6, 2:])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: np.save(path, np.zeros((3, 4))), "square"),
        (lambda path: np.save(path, np.zeros(6)), "squareform"),
        (lambda path: np.save(path, np.full((2, 2), None)), "real numbers"),
        (lambda path: path.write_bytes(path.read_bytes()[:-8]), "cut short"),
        (lambda path: path.write_text("a,b\n1,2\n"), "Cannot read"),
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: (path.unlink(), path.mkdir()), "Cannot read"),
    ],
)
def test_a_bad_matrix_is_refused(spoil, message, tmp_path):
    np.save(tmp_path / "own.npy", OWN)
    spoil(tmp_path / "own.npy")
    with pytest.raises(InputError, match=message):
        StoredMatrix.open(str(tmp_path / "own.npy"))
