"""Random streams that depend on the seed and a purpose, never on the order of work."""

import numbers
import zlib
from typing import Any

import numpy as np

from simnet_dist.errors import InputError


def resolve_seed(random_state: Any) -> int:
    """One integer from scikit-learn's kinds of `random_state`."""
    if isinstance(random_state, numbers.Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    raise InputError(f"random_state must be None or an integer from 0 up, not {random_state!r}.")


def stream(seed: int, *keys: int | str) -> np.random.Generator:
    """An independent generator for each combination of keys, such as ("restart", 3)."""
    words = [zlib.crc32(key.encode()) if isinstance(key, str) else int(key) for key in keys]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=words))
