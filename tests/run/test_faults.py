"""Real signals and a really full disk, against the results of an undisturbed run."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from benchmarks.synthetic import write_table
from tests.run.commands import QUICK, assert_same_results, read_json, simnet, start

pytestmark = pytest.mark.deploy

STAGES = ("ingest", "split", "metric", "matrix", "clusters", "network", "dann", "report")


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    table = write_table(tmp_path_factory.mktemp("faults") / "table.csv", 17_000)
    table.with_name("quick.toml").write_text(QUICK)
    config = ["--config", table.with_name("quick.toml"), "--workers", 2]
    return ["run", table, "--target", "label", "--matrix", "always", "--dtype", "uint8", *config]


@pytest.fixture(scope="module")
def undisturbed(command):
    out = command[1].with_name("undisturbed")
    finish(start(*command, "--out", out))
    return out


def finish(process, code=0):
    _, errors = process.communicate(timeout=300)
    assert process.returncode == code, errors
    return errors


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return value


def state(out, stage):
    with suppress(FileNotFoundError, KeyError):
        return read_json(out / "run.json")["stages"][stage]["state"]


def workers(process):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if "spawn_main" in " ".join(child.cmdline()):
                found.append(child)
    return found


def kill_driver(process):
    """SIGKILL the driver alone; its workers must then end by themselves."""
    process.send_signal(signal.SIGSTOP)  # or a short stage could end while they are listed
    orphans = workers(process)
    process.kill()
    finish(process, -signal.SIGKILL)
    _, alive = psutil.wait_procs(orphans, timeout=30)
    assert [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []


def tiles(out):
    paths = (out / "matrix.zarr/distance/c").glob("*/*")
    return {path: path.stat().st_mtime_ns for path in paths if path.name.isdigit()}


def test_the_driver_is_killed_in_every_stage(command, undisturbed, tmp_path):
    for stage in STAGES:
        process = start(*command, "--out", tmp_path)
        if stage != "report":  # it may be marked as running since an overlapping stage's kill
            assert f"Stage: {stage}\n" in process.stderr
        wait_until(lambda stage=stage: state(tmp_path, stage) == "running", process)
        time.sleep(0.02)
        kill_driver(process)
        assert state(tmp_path, stage) == "running"
    assert "interrupted" in simnet("status", tmp_path).stdout
    finish(start(*command, "--out", tmp_path))
    assert_same_results(tmp_path, undisturbed)


def test_a_worker_is_killed_in_every_stage(command, undisturbed, tmp_path):
    process = start(*command, "--out", tmp_path)
    for stage in STAGES:
        wait_until(lambda stage=stage: state(tmp_path, stage), process)
        time.sleep(0.02)
        # Overlapping stages start together, so the last kills may have left no worker yet.
        present = wait_until(lambda: workers(process), process)
        with suppress(psutil.NoSuchProcess):
            min(present, key=psutil.Process.create_time).kill()
    finish(process)
    assert_same_results(tmp_path, undisturbed)


def test_a_matrix_killed_halfway_computes_only_the_missing_tiles(command, undisturbed, tmp_path):
    process = start(*command, "--out", tmp_path)
    wait_until(lambda: len(tiles(tmp_path)) >= len(tiles(undisturbed)) / 2, process)
    os.killpg(process.pid, signal.SIGKILL)
    finish(process, -signal.SIGKILL)
    written = tiles(tmp_path)
    mirrored = {p for p in written if p.parents[1] / p.name / p.parent.name in written}
    n_finished = sum(int(path.parent.name) <= int(path.name) for path in mirrored)
    finish(start(*command, "--out", tmp_path))
    computed, total = (
        read_json(out / "metrics.json")["matrix"]["tiles_computed"]
        for out in (tmp_path, undisturbed)
    )
    assert 0 < computed == total - n_finished < total
    assert {path: tiles(tmp_path)[path] for path in mirrored} == {p: written[p] for p in mirrored}
    assert_same_results(tmp_path, undisturbed)


def test_ctrl_c_stops_with_one_message(command, undisturbed, tmp_path):
    process = start(*command, "--out", tmp_path, "--quiet")
    wait_until(lambda: state(tmp_path, "clusters") == "running", process)
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    assert finish(process, 130).startswith("Error: Interrupted.")
    finish(start(*command, "--out", tmp_path))
    assert_same_results(tmp_path, undisturbed)


@pytest.fixture
def small_disk(tmp_path):
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=500m", "tmpfs", tmp_path])
    if mounted.returncode and not os.environ.get("CI"):
        pytest.skip("mounting a small disk needs root")
    mounted.check_returncode()
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_disk_that_fills_up_midway(command, undisturbed, small_disk):
    out, filler = small_disk / "run", small_disk / "filler"
    process = start(*command, "--out", out, "--quiet")
    wait_until(lambda: tiles(out), process)
    os.killpg(process.pid, signal.SIGSTOP)
    with filler.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(small_disk).free - 2**23)
    os.killpg(process.pid, signal.SIGCONT)
    errors = finish(process, 1)
    assert "The disk is full" in errors
    assert "Traceback" not in errors
    filler.unlink()
    finish(start(*command, "--out", out))
    assert_same_results(out, undisturbed)
