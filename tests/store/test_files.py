"""Whole writes, refused deletions and Windows paths."""

import ntpath
import os
from types import SimpleNamespace

import pytest

from simnet_dist.errors import InputError
from simnet_dist.method.run_folder import RunFolder
from simnet_dist.run import checks, config
from simnet_dist.store import files
from tests.run.commands import simnet
from tests.store.support import contents, put, refusing_deletions


@pytest.mark.parametrize("root", ["local", "s3", "azurelike", "hdfslike"], indirect=True)
def test_a_file_is_replaced_whole_or_not_at_all(root):
    url = f"{root}/new/file"

    def write(content, error=None):
        with files.writing(url) as file:
            file.write(content)
            file.flush()
            assert files.read_bytes(url) == b"good"
            if error:
                raise error

    files.write_bytes(url, b"good")
    with pytest.raises(KeyboardInterrupt):
        write(b"fragment", KeyboardInterrupt)
    assert contents(root) == {"new/file": b"good"}
    write(b"better")
    assert contents(root) == {"new/file": b"better"}


@pytest.mark.parametrize("name", ["run", "run[1]"])
def test_a_refused_deletion_names_the_permission_and_keeps_the_entry(s3, intercept, name):
    folder = RunFolder(f"{s3}/{name}", entries=["table.zarr"])
    put(folder.path("table.zarr", "zarr.json"), b"{}")
    intercept(refusing_deletions("table.zarr"))
    with pytest.raises(PermissionError, match=r"table\.zarr needs the s3:DeleteObject permission"):
        folder.discard(["table.zarr"])
    assert folder.entries == ["table.zarr"]


def test_results_that_could_not_be_deleted_are_never_resumed(s3, intercept, table, tmp_path):
    other = tmp_path / "other.csv"
    header, *rows = table.read_text().splitlines()
    other.write_text("\n".join([header, *sorted(rows)]))
    simnet("matrix", other, "--out", tmp_path / "expected")
    simnet("matrix", table, "--out", s3)
    intercept(refusing_deletions("matrix.zarr"))
    assert "s3:DeleteObject" in simnet("matrix", other, "--out", s3, "--force", code=1).stderr
    intercept(lambda _: None)
    simnet("matrix", other, "--out", s3, "--force")
    assert contents(f"{s3}/matrix.zarr") == contents(f"{tmp_path}/expected/matrix.zarr")


@pytest.fixture
def windows(monkeypatch):
    system = SimpleNamespace(**vars(os) | {"path": ntpath, "getcwd": lambda: r"C:\elsewhere"})
    monkeypatch.setattr(files, "os", system)
    monkeypatch.setattr(config, "os", system)


def test_windows_locations_use_forward_slashes(windows):
    assert files.absolute(r"C:\a\b.csv") == "C:/a/b.csv"
    assert files.absolute(r"\\host\share\a") == "//host/share/a"
    assert files.absolute(r"s3://bucket/a\b") == r"s3://bucket/a\b"


@pytest.mark.parametrize("folder", ["C:/project", "C:"])
def test_windows_locations_start_at_the_configuration_file(windows, monkeypatch, folder):
    monkeypatch.setattr(config, "_read_toml", lambda _: {"table": r"data\t.csv", "out": "run"})
    loaded = config.load_config(f"{folder}/run.toml".replace("/", "\\"))
    assert (loaded.table, loaded.out) == (f"{folder}/data/t.csv", f"{folder}/run")


@pytest.mark.parametrize("table", [r"C:\run\medoids.csv", r"c:\RUN\Medoids.csv"])
def test_on_windows_a_result_is_refused_as_its_own_input(windows, table):
    def check(out):
        loaded = config.load_config(None, {"table": table, "out": out})
        checks._check_inputs_are_safe(RunFolder(loaded.out, entries=["medoids.csv"]), loaded)

    check(r"C:\ru")
    with pytest.raises(InputError, match="may replace"):
        check(r"C:\run")
