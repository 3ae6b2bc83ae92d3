"""Find the columns that alone nearly give the target away, as one filled in afterwards does."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from simnet_dist import progress
from simnet_dist.method.report import listed
from simnet_dist.network.sample import has_numbers
from simnet_dist.table.schema import Schema
from simnet_dist.table.splitting import Partition
from simnet_dist.table.table import Rows, hash_values
from simnet_dist.table.types import type_of, width_of

_FEWEST_ROWS, _MOST_ROWS, _N_FOLDS = 100, 6_000, 3
_ROWS_PER_BIN = 4
_FEWEST_MISTAKES = 10  # of always guessing the commonest class
# The error that may be left, as a share of that without any column: mistakes, or absolute errors.
_MOST_MISTAKES, _MOST_ERROR = 0.08, 0.15


def find_giveaways(schema: Schema, sample: Rows, deal: Callable[[int], Partition]) -> list[str]:
    """Name the inputs from which a lookup table predicts the folds almost without error."""
    inputs = [(column, slot) for column, slot in schema.input_slots if column.weight]
    if len(sample) < _FEWEST_ROWS or len(inputs) < 2:
        return []
    some, folds = slice(None, None, -(-len(sample) // _MOST_ROWS)), deal(_N_FOLDS)
    rows, sides = sample[some], list(zip(folds.learning[:, some], folds.held[:, some], strict=True))

    def error(bins: np.ndarray) -> float:
        return sum(_error(bins, rows, *pair) for pair in sides if pair[0].any())

    usual, is_numeric = error(np.zeros(len(rows), np.intp)), has_numbers(rows)
    if not is_numeric and usual < _FEWEST_MISTAKES:
        return []
    most = usual * (_MOST_ERROR if is_numeric else _MOST_MISTAKES)
    return [
        column.name
        for column, slot in inputs
        if error(_bins(rows.values[:, slot : slot + width_of(column)], type_of(column).has_scale))
        < most
    ]


def warn_of_giveaways(names: list[str]) -> None:
    if names:
        subject = f"Column {listed(names)} alone" if len(names) == 1 else f"Each of {listed(names)}"
        progress.warn(
            f"{subject} nearly gives the target away. If it is not known when you predict, leave "
            "it out with --ignore."
        )


def without_columns(schema: Schema, names: list[str]) -> Schema:
    return schema.with_columns(replace(c, weight=0.0) for c in schema.inputs if c.name in names)


def _bins(cells: np.ndarray, is_ordered: bool) -> np.ndarray:
    """Each row's level or, along a line, its bin of a few rows. Missing values share one."""
    values = cells[:, 0] if is_ordered else hash_values(cells)
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if not is_ordered:
        return codes
    bins = (counts.cumsum() - counts // 2) // _ROWS_PER_BIN
    return np.unique(np.where(np.isnan(values), -1, bins[codes]), return_inverse=True)[1]


def _error(bins: np.ndarray, rows: Rows, learning: np.ndarray, held: np.ndarray) -> float:
    """The held rows' summed error, if each gets the mean or commonest target of a bin."""
    known, own, counts = np.unique(bins[learning], return_inverse=True, return_counts=True)
    places, targets = np.searchsorted(known, bins[held]).clip(max=len(known) - 1), rows.classes
    if has_numbers(rows):
        means = np.bincount(own, targets[learning]) / counts
        return float(np.abs(means[places] - targets[held]).sum())
    pairs, votes = np.unique(own * rows.n_classes + targets[learning], return_counts=True)
    ranked = pairs[np.lexsort((-votes, pairs // rows.n_classes))]
    commonest = ranked[np.unique(ranked // rows.n_classes, return_index=True)[1]] % rows.n_classes
    return float(np.count_nonzero(commonest[places] != targets[held]))
