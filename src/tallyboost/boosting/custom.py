"""The gradients of a user's own objective, checked on the device that holds them."""

from typing import Any

import numpy as np

from tallyboost.backends.base import Backend
from tallyboost.formulas.primitives import Array
from tallyboost.tables import info
from tallyboost.tables.arrays import (
    as_numbers,
    device_of,
    finish_work_on,
    library_of,
    on_device,
    to_numpy,
)


def as_pairs(grad: Any, hess: Any, shape: tuple[int, int], backend: Backend) -> Array:
    """Contiguous float32 [target, row, 2], from two arrays that are [row, target] or flat."""
    n_rows, width = shape
    arrays = {"grad": as_numbers(grad, "grad"), "hess": as_numbers(hess, "hess")}
    if len({device_of(array) for array in arrays.values()}) > 1:
        arrays = {name: to_numpy(array) for name, array in arrays.items()}
    library = library_of(arrays["grad"])
    with on_device(arrays["grad"]), np.errstate(over="ignore"):
        pairs = library.empty((width, n_rows, 2), np.float32)
        shapes = shape, (n_rows * width,), (n_rows * width, 1)
        fits = all(array.shape in shapes for array in arrays.values())
        for part, array in enumerate(arrays.values() if fits else ()):
            pairs[:, :, part] = array.reshape(shape).T
        if not (fits and library.isfinite(pairs).all()):
            for name, array in arrays.items():
                array = array.reshape(shape) if array.shape in shapes else array
                info.per_row(array, name, n_rows, width=width)  # raises, and names the fault
    finish_work_on(pairs)
    return pairs if library is np else backend.adopt(pairs)
