"""`run.json`: what a run folder holds, and how far each stage has come."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from simnet_dist.errors import DamagedDataError, InputError
from simnet_dist.method.migrate import upgrade_run
from simnet_dist.store import files
from simnet_dist.store.version import check_format, format_stamp

MANIFEST = "run.json"
RUN_FORMAT_VERSION = 3  # models and matrices have a version of their own

# "refused" is bad input: unlike a failed stage's work, its remains are worth nothing.
# A folder is "updating" while staged rows are moved into place.
State = Literal["running", "done", "failed", "refused", "updating"]

# The stages with which every command begins and ends.
FIRST: str = "ingest"
LAST: str = "report"
_PARTIAL = re.compile(rf"(.+)\.[0-9a-f]{{8}}\{files.PARTIAL_SUFFIX}")


@dataclass
class StageRecord:
    # The fingerprint of this stage and of each stage that it builds on.
    fingerprints: dict[str, str]
    parameters: dict[str, Any]
    state: State = "running"
    seconds: float = 0.0
    # Paths in the folder: plain files with their SHA-256, and zarr arrays, which carry checksums.
    files: dict[str, str] = field(default_factory=dict)
    arrays: list[str] = field(default_factory=list)
    # The parameters that the release chose, and not the user.
    defaults: list[str] = field(default_factory=list)


@dataclass
class RunFolder:
    url: str
    state: State = "running"
    error: str | None = None
    command: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)
    # The top-level entries that we wrote. Nothing else is ever replaced.
    entries: list[str] = field(default_factory=list)
    # Of schema.toml as we wrote it, to tell when the user has edited it.
    schema_digests: list[str] = field(default_factory=list)
    stages: dict[str, StageRecord] = field(default_factory=dict)
    # For each update: its `time`, `files`, the `first_row` and number of the `rows` it added, and
    # the reasons to `refit`. If it did more: the rows `changed`, `removed` and `removed_fitted`.
    updates: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def read(cls, url: str) -> "RunFolder":
        """Read the folder's record, which is empty if no run has written there."""
        if files.is_file(url):
            raise InputError(f"{url} is a file. A run is a folder: give another name.")
        location = files.join(url, MANIFEST)
        if not files.exists(location):
            return cls(url)
        document = files.read_json(location)
        check_format(document, location, RUN_FORMAT_VERSION)
        try:
            upgrade_run(document)
            del document["format_version"], document["simnet_dist"]
            stages = {name: StageRecord(**stage) for name, stage in document.pop("stages").items()}
            return cls(url, stages=stages, **document)
        except (KeyError, TypeError, AttributeError) as error:
            raise DamagedDataError(
                f"{location} is damaged. Restore it from a copy, or use another folder."
            ) from error

    def save(self) -> None:
        document = format_stamp(RUN_FORMAT_VERSION) | asdict(self)
        del document["url"]
        files.write_json(self.path(MANIFEST), document)

    def path(self, *names: str) -> str:
        return files.join(self.url, *names)

    @property
    def n_fitted(self) -> int | None:
        """After an update, how many of the fitted rows remain. They come first in the table."""
        if not self.updates:
            return None
        at_first = self.updates[0]["first_row"] + self.updates[0].get("removed", 0)
        return at_first - self.count_updated("removed_fitted")

    def count_updated(self, key: str) -> int:
        return sum(update.get(key, 0) for update in self.updates)

    def is_done(self, stage: str) -> bool:
        return stage in self.stages and self.stages[stage].state == "done"

    def refuse_half_updated(self) -> None:
        if self.state == "updating":
            raise InputError(
                f"An update of {self.url} is not finished. Run simnet update again to finish it."
            )

    def check_free(self, names: Iterable[str]) -> None:
        """Refuse to write under a name that somebody else's file has."""
        if foreign := sorted(set(names) & set(files.list_names(self.url)) - set(self.entries)):
            raise InputError(
                f"{self.url} holds {', '.join(foreign)}, which no run wrote and even --force "
                "leaves alone. Move that away, or choose another --out."
            )

    def claim(self, names: Iterable[str]) -> None:
        names = set(names)
        self.check_free(names)
        self.entries = sorted(names.union(self.entries))

    def discard(self, names: Iterable[str]) -> None:
        for name in set(names).intersection(self.entries):
            files.remove(self.path(name))
            self.entries.remove(name)

    def remove_leftovers(self) -> None:
        """Remove temporary arrays, and the top-level files that a killed driver was writing."""
        files.remove(self.path("work", "scratch"))
        for name in files.list_names(self.url):
            if (found := _PARTIAL.fullmatch(name)) and found[1] in (MANIFEST, *self.entries):
                files.remove(self.path(name))

    def remove_partial_files(self) -> None:
        """Also remove what stopped workers were writing. This lists every file."""
        self.remove_leftovers()
        for entry in self.entries:
            for name in files.list_files(self.path(entry)):
                if name.endswith(files.PARTIAL_SUFFIX):
                    files.remove(self.path(entry, name))


def latest_run(url: str) -> str:
    """Return the run that a schedule's `latest` names, or else the folder itself."""
    pointer = files.join(url, "latest")
    if files.is_file(url) or not files.is_file(pointer):
        return url
    return files.join(url, files.read_bytes(pointer).decode().strip())
