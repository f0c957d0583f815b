"""One batch of one column of text, and questions about it that are each worked out once."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVarTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Arguments = TypeVarTuple("Arguments")


def cast_or_none(text: Any, kind: pa.DataType) -> Any:
    try:
        text[:64].cast(kind)  # Arrow reads to the end before it reports a failure
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def first_uncastable(text: pa.Array, kind: pa.DataType) -> int:
    low, high = 0, len(text)
    while high - low > 1:
        middle = (low + high) // 2
        fine = cast_or_none(text[low:middle], kind) is not None
        low, high = (middle, high) if fine else (low, middle)
    return low


def matches(text: pa.Array, pattern: str) -> Mask:
    """Which values are `pattern` from end to end, in any letter case."""
    found = pc.match_substring_regex(text, f"^(?:{pattern})$", ignore_case=True)
    return found.to_numpy(zero_copy_only=False)


class Cells:
    """`text` has a null for each missing cell."""

    def __init__(self, text: pa.ChunkedArray) -> None:
        self.text = text
        self.answers: dict[Question, Any] = {}

    @functools.cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return self.text.cast(pa.large_string()).combine_chunks().dictionary_encode()

    @property
    def values(self) -> pa.Array:
        """The distinct values in order of appearance, without the missing."""
        return self._encoded.dictionary

    @property
    def codes(self) -> pa.Array:
        return self._encoded.indices

    @property
    def n_filled(self) -> int:
        return int(len(self.text) - self.text.null_count)


class Question(NamedTuple):
    """A function of cells with its other arguments. Equal questions share one answer."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __call__(self, cells: Cells) -> Any:
        if self not in cells.answers:
            cells.answers[self] = self.function(cells, *self.arguments)
        return cells.answers[self]


def question(function: Callable[[Cells, *Arguments], Any]) -> Callable[[*Arguments], Question]:
    """`function(cells, *arguments)` is from now on spelled `function(*arguments)(cells)`."""
    return lambda *arguments: Question(function, arguments)


@question
def written(cells: Cells) -> pa.ChunkedArray:
    return cells.text


@question
def fits(cells: Cells, pattern: str) -> Mask:
    return matches(cells.values, pattern)


@question
def opposite(cells: Cells, chosen: Question) -> Mask:
    return np.logical_not(chosen(cells))


@question
def cast(cells: Cells, text: Question, kind: pa.DataType) -> Any:
    """None unless all of `text` can be of this kind."""
    return cast_or_none(text(cells), kind)


@question
def spread(cells: Cells, typed: Question) -> pa.Array:
    """The whole column, from what each distinct value has become."""
    return typed(cells).take(cells.codes)
