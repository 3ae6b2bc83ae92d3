"""A run whose folder has passed to another writes nothing more, and nor do its workers."""

import json
import shutil
import time
from functools import partial

import numpy as np
import pytest

from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.errors import ClusterError, InputError, SimnetError
from simnet_dist.store import chunks, files, lock
from simnet_dist.store.arrays import StoredArray
from tests.run.commands import simnet
from tests.store.support import contents, put

RIVAL = json.dumps({"token": "rival", "host": "other", "pid": 1, "renewed": 1e12}).encode()


def edit_lease(folder, **changes):
    lease = json.loads(contents(folder)[".lock"])
    put(f"{folder}/.lock", json.dumps(lease | changes).encode())


@pytest.mark.parametrize("last", ["table.zarr/values/c/0/0", "medoids.csv"])
def test_a_command_changes_nothing_after_a_takeover(s3, intercept, table, last):
    from moto.s3.models import s3_backends

    changes = []

    def hook(request):
        if request.method in ("PUT", "POST", "DELETE") and "uploadId" not in request.args:
            if changes:
                changes.append((request.method, request.path))
            elif request.path.endswith(last):
                key = f"{s3.removeprefix('s3://bucket/')}/.lock"
                s3_backends["123456789012"]["aws"].put_object("bucket", key, RIVAL)
                changes.append("takeover")

    intercept(hook)
    options = "-k", 2, "--out", s3, "--quiet"
    assert "Another run has taken over" in simnet("cluster", table, *options, code=1).stderr
    assert changes == ["takeover"]


@pytest.mark.parametrize("root", ["s3", "azurelike", "hdfslike"], indirect=True)
def test_every_kind_of_change_is_refused_and_other_folders_are_not(root):
    folder = f"{root}/run"

    def write_slowly():
        with files.writing(f"{folder}/kept") as file:
            file.write(b"late")
            put(f"{folder}/.lock", RIVAL)

    with lock.locked(folder):
        files.write_bytes(f"{folder}/kept", b"theirs")
        array = StoredArray.create(f"{folder}/array", (3,), "int64")
        expected = contents(folder) | {".lock": RIVAL}
        for change in (
            write_slowly,
            partial(files.write_bytes, f"{folder}/kept", b"late"),
            partial(files.move, f"{folder}/kept", f"{folder}/moved"),
            partial(files.remove, f"{folder}/kept"),
            partial(files.remove_file, f"{folder}/kept"),
            partial(array.write, 0, np.arange(3)),
            partial(StoredArray.create, f"{folder}/new", (3,), "int64"),
            partial(chunks.create_group, f"{folder}/group"),
        ):
            with pytest.raises(SimnetError, match="taken over"):
                change()
        files.write_bytes(f"{root}/run2/file", b"free")
    assert contents(folder) == expected


def test_a_run_stops_before_its_overdue_lease_expires(s3):
    with lock.locked(s3):
        edit_lease(s3, renewed=time.time() - 91)
        with pytest.raises(SimnetError, match="has not renewed its lease"):
            files.write_bytes(f"{s3}/file", b"late")
    assert list(contents(s3)) == [".lock"]


def test_a_run_stops_when_its_successor_has_come_and_gone(s3):
    with lock.locked(s3):
        edit_lease(s3, renewed=0)
        with lock.locked(s3):
            pass
        with pytest.raises(SimnetError, match=r"lease on .* is gone"):
            files.write_bytes(f"{s3}/file", b"late")
    assert not contents(s3)


def test_a_process_id_counts_only_in_its_own_namespace(s3):
    with lock.locked(s3):
        edit_lease(s3, pid=2**22 + 1)
        assert not lock.is_locked(s3)
        edit_lease(s3, pid_scope="another container with this host name")
        with pytest.raises(InputError, match="Another run is writing"), lock.locked(s3):
            pass


def test_a_worker_checks_its_drivers_lease(client, tmp_path):
    folder = f"local://{tmp_path}/run"  # as a URL, it is leased
    write = partial(files.write_bytes, content=b"")
    with DaskExecutor(client, str(tmp_path)) as executor:
        with lock.locked(folder):
            list(executor.map(write, [f"{folder}/early"]))
            put(f"{folder}/.lock", RIVAL)
            with pytest.raises(SimnetError, match="taken over"):
                list(executor.map(write, [f"{folder}/late"]))
        edit_lease(folder, renewed=0)
        with lock.locked(folder):
            list(executor.map(write, [f"{folder}/next"]))
    assert sorted(contents(folder)) == ["early", "next"]


def test_a_killed_runs_worker_writes_nothing_once_the_next_run_has_begun(client, tmp_path):
    with DaskExecutor(client, str(tmp_path / "scratch")) as executor:
        write = partial(files.write_bytes, content=b"")
        list(executor.map(write, [str(tmp_path / "early")]))
        shutil.rmtree(tmp_path / "scratch")  # as the next run does first
        with pytest.raises(ClusterError, match="writes nothing more"):
            list(executor.map(write, [str(tmp_path / "late")]))
    assert list(contents(str(tmp_path))) == ["early"]


def test_a_botocore_without_conditional_writes_is_refused(s3, monkeypatch):
    request = files.resolve(s3)[0].s3.meta.service_model.operation_model("PutObject")
    monkeypatch.delitem(request.input_shape.members, "IfMatch")
    with pytest.raises(InputError, match="--upgrade aiobotocore"), lock.locked(s3):
        pass
    assert not contents(s3)
