"""What the trainer asks of a device."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, MutableSequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tallyboost.backends.kernels import address_of
from tallyboost.formulas.bundles import (
    Batch,
    Growth,
    Level,
    Page,
    Round,
    Rows,
    Walk,
    Work,
)
from tallyboost.formulas.primitives import Array, Int, at, compiled

Formula = Callable[..., Any]
Shape = int | tuple[int, ...]
Layouts = dict[str, Any] | None
"""Where a backend may keep its own layout of a forest that will be used again."""
PER_ROW = "per row"
"""The scratch that holds a pass's list of rows, and between passes the links' predictions."""


def kept_in(layouts: dict[str, Any], name: str, make: Callable[..., Any], *arguments: Any) -> Any:
    return layouts[name] if name in layouts else layouts.setdefault(name, make(*arguments))


@compiled
def _set_zero(_: Int, index: Int, flat: Array) -> None:
    flat[at(index)] = 0


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def count_bytes(shape: Shape, dtype: DTypeLike) -> int:
    return int(math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize


def expected_rows(level: Level, n_rows: int, roots: bool) -> int:
    """A guess at the rows a pass will add, for sizing its work before they are counted."""
    return level.n_trees * n_rows // (1 if roots else 3)


class Backend(ABC):
    """Memory and loops on one device, for one thread's use. Steps take effect in order."""

    device: str
    """"cpu" or "cuda:N"."""
    n_threads: int
    """Of the host."""
    n_teams: int
    """How many items of `each_team` keep the device busy."""
    shares_tallies = False
    """Whether several teams may `tally` into one element."""

    def __init__(self) -> None:
        self._recording: list[Any] | None = None
        self._seen: dict[int, Any] | None = None  # for `flatten`, while recording
        self._scratch: dict[str, Array] = {}

    # Memory

    @abstractmethod
    def empty(self, shape: Shape, dtype: DTypeLike) -> Array: ...

    @abstractmethod
    def clear(self, array: Array) -> None: ...

    @abstractmethod
    def write(self, array: Array, source: Array) -> None:
        """Copies in a contiguous array of the same size and type, from this device or the host."""

    @abstractmethod
    def adopt(self, array: Array) -> Array:
        """A contiguous array from any device on this one, copied only if it must be."""

    @abstractmethod
    def to_host(self, array: Array) -> NDArray[Any]:
        """Waits for earlier steps. The result may share memory with `array`."""

    def read(self, target: NDArray[Any], array: Array) -> None:
        """Waits for earlier steps, and copies an array into a contiguous one on the host."""
        self.write(target, array)

    @abstractmethod
    def hand_over(self, array: Array) -> Array:
        """A finished copy on this device, for the user to keep."""

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def pool_bytes(self) -> tuple[int, int]:
        """How large a histogram pool is best for many trees at once, and how large it may be."""

    def wipe(self, array: Array) -> None:
        """As `clear`, but by a kernel: it can be recorded, and the host's threads share it."""
        self.each(_set_zero, 1, array.size, array.reshape(-1))

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        self.clear(array)
        return array

    def scratch(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Working memory that the next caller with this name will overwrite."""
        size = count_bytes(shape, dtype)
        if name not in self._scratch or self._scratch[name].size < size:
            spare = 0 if self._scratch.pop(name, None) is None else size // 16  # it may grow again
            self._scratch[name] = self.empty(divide_up(size + spare, 8) * 8, np.uint8)
        return self._scratch[name][:size].view(dtype).reshape(shape)

    @property
    def scratch_bytes(self) -> int:
        return sum(array.size for array in self._scratch.values())

    def share(self, arrays: tuple[Array, ...]) -> list[Array]:
        """Adopts arrays that other threads' backends on this device may then use."""
        adopted = [self.adopt(array) for array in arrays]
        self.synchronize()
        return adopted

    def stage(self, name: str, array: Array) -> Array:
        """Like `adopt`, for a flat array that is needed only until the next call with this name."""
        return self.adopt(array)

    # Steps

    def _note(self, steps: Callable[[], None]) -> list[Any]:
        launches: list[Any] = []
        self._recording, self._seen = launches, {}
        try:
            steps()
        finally:
            self._recording = self._seen = None
        return launches

    def record(self, steps: Callable[[], None]) -> Callable[[], None]:
        """Notes the kernels that `steps` would launch, and returns a cheap way to run them."""
        parts: list[Callable[[], None]] = []
        for is_on_host, group in itertools.groupby(self._note(steps), callable):
            run = list(group)
            parts += run if is_on_host else [self._replayer(run)]

        def replay() -> None:
            for part in parts:
                part()

        return parts[0] if len(parts) == 1 else replay

    def on_host(self, step: Callable[[], None]) -> None:
        """Calls a function that launches nothing, now or at this point of each replay."""
        if self._recording is None:
            step()
        else:
            self._recording.append(step)

    def record_reading(self, steps: Callable[[Array], None]) -> Callable[[Array], None]:
        """As `record`, for steps that take a flat float32 array. Each replay names another."""
        stand_in = self.empty(1, np.float32)
        launches, mark = self._note(lambda: steps(stand_in)), address_of(stand_in)
        places = [
            (words, place)
            for words in map(self._words_of, launches)
            for place, word in enumerate(words)
            if word == mark
        ]
        run = self._live_replayer(launches)

        def replay(values: Array) -> None:
            for words, place in places:
                words[place], words[place + 1] = address_of(values), values.size
            run()

        return replay

    @abstractmethod
    def _words_of(self, launch: Any) -> MutableSequence[int]: ...

    @abstractmethod
    def _replayer(self, launches: list[Any]) -> Callable[[], None]: ...

    def _live_replayer(self, launches: list[Any]) -> Callable[[], None]:
        """One that reads the launches' words afresh each time."""
        return self._replayer(launches)

    @abstractmethod
    def each(self, formula: Formula, n_outer: int, n_rows: int, *arguments: Any) -> None:
        """Calls `formula(outer, row, *arguments)` over a grid, neighbouring rows together."""

    def each_band(self, formula: Formula, n_rows: int, *arguments: Any) -> None:
        """Calls `formula(outer, inner, size, *arguments)` for each band; see `formulas.links`."""
        self.each(formula, 1, n_rows, 1, *arguments)

    @abstractmethod
    def each_team(self, formula: Formula, n_items: int, *arguments: Any) -> None:
        """Calls `formula(item, *arguments)` in every thread of one team for each item."""

    @abstractmethod
    def add_terms(self, term: Formula, rows: Rows, options: Array, limbs: Array) -> None:
        """Adds `term(target, row, rows, options)` over the rows to `limbs[target]`, exactly."""

    @abstractmethod
    def differentiate(
        self, loss: Formula, rows: Rows, pairs: Array, options: Array, kept: Array, round_: Round
    ) -> None:
        """Writes `pairs`, zero unless `kept`, and adds to `round_.exponents`."""

    @abstractmethod
    def accumulate(
        self,
        page: Page,
        work: Work,
        level: Level,
        fan: Level,
        growth: Growth,
        *,
        roots: bool,
        first: bool,
    ) -> None:
        """Moves a page's rows down the new splits and adds them to the built nodes' slots.

        `fan` repeats each job for every value in a leaf. With `roots` no row moves. The `first`
        page of a pass replaces what the slots held.
        """

    @abstractmethod
    def search(self, level: Level, growth: Growth) -> None:
        """Subtracts for derived nodes, and fills in `level.best` and its candidate."""

    @abstractmethod
    def add_trees(self, page: Page, growth: Growth, node_of: Array, margin: Array) -> None:
        """Adds the finished trees to a page's margins.

        Rows go on from `node_of`, which is then zeroed, or from the roots if that is empty.
        """

    @abstractmethod
    def predict(self, walk: Walk, batch: Batch, margin: Array, layouts: Layouts = None) -> None:
        """Adds the trees, in order, to `margin[target, batch.start + row]`."""
