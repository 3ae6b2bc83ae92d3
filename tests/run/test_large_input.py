"""An input that the workers hash by ranges. Small limits make the test's table a large one."""

import hashlib
import os
import shutil
import time

import pytest

from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.distance.fitting import fit_table
from simnet_dist.errors import InputError
from simnet_dist.run import ingest, plan
from simnet_dist.run.config import load_config
from simnet_dist.run.pipeline import fresh_steps, run_pipeline
from simnet_dist.table import file_source
from simnet_dist.table import source_files as ranges
from simnet_dist.table.formats import text as text_files
from simnet_dist.table.options import TableOptions
from simnet_dist.table.read import preview
from simnet_dist.table.schema import Schema
from tests.method.test_migrate import FORMAT_1, copy_of
from tests.run.commands import digests, read_json, refusal, simnet


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for module in (ranges, plan):
        monkeypatch.setattr(module, "MOST_DRIVER_BYTES", 100)
    monkeypatch.setattr(ranges, "RANGE_BYTES", 1000)


@pytest.fixture
def only_workers_hash(monkeypatch):
    """Fail if the driver reads a whole input, which it does when it is given no executor."""
    hash_files = ranges.hash_files

    def with_executor(found, executor):
        assert executor
        return hash_files(found, executor)

    monkeypatch.setattr(ranges, "hash_files", with_executor)


def by_ranges(source, n_threads=1):
    with ThreadExecutor(n_threads) as executor:
        return ranges.fingerprint(source, executor)


def test_every_byte_counts_and_no_name_does(tmp_path):
    first, second = tmp_path / "a.csv", tmp_path / "b.csv"
    first.write_bytes(content := b"x" * 2500)
    second.write_bytes(content)
    seen = {by_ranges(first), by_ranges(second, 3)}
    assert len(seen) == 1
    for place in (0, 999, 1000, 2499, 2500):
        second.write_bytes(content[:place] + b"y" + content[place + 1 :])
        seen |= {by_ranges(second), by_ranges([first, second]), by_ranges([second, first])}
    assert len(seen) == 16


def test_the_fingerprint_is_the_one_that_folders_have_stored(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"x" * 1500)
    hashed = [b"((), 1500, 0)" + b"x" * 1000, b"((), 1500, 1000)" + b"x" * 500]
    expected = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in hashed))
    assert by_ranges(tmp_path / "a.csv") == f"ranges-{expected.hexdigest()}"


def test_a_change_during_the_reading_is_found(table, tmp_path):
    copy = shutil.copy(table, tmp_path)
    with (
        ThreadExecutor(1) as executor,
        pytest.raises(InputError, match="changed while"),
        ingest.unchanged(copy, by_ranges(copy), executor),
    ):
        (tmp_path / table.name).write_text(table.read_text().replace("yes", "aye", 1))


def test_a_file_is_hashed_again_only_after_a_write(tmp_path, monkeypatch):
    (path := tmp_path / "a.csv").write_bytes(b"x" * 1500)
    hashed, hash_ranges, before = [], ranges._hash_ranges, path.stat()
    monkeypatch.setattr(ranges, "_hash_ranges", lambda r: hashed.extend(r) or hash_ranges(r))
    time.sleep(0.1 if before.st_ctime_ns % 10**9 else 2.1)  # a tick of the file system's clock
    assert (first := by_ranges(path)) == by_ranges(path)
    assert len(hashed) == 2
    path.write_bytes(b"y" * 1500)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    time.sleep(0.1)
    assert by_ranges(path) != first


def test_a_rerun_keeps_the_same_input_and_refuses_another(table, tmp_path, only_workers_hash):
    command = ["neighbors", shutil.copy(table, tmp_path), "--out", out := tmp_path / "run"]
    simnet(*command)
    assert read_json(out / "run.json")["stages"]["ingest"]["parameters"]["table"] == by_ranges(
        table
    )
    assert simnet(*command).stderr.count("Keeping the finished") == 2
    before = digests(out)
    (tmp_path / table.name).write_text(table.read_text().replace("yes", "no", 1))
    assert "another table" in refusal(*command)
    assert digests(out) == before
    assert "Keeping" not in simnet(*command, "--force").stderr


def test_the_workers_hash_a_query_table_too(table, tmp_path, only_workers_hash):
    command = ["neighbors", table, "--query", shutil.copy(table, tmp_path), "--out", tmp_path / "r"]
    simnet(*command)
    stages = read_json(tmp_path / "r" / "run.json")["stages"]
    assert stages["neighbors"]["parameters"]["query"] == by_ranges(table)
    (tmp_path / table.name).write_text(table.read_text().replace("yes", "no", 1))
    assert "another query" in refusal(*command)


def test_a_folder_of_the_first_release_keeps_its_stages(tmp_path):
    assert (
        simnet(*copy_of(FORMAT_1 / "neighbors", tmp_path)[1]).stderr.count("Keeping the finished")
        == 2
    )


def test_workers_find_the_values_of_a_column_that_starts_empty(tmp_path, client, monkeypatch):
    monkeypatch.setattr(text_files, "PIECE_BYTES", 20_000)
    monkeypatch.setattr(file_source, "MOST_LOCAL_CELLS", 0)
    (path := tmp_path / "late.csv").write_text("x,late\n" + "1.5,\n2,\n" * 15_000 + "3,7.5\n3,9\n")
    first_rows, _ = preview(path, TableOptions(), None)
    assert [column.name for column in first_rows.schema.inputs] == ["x"]
    with DaskExecutor(client, tmp_path) as executor:
        table = fit_table(path, Schema(), executor)
    assert table.schema.inputs[1].range == (7.5, 9)


def test_a_schedule_expects_the_fingerprints_that_the_run_records(table, tmp_path):
    given = {"table": str(table), "out": str(tmp_path), "clusters": {"k": 2}}
    run_pipeline(config := load_config(None, given), "cluster")
    stages = read_json(tmp_path / "run.json")["stages"]
    recorded = {name: stages[name]["parameters"] for name in ("ingest", "metric", "clusters")}
    assert {name: s.parameters for name, s in fresh_steps(config, "cluster").items()} == recorded
