"""The pruned search through files, in tasks so small that a small table has many partitions."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from simnet_dist import Gower, progress
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.distance import partitioned
from simnet_dist.distance.pruned import limit_of
from simnet_dist.distance.search import Pairs
from simnet_dist.errors import DamagedDataError
from simnet_dist.gower.neighbors.options import NeighborOptions
from simnet_dist.gower.neighbors.stage import STAGE, find_neighbors
from simnet_dist.table.read import encode
from simnet_dist.table.schema import Schema
from tests.distance.search_tables import by_sorting, case_with_texts, grouped, random_case
from tests.distance.tables import assert_same_bits
from tests.method.support import configured

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")


@pytest.mark.parametrize("seed", range(100, 130))
def test_random_tables(seed, tmp_path):
    gower, rows, new, chance = (random_case if seed < 126 else case_with_texts)(seed)
    matrix, k = gower.fit_transform(rows), int(chance.choice([1, 5]))
    np.fill_diagonal(matrix, np.nan)
    with ThreadExecutor(1, task_memory=2**17) as executor:
        query = encode(new, gower.schema_, executor) if seed % 3 == 0 else None
        matrix = gower.transform(new) if query else matrix
        distances, indices = by_sorting(matrix, matrix.shape[1])
        index, queries = gower._model.index(query, "tree"), query.values if query else None
        search, is_wanted = index.search(queries, k), (indices >= 0) & (np.arange(len(rows)) < k)
        if seed % 4 == 0:
            radius = float(np.nanquantile(matrix, 0.005, method="lower"))
            search, is_wanted = index.search(queries, None, limit_of(radius)), distances <= radius
            search = replace(search, per_query=5)
        batches = search.batches(executor.task_memory)
        parts = index.stream(search, batches, executor, lambda _, found: found, str(tmp_path))
        pairs = Pairs.join(list(parts))
    np.testing.assert_array_equal(pairs.rows, is_wanted.nonzero()[0])
    assert_same_bits(pairs.split()[0], distances[is_wanted])
    np.testing.assert_array_equal(pairs.split()[1], indices[is_wanted])


@pytest.fixture
def search(context_for):
    frame = grouped(2000).assign(name=[f"=r{row}" for row in range(2000)])
    context = context_for(frame, Schema(id_column="name"), "neighbors")

    def run(algorithm="tree", **changes):
        options = NeighborOptions(k=3, algorithm=algorithm)
        metrics = find_neighbors(replace(configured(context, neighbors=options), **changes))
        return metrics, pd.read_parquet(context.url("neighbors.parquet"))

    run.work = Path(context.work_url)
    return run


def assert_same(found, expected):
    assert found[0] == expected[0]
    pd.testing.assert_frame_equal(found[1], expected[1], check_exact=True)


def test_the_stage_writes_the_same_and_most_partitions_never_meet(search, monkeypatch):
    visit, meetings = partitioned._Queries.visit, set()

    def spy(queries, url, places):
        meetings.add((queries, url))
        visit(queries, url, places)

    monkeypatch.setattr(partitioned._Queries, "visit", spy)
    assert_same(search(), search("brute"))
    tasks, partitions = map(set, zip(*meetings, strict=True))
    assert len(partitions) > 10
    assert len(meetings) < 0.7 * len(tasks) * len(partitions)
    assert not list(search.work.iterdir())


def interrupted(search, label):
    def interrupt(event):
        if getattr(event, "label", "") == label and event.done > event.total / 2:
            raise KeyboardInterrupt

    with progress.listening(interrupt), pytest.raises(KeyboardInterrupt):
        search()


@pytest.mark.parametrize("label", ["Building trees", "Neighbours", "Gathering neighbours"])
def test_an_interrupted_search_resumes_with_other_memory(search, label):
    interrupted(search, label)
    events = []
    with progress.listening(events.append), ThreadExecutor(2, task_memory=2**17 + 9000) as other:
        resumed = search("auto", executor=other)
    assert 0 < next(e.total for e in events if getattr(e, "label", "") == label) < 1000
    assert_same(resumed, search("brute"))


@pytest.mark.parametrize("name", ["plan", "rows-0", "partition-1", "outlines", "pairs-0"])
def test_a_damaged_file_is_noticed_and_written_again(search, name):
    interrupted(search, "Neighbours")
    [path] = search.work.rglob(name)
    content = path.read_bytes()
    path.write_bytes(content[:1000] + bytes(byte ^ 1 for byte in content[1000:]))
    with pytest.raises(DamagedDataError, match=name):
        search()
    assert_same(search(), search("brute"))


def test_the_algorithm_outdates_no_result(context_for):
    context = context_for(grouped(9), Schema(), "neighbors")
    tree = configured(context, neighbors=NeighborOptions(algorithm="tree"))
    assert STAGE.parameters(tree.config, ()) == STAGE.parameters(context.config, ())


def test_on_dask(client, tmp_path):
    frame, new = grouped(20_000), grouped(300, seed=1)
    local = Gower(algorithm="brute").fit(frame)
    remote = Gower(algorithm="tree", client=client, work_dir=tmp_path).fit(frame)
    np.testing.assert_array_equal(remote.kneighbors(), local.kneighbors())
    assert (remote.radius_neighbors_graph(new) != local.radius_neighbors_graph(new)).nnz == 0
    assert not list(tmp_path.iterdir())
