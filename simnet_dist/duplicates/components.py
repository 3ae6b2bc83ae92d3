"""Find which records are connected by links, so that each such set can go to one partition."""

from functools import partial

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from simnet_dist.compute.executor import Executor
from simnet_dist.duplicates.spill import Spill, columns_of

_MOST_ROUNDS = 24  # a chain that is longer is cut
_LARGEST = 2**15  # records in a set, beyond which its weaker links do not count
_FEWEST_TO_TELL = 16


def label_components(spill: Spill, starts: np.ndarray, executor: Executor) -> str:
    """Label each record with the lowest id that it is connected to. Return the labels' name.

    Each partition has been sent "links": `a`, one of its own ids, `b` and `score`.
    """
    cuts: list[tuple[str, list[int], float]] = []
    while True:
        for turn in range(_MOST_ROUNDS):
            name, before = (f"labels/{len(cuts)}-{each}" for each in (turn, turn - 1))
            task = partial(_pass_labels, spill, starts, tuple(cuts), before if turn else None, name)
            results = spill.step(name, task, executor, "Connecting links")
            if not any(n_sent for n_sent, _, _ in results):
                break
        large = [(labels, median) for _, labels, median in results if labels]
        if not large:
            return name
        labels = sorted({label for labels, _ in large for label in labels})
        cuts.append((name, labels, max(median for _, median in large)))


def _pass_labels(
    spill: Spill,
    starts: np.ndarray,
    cuts: tuple[tuple[str, list[int], float], ...],
    before: str | None,
    name: str,
    part: int,
) -> tuple[int, list[int], float]:
    """Take in the labels that others sent, and pass on those that fell.

    Also return the labels of sets that are too large, and the median score of their links.
    """
    first, size = starts[part], starts[part + 1] - starts[part]
    a, b, scores = columns_of(spill.get("links", part), "a", "b", "score")
    a = a - first
    for earlier, large, least in cuts:
        is_large = np.isin(spill.get(earlier, part)["label"].to_numpy(), large)
        is_kept = ~is_large[a] | (scores > least)
        a, b, scores = a[is_kept], b[is_kept], scores[is_kept]
    if before:
        old = spill.get(before, part)["label"].to_numpy()
        ids, offered = columns_of(spill.receive(f"{before}-sent", part), "id", "label")
        np.minimum.at(labels := old.copy(), ids - first, offered)
    else:
        old, labels = np.full(size, -1), first + np.arange(size)
    is_local = (b >= first) & (b < first + size)
    graph = sparse.coo_array(
        (np.ones(is_local.sum()), (a[is_local], b[is_local] - first)), (size, size)
    )
    sets = connected_components(graph, directed=False)[1]
    np.minimum.at(lowest := np.full(size, starts[-1]), sets, labels)
    labels = lowest[sets]
    spill.put(name, part, pa.table({"label": labels}))
    is_sent = ~is_local & (labels != old)[a] & (labels[a] < b)
    sent = pa.table({"id": b[is_sent], "label": labels[a[is_sent]]})
    spill.send(f"{name}-sent", part, sent, part_of(starts, b[is_sent]))
    # Ids are random, so every partition has its share of a large set.
    found, counts = np.unique(labels, return_counts=True)
    most = max(_LARGEST / spill.n_parts, _FEWEST_TO_TELL) if spill.n_parts > 1 else size
    of_large = scores[np.isin(labels[a], found[counts > most])]
    median = float(np.median(of_large)) if len(of_large) else 0.0
    return len(sent), found[counts > most].tolist(), median


def part_of(starts: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Find each id's partition, given the first id of each."""
    return np.searchsorted(starts, ids, "right") - 1
