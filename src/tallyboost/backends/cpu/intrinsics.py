"""Operations that only CPU kernels use; `compiler.py` supplies them."""

from tallyboost.formulas.primitives import Array, Int, Real


def add_to_cells(cells: Array, pairs: Array, pair: Int, word: Int, firsts: tuple[Int, ...]) -> None:
    """Adds one int64 pair to cell `firsts[k] + byte k of word` for each k, as 128-bit adds."""


def equal_bytes(array: Array, index: Int, value: Int) -> Int:
    """Which of the 64 bytes from this flat index on equal `value`, as the bits of an int64."""


def count_ones(bits: Int) -> Int:
    """Of an int64."""


def lowest_one(bits: Int) -> Int:
    """Its place in an int64, or 64 if there is none."""


def atomic_swap(array: Array, index: Int, value: Int) -> Int:
    """Sets one element of a flat int64 array, publishing all earlier writes."""


def atomic_load(array: Array, index: Int) -> Int:
    """Reads one element of a flat int64 array afresh."""


def call_kernel(address: Int, words: Int, task: Int, worker: Int) -> Int:
    """Runs one task of the kernel at `address`. The result is non-zero if it raised."""


def call_plain(address: Int, pointer: Int) -> None:
    """Calls a C function that takes `pointer` and 1, or only the first of them, or nothing."""


def bits_below(array: Array, index: Int, value: Real) -> Int:
    """Which of the 64 float32 from this flat index on are below `value`, as an int64's bits."""


def mark_at_least(masks: Array, word: Int, array: Array, index: Int, value: Real) -> None:
    """Sets an int64 of `masks` to which of 64 float32 are at least `value`. NaN is not."""


def mark_not_below(masks: Array, word: Int, array: Array, index: Int, value: Real) -> None:
    """As `mark_at_least`, but NaN counts."""


def turn_square(source: Array, index: Int, step: Int, target: Array, place: Int, to: Int) -> None:
    """Transposes 16 runs of 16 float32, which lie `step` apart, into runs that lie `to` apart."""


def add_where(array: Array, index: Int, bits: Int, value: Int) -> None:
    """Adds to those of the 64 uint16 from this flat index on whose bit is set."""


def divide_bits(masks: Array, step: tuple[Int, ...], parts: Int, planes: Int) -> None:
    """Of masks of eight int64, by number. Halves `step[0]` by the next, and its halves by the last
    two, outside before inside, into four `parts`. Each level's insides join one of `planes`."""
