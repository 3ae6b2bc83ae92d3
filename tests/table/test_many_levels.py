"""The work for one new row does not grow with the number of fitted levels."""

import tracemalloc

import pandas as pd
import pyarrow as pa
import pytest

import simnet_dist
from simnet_dist.table import schema_file
from tests.table.support import column, encoded, read, read_new

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.errors.SimnetWarning")
N_LEVELS = 50_000


def bytes_allocated(work):
    """Any pass over the levels, in Python or in Arrow, takes at least a byte for each."""
    pool = pa.default_memory_pool()
    before = pool.total_bytes_allocated()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] + pool.total_bytes_allocated() - before
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    found = []
    for n_levels in (200, N_LEVELS):
        levels = {"code": [str(number) for number in range(n_levels)]}
        metric = simnet_dist.Gower(types={"code": "categorical"}, levels=levels)
        rows = pd.DataFrame({"code": levels["code"][:20], "size": range(20)})
        folder = tmp_path_factory.mktemp("model")
        simnet_dist.KMedoids(2, metric=metric).fit(rows).save(folder)
        found.append(simnet_dist.load(folder))
    return found


@pytest.mark.parametrize("code", ["7", "7.0", "7.5", "new"])
def test_predicting_one_row_does_not_go_through_the_levels(models, code):
    row = pd.DataFrame({"code": [code], "size": [3]})
    work = []
    for model in models:
        model.predict(row)
        # Other threads, such as a Dask client's, allocate now and then too.
        work.append(min(bytes_allocated(lambda model=model: model.predict(row)) for _ in range(7)))
    assert work[1] - work[0] < N_LEVELS


def test_unseen_values_follow_a_long_list_of_levels():
    names = [f"k{number:04}" for number in range(3000)]
    fitted = read(pd.DataFrame({"code": pd.Categorical(names * 2)}))
    new = read_new(pd.DataFrame({"code": ["z", "k0005", "y"]}), fitted)
    assert encoded(new)[:, 0].tolist() == [3001, 5, 3000]
    levels = column(new, "code").levels
    assert (levels[5], levels[-1], levels[2999:3001]) == ("k0005", "z", ("k2999", "y"))
    stored = schema_file.from_files(schema_file.to_files(new.schema))
    assert stored.columns[0].levels == (*names, "y", "z")
