"""The device on which a task computes distances. The choice changes no result.

An executor has a device and sets it around each task, so no schema, model or fingerprint holds
it. What the driver computes itself stays on its processor, and it needs no GPU of its own.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

from simnet_dist import progress
from simnet_dist.errors import InputError, import_extra, quote, suggest

DEVICES = ("cpu", "cuda")
ON_THE_CPU = 'pass device="cpu" or --device cpu'
_OLDEST_CUDA = 12  # that numba-cuda supports

_device = ContextVar("device", default="cpu")


def current_device() -> str:
    return _device.get()


@contextmanager
def on_device(device: str) -> Iterator[None]:
    token = _device.set(device)
    try:
        yield
    finally:
        _device.reset(token)


def checked_device(device: Any) -> str:
    if not isinstance(device, str) or device not in DEVICES:
        raise InputError(f"Unknown device {quote(device)}. {suggest(device, DEVICES)}")
    return device


def gpus_for_workers(workers: int | None) -> list[str]:
    """A GPU of this machine for each worker, or all of them, as CUDA_VISIBLE_DEVICES names it."""
    count, named = len(_usable_cuda().gpus), os.environ.get("CUDA_VISIBLE_DEVICES")
    if workers and workers > count:
        raise InputError(
            f"Each worker needs a GPU of its own, but {workers} workers would share {count}. "
            "Leave out --workers: each GPU's worker then has threads for its share of the cores."
        )
    names = named.split(",") if named else [str(number) for number in range(count)]
    return names[: workers or count]


def with_gpu_directive(directives: list[str] | None) -> list[str]:
    """A Slurm job's directives, with a request for one GPU unless they already have one."""
    given = list(directives or [])
    is_asked = any(re.search(r"--gres\b.*gpu|--gpus|(^|\s)-G", line) for line in given)
    return given if is_asked else [*given, "--gres=gpu:1"]


def warn_of_shared_gpus(gpus: list[str]) -> None:
    """Warn if workers share a GPU. `gpus` has each worker's `own_gpu`."""
    if len(set(gpus)) < len(gpus):
        progress.warn(
            f"{len(gpus)} workers take turns on {len(set(gpus))} of the GPUs, and may run out of "
            "their memory. Start one worker for each GPU, with its own CUDA_VISIBLE_DEVICES."
        )


def own_gpu(device: str) -> str | None:
    """The unique id of the GPU that this process would use, which is the first that it sees."""
    if device == "cpu":
        return None
    cuda = _usable_cuda()
    gpu = cuda.gpus[0]
    if hasattr(gpu, "device"):  # the simulator lists contexts, and compiles nothing
        return str(gpu.device.uuid)
    _check_compiler(cuda, gpu.compute_capability)
    return str(gpu.uuid)


def _check_compiler(cuda: Any, capability: tuple[int, int]) -> None:
    """Refuse a driver or a card that is too old for the kernels that the compiler makes."""
    compiler, driver = cuda.runtime.get_version()[0], cuda.cudadrv.driver.get_version()[0]
    least = min(cuda.cudadrv.nvrtc.get_supported_ccs())
    if driver < compiler:
        fault = f"The NVIDIA driver is for CUDA {driver}, and the compiler for CUDA {compiler}"
    elif capability < least:
        own, needed = (f"{major}.{minor}" for major, minor in (capability, least))
        fault = f"The GPU has compute capability {own}, and CUDA {compiler} needs {needed}"
    else:
        return
    has_other = driver >= _OLDEST_CUDA and compiler > _OLDEST_CUDA
    install = "In place of the cuda extra, install 'numba-cuda[cu12]' 'numpy<2.5'"
    remedy = install if has_other else "Use a newer driver and card"
    raise InputError(f"{fault}. {remedy}, or {ON_THE_CPU}.")


def _usable_cuda() -> Any:
    """Import numba's CUDA module, and refuse a machine without a usable GPU."""
    # numba has an outdated `cuda` of its own, which numba-cuda replaces.
    module = "numba.cuda" if find_spec("numba_cuda") else "numba_cuda"
    cuda = import_extra(module, "cuda", 'The device "cuda"')
    try:
        if len(cuda.gpus):
            return cuda
        reason = "the driver lists none"
    except cuda.CudaSupportError as error:
        reason = " ".join(str(error).split()).rstrip(".: ")
    raise InputError(
        f"No NVIDIA GPU can be used ({reason}). Check nvidia-smi and CUDA_VISIBLE_DEVICES, "
        f"or {ON_THE_CPU}."
    )
