"""The ways to pick prototypes among real rows. Each works on a pool of bounded size."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy

from simnet_dist.cluster.fit import find_medoids
from simnet_dist.cluster.options import MedoidOptions
from simnet_dist.cluster.problem import TooFewRowsError
from simnet_dist.cluster.swaps import SAMPLE_ROWS, Penalties
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.compute.tasks import stream
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.sources import ArrayDistances, numbered_table
from simnet_dist.errors import InputError
from simnet_dist.network.sample import quotas, thinned
from simnet_dist.network.similarity import Component, Neurons
from simnet_dist.table.table import Rows

_SWEEPS = 4  # of GLVQ's swaps
_CANDIDATES = 24  # this many of a prototype's nearest rows, and as many at random
_STEEPNESS = 4.0

_POOL_ROWS = {"spanning": 8_000, "random": 20_000, "pam_rows": 2_000}
_MATRIX_POOL_ROWS = 4_000
_TEXTBOOK_PAM_ROWS = 1_500
_EXPLAINED = 1e-5  # a row with less residual variance adds nothing as a prototype
_SHORTLIST = 128
_LEAST_PIVOT_SHARE = 0.8  # of what the best row outside the shortlist may offer


def pick_prototypes(
    sample: Rows,
    metric: Metric,
    rate: float,
    selector: Any,
    count: int | None,
    seed: int,
    priorities: np.ndarray | None = None,
    components: tuple[Component, ...] = (),
) -> Rows:
    """Up to `count` distinct rows, in table order. None leaves the number to a clusterer.

    "spanning" favours the rows of the sample that have the greatest `priorities`.
    """
    numbers = sample.numbers
    towards = partial(Neurons, metric, rate=rate, components=components)
    generator = stream(seed, "prototypes")
    is_named = isinstance(selector, str)
    if selector in ("spanning", "random"):
        sample = sample[_is_complete_enough(sample, metric)]
    size = _POOL_ROWS.get(selector, _MATRIX_POOL_ROWS) if is_named else _MATRIX_POOL_ROWS
    pool = thinned(sample, size, generator)
    if selector == "spanning" and priorities is not None:
        priorities = priorities[np.isin(numbers, sample.numbers)]
        kept = np.sort(np.argsort(generator.exponential(size=len(priorities)) / priorities)[:size])
        pool = sample[kept]
        places = _spanning(pool, metric, towards, count or 1, priorities[kept])
    elif selector == "spanning":
        places = _spanning(pool, metric, towards, count or 1)
    elif selector == "random":
        places = generator.permutation(_distinct(pool.values))[:count]
    else:
        distances = metric.prepare(pool.values).distances(pool.values, undefined=1.0)
        np.fill_diagonal(distances, 0)
        if selector != "pam_rows" and getattr(selector, "min_coverage", "auto") == "auto":
            _penalise_missing(distances, metric, pool, is_symmetric=not is_named)
        if is_named:
            places = _by_medoids(selector, distances, pool, count or 1, seed)
        else:
            places = _by_clusterer(selector, distances, count, seed)
    return pool[np.unique(places)]


def _penalise_missing(
    distances: np.ndarray, metric: Metric, pool: Rows, *, is_symmetric: bool
) -> None:
    """Add k-medoids' penalties for missing values in place; symmetric for a user's clusterer."""
    rows = metric.rows(pool.values)
    sample = Rows.of(values=rows)[:: -(-len(rows) // SAMPLE_ROWS)]
    penalties = Penalties.fit(ArrayDistances(distances), sample, metric.slot_weights())
    penalties.towards(rows)(distances, rows)
    if is_symmetric:
        np.maximum(distances, distances.T, out=distances)
        np.fill_diagonal(distances, 0)


def _is_complete_enough(sample: Rows, metric: Metric) -> np.ndarray:
    """Which rows have enough values to be prototypes. A nearly empty one resembles everything."""
    coverage = metric.coverage(sample.values)
    best_of_class = np.zeros(sample.n_classes)
    np.maximum.at(best_of_class, sample.classes, coverage)
    return coverage >= np.minimum(np.median(coverage) * 2 / 3, best_of_class[sample.classes])


def _distinct(values: np.ndarray) -> np.ndarray:
    """The first place of each different row."""
    return np.array(sorted({values[i].tobytes(): i for i in reversed(range(len(values)))}.values()))


def _spanning(
    pool: Rows,
    metric: Metric,
    towards: Callable[[np.ndarray], Neurons],
    count: int,
    priorities: np.ndarray | None = None,
) -> np.ndarray:
    """Pick by pivoted Cholesky: each next row is the one that those before explain least.

    Rare values get a prototype this way, which clustering would not spend on them. What is
    unexplained of a row counts by its share of the `priorities`.
    """
    candidates = _distinct(pool.values)
    if len(candidates) <= count:
        return candidates
    rows = _median_filled(metric.rows(pool.values[candidates]))
    towards_pool = towards(rows)
    factors = np.zeros((count, len(rows)), np.float32)
    unexplained = np.ones(len(rows))
    roots = (
        np.ones(len(rows))
        if priorities is None
        else np.sqrt(priorities[candidates] / priorities.mean())
    )
    chosen: list[int] = []
    while len(chosen) < count and unexplained.max() > _EXPLAINED:
        known = factors[: len(chosen)]
        # Pivots are found among a shortlist, so that the whole pool is visited once per batch.
        gains = unexplained * roots**2 * (unexplained > _EXPLAINED / 2)
        short = np.argsort(-gains, kind="stable")[:_SHORTLIST]
        among = towards(rows[short])(rows[short]) - known[:, short].T @ known[:, short]
        np.fill_diagonal(among, unexplained[short])
        least = max(_LEAST_PIVOT_SHARE * gains[short[-1]], _EXPLAINED / 2 * roots[short].max() ** 2)
        weighted = among * np.outer(roots[short], roots[short])
        places, triangle = _pivots(weighted, least, count - len(chosen))
        batch = short[places]
        triangle /= roots[batch, None]
        columns = towards_pool(rows[batch]) - known[:, batch].T @ known
        # The bound holds by itself unless a user's function is no valid kernel.
        bound = np.sqrt(unexplained.clip(0))
        added = np.linalg.inv(triangle) @ columns
        np.maximum(np.minimum(added, bound, out=added), -bound, out=added)
        factors[len(chosen) : len(chosen) + len(batch)] = added
        unexplained -= (added**2).sum(axis=0)
        unexplained[batch] = 0
        chosen += batch.tolist()
    return candidates[chosen]


def _pivots(matrix: np.ndarray, least: float, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Cholesky's pivots above `least`, the largest first, and their lower triangular factor."""
    factor, order, rank, _ = scipy.linalg.lapack.dpstrf(matrix, tol=least, lower=1)
    kept = min(max(rank, 1), most)
    return order[:kept] - 1, np.tril(factor[:kept, :kept])


def _median_filled(values: np.ndarray) -> np.ndarray:
    """Fill missing values with medians, since they make the similarity matrix indefinite."""
    filled = values.copy()
    for cells in filled.T:
        is_missing = np.isnan(cells)
        if is_missing.any() and not is_missing.all():
            cells[is_missing] = np.quantile(cells[~is_missing], 0.5, method="lower")
    return filled


def _by_medoids(
    selector: str, distances: np.ndarray, pool: Rows, count: int, seed: int
) -> np.ndarray:
    if selector == "pam_rows":
        distances = scipy.spatial.distance.squareform(
            scipy.spatial.distance.pdist(distances, "cityblock").astype(np.float32)
        )
    if selector in ("pam", "pam_rows"):
        return _pam(distances, pool.values, count, seed)
    sizes = np.bincount(pool.classes)
    shares = quotas(sizes, count)
    while shares.sum() < min(count, sizes.sum()):  # what rounding down left over
        shares[np.argmax(np.where(shares < sizes, sizes / (shares + 1), 0))] += 1
    picks = []
    for label in np.flatnonzero(shares):
        members = np.flatnonzero(pool.classes == label)
        within = distances[np.ix_(members, members)]
        picks.append(members[_pam(within, pool.values[members], shares[label], seed)])
    places = np.concatenate(picks)
    if selector == "glvq":
        return improve_margins(distances, pool, places, stream(seed, "glvq"))
    return places


def _pam(distances: np.ndarray, values: np.ndarray, count: int, seed: int) -> np.ndarray:
    distinct = _distinct(distances if len(values) < 4 * count else values)
    if len(distinct) <= count:
        return distinct
    method = "pam" if len(distances) <= _TEXTBOOK_PAM_ROWS else "fasterpam"
    with ThreadExecutor(1) as executor:
        table, source = numbered_table(len(distances)), ArrayDistances(distances)
        options = MedoidOptions.from_parameters({"n_clusters": count, "method": method})
        try:
            return find_medoids(table, options, executor, seed=seed, source=source)
        except TooFewRowsError:  # rows that differ only where the metric does not look
            return _distinct(distances)[:count]


def _by_clusterer(selector: Any, distances: np.ndarray, count: int | None, seed: int) -> np.ndarray:
    """Pick a clusterer's medoids. It gets distances if "precomputed", and else similarities."""
    from sklearn.base import clone  # slow to import, and predicting does without it

    clusterer = clone(selector)
    params = clusterer.get_params()
    if count is not None and "n_clusters" in params:
        clusterer.set_params(n_clusters=min(count, len(distances)))
    if params.get("random_state", 0) is None:
        clusterer.set_params(random_state=seed)
    clusterer.fit(distances if params.get("metric") == "precomputed" else 1 - distances)
    if getattr(clusterer, "medoid_indices_", None) is None:
        raise InputError(
            f"The selector {type(selector).__name__} has no medoid_indices_ after fitting. "
            "Prototypes are real rows: use a k-medoids clusterer."
        )
    return np.asarray(clusterer.medoid_indices_, np.intp)


def improve_margins(
    distances: np.ndarray, pool: Rows, start: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Swap each prototype for a row of its class wherever that lowers the GLVQ cost."""
    places = start.copy()
    owners = pool.classes[places]
    nearest = np.array([_nearest(distances, places[owners == c]) for c in range(pool.n_classes)])
    all_rows = np.arange(len(pool))
    is_rival = np.arange(len(nearest))[:, None] != pool.classes
    for _ in range(_SWEEPS):
        before = places.copy()
        for neuron, label in enumerate(owners):
            is_member = pool.classes == label
            others = np.delete(places, neuron)
            nearest[label] = _nearest(distances, others[np.delete(owners, neuron) == label])
            own = nearest[pool.classes, all_rows]
            rival = nearest.min(axis=0, where=is_rival, initial=1)
            free = np.setdiff1d(np.flatnonzero(is_member), others)
            candidates = _candidates(places[neuron], free, distances, generator)
            to_candidates = distances[candidates]
            costs = margin_costs(
                np.where(is_member, np.minimum(own, to_candidates), own),
                np.where(is_member, rival, np.minimum(rival, to_candidates)),
            )
            places[neuron] = candidates[np.argmin(costs @ pool.weights)]
            nearest[label] = np.minimum(nearest[label], distances[places[neuron]])
        if np.array_equal(before, places):
            break
    return places


def margin_costs(own: np.ndarray, rival: np.ndarray) -> np.ndarray:
    """The GLVQ cost, from the distances to the nearest prototypes of the own and other classes."""
    return np.tanh(_STEEPNESS * (own - rival) / (own + rival + 1e-9))


def _nearest(distances: np.ndarray, places: np.ndarray) -> np.ndarray:
    return distances[places].min(axis=0, initial=1)


def _candidates(
    current: int, free: np.ndarray, distances: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    close = free[np.argsort(distances[current, free], kind="stable")[:_CANDIDATES]]
    return np.concatenate([[current], close, generator.permutation(free)[:_CANDIDATES]])
