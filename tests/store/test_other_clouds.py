"""Google Cloud Storage and Azure, as fakes of the calls that gcsfs and adlfs offer."""

import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import fsspec
import pytest
from fsspec.asyn import get_loop
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.registry import _registry

from simnet_dist.errors import InputError
from simnet_dist.store import files, lock
from tests.store.support import contents, put
from tests.store.test_lease import EXPIRED, RIVAL


class Cloud(MemoryFileSystem):
    """A file's version is its content's hash."""

    cachable = False
    mv = fsspec.AbstractFileSystem.mv
    rival_is_quicker = False

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.rpartition("://")[2])

    def info(self, path, **_):
        details = super().info(path)
        if details["type"] == "file":
            details[self.version_key] = str(hash(self.store[details["name"]].getvalue()))
        return details

    def replace(self, path, content, mode, version, refusal):
        if self.rival_is_quicker:
            super().pipe_file(path, RIVAL)
        if version and version != self.info(path)[self.version_key]:
            raise refusal
        super().pipe_file(path, content, mode)


class Gcs(Cloud):
    version_key = "generation"

    def _pipe_file(self, path, data, mode="overwrite", if_generation_match=None):
        self.replace(path, data, mode, if_generation_match, FileExistsError(path))

    pipe_file = _pipe_file


class Azure(Cloud):
    """A copy takes place, if at all, when the last of `copy_states` is asked for."""

    version_key = "etag"
    loop = get_loop()

    @property
    def service_client(self):
        return self

    def pipe_file(self, path, value, mode="overwrite", etag=None, match_condition=None):
        version = match_condition == "IfNotModified" and etag
        self.replace(path, value, mode, version, Exception("ConditionNotMet"))

    def split_path(self, path):
        return *path.lstrip("/").split("/", 1), None

    def cp_file(self, source, target):
        self.copying = source, target

    @asynccontextmanager
    async def get_blob_client(self, container, name):
        assert f"/{container}/{name}" == self.copying[1]
        states = iter(self.copy_states)

        async def properties():
            if (status := next(states)) == "success":
                MemoryFileSystem.cp_file(self, *self.copying)
            return SimpleNamespace(copy=SimpleNamespace(status=status, status_description="why"))

        yield SimpleNamespace(get_blob_properties=properties)


@pytest.fixture(autouse=True)
def _clouds(monkeypatch):
    monkeypatch.setitem(_registry, "gs", Gcs)
    monkeypatch.setitem(_registry, "az", Azure)
    core = SimpleNamespace(MatchConditions=SimpleNamespace(IfNotModified="IfNotModified"))
    monkeypatch.setitem(sys.modules, "azure.core", core)


@pytest.mark.parametrize("root", ["gs", "az"], indirect=True)
def test_an_expired_lease_is_taken_only_if_no_rival_is_quicker(root, monkeypatch):
    put(f"{root}/.lock", EXPIRED)
    with lock.locked(root) as check:
        check()
    assert not contents(root)

    put(f"{root}/.lock", EXPIRED)
    monkeypatch.setattr(Cloud, "rival_is_quicker", True)
    with pytest.raises(InputError, match="Another run is writing"), lock.locked(root):
        pass
    assert contents(root) == {".lock": RIVAL}


def test_a_gcsfs_without_conditional_writes_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Gcs, "_pipe_file", lambda self, path, data, **ignored: None)
    with pytest.raises(InputError, match="--upgrade gcsfs"), lock.locked(f"gs://{tmp_path}"):
        pass


def test_azures_copy_is_awaited(tmp_path, monkeypatch):
    root = f"az://{tmp_path}"
    monkeypatch.setattr(Azure, "copy_states", ["pending", "success"], raising=False)
    with files.writing(f"{root}/staged") as file:
        file.write(b"rows")
    files.move(f"{root}/staged", f"{root}/final")
    assert contents(root) == {"staged": b"rows", "final": b"rows"}

    monkeypatch.setattr(Azure, "copy_states", ["pending", "aborted"])
    with pytest.raises(OSError, match=r"did not finish its copy .*aborted"):
        files.move(f"{root}/staged", f"{root}/other")
