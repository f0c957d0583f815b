"""The `compiled` marker, and the few operations each kernel compiler supplies for itself.

Nothing here imports a compiler: one is loaded only when a kernel is missing from the cache.
A *team* is the threads that share one item: a warp on the GPU, a single thread on the CPU.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any
"""A C-contiguous array in the memory of the backend at work."""
Int: TypeAlias = Any
Real: TypeAlias = Any

f32: Any = np.float32
f64: Any = np.float64
i32: Any = np.int32
i64: Any = np.int64
u8: Any = np.uint8
u32: Any = np.uint32
u64: Any = np.uint64
at: Any = np.uint64
"""Marks an index in a hot loop as unsigned, which spares the test for a negative one."""

FLOAT_MAX = np.finfo(np.float32).max

Function = TypeVar("Function", bound=Callable[..., Any])
COMPILED: list[Callable[..., Any]] = []


def compiled(function: Function) -> Function:
    """Lets kernels call `function`."""
    COMPILED.append(function)
    return function


def fma(a: Real, b: Real, c: Real) -> Real:
    """a * b + c with one rounding; all three of one type."""


def sqrt(value: Real) -> Real:
    """Correctly rounded, in the type of `value`."""


def float_bits(value: Real) -> Int:
    """The bits of a float32, as an int32."""


def bits_float(bits: Int) -> Real:
    """The float32 with these bits."""


def double_bits(value: Real) -> Int:
    """The bits of a float64, as an int64."""


def bits_double(bits: Int) -> Real:
    """The float64 with these bits."""


def nearest_int(value: Real) -> Int:
    """A float32 rounded to an int32, ties to even."""


def either(condition: Int, if_true: Int, if_false: Int) -> Int:
    """Chooses between two int64 without a branch, for a condition no CPU could predict."""


def atomic_add(array: Array, index: Int, value: Int) -> Int:
    """Adds to one element of a flat int64 array and returns what it held."""


def tally(array: Array, index: Int, value: Int) -> None:
    """As `atomic_add` on a backend that `shares_tallies`, and elsewhere a plain, quick addition."""


def atomic_max(array: Array, index: Int, value: Int) -> Int:
    """Raises one element of a flat int64 array to at least `value`."""


def load_four(array: Array, index: Int) -> Any:
    """The tuple array[4 * index : 4 * index + 4] of a flat int32 array, in one load."""


def prefetch(array: Array, index: Int) -> None:
    """Starts loading the element at this flat index. A GPU has other warps to run instead."""


def team_lane() -> Int:
    """This thread's position in its team."""


def team_size() -> Int:
    """The number of threads in a team."""


def team_sum(value: Int) -> Int:
    """The sum of an int64 over the team, for every member."""


def team_scan(value: Int) -> Int:
    """The sum of an int64 over this member and those before it."""


def team_pick(value: Int, lane: Int) -> Int:
    """The int64 of one member, for every member."""


def team_sync() -> None:
    """Waits for the team, after which its members see each other's writes."""


def team_max(value: Int) -> Int:
    """The largest int64 in the team, for every member."""
