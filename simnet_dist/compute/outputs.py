"""Write a result that has rows for all of a table's: as one file, or by the workers, in parts."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.errors import DamagedDataError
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
    first_row: int = 0,
) -> dict[str, str]:
    """Write `batch_of(start, stop)` of each block, and return each written file's digest.

    `block_rows` divides PART_ROWS. `most_per_task` bounds the batches on their way to one file.
    Parts that end before `first_row` are left out.
    """
    skipped = first_row - first_row % PART_ROWS

    def map_blocks(task: BatchOf, **options: Any) -> Iterator[Any]:
        task = partial(_shifted, task, skipped) if skipped else task
        return executor.map_blocks(task, n_rows - skipped, label=label, **options)

    if not parts:
        batches = map_blocks(batch_of, most_per_task=most_per_task, block_rows=block_rows)
        return {url: output.write_rows(url, batches, exact_csv=exact_csv)}
    if files.is_file(url):
        files.remove(url)
    earlier = set(files.list_names(url)) - {_UNFINISHED}
    files.write_bytes(files.join(url, _UNFINISHED), b"Parts are missing. Run the command again.\n")
    for name in earlier:
        files.remove(files.join(url, name))
    task = partial(_write_part, url, batch_of, block_rows)
    digests = dict(map_blocks(task, block_rows=PART_ROWS))
    for name in files.list_names(url):  # also what a killed worker has left
        if files.join(url, name) not in digests and name != _UNFINISHED:
            files.remove(files.join(url, name))
    files.remove(files.join(url, _UNFINISHED))
    return digests


def read_output(url: str, start: int, stop: int) -> pa.Table:
    """The lines whose `row` is from `start` to `stop`, which lie within one part."""
    location = url if files.is_file(url) else _part_url(url, start)
    try:
        with files.reading(location, read_ahead=2**16) as content:
            file = pq.ParquetFile(content, page_checksum_verification=True)
            held = (file.metadata.row_group(i).column(0) for i in range(file.num_row_groups))
            groups = [
                place
                for place, rows in enumerate(held)
                if rows.num_values and rows.statistics.min < stop and rows.statistics.max >= start
            ]
            lines = file.read_row_groups(groups, use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise DamagedDataError(f"Cannot read {location} ({error}). Restore it.") from error
    return lines.filter((pc.field("row") >= start) & (pc.field("row") < stop))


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


def _part_url(folder: str, row: int) -> str:
    return files.join(folder, f"part-{row // PART_ROWS:06}.parquet")


def _shifted(task: BatchOf, offset: int, start: int, stop: int) -> Any:
    return task(offset + start, offset + stop)


def _write_part(
    folder: str, batch_of: BatchOf, block_rows: int, start: int, stop: int
) -> tuple[str, str]:
    url = _part_url(folder, start)
    firsts = range(start, stop, block_rows)
    return url, output.write_rows(url, (batch_of(i, min(i + block_rows, stop)) for i in firsts))
