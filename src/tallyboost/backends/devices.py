"""Finding out which devices there are, and opening a backend on one."""

import ctypes
import functools
import importlib.util
import os
import sys

from tallyboost import extras
from tallyboost.backends.base import Backend
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.errors import XGBoostError


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None


@functools.cache
def _has_extra() -> bool:
    return all(importlib.util.find_spec(name) for name in ("cupy", "numba_cuda_mlir"))


def cuda_is_installed() -> bool:
    """Whether a GPU fit is possible here. Does not start CUDA, which a later fork would break."""
    return _driver() is not None and _has_extra()


@functools.cache
def count_gpus() -> int:
    driver, count = _driver(), ctypes.c_int(0)
    if driver is not None and driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


def _ordinal_of(device: str) -> int | None:
    return int(device.removeprefix("cuda:")) if ":" in device else None


def is_visible(gpu: str) -> bool:
    return (_ordinal_of(gpu) or 0) < count_gpus()


def full_name(device: str) -> str:
    """Plain "cuda" as the GPU that is current on this thread, if CuPy is in use."""
    cupy = sys.modules.get("cupy")
    return f"cuda:{cupy.cuda.Device().id if cupy else 0}" if device == "cuda" else device


def open_backend(device: str, n_threads: int = 0) -> Backend:
    """`device` is "cpu", "cuda" (the current GPU) or "cuda:N"; no threads means all."""
    if device == "cpu":
        return CpuBackend(n_threads)
    if not is_visible(device):
        raise XGBoostError(f"device is {device!r}, but {count_gpus()} GPUs are visible.")
    if not _has_extra():
        raise extras.missing("cupy and numba_cuda_mlir", f"device={device!r}", *extras.CUDA)
    from tallyboost.backends.cuda.backend import CudaBackend

    return CudaBackend(_ordinal_of(device), CpuBackend(n_threads))
