"""The GPU's kernels give the bits of the processor's, which naive references check."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from simnet_dist import Gower, SimilarityLayer
from simnet_dist.compute.devices import on_device
from simnet_dist.distance.cuda import plan
from simnet_dist.distance.layout import new_keys
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import SimnetError
from simnet_dist.store.arrays import MemoryArray
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from tests.distance.tables import KINDS, mixed
from tests.network.tables import storms

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")

# The simulator runs each thread as Python. A GPU gets several blocks of threads.
N_ROWS = 27 if os.environ["NUMBA_ENABLE_CUDASIM"] == "1" else 1_203
SETTINGS = {
    "equal": ({}, "skip"),
    "uneven, expected": ({name: 0.3 + place for place, name in enumerate(KINDS)}, "expected"),
    "64 bits": ({"number": 1e-6}, "skip"),
    "64 bits, expected": ({"number": 1e-6}, "expected"),
}


def fit(weights, gaps, n_rows=N_ROWS, **options):
    """Every type has a missing value, two rows tie, and one has nothing."""
    sample = mixed(max(n_rows, 200), weights=weights, **options)
    gower = sample.gower(gaps=gaps).fit(sample.frame)
    values = gower._model.values.data[:n_rows].copy()
    values[3], values[7] = values[1], np.nan
    return gower.schema_, values


@pytest.fixture(scope="module", params=SETTINGS)
def fitted(request):
    schema, values = fit(*SETTINGS[request.param])
    slots = {column.name: slot for column, slot in schema.input_slots}
    values[[2, 4, 5, 9], slots["tails"]] = 1e12, 1e12 + 0.25, -1e305, 3.0
    values[[2, 4], slots["tags"]] = 32
    values[[2, 4], slots["tags"] + 1 : slots["tags"] + 3] = [2**32 - 1, 0], [2**32 - 2, 1]
    return Metric(schema), values


@pytest.fixture(scope="module")
def narrow():
    """Few distinct distances, so that ties abound."""
    schema, values = fit({}, "skip", 2 * N_ROWS, names=("grade", "colour"))
    return Metric(schema), values


@pytest.fixture
def resident():
    from simnet_dist.distance.cuda import resident

    return resident


def on_both(metric, values, numbers=None):
    with on_device("cuda"):
        on_gpu = metric.prepare(values, numbers)._on_gpu
    return metric.prepare(values, numbers), on_gpu


def assert_identical(found, expected):
    """Also the bits of each NaN, because stored matrices have checksums."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    bits = f"i{found.itemsize}"
    np.testing.assert_array_equal(found.view(bits), expected.view(bits))


def sorted_keys(prepared, a, k, **options):
    keys = new_keys(len(a), k)
    for part in prepared:
        part.top_k(a, keys, **options)
    return np.sort(keys, axis=1)


def test_distances(fitted):
    metric, values = fitted
    loops = set()
    for a, b in [(values[:11], values), (values[10:17], values[17:]), (values[:6], values[17:21])]:
        cpu, gpu = on_both(metric, b)
        assert_identical(gpu.distances(a), cpu.distances(a))
        steps = metric._planner.plan(*(metric._planner.pack(x).extents for x in (a, b)))
        loops.update(steps[plan.HEADER :: plan.ENTRY])
    assert loops == set(range(plan.END + 1))


def test_a_learned_metric():
    X, y = storms(200)
    metric = SimilarityLayer(scaling="learned", sharpness=2, random_state=0).fit(X, y).schema_
    values = Gower().fit(X)._model.values.data[:N_ROWS].copy()
    values[7] = np.nan
    cpu, gpu = on_both(Metric(metric), values)
    assert_identical(gpu.distances(values[:9]), cpu.distances(values[:9]))


def test_neighbours(fitted):
    metric, values = fitted
    numbers = 2**33 - 1 - np.arange(len(values))  # the lowest comes last, and wins ties
    cpu, gpu = ([side] for side in on_both(metric, values, numbers))
    a, own = values[:8], numbers[:8]
    assert_identical(sorted_keys(gpu, a, 5, own=own), sorted_keys(cpu, a, 5, own=own))


@pytest.mark.parametrize("undefined", [np.nan, 1.0, 0.25, -0.0])
def test_nearest_with_nothing_to_compare(narrow, undefined):
    metric, values = narrow
    cpu, gpu = (s.nearest(values[:13], undefined=undefined) for s in on_both(metric, values[5:18]))
    assert_identical(gpu[0], cpu[0])
    assert_identical(gpu[1], cpu[1])


@pytest.mark.parametrize("k", [1, 6, 2 * N_ROWS + 3])
def test_a_search_in_tiles_runs_and_shares(narrow, resident, launches, monkeypatch, k):
    monkeypatch.setattr(resident, "_MOST_TILE_ROWS", 8)
    monkeypatch.setattr(resident, "_FIRST_RUN", 8)
    monkeypatch.setattr(resident, "_FEWEST_ROWS_PER_SHARE", 9)
    metric, values = narrow
    numbers = np.random.default_rng(0).permutation(len(values))
    cpu, gpu = zip(
        *(on_both(metric, values[s], numbers[s]) for s in np.s_[:5, 5:-7, -7:]), strict=True
    )
    a, own = values[:19], numbers[:19]
    expected = sorted_keys(cpu, a, k, own=own)
    assert_identical(sorted_keys(gpu, a, k, own=own), expected)
    assert launches.count("search") > 3 * 3
    assert_identical(sorted_keys([gpu[0], cpu[1], gpu[2]], a, k, own=own), expected)


def test_tiles_fit_a_small_device_and_fill_any_rectangle(narrow, resident, launches, monkeypatch):
    metric, values = narrow
    cpu, gpu = on_both(metric, values[:9])
    monkeypatch.setattr(resident, "buffer_bytes", lambda: 4 * 9 * 3)
    for place in [np.s_[2:12, 3:12], np.s_[11:1:-1, 0:18:2]]:
        canvas = np.full((13, 20), -1, np.float32)
        gpu.distances(values[:10], canvas[place], undefined=1)
        assert_identical(canvas[place].copy(), cpu.distances(values[:10], undefined=1))
        assert np.count_nonzero(canvas != -1) == 90
    assert len(launches) == 2 * 4


def test_only_calls_with_enough_work_go_to_the_gpu(narrow, launches, monkeypatch):
    metric, values = narrow
    monkeypatch.setattr("simnet_dist.distance.cuda.plan.LEAST_WORK", 4 * 5 * metric.width)
    with on_device("cuda"):
        either = metric.prepare(values[:5])
    small = either.distances(values[:3], undefined=1), sorted_keys([either], values[:3], 2)
    assert not launches
    large = either.distances(values[:4], undefined=1), sorted_keys([either], values[:4], 2)
    assert launches == ["write_tile", "search", "merge"]
    for on_cpu, on_gpu in zip(small, large, strict=True):
        assert_identical(on_gpu[:3], on_cpu)


def test_no_rows_and_no_columns(narrow):
    metric, values = narrow
    constant = Metric(Schema((Column("a", "numeric", weight=0, range=(0, 1)),)))
    for chosen, a, b in [
        (metric, values[:0], values[:3]),
        (metric, values[:3], values[:0]),
        (constant, np.ones((2, 1)), np.ones((3, 1))),
    ]:
        cpu, gpu = on_both(chosen, b)
        assert_identical(gpu.distances(a), cpu.distances(a))
        assert_identical(gpu.nearest(a)[0], cpu.nearest(a)[0])


def test_a_missing_category_as_a_level():
    schema, values = fit({}, "skip", 9, names=("colour", "flag", "number"))
    cpu, gpu = on_both(Metric(schema, missing_as_level=True), values)
    assert_identical(gpu.distances(values), cpu.distances(values))


def test_more_threads_than_streams_share_prepared_rows(narrow):
    metric, values = narrow
    cpu, gpu = on_both(metric, values[:8])
    with ThreadPoolExecutor(6) as pool:
        tiles = list(pool.map(gpu.distances, np.array_split(values, 12)))
    assert_identical(np.vstack(tiles), cpu.distances(values))


def test_rows_stay_on_the_device_for_a_metrics_later_tasks(narrow, resident, monkeypatch):
    metric, values = narrow
    table, rows = MemoryArray(values), slice(2, 50)
    monkeypatch.setattr(resident, "buffer_bytes", lambda: 16 * 16)
    monkeypatch.setattr(resident, "free_bytes", lambda: 4 * 2 * 16 * 16)  # keeps two pieces
    with on_device("cuda"):
        copies = (pickle.loads(pickle.dumps(metric)) for _ in range(2))
        first, second = (list(copy.prepare_range(table, rows)) for copy in copies)
    assert [a is b for a, b in zip(first, second, strict=True)] == [True, True, False]
    expected = sorted_keys(metric.prepare_range(table, rows), values[:4], 3)
    assert_identical(sorted_keys(second, values[:4], 3), expected)


def test_arrays_of_the_wrong_shape_are_refused(narrow):
    metric, values = narrow
    _, gpu = on_both(metric, values)
    with pytest.raises(ValueError, match="do not match"):
        gpu.nearest(values[:, :-1])
    with pytest.raises(ValueError, match="out must be"):
        gpu.distances(values, np.empty((3, 3), np.float32))
    with pytest.raises(ValueError, match="keys must be"):
        gpu.top_k(values, new_keys(3, 2))


@pytest.mark.parametrize(("method", "error"), [("empty", "CudaAPIError"), ("launch", "CUDAError")])
def test_a_failure_names_the_remedy_and_leaves_the_streams_usable(
    narrow, monkeypatch, method, error
):
    from simnet_dist.distance.cuda import streams

    def exhausted(*_):
        raise getattr(streams, error)(2, "CUDA_ERROR_OUT_OF_MEMORY")

    metric, values = narrow
    cpu, gpu = on_both(metric, values[:3])
    with monkeypatch.context() as patch:
        patch.setattr(streams.Stream, method, exhausted)
        for _ in range(4):
            with pytest.raises(SimnetError, match=r"OUT_OF_MEMORY.*--device cpu"):
                gpu.distances(values[:3])
    assert_identical(gpu.distances(values[:3]), cpu.distances(values[:3]))
