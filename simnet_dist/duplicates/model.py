"""The groups of duplicates, and the pairs that a person should review."""

from dataclasses import dataclass

import numpy as np

from simnet_dist.store.arrays import RowArray


@dataclass(frozen=True, eq=False)
class DuplicateModel:
    # (rows, 4), which lasts as long as the executor: each row's group, numbered in the order of
    # first rows; its size; the row's likeliest partner in another source, or -1; its probability.
    rows: RowArray
    n_groups: int
    n_repeated: int  # groups of several rows
    largest: int
    examples: dict[str, np.ndarray]  # group, size, row: a few rows of the largest groups
    n_candidates: int
    n_doubtful: int
    doubtful: dict[str, np.ndarray]  # the likeliest: row, other, distance, probability, same_group
    link_counts: np.ndarray  # a histogram of the Gower distances of the links that joined groups
    needed_bits: float | None  # the evidence that links a pair, where the table decided it
    repeats: list[bool]  # for each source: whether a row can have many partners in it
    is_clear: bool  # False if only certain duplicates were linked, for want of telling the others
