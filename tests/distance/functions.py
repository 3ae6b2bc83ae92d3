"""Similarity functions that have an import name."""

import numpy as np


def same_initial(a, b):
    return a.str[0] == b.str[0]


def near_in_size(a, b):
    return np.exp(-abs(a["size"] - b["size"])) * np.where(a["word"] == b["word"], 1, 0.5)
