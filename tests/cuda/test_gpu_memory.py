"""What a process keeps on its GPU, and on which thread it is freed."""

import threading

import numpy as np
import pandas as pd
import pytest

from simnet_dist import Gower
from simnet_dist.compute.devices import on_device
from simnet_dist.distance.metric import Metric
from simnet_dist.store.arrays import MemoryArray

VALUES = np.arange(32.0).reshape(16, 2)


@pytest.fixture
def prepare():
    """A table's one piece, from a metric of its own."""
    schema = Gower().fit(pd.DataFrame(VALUES + 0.5, columns=["a", "b"])).schema_

    def for_new_table():
        metric, table = Metric(schema), MemoryArray(VALUES)

        def piece():
            with on_device("cuda"):
                [only] = metric.prepare_range(table, slice(0, len(VALUES)))
            return only

        return piece

    return for_new_table


def test_all_tables_share_one_budget_and_the_longest_unused_goes_first(prepare, monkeypatch):
    n_bytes = prepare()().n_bytes
    monkeypatch.setattr("simnet_dist.distance.cuda.resident.free_bytes", lambda: 4 * 2 * n_bytes)
    a, b, c = prepare(), prepare(), prepare()
    of_a, of_b = a(), b()
    assert a() is of_a
    of_c = c()
    assert a() is of_a
    assert c() is of_c
    assert b() is not of_b


def test_the_thread_that_drops_rows_gets_a_context(prepare, monkeypatch):
    from numba import cuda

    held, threads, current_context = [prepare()()], [], cuda.current_context

    def recorded():
        threads.append(threading.current_thread())
        return current_context()

    monkeypatch.setattr(cuda, "current_context", recorded)
    dropping = threading.Thread(target=held.clear)
    dropping.start()
    dropping.join()
    assert dropping in threads


@pytest.mark.filterwarnings("error:.*low occupancy")
def test_small_grids_draw_no_warning_whatever_the_filters(prepare):
    prepare()().nearest(VALUES)
    from numba.cuda.core import config

    assert not config.CUDA_LOW_OCCUPANCY_WARNINGS  # the simulator would not warn anyway
