"""The fingerprint of a large table, whose byte ranges the workers hash."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from simnet_dist.compute.executor import Executor
from simnet_dist.ingest.source_files import (
    Hashes,
    SourceFile,
    hash_files,
    hashed_once,
    list_source,
    reaching,
)
from simnet_dist.store import files

# Tells these fingerprints from those of whole files, which small tables and the first release have.
PREFIX = "ranges-"
MOST_WHOLE_BYTES = 16 * 2**20
RANGE_BYTES = 64 * 2**20
_READ_BYTES = 4 * 2**20
_MOST_FILES_PER_TASK = 64

Range = tuple[SourceFile, int]  # with its first byte


def fingerprint_by_ranges(source: Any, executor: Executor) -> str:
    """It covers what `fingerprint` covers, and the sizes of the files."""
    return hash_like(PREFIX, list_source(source), executor).whole


def hash_like(earlier: str, found: list[SourceFile], executor: Executor) -> Hashes:
    """Whole or by ranges, as the `earlier` fingerprint was made."""
    if not earlier.startswith(PREFIX):
        return hash_files(found)
    return hashed_once(PREFIX, found, lambda: _hash_by_ranges(found, executor))


def _hash_by_ranges(found: list[SourceFile], executor: Executor) -> Hashes:
    def digest(parts: Iterable[bytes]) -> str:
        return PREFIX + hashlib.sha256(b"".join(parts)).hexdigest()

    done = executor.map(_hash_ranges, _batches(found), label="Hashing the input", unit="ranges")
    parts = list(chain.from_iterable(done))
    waiting = iter(parts)
    return Hashes(digest(parts), [digest(islice(waiting, len(_starts(file)))) for file in found])


def _starts(file: SourceFile) -> range:
    return range(0, max(file.size, 1), RANGE_BYTES)


def _batches(found: list[SourceFile]) -> Iterator[list[Range]]:
    batch: list[Range] = []
    n_bytes = 0
    for file in found:
        for start in _starts(file):
            if n_bytes >= RANGE_BYTES or len(batch) == _MOST_FILES_PER_TASK:
                yield batch
                batch, n_bytes = [], 0
            batch.append((file, start))
            n_bytes += file.size - start
    yield batch


def _hash_ranges(ranges: list[Range]) -> list[bytes]:
    return [_hash_range(*item) for item in ranges]


def _hash_range(file: SourceFile, start: int) -> bytes:
    hasher = hashlib.sha256(ascii((file.partition, file.size, start)).encode())
    is_last = start + RANGE_BYTES >= file.size  # it runs to the end: a size can be unknown
    with reaching(file.url), files.reading(file.url) as content:
        if start:
            content.seek(start)
        left = RANGE_BYTES
        while block := content.read(_READ_BYTES if is_last else min(_READ_BYTES, left)):
            hasher.update(block)
            left -= len(block)
    return hasher.digest()
