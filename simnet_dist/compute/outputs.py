"""Write a result that has rows for all of a table's: as one file, or by the workers, in parts."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.store import files, output
from simnet_dist.store.arrays import BLOCK_ROWS

PART_ROWS = 16 * BLOCK_ROWS
_MANY_ROWS = 5_000_000
# It is no Parquet file, so readers fail instead of taking some of the parts for all.
_UNFINISHED = "unfinished.parquet"
_OURS = re.compile(rf"(part-\d{{6,}}\.parquet|{_UNFINISHED})(\.\w+{files.PARTIAL_SUFFIX})?")

BatchOf = Callable[[int, int], Any]


def write_output(
    url: str,
    batch_of: BatchOf,
    n_rows: int,
    executor: Executor,
    *,
    parts: bool,
    label: str,
    exact_csv: bool = False,
    block_rows: int = BLOCK_ROWS,
    most_per_task: int = 8,
) -> dict[str, str]:
    """Write `batch_of(start, stop)` of each block, and return each written file's digest.

    `block_rows` divides PART_ROWS. `most_per_task` bounds the batches on their way to one file.
    """
    if not parts:
        batches = executor.map_blocks(
            batch_of, n_rows, label=label, most_per_task=most_per_task, block_rows=block_rows
        )
        return {url: output.write_rows(url, batches, exact_csv=exact_csv)}
    if files.is_file(url):
        files.remove(url)
    earlier = set(files.list_names(url)) - {_UNFINISHED}
    files.write_bytes(files.join(url, _UNFINISHED), b"Parts are missing. Run the command again.\n")
    for name in earlier:
        files.remove(files.join(url, name))
    task = partial(_write_part, url, batch_of, block_rows)
    digests = dict(executor.map_blocks(task, n_rows, label=label, block_rows=PART_ROWS))
    for name in files.list_names(url):  # also what a killed worker has left
        if files.join(url, name) not in digests and name != _UNFINISHED:
            files.remove(files.join(url, name))
    files.remove(files.join(url, _UNFINISHED))
    return digests


def holds_only_parts(url: str) -> bool:
    """Whether `write_output` may have written all that is in a folder."""
    if not all(map(_OURS.fullmatch, names := files.list_names(url))):
        return False
    return not names or _UNFINISHED in names or _starts_with_rows(files.join(url, names[0]))


def recommend_parts(n_rows: int) -> None:
    if n_rows >= _MANY_ROWS:
        progress.notify(
            "One process writes each output file, which more workers do not speed up. With "
            "--parts, the workers write a folder of Parquet parts instead."
        )


def _starts_with_rows(url: str) -> bool:
    return url.endswith(files.PARTIAL_SUFFIX) or output.first_column(url) == "row"


def _write_part(
    folder: str, batch_of: BatchOf, block_rows: int, start: int, stop: int
) -> tuple[str, str]:
    url = files.join(folder, f"part-{start // PART_ROWS:06}.parquet")
    firsts = range(start, stop, block_rows)
    return url, output.write_rows(url, (batch_of(i, min(i + block_rows, stop)) for i in firsts))
