"""Record what a stage wrote, and find what has since been damaged."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tiling import spans
from simnet_dist.errors import DamagedDataError
from simnet_dist.store import chunks, files
from simnet_dist.store.run_folder import RunFolder, StageRecord

_CHUNKS_PER_TASK = 32
_FILES_PER_TASK = 32


def seal(
    folder: RunFolder, record: StageRecord, paths: Iterable[str], written: Mapping[str, str]
) -> None:
    """Note the digest of each file and the place of each array under `paths`.

    `written` has the digests that writers have returned, by URL. Those files are not read again.
    """
    names = []
    for path in paths:
        url = folder.path(path)
        names += [path] if files.is_file(url) else [f"{path}/{n}" for n in files.list_files(url)]
    record.files, record.arrays = {}, []
    for name in names:
        if name.endswith(files.PARTIAL_SUFFIX):  # left by a killed writer
            files.remove(folder.path(name))
        elif "/c/" not in name:
            record.files[name] = written.get(folder.path(name)) or files.digest(folder.path(name))
            if name.endswith("/zarr.json") and _is_array(folder.path(name)):
                record.arrays.append(name.removesuffix("/zarr.json"))


def find_damage(folder: RunFolder, record: StageRecord, executor: Executor) -> list[str]:
    """The paths of a finished stage's files and chunks that are missing or changed."""
    digests = list(record.files.items())
    batches = [digests[span] for span in spans(len(digests), _FILES_PER_TASK)]
    task, label = partial(_changed_files, folder.url), "Verifying" if len(batches) > 1 else None
    found = executor.map(task, batches, label=label, unit="files", size=len)
    damaged = [name for names in found for name in names]
    for name in record.arrays:
        if f"{name}/zarr.json" not in damaged:
            url = folder.path(name)
            positions = _unreadable(url, list(chunks.all_chunks(url)), executor)
            damaged += [chunks.chunk_url(name, position) for position in positions]
    return damaged


def drop_damaged_chunks(url: str, executor: Executor) -> None:
    """Make an unfinished array safe to resume: a power cut can leave a chunk half written."""
    try:
        for position in _unreadable(url, sorted(chunks.written_chunks(url)), executor):
            files.remove(chunks.chunk_url(url, position))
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
    task = partial(chunks.unreadable_chunks, url)
    for found in executor.map(task, batches, label="Verifying", unit="chunks", size=len):
        yield from found
