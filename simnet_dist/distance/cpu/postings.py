"""The compiled search of an inverted index, for rows whose dot product with a query is high.

Vectors are at most 1 long, and features are numbered from the rarest to the commonest. A query
reads the postings of its rare features only. What the others can add to a row's score is at most
the product of the two vectors' lengths in those, which rules out most rows unseen.

A matrix is its CSR arrays: starts, indices and values.
"""

from typing import Any

import numpy as np

from simnet_dist.compute.jit import kernel

Matrix = tuple[np.ndarray, np.ndarray, np.ndarray]
TOO_MANY = -1
_OVERSHOOT = 0.85  # reading somewhat more postings than needed leaves far fewer rows to check


@kernel()
def _accumulate(
    postings: Matrix, feature: int, value: float, scores: np.ndarray, met: np.ndarray, n_met: int
) -> int:
    """Add one feature to the scores, and list the rows that had none."""
    starts, rows, values = postings
    for at in range(np.uint64(starts[feature]), np.uint64(starts[feature + 1])):
        row = np.uint32(rows[at])
        met[np.uint64(n_met)] = row
        n_met += scores[row] == 0
        scores[row] += value * values[at]
    return n_met


@kernel()
def _dot(vectors: Matrix, row: int, dense: np.ndarray) -> Any:
    starts, features, values = vectors
    total = np.float32(0)
    for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
        total += values[at] * dense[np.uint32(features[at])]
    return total


@kernel()
def _insert(best: np.ndarray, rows: np.ndarray, score: float, row: int) -> None:
    """Put a score in its place among the `best`, which descend, if it beats the last."""
    at = len(best) - 1
    if score <= best[at]:
        return
    while at and best[at - 1] < score:
        best[at], rows[at] = best[at - 1], rows[at - 1]
        at -= 1
    best[at], rows[at] = score, row


@kernel()
def guess(
    queries: Matrix, vectors: Matrix, postings: Matrix, budget: int, n_checked: int, out: np.ndarray
) -> None:
    """Fill each row of `out` with rows of high score, reading about `budget` postings for it."""
    starts, features, values = queries
    n_rows = len(vectors[0]) - 1
    scores, met = np.zeros(n_rows, np.float32), np.empty(n_rows + 1, np.int32)
    dense, best = np.zeros(len(postings[0]), np.float32), np.empty(out.shape[1], np.float32)
    partial, likely = np.empty(n_checked, np.float32), np.empty(n_checked, np.int32)
    for query in range(len(out)):
        n_met = n_read = 0
        for at in range(starts[query], starts[query + 1]):
            feature = features[at]
            dense[feature] = values[at]
            if n_read < budget or n_met < n_checked:
                n_met = _accumulate(postings, feature, values[at], scores, met, n_met)
                n_read += postings[0][feature + 1] - postings[0][feature]
        partial[:], best[:] = 0, 0
        for row in met[:n_met]:
            if scores[row] > partial[-1]:
                _insert(partial, likely, scores[row], row)
            scores[row] = 0
        for row in likely[: min(n_met, n_checked)]:
            _insert(best, out[query], _dot(vectors, row, dense), row)
        for at in range(starts[query], starts[query + 1]):
            dense[features[at]] = 0


@kernel()
def reaching(
    queries: Matrix,
    vectors: Matrix,
    postings: Matrix,
    tiers: np.ndarray,
    tails: np.ndarray,
    needed: np.ndarray,
    most: int,
    counts: np.ndarray,
    found: np.ndarray,
    first: int,
) -> int:
    """List in `found` the rows whose score is at least `needed`, for the queries from `first`.

    `tails[tiers[f], row]` is at least the row's length in the features from f on. A query that
    rules out too little counts TOO_MANY. Returns the query before which `found` ran out of room.
    """
    starts, features, values = queries
    n_rows, n_found = len(vectors[0]) - 1, 0
    scores, met = np.zeros(n_rows, np.float32), np.empty(n_rows + 1, np.int32)
    dense = np.zeros(len(postings[0]), np.float32)
    for query in range(first, len(counts)):
        if n_found + most > len(found):
            return query
        counts[query], least, unread = TOO_MANY, np.float32(needed[query]), 0.0
        if least <= 0:
            continue
        at, stop, n_met, count = starts[query], starts[query + 1], 0, 0
        for place in range(at, stop):
            dense[features[place]] = values[place]
            unread += values[place] ** 2
        while at < stop and unread >= (_OVERSHOOT * least) ** 2:
            n_met = _accumulate(postings, features[at], values[at], scores, met, n_met)
            unread -= values[at] ** 2
            at += 1
        rest = np.float32(np.sqrt(max(unread, 0.0)))
        tail = tails[tiers[features[at]] if at < stop else 0]
        for row in met[:n_met]:
            may_reach = scores[row] + rest * tail[row] >= least
            scores[row] = 0
            if may_reach and count < most and _dot(vectors, row, dense) >= least:
                found[n_found + count] = row
                count += 1
        for place in range(starts[query], stop):
            dense[features[place]] = 0
        if count < most:
            counts[query] = count
            n_found += count
    return len(counts)
