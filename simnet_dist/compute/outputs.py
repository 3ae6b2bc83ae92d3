"""Write a result that has rows for all of a table's: as one file, or by the workers, in parts."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.errors import DamagedDataError
from simnet_dist.store import files, output
from simnet_dist.store.arrays import BLOCK_ROWS
from simnet_dist.store.parquet import open_parquet

PART_ROWS = 16 * BLOCK_ROWS
_MANY_ROWS = 5_000_000
# It is no Parquet file, so readers fail instead of taking some of the parts for all.
_UNFINISHED = "unfinished.parquet"
_OURS = re.compile(rf"(part-\d{{6,}}\.parquet|{_UNFINISHED})(\.\w+{files.PARTIAL_SUFFIX})?")

BatchOf = Callable[[int, int], Any]
Count = Callable[[Any], Any]


class Tally:
    """The sum of `count(batch)`, taken by the tasks that make the batches."""

    def __init__(self, count: Count) -> None:
        self.count = count
        self.total: Any = 0

    def passing(self, counted: Iterable[tuple[Any, Any]]) -> Iterator[Any]:
        for item, count in counted:
            self.total += count
            yield item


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
    tally: Tally | None = None,
) -> dict[str, str]:
    """Write `batch_of(start, stop)` of each block, and return each written file's digest.

    `block_rows` divides PART_ROWS. `most_per_task` bounds the batches on their way to one file.
    Parts that end before `first_row` are left out.
    """
    skipped, tally = first_row - first_row % PART_ROWS, tally or Tally(len)
    counted = partial(_counted, batch_of, tally.count)

    def map_blocks(task: BatchOf, **options: Any) -> Iterator[Any]:
        task = partial(_shifted, task, skipped) if skipped else task
        return tally.passing(executor.map_blocks(task, n_rows - skipped, label=label, **options))

    if not parts:
        batches = map_blocks(counted, most_per_task=most_per_task, block_rows=block_rows)
        return {url: output.write_rows(url, batches, exact_csv=exact_csv)}
    if files.is_file(url):
        files.remove(url)
    earlier = set(files.list_names(url)) - {_UNFINISHED}
    files.write_bytes(files.join(url, _UNFINISHED), b"Parts are missing. Run the command again.\n")
    for name in earlier:
        files.remove(files.join(url, name))
    task = partial(_write_part, url, batch_of, tally.count, block_rows)
    digests = dict(map_blocks(task, block_rows=PART_ROWS))
    for name in files.list_names(url):  # also what a killed worker has left
        if files.join(url, name) not in digests and name != _UNFINISHED:
            files.remove(files.join(url, name))
    files.remove(files.join(url, _UNFINISHED))
    return digests


def read_output(url: str, start: int, stop: int, columns: list[str] | None = None) -> pa.Table:
    """The lines whose `row` is from `start` to `stop`, within one part. Rows must ascend."""
    location = url if files.is_file(url) else _part_url(url, start)
    try:
        with files.reading(location, read_ahead=2**16) as content:
            file = open_parquet(content)
            group = file.metadata.row_group
            filled = [place for place in range(file.num_row_groups) if group(place).num_rows]
            first = bisect_left(filled, start, key=lambda at: group(at).column(0).statistics.max)
            last = bisect_left(filled, stop, key=lambda at: group(at).column(0).statistics.min)
            lines = file.read_row_groups(filled[first:last], columns, use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise DamagedDataError(f"Cannot read {location} ({error}). Restore it.") from error
    return lines[slice(*lines["row"].to_numpy().searchsorted([start, stop]))]


def holds_only_parts(url: str) -> bool:
    """Whether everything in a folder has a name that `write_output` gives."""
    return all(map(_OURS.fullmatch, files.list_names(url)))


def are_predictions(url: str) -> bool:
    """Whether `simnet predict` wrote a file, or every finished part in a folder."""
    if files.is_file(url):
        return output.is_prediction(url)
    parts = [name for name in files.list_names(url) if re.fullmatch(r"part-\d+\.parquet", name)]
    return all(output.is_prediction(files.join(url, name)) for name in parts)


def recommend_parts(n_rows: int) -> None:
    if n_rows >= _MANY_ROWS:
        progress.notify(
            "One process writes each output file, which more workers do not speed up. With "
            "--parts, the workers write a folder of Parquet parts instead."
        )


def _part_url(folder: str, row: int) -> str:
    return files.join(folder, f"part-{row // PART_ROWS:06}.parquet")


def _shifted(task: BatchOf, offset: int, start: int, stop: int) -> Any:
    return task(offset + start, offset + stop)


def _counted(batch_of: BatchOf, count: Count, start: int, stop: int) -> tuple[Any, Any]:
    return (batch := batch_of(start, stop)), count(batch)


def _write_part(
    folder: str, batch_of: BatchOf, count: Count, block_rows: int, start: int, stop: int
) -> tuple[tuple[str, str], Any]:
    url, tally = _part_url(folder, start), Tally(count)
    firsts = range(start, stop, block_rows)
    counted = (_counted(batch_of, count, i, min(i + block_rows, stop)) for i in firsts)
    return (url, output.write_rows(url, tally.passing(counted))), tally.total
