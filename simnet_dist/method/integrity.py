"""Record what a stage wrote, and find what has since been damaged."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans
from simnet_dist.errors import DamagedDataError
from simnet_dist.method.run_folder import RunFolder, StageRecord
from simnet_dist.store import files
from simnet_dist.store.arrays import unreadable_chunks
from simnet_dist.store.chunks import Metadata, chunk_url, written_chunks

_CHUNKS_PER_TASK = 32
_FILES_PER_TASK = 32


def seal(
    folder: RunFolder, record: StageRecord, paths: Iterable[str], written: Mapping[str, str]
) -> None:
    """Note the digest of each file and the place of each array under `paths`.

    `written` has the digests that writers have returned, by URL. Those files are not read again.
    """
    record.files, record.arrays = {}, []
    waiting = [path for path in paths if files.exists(folder.path(path))]
    for path in waiting:
        url = folder.path(path)
        if url not in written and (names := files.list_names(url)):
            if "zarr.json" in names and _is_array(files.join(url, "zarr.json")):
                record.arrays.append(path)
                names = ["zarr.json"]  # chunks carry checksums, and are too many to list
            waiting += [f"{path}/{name}" for name in names]
        elif path.endswith(files.PARTIAL_SUFFIX):  # left by a killed writer
            files.remove(url)
        elif url in written or files.is_file(url):
            record.files[path] = written.get(url) or files.digest(url)


def remove_partial_chunks(folder: RunFolder, record: StageRecord) -> None:
    """Remove the chunks that killed writers left unfinished. An object store has none."""
    for url in [] if files.is_object_store(folder.url) else map(folder.path, record.arrays):
        for name in files.list_files(url):
            if name.endswith(files.PARTIAL_SUFFIX):
                files.remove(files.join(url, name))


def find_damage(folder: RunFolder, record: StageRecord, executor: Executor) -> list[str]:
    """List the paths of a finished stage's files and chunks that are missing or changed."""
    damaged = changed_files(folder, record.files, executor)
    for name in record.arrays:
        if f"{name}/zarr.json" not in damaged:
            url = folder.path(name)
            positions = _unreadable(url, list(np.ndindex(Metadata.read(url).grid)), executor)
            damaged += [chunk_url(name, position) for position in positions]
    return damaged


def changed_files(folder: RunFolder, digests: Mapping[str, str], executor: Executor) -> list[str]:
    """List the missing or changed paths among `digests`. Chunks are checked when read."""
    pairs = list(digests.items())
    batches = [pairs[span] for span in spans(len(pairs), _FILES_PER_TASK)]
    task, label = partial(_changed_files, folder.url), "Verifying" if len(batches) > 1 else None
    found = executor.map(task, batches, label=label, unit="files", size=len)
    return [name for names in found for name in names]


def are_intact(folder: RunFolder, stages: Iterable[str], executor: Executor) -> bool:
    """Whether the stages are finished, and their files are as they wrote them."""
    return all(
        folder.is_done(name) and not changed_files(folder, folder.stages[name].files, executor)
        for name in stages
    )


def refuse_damage(
    folder: RunFolder, stages: Iterable[str], executor: Executor, *, below: str = ""
) -> None:
    """Raise if a finished stage's file, of those whose paths start with `below`, has changed."""
    for stage in filter(folder.is_done, stages):
        digests = {n: d for n, d in folder.stages[stage].files.items() if n.startswith(below)}
        if damaged := changed_files(folder, digests, executor):
            remedy = (
                "fit all rows anew in another folder"
                if folder.updates
                else f"run the command of the {stage} stage again to rebuild it"
            )
            raise DamagedDataError(
                f"{folder.path(damaged[0])} is missing, or has changed since the run wrote it. "
                f"Restore it from a copy, or {remedy}."
            )


def drop_damaged_chunks(url: str, executor: Executor) -> None:
    """Make an unfinished array safe to resume: a power cut can leave a chunk half written."""
    try:
        for position in _unreadable(url, sorted(written_chunks(url)), executor):
            files.remove(chunk_url(url, position))
    except DamagedDataError:
        files.remove(url)


def _changed_files(folder: str, digests: list[tuple[str, str]]) -> list[str]:
    return [
        name
        for name, digest in digests
        if not files.is_file(url := files.join(folder, name)) or files.digest(url) != digest
    ]


def _is_array(metadata_url: str) -> bool:
    return files.read_json(metadata_url)["node_type"] == "array"


def _unreadable(
    url: str, positions: list[tuple[int, ...]], executor: Executor
) -> Iterator[tuple[int, ...]]:
    waiting = iter(positions)
    batches = iter(lambda: list(islice(waiting, _CHUNKS_PER_TASK)), [])
    task = partial(unreadable_chunks, url)
    for found in executor.map(task, batches, label="Verifying", unit="chunks", size=len):
        yield from found
