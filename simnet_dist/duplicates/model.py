"""The groups of duplicates, and the pairs that a person should review."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class DuplicateModel:
    groups: np.ndarray  # for each row; numbered in the order of their first rows
    doubtful: dict[str, np.ndarray]  # row, other, distance, probability, same_group
    link_distances: np.ndarray  # of the pairs that joined two groups
    n_candidates: int
    needed_bits: float | None  # the evidence that links a pair, where the table decided it
