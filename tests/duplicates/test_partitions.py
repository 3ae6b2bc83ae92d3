"""Tables of several partitions: the workers, resuming, and sets of links."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from benchmarks.people import pairwise_scores, people
from simnet_dist import find_duplicates
from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.distance.fitting import fit_table
from simnet_dist.duplicates import candidates, components, fit
from simnet_dist.duplicates.options import DuplicateOptions
from simnet_dist.duplicates.spill import open_spill
from simnet_dist.table.options import TableOptions
from simnet_dist.table.schema import Schema


@pytest.mark.slow
def test_a_failed_run_resumes_on_a_cluster_with_the_same_groups(client, monkeypatch, tmp_path):
    monkeypatch.setattr(fit, "PART_ROWS", 1)  # which gives partitions of one block
    monkeypatch.setattr(fit, "_FITTED_PAIRS", (0, 2**14))
    for name, least in {"_KEYS": 8, "_MEETINGS": 4, "_PARTNERS": 3, "_BINS": 32}.items():
        monkeypatch.setattr(candidates, name, (least, least, 1e6))  # as in the largest tables
    frame = people(8400)
    truth = frame.pop("entity")
    table = fit_table(frame, Schema(), ThreadExecutor(1), read=TableOptions(infer_text=True))

    def find(executor, work_url=None):
        with executor:
            model = fit.fit(table, DuplicateOptions(), executor, seed=0, work_url=work_url)
            return model.rows.read(0, len(frame))[:, :2].astype(int).T

    groups, sizes = find(ThreadExecutor(1))
    assert pairwise_scores(groups, truth)[2] > 0.99
    assert (np.diff(np.maximum.accumulate(groups)) <= 1).all()
    assert sizes.tolist() == np.bincount(groups)[groups].tolist()

    def failing(task):
        return lambda *given: 1 / 0 if given[-1] == 1 else task(*given)

    with monkeypatch.context() as patch:
        patch.setattr(fit, "_score", failing(fit._score))
        with pytest.raises(ZeroDivisionError):
            find(ThreadExecutor(1), str(tmp_path))
    for finished in ("_deal_rows", "_file_records", "_meet"):
        monkeypatch.setattr(fit, finished, failing(None))
    resumed = find(DaskExecutor(client, str(tmp_path)), str(tmp_path))
    assert resumed[0].tolist() == groups.tolist()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("n_distinct", [1, 3])
def test_copies_may_leave_a_partition_empty(n_distinct, monkeypatch):
    monkeypatch.setattr(fit, "PART_ROWS", 1)
    rows = [["Ann Lee", "Ely", 1.5], ["Bob Ash", "Rye", 2.5], ["Raj Patel", "Bath", 7.5]]
    frame = pd.DataFrame(rows[:n_distinct] * (18_000 // n_distinct))
    assert find_duplicates(frame).tolist() == [*range(n_distinct)] * (18_000 // n_distinct)


def labels_of(a, b, scores, n_parts=3, size=200):
    starts, executor = np.arange(n_parts + 1) * size, ThreadExecutor(1)
    links = pa.table({"a": np.append(a, b), "b": np.append(b, a), "score": np.tile(scores, 2)})
    with open_spill(None, n_parts, executor) as spill:
        for part in range(n_parts):
            spill.put("links", part, links.filter(np.append(a, b) // size == part))
        name = components.label_components(spill, starts, executor)
        return np.concatenate([spill.get(name, part)["label"] for part in range(n_parts)])


def test_labels_are_the_lowest_ids_of_connected_sets():
    a, b = np.random.default_rng(0).integers(600, size=(2, 260))
    sets = connected_components(sparse.coo_array((np.ones(260), (a, b)), (600, 600)))[1]
    lowest = np.unique(sets, return_index=True)[1]
    assert labels_of(a, b, np.ones(260)).tolist() == lowest[sets].tolist()


def test_a_set_too_large_for_a_partition_parts_at_its_weaker_links(monkeypatch):
    monkeypatch.setattr(components, "_LARGEST", 60)
    random = np.random.default_rng(0)
    weak, strong = random.integers(600, size=(2, 900)), random.permutation(600).reshape(2, -1)
    labels = labels_of(*np.hstack([weak, strong]), np.append(random.random(900), [9] * 300))
    assert np.bincount(labels).max() <= 60
    assert (labels[strong[0]] == labels[strong[1]]).all()
