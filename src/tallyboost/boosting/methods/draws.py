"""Random numbers for the choices that a method makes on the host."""

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.formulas.primitives import Array, Int, f64, i64, u64
from tallyboost.formulas.sampling import mix

DROPS, FEATURES = 100, 101  # purposes, apart from those in `sampling`


def _fill(_: Int, __: Int, seed: Int, number: Int, purpose: Int, draws: Array) -> None:
    key = mix(mix(mix(0, seed), number), purpose)
    for index in range(len(draws)):
        draws[index] = f64(i64(mix(key, index) >> u64(11))) * 2.0**-53


def draw(seed: int, number: int, purpose: int, count: int) -> NDArray[np.float64]:
    """From 0 up to 1, for round `number`."""
    draws = np.empty(count)
    CpuBackend(1).launch(_fill, 1, seed, number, purpose, draws)
    return draws
