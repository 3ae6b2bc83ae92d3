"""These tests run on a GPU where there is one, and otherwise in numba's simulator."""

import os
from importlib.util import find_spec

import pytest


@pytest.fixture(autouse=True, scope="session")
def _extra():
    if not find_spec("numba_cuda"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("install the cuda extra")


@pytest.fixture(autouse=True)
def _small_calls_on_the_gpu_too(monkeypatch):
    monkeypatch.setattr("simnet_dist.distance.cuda.plan.LEAST_WORK", 0)


@pytest.fixture
def launches(monkeypatch):
    """The names of the kernels that this process launches, so that no test passes on the CPU."""
    from simnet_dist.distance.cuda.streams import Stream

    names, launch = [], Stream.launch

    def counted(stream, kernel, *arguments):
        names.append(kernel.py_func.__name__)
        launch(stream, kernel, *arguments)

    monkeypatch.setattr(Stream, "launch", counted)
    return names
