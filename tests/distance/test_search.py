from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from simnet_dist import Gower, InputError, SimnetWarning, progress
from simnet_dist.errors import DamagedDataError
from simnet_dist.gower.neighbors.options import NeighborOptions
from simnet_dist.gower.neighbors.stage import find_neighbors
from simnet_dist.table.schema import Schema
from simnet_dist.table.source_files import fingerprint
from tests.distance.search_tables import by_sorting
from tests.distance.tables import assert_same_bits
from tests.method.support import configured


def tied_table(n_rows, seed=0):
    """Few distinct rows, and gaps that leave some pairs nothing to compare."""
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": generator.integers(30, size=n_rows) / 2,
            "kind": generator.choice(list("abc"), n_rows),
        }
    )
    return frame.mask(generator.random(frame.shape) < 0.15)


@pytest.mark.parametrize("k", [1, 7, 199])
def test_each_rows_others(k):
    gower = Gower(gaps="skip", n_jobs=1)
    matrix = gower.fit_transform(tied_table(200))
    np.fill_diagonal(matrix, np.nan)
    distances, indices = gower.kneighbors(n_neighbors=k)
    assert_same_bits(distances, by_sorting(matrix, k)[0])
    np.testing.assert_array_equal(indices, by_sorting(matrix, k)[1])
    assert gower.kneighbors_graph(n_neighbors=k).nnz == np.count_nonzero(indices >= 0) < 200 * k


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_queries_across_blocks_and_threads(n_jobs):
    gower, new = Gower(gaps="skip", n_jobs=n_jobs).fit(tied_table(17_000)), tied_table(20, seed=1)
    np.testing.assert_array_equal(gower.kneighbors(new, 900), by_sorting(gower.transform(new), 900))


@pytest.mark.parametrize("k", [0, 2.5, 10])
def test_a_bad_number_of_neighbours(k):
    with pytest.raises(InputError, match="neighbours"):
        Gower().fit(tied_table(10)).kneighbors(n_neighbors=k)


@pytest.fixture
def context(context_for):
    frame = tied_table(300).assign(name=[f"=r{row}" for row in range(300)])
    return context_for(frame, Schema(id_column="name", gaps="skip"), "neighbors")


def test_the_stage_writes_pairs_with_ids(context):
    with pytest.warns(SimnetWarning, match="fewer than 4 neighbours"):
        metrics = find_neighbors(configured(context, neighbors=NeighborOptions(k=4)))
    pairs = pd.read_parquet(context.url("neighbors.parquet"))
    distances, indices = Gower(gaps="skip").fit(tied_table(300)).kneighbors(n_neighbors=4)
    assert list(pairs) == [
        "row",
        "rank",
        "neighbor",
        "distance",
        "name",
        "neighbor_name",
        "overlap",
    ]
    assert len(pairs) == metrics["pairs"] == np.count_nonzero(indices >= 0)
    assert (pairs["neighbor"] == indices[pairs["row"], pairs["rank"] - 1]).all()
    assert (pairs["name"] == "=r" + pairs["row"].astype(str)).all()
    assert (pairs["neighbor_name"] == "=r" + pairs["neighbor"].astype(str)).all()
    assert metrics["short_rows"] == np.count_nonzero(indices[:, -1] < 0)
    assert metrics["mean_distance"] == pytest.approx(np.nanmean(distances), abs=1e-6)


def test_the_stage_searches_for_a_query_table(context, tmp_path):
    new = tied_table(9, seed=5).dropna()
    new.to_parquet(query := str(tmp_path / "new.parquet"))
    context.parameters["query"] = fingerprint(query)
    find_neighbors(configured(context, neighbors=NeighborOptions(k=2), query=query))
    pairs = pd.read_parquet(context.url("neighbors.parquet"))
    assert "name" not in pairs
    assert (
        pairs["neighbor"].tolist()
        == Gower(gaps="skip").fit(tied_table(300)).kneighbors(new, 2)[1].ravel().tolist()
    )


def test_an_interrupted_search_keeps_its_finished_batches(context):
    def interrupt(event):
        if getattr(event, "done", 0) > 200 * 300:
            raise KeyboardInterrupt

    events, options = [], NeighborOptions(k=4)
    with progress.listening(interrupt), pytest.raises(KeyboardInterrupt):
        find_neighbors(configured(context, neighbors=options))
    with progress.listening(events.append):
        Path(context.work_url, "strips", "0-128.parquet").write_bytes(b"PAR1")
        with pytest.raises(DamagedDataError):
            find_neighbors(configured(context, neighbors=options))
        resumed = (
            find_neighbors(configured(context, neighbors=options)),
            pd.read_parquet(context.url("neighbors.parquet")),
        )
        assert events[0].total == (300 - 256) * 300
        assert find_neighbors(configured(context, neighbors=options)) == resumed[0]
    pd.testing.assert_frame_equal(pd.read_parquet(context.url("neighbors.parquet")), resumed[1])
