"""How much of two neighbours was compared, and how much memory many neighbours take."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from simnet_dist import Gower, InputError, progress
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.gower.model import fit
from simnet_dist.gower.neighbors.options import NeighborOptions
from simnet_dist.gower.neighbors.stage import find_neighbors
from simnet_dist.table.column import Column
from simnet_dist.table.read import encode, parse_table
from simnet_dist.table.schema import Schema
from tests.conftest import SMALL_TASKS
from tests.method.support import configured
from tests.run.commands import simnet


def blanked(n_rows, share, seed=0):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(generator.random((n_rows, 6)), columns=list("abcdef"))
    return frame.mask(generator.random(frame.shape) < share)


@pytest.fixture
def insurance(data_dir):
    """The table with one more row that has nothing but a sex, and 500 rows to search for."""
    if not (path := data_dir / "tables" / "insurance.csv.gz").exists():
        pytest.skip("SIMNET_DATA has no tables/insurance.csv.gz")
    frame = pd.read_csv(path)
    return pd.concat([frame[500:], frame[["sex"]][:1]], ignore_index=True), frame[:500]


@pytest.mark.filterwarnings("error")
def test_a_row_with_only_a_sex_is_nobodys_neighbour(insurance):
    table, queries = insurance
    thin, n_same = len(table) - 1, (queries["sex"] == table["sex"].iloc[-1]).sum()
    assert thin not in Gower().fit(table).kneighbors(queries, 5)[1]
    nearest = Gower(gaps="skip").fit(table).kneighbors(queries, 1)[1]
    assert (nearest == thin).sum() >= n_same - 1 > 200  # one query has a duplicate


@pytest.mark.slow
def test_the_command_skips_gaps_only_if_asked(tmp_path):
    table = tmp_path / "t.csv"
    frame = pd.concat([blanked(200, 0), pd.DataFrame({"sex": ["f"]})], ignore_index=True)
    frame.assign(sex=["f", "m"] * 100 + ["f"]).to_csv(table, index=False)

    def search(name, *flags):
        simnet("neighbors", table, "-k", 2, "--out", tmp_path / name, *flags)
        pairs = pd.read_parquet(tmp_path / name / "neighbors.parquet")
        return pairs[pairs["neighbor"] == 200]

    assert search("skip", "--gaps", "skip")["overlap"].tolist() == pytest.approx([1 / 7] * 100)
    assert len(search("default")) < 5


@pytest.mark.parametrize(("share", "n_jobs"), [(0, 1), (0.2, 1), (0.2, 2)])
def test_overlaps_are_shares_of_the_weight_across_blocks(share, n_jobs, tmp_path):
    frame, new = blanked(17_000, share), blanked(20, 0.1, seed=1)
    with ThreadExecutor(n_jobs) as executor:
        table = parse_table(frame, Schema((Column("a", weight=3),)), executor)
        query = encode(new, table.schema, executor)
        index = fit(table).index(query)
        search = index.search(query.values, 40)
        batches = search.batches(2**30)
        [pairs] = index.stream(search, batches, executor, lambda _, found: found, str(tmp_path))
    indices, overlaps = pairs.split()[1].reshape(-1, 40), pairs.overlaps.reshape(-1, 40)
    shared = new.notna().to_numpy()[:, None] & frame.notna().to_numpy()[indices]
    np.testing.assert_array_equal(overlaps, shared @ [3, 1, 1, 1, 1, 1] / 8)


def test_finished_batches_are_not_searched_again(context_for):
    context, options = context_for(blanked(300, 0.1), Schema(), "neighbors"), NeighborOptions(k=4)
    metrics, whole = (
        find_neighbors(configured(context, neighbors=options)),
        pd.read_parquet(context.url("neighbors.parquet")),
    )
    batch = Path(context.work_url, "strips", "128-256.parquet")
    batch.parent.mkdir(parents=True)
    whole[whole["row"].between(128, 255)].to_parquet(batch, index=False)
    events = []
    with progress.listening(events.append):
        assert find_neighbors(configured(context, neighbors=options)) == metrics
    assert events[0].total == (300 - 128) * 300
    pd.testing.assert_frame_equal(pd.read_parquet(context.url("neighbors.parquet")), whole)


def test_long_ids_count_towards_the_memory_of_a_batch(context_for):
    frame = blanked(64, 0).assign(overlap=[f"{row:0500}x" for row in range(64)])
    context = context_for(frame, Schema(id_column="overlap"), "neighbors")
    find_neighbors(configured(context, neighbors=NeighborOptions(k=10)))
    file = pq.ParquetFile(context.url("neighbors.parquet"))
    assert file.schema_arrow.names[4:] == ["overlap", "neighbor_overlap", "overlap_"]
    assert max(file.read_row_group(i).nbytes for i in range(file.num_row_groups)) < SMALL_TASKS / 4


@pytest.mark.parametrize("method", ["kneighbors", "kneighbors_graph"])
def test_neighbours_that_no_memory_holds_are_refused(method):
    gower = Gower().fit(np.arange(1e6)[:, None])
    with pytest.raises(InputError, match=r"999,999 neighbours take .* TB.*Lower n_neighbors"):
        getattr(gower, method)(n_neighbors=999_999)
