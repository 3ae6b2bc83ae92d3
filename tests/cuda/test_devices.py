"""device="cuda" as users meet it: in estimators, in commands and on Dask."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace as Fake

import numpy as np
import pandas as pd
import pytest

from simnet_dist import (
    Gower,
    GowerImputer,
    KMedoids,
    SimilarityLayer,
    SimnetWarning,
    load,
    match,
    outlier_scores,
)
from simnet_dist.compute import devices
from simnet_dist.compute.local_cluster import local_cluster
from simnet_dist.errors import InputError
from tests.run.commands import digests, refusal, simnet

PEOPLE = pd.DataFrame(
    {
        "age": [20, 21, 23, 26, None, 64, 65, 70, 41, 39, 58, 33],
        "town": ["Ely"] * 4 + ["Rye"] * 4 + ["Ely", None, "Rye", "Wye"],
    }
)


def test_a_matrix_and_neighbours(launches):
    cpu, gpu = (Gower(device=device, gaps="expected") for device in devices.DEVICES)
    np.testing.assert_array_equal(gpu.fit_transform(PEOPLE), cpu.fit_transform(PEOPLE))
    assert launches == ["write_tile"]
    np.testing.assert_array_equal(gpu.kneighbors(n_neighbors=3), cpu.kneighbors(n_neighbors=3))
    assert launches[1:] == ["search", "merge"]


@pytest.mark.parametrize(
    ("make", "method"),
    [
        (lambda metric: KMedoids(2, metric=metric, random_state=0), "predict"),
        (lambda metric: SimilarityLayer(metric, n_prototypes=3, random_state=0), "transform"),
    ],
)
def test_an_estimator_takes_its_metrics_device_and_saves_none(launches, tmp_path, make, method):
    cpu, gpu = (make(Gower(device=device)).fit(PEOPLE) for device in devices.DEVICES)
    expected = getattr(cpu, method)(PEOPLE)
    launches.clear()
    np.testing.assert_array_equal(getattr(gpu, method)(PEOPLE), expected)
    assert launches

    cpu.save(tmp_path / "cpu")
    gpu.save(tmp_path / "gpu")
    assert digests(tmp_path / "gpu") == digests(tmp_path / "cpu")
    launches.clear()
    loaded = load(tmp_path / "gpu")
    np.testing.assert_array_equal(getattr(loaded, method)(PEOPLE), expected)
    assert not launches
    getattr(loaded.set_params(metric__device="cuda"), method)(PEOPLE)
    assert launches


@pytest.mark.parametrize(
    "job",
    [
        lambda metric: GowerImputer(metric, n_donors=2).fit_transform(PEOPLE),
        lambda metric: match(PEOPLE[:3], PEOPLE[3:], metric),
        lambda metric: match(PEOPLE[:3], PEOPLE[3:], metric, replace=True),
        lambda metric: outlier_scores(PEOPLE, metric, 2, by_column=True),
    ],
)
def test_a_job_takes_its_metrics_device(launches, job):
    cpu, gpu = (job(Gower(device=device, gaps="expected")) for device in devices.DEVICES)
    pd.testing.assert_frame_equal(gpu, cpu, check_exact=True)
    assert launches


def test_a_run_begun_on_one_device_resumes_on_the_other(launches, write, tmp_path):
    table, out = write(PEOPLE.to_csv(index=False)), tmp_path / "run"
    simnet("matrix", table, "--out", out)
    expected = digests(out / "matrix.zarr")
    shutil.rmtree(out / "matrix.zarr/distance/c")
    simnet("matrix", table, "--out", out, "--device", "cuda")
    assert launches == ["write_tile"]
    assert digests(out / "matrix.zarr") == expected
    simnet("neighbors", table, "--out", out, "-k", 2, "--device", "cuda")
    assert "search" in launches
    written = (out / "neighbors.parquet").stat().st_mtime_ns
    simnet("neighbors", table, "--out", out, "-k", 2)
    assert (out / "neighbors.parquet").stat().st_mtime_ns == written


def _same(a, b):
    return a == b


def test_what_cannot_run_there_is_refused():
    with pytest.raises(InputError, match="Unknown device 'gpu'"):
        Gower(device="gpu").fit(PEOPLE)
    with pytest.raises(InputError, match=r"function of column 'town'.*built-in type"):
        Gower(device="cuda", similarity={"town": _same}).fit(PEOPLE)
    fitted = Gower(similarity=_same).fit(PEOPLE)
    with pytest.raises(InputError, match=r'function of whole rows.*device="cpu"'):
        fitted.set_params(device="cuda").transform(PEOPLE)


def test_without_the_extra(monkeypatch, write, tmp_path):
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    table = write(PEOPLE.to_csv(index=False))
    assert "simnet-dist[cuda]" in refusal("matrix", table, "--out", tmp_path / "a", "--device=cuda")


def test_without_a_gpu():
    code = "from simnet_dist.compute.devices import own_gpu; own_gpu('cuda')"
    hidden = os.environ | {"NUMBA_ENABLE_CUDASIM": "0", "CUDA_VISIBLE_DEVICES": ""}
    errors = subprocess.run([sys.executable, "-c", code], env=hidden, capture_output=True).stderr
    assert errors.splitlines()[-1].startswith(b"simnet_dist.errors.InputError: No NVIDIA GPU")
    assert errors.endswith(b"--device cpu.\n")


@pytest.mark.parametrize(
    ("capability", "driver", "message"),
    [
        ((7, 0), 13, r"capability 7\.0, and CUDA 13 needs 7\.5.*numba-cuda\[cu12\]"),
        ((9, 0), 12, r"driver is for CUDA 12.*numba-cuda\[cu12\]"),
        ((7, 5), 11, "driver is for CUDA 11.*newer driver"),
    ],
)
def test_an_old_card_or_driver_is_refused_at_the_start(monkeypatch, capability, driver, message):
    cuda = Fake(
        gpus=[Fake(compute_capability=capability, uuid="GPU-1")],
        runtime=Fake(get_version=lambda: (13, 0)),
        cudadrv=Fake(
            driver=Fake(get_version=lambda: (driver, 4)),
            nvrtc=Fake(get_supported_ccs=lambda: [(7, 5), (9, 0)]),
        ),
    )
    monkeypatch.setattr(devices, "_usable_cuda", lambda: cuda)
    with pytest.raises(InputError, match=message):
        Gower(device="cuda").fit(PEOPLE)
    cuda.gpus[0].compute_capability, driver = (7, 5), 13
    assert devices.own_gpu("cuda") == "GPU-1"


@pytest.mark.deploy
def test_a_local_cluster_has_one_worker_for_each_gpu():
    with local_cluster(None, None, "cuda") as client:
        seen = client.run(os.getenv, "CUDA_VISIBLE_DEVICES")
        assert sorted(seen.values()) == sorted(devices.gpus_for_workers(None))
        found = Gower(device="cuda", client=client).fit(PEOPLE).kneighbors(n_neighbors=3)
        module = "simnet_dist.distance.cuda.kernels"
        assert any(client.run(lambda: module in sys.modules).values())
    np.testing.assert_array_equal(found, Gower().fit(PEOPLE).kneighbors(n_neighbors=3))


@pytest.mark.deploy
def test_workers_that_share_a_gpu_are_warned_of(client):
    with pytest.warns(SimnetWarning, match="2 workers take turns on 1 of the GPUs"):
        Gower(device="cuda", client=client).fit(PEOPLE)


def test_workers_get_the_gpus_that_the_driver_may_use(monkeypatch):
    monkeypatch.setattr(devices._usable_cuda(), "gpus", [None] * 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-ab,2")
    assert devices.gpus_for_workers(None) == ["5", "GPU-ab", "2"]
    assert devices.gpus_for_workers(2) == ["5", "GPU-ab"]
    with pytest.raises(InputError, match="4 workers would share 3"):
        devices.gpus_for_workers(4)


def test_a_slurm_job_asks_for_one_gpu_unless_it_has_its_own_request():
    assert devices.with_gpu_directive(["--qos=gpu"]) == ["--qos=gpu", "--gres=gpu:1"]
    for request in ("--gres=gpu:h100:1", "--gpus-per-node=1", "-G 1"):
        assert devices.with_gpu_directive([request]) == [request]


@pytest.mark.deploy
def test_the_benchmark_runs_and_finds_the_same_results(data_dir):
    command = [sys.executable, "-m", "benchmarks.gpu", "--toy"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("\n| --- |") == 3
