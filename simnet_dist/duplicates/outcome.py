"""Bring connected records together, join them into groups, and number those by their first rows."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import expit, logit

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.pruned import ranks_of
from simnet_dist.duplicates.groups import join_groups, strongest
from simnet_dist.duplicates.model import DuplicateModel
from simnet_dist.duplicates.partners import Contest
from simnet_dist.duplicates.records import first_rows, gower_distances, mixed
from simnet_dist.duplicates.scoring import Scorer
from simnet_dist.duplicates.spill import Spill, as_block, as_cells, columns_of
from simnet_dist.method.results import histogram
from simnet_dist.store.arrays import RowArray

MOST_LISTED = 50_000  # doubtful pairs, which is more than anybody reviews
_MEASURED_LINKS = 2**13
_SHOWN_GROUPS, _SHOWN_MEMBERS = 5, 4
_CONTEST_ODDS = np.log(2)  # the winner of a contest is linked from one chance in three


def collect_groups(
    spill: Spill,
    starts: np.ndarray,
    labels: str,
    scorer: Scorer,
    n_rows: int,
    part_rows: int,
    executor: Executor,
) -> DuplicateModel:
    """Make the model from each partition's "records" and "links", and its `labels`."""
    spill.step("gathered", partial(_gather, spill, starts, labels), executor, "Gathering links")
    joined = spill.step("joined", partial(_join, spill, scorer, part_rows), executor, "Joining")
    spill.remove("gathered", "gathered-links")
    totals = {key: np.sum([each[key] for each in joined], axis=0) for key in joined[0]}
    task = partial(_number, spill, np.append(0, totals["firsts"].cumsum()), part_rows)
    shown = np.concatenate(
        [np.reshape(each, (-1, 3)) for each in spill.step("numbered", task, executor)]
    )
    rows = executor.allocate((n_rows, 4), np.float64)
    list(executor.map(partial(_write, spill, rows, part_rows), range(spill.n_parts)))

    doubtful = spill.get("doubtful", 0)
    for part in range(1, spill.n_parts):
        doubtful = _likeliest(pa.concat_tables([doubtful, spill.get("doubtful", part)]))
    shown = _largest(shown)
    return DuplicateModel(
        rows,
        int(totals["firsts"].sum()),
        int(totals["repeated"]),
        int(shown[:, 1].max(initial=1)),
        dict(zip(("group", "size", "row"), shown.T, strict=True)),
        0,
        int(totals["doubtful"]),
        {name: doubtful[name].to_numpy() for name in doubtful.column_names if name != "score"},
        totals["distances"],
        -scorer.evidence.prior / np.log(2) if scorer.evidence and not scorer.partners else None,
        scorer.repeats.tolist(),
        scorer.is_clear or scorer.partners is not None,
    )


def _gather(spill: Spill, starts: np.ndarray, name: str, part: int) -> None:
    """Send each record, and its links to higher ids, to the partition of its label."""
    parts = mixed(spill.get(name, part)["label"].to_numpy()) % spill.n_parts
    ids = pa.array(np.arange(starts[part], starts[part + 1]))
    spill.send("gathered", part, spill.get("records", part).append_column("id", ids), parts)
    links = spill.get("links", part)
    links = links.filter(np.less(*columns_of(links, "a", "b")))
    spill.send("gathered-links", part, links, parts[links["a"].to_numpy() - starts[part]])


def _join(spill: Spill, scorer: Scorer, part_rows: int, part: int) -> dict[str, Any]:
    """Join a partition's records, and send each group's rows to the range of its first row."""
    records = spill.receive("gathered", part)
    (ids, sources), firsts = columns_of(records, "id", "source"), first_rows(records)
    a, b, scores = columns_of(spill.receive("gathered-links", part), "a", "b", "score")
    is_here = np.isin(b, ids)
    a, b, scores = ids.searchsorted(a[is_here]), ids.searchsorted(b[is_here]), scores[is_here]
    score = partial(_recalled, scorer, records, *_by_pair(a, b, scores))
    a, b = np.where(sources[a] > sources[b], [b, a], [a, b])
    scores, probabilities = _contested(scorer, a, b, scores, sources)
    # A link within a source without repeats waits, to see whether both have partners of their own.
    must_wait = (sources[a] == sources[b]) & ~scorer.repeats[sources[a]]
    order = np.lexsort((b, a, -np.where(must_wait, np.minimum(scores, 0), scores)))
    order = order[scores[order] >= -scorer.margin]
    a, b, scores, probabilities = a[order], b[order], scores[order], probabilities[order]
    n_links = np.count_nonzero(scores >= 0)
    limited = None if scorer.repeats.all() else np.where(scorer.repeats[sources], -1, sources)
    groups, used = join_groups(
        len(ids), a[:n_links], b[:n_links], score, scorer.least_mean, limited
    )

    between = strongest(np.arange(len(a)), groups[a], groups[b])
    doubtful = np.sort(np.append(between, used[scores[used] < scorer.margin]))
    listed, distances = (
        doubtful[:MOST_LISTED],
        partial(gower_distances, scorer.comparer.schema, records),
    )
    ours, theirs = a[listed], b[listed]
    pairs = {
        "row": np.minimum(firsts[ours], firsts[theirs]),
        "other": np.maximum(firsts[ours], firsts[theirs]),
        "distance": distances(ours, theirs),
        "probability": probabilities[listed],
        "same_group": groups[ours] == groups[theirs],
        "score": scores[listed],
    }
    spill.put("doubtful", part, _likeliest(pa.table(pairs)))

    partners, chances = _best_partners(groups, sources, a, b, probabilities)
    lists = records["rows"].combine_chunks()
    rows, of_row = lists.flatten().to_numpy(), lists.value_parent_indices().to_numpy()
    sizes = np.bincount(groups[of_row], minlength=len(ids))
    np.minimum.at(leaders := np.full(len(ids), np.iinfo(np.int64).max), groups, firsts)
    cells = leaders[groups], sizes[groups], np.where(partners < 0, -1, firsts[partners]), chances
    lines = pa.table({"row": rows, "cells": as_cells(np.column_stack(cells)[of_row])})
    spill.send("joined", part, lines, leaders[groups[of_row]] // part_rows)
    measured = used[:: (step := 1 + len(used) * spill.n_parts // _MEASURED_LINKS)]
    return {
        "firsts": np.bincount(leaders[sizes > 0] // part_rows, minlength=spill.n_parts),
        "repeated": np.count_nonzero(sizes > 1),
        "doubtful": len(doubtful),
        "distances": step * histogram(distances(a[measured], b[measured])),
    }


def _by_pair(a: np.ndarray, b: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(keys := a << 32 | b)
    return keys[order], scores[order]


def _recalled(
    scorer: Scorer,
    records: pa.Table,
    keys: np.ndarray,
    known: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
) -> np.ndarray:
    """Score pairs, unless their `keys` are among those of the `known` scores."""
    wanted = np.minimum(a, b) << 32 | np.maximum(a, b)
    places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    scores, is_new = known[places], keys[places] != wanted
    scores[is_new] = scorer(records, a[is_new], b[is_new])
    return scores


def _contested(
    scorer: Scorer, a: np.ndarray, b: np.ndarray, scores: np.ndarray, sources: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return scores and probabilities that allow for the rivals of pairs across sources."""
    probabilities = expit(scores.astype(float)) * (1 if scorer.evidence else np.nan)
    rivals = (sources[a] != sources[b]) & ~(scorer.repeats[sources[a]] & scorer.repeats[sources[b]])
    if rivals.any():
        contest, scores = (
            Contest.of(np.array([a, b])[:, rivals], sources, scorer.repeats),
            scores.copy(),
        )
        probabilities[rivals] = contest.probabilities(scores[rivals])
        scores[rivals] = logit(probabilities[rivals]) + _CONTEST_ODDS
    return scores, probabilities


def _best_partners(
    groups: np.ndarray, sources: np.ndarray, a: np.ndarray, b: np.ndarray, chances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find each record's best link to another source within its group, or else its group's best."""
    links = np.flatnonzero((groups[a] == groups[b]) & (sources[a] != sources[b]))
    own, of_group = np.full((2, len(groups)), len(a))
    for places in (a[links], b[links]):
        np.minimum.at(own, places, links)
    np.minimum.at(of_group, groups[a[links]], links)
    best = np.where(own < len(a), own, of_group[groups])
    a, b = np.append(a, -1)[best], np.append(b, -1)[best]
    return np.where(sources[a] == sources, b, a), np.append(chances, np.nan)[best]


def _likeliest(doubtful: pa.Table) -> pa.Table:
    order = [("score", "descending"), ("row", "ascending"), ("other", "ascending")]
    return doubtful.sort_by(order)[:MOST_LISTED]


def _number(spill: Spill, first_numbers: np.ndarray, part_rows: int, part: int) -> np.ndarray:
    """Number the groups that start in a range of rows, and return some rows of the largest."""
    lines = spill.receive("joined", part)
    rows, cells = lines["row"].to_numpy(), as_block(lines["cells"]).copy()
    cells[:, 0] = first_numbers[part] + np.unique(cells[:, 0], return_inverse=True)[1]
    spill.send(
        "numbered", part, pa.table({"row": rows, "cells": as_cells(cells)}), rows // part_rows
    )
    return _largest(np.column_stack([cells[:, :2], rows]))


def _largest(lines: np.ndarray) -> np.ndarray:
    """Of lines of group, size and row, keep the first rows of the largest groups."""
    lines = lines[lines[:, 1] > 1].astype(np.int64)
    lines = lines[np.lexsort((lines[:, 2], lines[:, 0], -lines[:, 1]))]
    ranks = ranks_of(lines[:, 0])
    return lines[(ranks < _SHOWN_MEMBERS) & ((ranks == 0).cumsum() <= _SHOWN_GROUPS)]


def _write(spill: Spill, array: RowArray, part_rows: int, part: int) -> None:
    lines = spill.receive("numbered", part)
    array.write(part * part_rows, as_block(lines["cells"])[np.argsort(lines["row"].to_numpy())])
