"""Recognises host and GPU arrays, whichever library made them."""

import contextlib
import sys
from typing import Any

import numpy as np

from tallyboost import extras
from tallyboost.errors import XGBoostError
from tallyboost.formulas.primitives import Array

COARSE = 2.0**24  # from here on, float32 merges neighbouring whole numbers
DLPACK_GPUS = (2, 13)  # device and managed memory


def is_on_gpu(value: Any) -> bool:
    if hasattr(value, "__cuda_array_interface__"):
        return True
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in DLPACK_GPUS


def _as_cupy(value: Any, name: str) -> Array:
    cupy = extras.require("cupy", f"{name} is on a GPU, which", *extras.CUDA)
    has_interface = hasattr(value, "__cuda_array_interface__")
    array = cupy.asarray(value) if has_interface else cupy.from_dlpack(value)
    finish_work_on(array)
    return array


def as_numbers(value: Any, name: str) -> Array:
    """A NumPy or CuPy array of real numbers, sharing memory with `value` where it can."""
    if is_on_gpu(value):
        array = _as_cupy(value, name)
    elif isinstance(value, np.ma.MaskedArray):
        array = as_numbers(value.data, name).astype(np.result_type(value.dtype, np.float32))
        array[np.ma.getmaskarray(value)] = np.nan
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        array = np.from_dlpack(value)
    else:
        try:
            array = np.asarray(value)
            array = array.astype(np.float64) if array.dtype == object else array
        except (TypeError, ValueError) as error:
            kind = type(value).__name__
            raise XGBoostError(f"{name} ({kind}) is not an array of numbers: {error}") from None
    if array.dtype.kind in "mM":
        array = (array - np.zeros((), array.dtype)) / np.timedelta64(1, "s")
    if array.dtype.kind not in "biuf":
        raise XGBoostError(f"{name} must hold real numbers, but its dtype is {array.dtype}.")
    return array


def device_of(array: Array) -> str:
    return "cpu" if isinstance(array, np.ndarray) else f"cuda:{array.device.id}"


def library_of(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["cupy"]


def on_device(array: Array) -> contextlib.AbstractContextManager[Any]:
    """Makes a GPU array's device the current one, as CuPy's own operations need."""
    return contextlib.nullcontext() if isinstance(array, np.ndarray) else array.device


def finish_work_on(array: Array) -> None:
    """Waits for CuPy's own stream, since kernels run on another."""
    if not isinstance(array, np.ndarray):
        with array.device:
            sys.modules["cupy"].cuda.get_current_stream().synchronize()


def as_float32(array: Array, *, copy: bool = False) -> Array:
    """Contiguous by rows or by columns, whichever is nearer to how it lies."""
    order: Any = "F" if array.ndim == 2 and abs(array.strides[0]) < abs(array.strides[1]) else "C"
    if isinstance(array, np.ndarray):
        with np.errstate(over="ignore"):  # beyond float32 is an extreme value
            return array.astype(np.float32, order=order, copy=copy or not array.flags.aligned)
    with array.device:
        array = array.astype(np.float32, order=order, copy=copy)
    finish_work_on(array)
    return array


def is_finer_than_float32(dtype: np.dtype[Any]) -> bool:
    return not np.can_cast(dtype, np.float32)


def contiguous(array: Array) -> Array:
    with on_device(array):
        array = library_of(array).ascontiguousarray(array)
    finish_work_on(array)
    return array


def compact(array: Array) -> Array:
    """A copy in float32, unless that would merge neighbouring whole numbers."""
    copy = as_float32(array, copy=True)
    with on_device(array):
        if is_finer_than_float32(array.dtype) and (
            (copy >= COARSE).any() or (copy <= -COARSE).any()
        ):
            copy = array.copy(order="K")
    finish_work_on(copy)
    return copy


def to_numpy(array: Array) -> Array:
    return array if isinstance(array, np.ndarray) else array.get()
