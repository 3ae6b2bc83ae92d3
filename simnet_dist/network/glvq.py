"""Supervised prototypes: Sato and Yamada's GLVQ cost, lowered by swaps among real rows."""

import numpy as np

from simnet_dist.rows.rows import Rows

_SWEEPS = 4
_CANDIDATES = 24  # this many of a prototype's nearest rows, and as many at random
_STEEPNESS = 4.0


def improve_margins(
    distances: np.ndarray, pool: Rows, start: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Swap each prototype for a row of its class wherever that lowers the cost."""
    places = start.copy()
    owners = pool.classes[places]
    nearest = np.array([_nearest(distances, places[owners == c]) for c in range(pool.n_classes)])
    everyone = np.arange(len(pool))
    is_rival = np.arange(len(nearest))[:, None] != pool.classes
    for _ in range(_SWEEPS):
        before = places.copy()
        for neuron, label in enumerate(owners):
            is_member = pool.classes == label
            others = np.delete(places, neuron)
            nearest[label] = _nearest(distances, others[np.delete(owners, neuron) == label])
            own = nearest[pool.classes, everyone]
            rival = nearest.min(axis=0, where=is_rival, initial=1)
            free = np.setdiff1d(np.flatnonzero(is_member), others)
            candidates = _candidates(places[neuron], free, distances, generator)
            offered = distances[candidates]
            costs = margin_costs(
                np.where(is_member, np.minimum(own, offered), own),
                np.where(is_member, rival, np.minimum(rival, offered)),
            )
            places[neuron] = candidates[np.argmin(costs @ pool.weights)]
            nearest[label] = np.minimum(nearest[label], distances[places[neuron]])
        if np.array_equal(before, places):
            break
    return places


def margin_costs(own: np.ndarray, rival: np.ndarray) -> np.ndarray:
    """From the distances to the nearest prototype of a row's own class and of any other."""
    return np.tanh(_STEEPNESS * (own - rival) / (own + rival + 1e-9))


def _nearest(distances: np.ndarray, places: np.ndarray) -> np.ndarray:
    return distances[places].min(axis=0, initial=1)


def _candidates(
    current: int, free: np.ndarray, distances: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    close = free[np.argsort(distances[current, free], kind="stable")[:_CANDIDATES]]
    return np.concatenate([[current], close, generator.permutation(free)[:_CANDIDATES]])
