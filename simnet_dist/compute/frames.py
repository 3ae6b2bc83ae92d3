"""Work on the partitions of a Dask frame where they are, without gathering them."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import dask

from simnet_dist import progress
from simnet_dist.compute.executor import Executor

Result = TypeVar("Result")


def map_partitions(
    function: Callable[[Any], Result],
    frame: Any,
    executor: Executor,
    *,
    label: str | None = None,
    at_once: int | None = None,
) -> Iterator[Result]:
    """Yield `function(partition)` in order, computing only some partitions ahead."""
    tasks = [dask.delayed(function, pure=False)(part) for part in frame.to_delayed()]
    client = getattr(executor, "client", None)
    futures: deque[Any] = deque()
    done = 0
    try:
        # In groups, so that partitions share the work of a shuffle or join above them.
        while group := tasks[done : done + (at_once or 16 * executor.n_threads)]:
            if client is None:
                results = dask.compute(*group, scheduler="threads", num_workers=executor.n_threads)
            else:
                futures.extend(client.compute(group))
                results = (futures.popleft().result() for _ in group)
            for result in results:
                if label:
                    progress.emit(progress.Progress(label, done, len(tasks), "partitions"))
                done += 1
                yield result
        if label:
            progress.emit(progress.Progress(label, done, len(tasks), "partitions"))
    finally:
        if futures and client is not None:
            client.cancel(list(futures))
