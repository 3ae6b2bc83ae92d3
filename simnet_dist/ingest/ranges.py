"""The fingerprint of a large table, whose byte ranges the workers hash."""

import hashlib
from collections.abc import Iterator
from typing import Any

from simnet_dist.compute.executor import Executor
from simnet_dist.ingest.source_files import SourceFile, hashed_once, list_source, reaching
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
    found = list_source(source)
    return hashed_once(PREFIX, found, lambda: _hash_by_ranges(found, executor))


def _hash_by_ranges(found: list[SourceFile], executor: Executor) -> str:
    hasher, batches = hashlib.sha256(), _batches(found)
    for digests in executor.map(_hash_ranges, batches, label="Hashing the input", unit="ranges"):
        hasher.update(digests)
    return PREFIX + hasher.hexdigest()


def _batches(found: list[SourceFile]) -> Iterator[list[Range]]:
    batch: list[Range] = []
    n_bytes = 0
    for file in found:
        for start in range(0, max(file.size, 1), RANGE_BYTES):
            if n_bytes >= RANGE_BYTES or len(batch) == _MOST_FILES_PER_TASK:
                yield batch
                batch, n_bytes = [], 0
            batch.append((file, start))
            n_bytes += file.size - start
    yield batch


def _hash_ranges(ranges: list[Range]) -> bytes:
    return b"".join(_hash_range(*item) for item in ranges)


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
