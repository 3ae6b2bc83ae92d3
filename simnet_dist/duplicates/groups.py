"""Join linked records into groups, within one partition.

Groups join along their strongest links first, and only if their records also suit each other on
average. So a record that resembles two different things joins one, and does not tie them together.
"""

from collections.abc import Callable

import numpy as np

from simnet_dist.distance.pruned import ranks_of

Score = Callable[[np.ndarray, np.ndarray], np.ndarray]

_SAMPLED_MEMBERS = 8  # of each group, to see whether two groups suit each other


def join_groups(
    n_rows: int,
    left: np.ndarray,
    right: np.ndarray,
    score: Score,
    least_mean: float,
    sources: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's group, and the links that joined two. Give the strongest links first.

    Only a link within a source gives a group two rows of it. In `sources`, -1 has no such limit.
    """
    groups, links, used = np.arange(n_rows), np.arange(len(left)), [np.empty(0, np.int64)]
    while len(links := strongest(links, groups[left[links]], groups[right[links]])):
        sizes = np.bincount(groups, minlength=n_rows)
        ends = groups[left[links]], groups[right[links]]
        places, joining, joined = _next_joins(*ends, sizes)
        suits = np.ones(len(places), bool)
        if sources is not None:
            limited = np.bincount(groups, sources >= 0, n_rows)[joining] > 0
            is_alone = ~limited | (ranks_of(joined) == 0)
            places, joining, joined = places[is_alone], joining[is_alone], joined[is_alone]
            ours, theirs = sources[left[links[places]]], sources[right[links[places]]]
            suits = ~_share_source(
                groups, sources, joining, joined, np.where(ours == theirs, ours, -1)
            )
        tried = suits & (sizes[joining] + sizes[joined] > 2)
        suits[tried] = _mean_scores(
            groups, sizes, joining[tried], joined[tried], score
        ) >= least_mean / np.minimum(sizes[joining[tried]], sizes[joined[tried]])
        renamed = np.arange(n_rows)
        renamed[joining[suits]] = joined[suits]
        groups = renamed[groups]
        used.append(links[places[suits]])
        links = np.delete(links, places)
    return groups, np.concatenate(used)


def _share_source(
    groups: np.ndarray,
    sources: np.ndarray,
    joining: np.ndarray,
    joined: np.ndarray,
    allowed: np.ndarray,
) -> np.ndarray:
    goals, exempt = np.full((2, len(groups)), -1)
    goals[joining], exempt[joining] = joined, allowed
    groups, sources = groups[sources >= 0], sources[sources >= 0]
    clashes = np.isin(goals[groups] << 32 | sources, groups << 32 | sources)
    clashes &= sources != exempt[groups]
    return np.isin(joining, groups[clashes])


def strongest(links: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Keep the first link between any two groups. `a` and `b` are the groups at their ends."""
    firsts = np.unique(np.minimum(a, b) << 32 | np.maximum(a, b), return_index=True)[1]
    return links[np.sort(firsts[a[firsts] != b[firsts]])]


def _next_joins(a: np.ndarray, b: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Choose links that can be tried at once, each with its smaller and its larger group.

    A link is the smaller group's strongest. The larger takes its own strongest and, if that does
    not move it, more in proportion to its size.
    """
    is_smaller = (sizes[a] < sizes[b]) | ((sizes[a] == sizes[b]) & (a > b))
    smaller, larger = np.where(is_smaller, a, b), np.where(is_smaller, b, a)
    places, strongest = np.arange(len(a)), np.full(len(sizes), len(a))
    np.minimum.at(strongest, a, places)
    np.minimum.at(strongest, b, places)
    own = strongest[larger]
    places = places[(strongest[smaller] == places) & (larger[own] == larger)]
    places = places[strongest[smaller[own[places]]] == own[places]]
    places = places[np.argsort(larger[places], kind="stable")]
    places = places[ranks_of(larger[places]) <= sizes[larger[places]] // 4]
    return places, smaller[places], larger[places]


def _mean_scores(
    groups: np.ndarray, sizes: np.ndarray, a: np.ndarray, b: np.ndarray, score: Score
) -> np.ndarray:
    """Average the scores between a few rows of each two groups."""
    members, starts = np.argsort(groups, kind="stable"), sizes.cumsum() - sizes
    n_a, n_b = (np.minimum(sizes[group], _SAMPLED_MEMBERS) for group in (a, b))
    which = np.repeat(np.arange(len(a)), n_a * n_b)
    of_a, of_b = np.divmod(ranks_of(which), n_b[which])
    scores = score(members[starts[a[which]] + of_a], members[starts[b[which]] + of_b])
    return np.bincount(which, scores, len(a)) / (n_a * n_b)
