"""Steps over lined-up rows: sorting each query, running sums, and totals. All can be recorded."""

import math
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend, Formula, divide_up
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.backends.cpu.sorting import RadixSort
from tallyboost.formulas import sorting
from tallyboost.formulas.primitives import Array
from tallyboost.formulas.sorting import CHUNK, FAN, TILE, Order

FULL = 2.0**60
"""What a total of one is in a `Tally`."""


def has_own_loops(backend: Backend) -> TypeGuard[CpuBackend]:
    """The formulas that spend a thread on each row suit a GPU; the CPU has faster ways."""
    return backend.device == "cpu"


def power_below(limit: float) -> float:
    """The largest power of two that is at most `limit`."""
    return math.ldexp(0.5, math.frexp(limit)[1])


class Sorter:
    """`order.keys` is scratch, so it holds until the next sort on the backend."""

    def __init__(self, backend: Backend, sizes: NDArray[np.int64], *, merges: bool = False) -> None:
        self._backend, starts = backend, np.append(0, sizes.cumsum())
        self.n_slots = int(starts[-1])
        self.order = Order(
            backend.adopt(starts),
            backend.adopt(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)),
            backend.scratch("keys", (self.n_slots,), np.int64),
        )
        self._spare = backend.scratch("spare keys", (self.n_slots,), np.int64)
        self._radix = RadixSort(backend, starts) if not merges and has_own_loops(backend) else None
        if self._radix is None:
            self.codes = backend.scratch("codes", (self.n_slots,), np.int32)
            is_long = np.repeat(sizes > TILE, sizes)
            self.long_slots = backend.adopt(np.flatnonzero(is_long).astype(np.int32))
            longest = sizes.max(initial=0)
            self._widths = [TILE * FAN**i for i in range(16) if TILE * FAN**i < longest]

    def sort(self, scores: Array, watch: Callable[[int, Array], None] | None = None) -> None:
        """With `merges`, `watch` is given the width and the keys of the runs before each merge."""
        if self._radix is not None:
            self._radix(self.order, scores, self._spare)
            return
        each, order, slots = self._backend.each, self.order, self.long_slots
        source, target = (order.keys, self._spare)[:: -1 if len(self._widths) % 2 else 1]
        each(sorting.write_code, 1, self.n_slots, scores, self.codes)
        each(sorting.sort_tile, 1, self.n_slots, order, self.codes, source)
        for width in self._widths:
            if watch is not None:
                watch(width, source)
            each(sorting.merge_runs, 1, len(slots), order, slots, width, source, target)
            source, target = target, source


class Running:
    """Turns `values[channel]`, which is scratch, into running sums, added in one fixed order."""

    def __init__(self, backend: Backend, n_channels: int, size: int, name: str = "running") -> None:
        self._backend = backend
        self.values = backend.scratch(name, (n_channels, size), np.float64)
        self._levels = [self.values]
        while size > 1:
            size = divide_up(size, CHUNK)
            self._levels.append(backend.empty((n_channels, size), np.float64))

    def add_up(self) -> None:
        each, steps = self._backend.each, list(zip(self._levels, self._levels[1:], strict=False))
        for values, totals in steps:
            each(sorting.run_along_chunk, *totals.shape, values, totals)
        for values, totals in reversed(steps[:-1]):
            each(sorting.add_earlier_chunks, len(values), values.shape[1] - CHUNK, values, totals)


class Tally:
    """Integer totals of terms, one for each target."""

    def __init__(self, backend: Backend, n_targets: int = 1) -> None:
        self._backend, self.sums = backend, backend.zeros(2 * n_targets, np.int64)

    def add(self, term: Formula, n_slots: int, *arguments: Any, targets: range = range(1)) -> None:
        tile = 2048 if has_own_loops(self._backend) else 128
        n_tiles, sums = divide_up(n_slots, tile), self.sums[2 * targets.start : 2 * targets.stop]
        self._backend.each_team(
            sorting.adding(term), len(targets) * n_tiles, n_tiles, tile, n_slots, sums, arguments
        )

    def after(self, steps: Callable[[], None]) -> list[float]:
        """The totals of what `steps` adds: integers, or NaN where a term was."""
        self._backend.clear(self.sums)
        steps()
        sums = self._backend.to_host(self.sums).reshape(-1, 2).tolist()
        return [math.nan if faults else total for total, faults in sums]
