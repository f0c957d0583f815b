"""Operations that only CPU kernels use; `compiler.py` supplies them."""

from tallyboost.formulas.primitives import Array, Int


def add_to_cells(cells: Array, pairs: Array, pair: Int, word: Int, firsts: tuple[Int, ...]) -> None:
    """Adds one int64 pair to cell `firsts[k] + byte k of word` for each k, as 128-bit adds."""


def equal_bytes(array: Array, index: Int, value: Int) -> Int:
    """Which of the 64 bytes from this flat index on equal `value`, as the bits of an int64."""


def count_ones(bits: Int) -> Int:
    """Of an int64."""


def lowest_one(bits: Int) -> Int:
    """Its place in an int64, or 64 if there is none."""


def prefetch(array: Array, index: Int) -> None:
    """Starts loading the element at this flat index."""


def atomic_swap(array: Array, index: Int, value: Int) -> Int:
    """Sets one element of a flat int64 array, publishing all earlier writes."""


def atomic_load(array: Array, index: Int) -> Int:
    """Reads one element of a flat int64 array afresh."""


def call_kernel(address: Int, words: Int, task: Int, worker: Int) -> Int:
    """Runs one task of the kernel at `address`. The result is non-zero if it raised."""


def call_plain(address: Int) -> None:
    """Calls a C function that takes nothing."""
