"""The memory that a search for medoids needs, known before it starts."""

import psutil

from simnet_dist.distance.sources import MOST_CELLS
from simnet_dist.errors import InputError
from simnet_dist.medoids.problem import MedoidProblem
from simnet_dist.medoids.refinement import Budget
from simnet_dist.medoids.search import sample_size
from simnet_dist.medoids.swaps import MOST_TABLE_CELLS
from simnet_dist.options.clusters import FULL_PASS_ROWS
from simnet_dist.store.files import format_bytes

_COPIES_OF_ROWS = 5  # as loss rows, as candidates, packed for the kernel, and on their way
_BOOKKEEPING_SLOTS = 6  # a row's number, weight and ranks, in 8-byte slots


def search_bytes(
    n_rows: int, k: int, method: str = "auto", *, width: int = 0, is_read: bool = False
) -> int:
    """About the most that one process holds for a search, on top of its libraries.

    `width` is that of an encoded row. `is_read` says that the distances cannot be computed again,
    because they come from the user's own stored matrix, or one made with their function.
    """
    sample = min(n_rows, sample_size(k, method))
    loss_rows = sample if method == "clara" else n_rows
    if method == "auto" and n_rows > FULL_PASS_ROWS:
        loss_rows = min(n_rows, Budget.plan(k, 1.0).loss_rows)
    tables = (k * sample, k * loss_rows)
    to_medoids = max((cells for cells in tables if is_read or cells <= MOST_TABLE_CELLS), default=0)
    cells = 2 * to_medoids + min(loss_rows**2, MOST_CELLS)
    if is_read and method in ("auto", "clara") and sample < n_rows:
        cells += sample**2
    return 4 * cells + 8 * loss_rows * _COPIES_OF_ROWS * (width + _BOOKKEEPING_SLOTS)


def check_memory(problem: MedoidProblem, k: int, method: str) -> None:
    """Refuse a search that this machine cannot hold."""
    width, is_read = problem.table.values.shape[1], problem.source.is_read
    needed = search_bytes(problem.n_rows, k, method, width=width, is_read=is_read)
    if needed > (total := psutil.virtual_memory().total):
        remedy = "Ask for fewer clusters" + ", or use the method 'auto'" * ("pam" in method)
        raise InputError(
            f"Finding {k:,} medoids among {problem.n_rows:,} rows needs about "
            f"{format_bytes(needed)} of memory, and this machine has {format_bytes(total)}. "
            f"{remedy}."
        )
