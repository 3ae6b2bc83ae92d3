"""From linked pairs to groups, with a guard against chains.

Groups join along their strongest links first, and only if their rows also suit each other on
average. So a row that resembles two different things joins one, and does not tie them together.
"""

from collections.abc import Callable

import numpy as np

from simnet_dist.distance.pruned import ranks_of

_SAMPLED_MEMBERS = 4

Score = Callable[[np.ndarray, np.ndarray], np.ndarray]


def join_groups(
    n_rows: int, left: np.ndarray, right: np.ndarray, score: Score, least_mean: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, and the links that joined two. The links come strongest first."""
    groups, links, used = np.arange(n_rows), np.arange(len(left)), [np.empty(0, np.int64)]
    while len(links := _strongest(links, groups[left[links]], groups[right[links]])):
        sizes = np.bincount(groups, minlength=n_rows)
        places, joining, joined = _proposals(groups[left[links]], groups[right[links]], sizes)
        suits = sizes[joining] + sizes[joined] == 2
        means = _mean_scores(groups, sizes, joining[~suits], joined[~suits], score)
        suits[~suits] = means >= least_mean
        renamed = np.arange(n_rows)
        renamed[joining[suits]] = joined[suits]
        groups = renamed[groups]
        used.append(links[places[suits]])
        links = np.delete(links, places)
    return groups, np.concatenate(used)


def strongest_between(groups: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The first of these pairs between any two groups."""
    return _strongest(np.arange(len(left)), groups[left], groups[right])


def _strongest(links: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    firsts = np.unique(np.minimum(a, b) << 32 | np.maximum(a, b), return_index=True)[1]
    return links[np.sort(firsts[a[firsts] != b[firsts]])]


def _proposals(a: np.ndarray, b: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Links that can be tried at once, each with its smaller and its larger group.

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
    """Between a few rows of each of these groups."""
    members, starts = np.argsort(groups, kind="stable"), sizes.cumsum() - sizes
    n_a, n_b = (np.minimum(sizes[group], _SAMPLED_MEMBERS) for group in (a, b))
    which = np.repeat(np.arange(len(a)), n_a * n_b)
    of_a, of_b = np.divmod(ranks_of(which), n_b[which])
    scores = score(members[starts[a[which]] + of_a], members[starts[b[which]] + of_b])
    return np.bincount(which, scores, len(a)) / (n_a * n_b)
