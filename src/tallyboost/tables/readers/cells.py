"""A column of text on its way to a type, which can say where any of its values stands."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError

Mask = NDArray[np.bool_]
OR_TEXT = "or declare the column categorical"


def cast_or_none(text: Any, *kinds: pa.DataType) -> Any:
    """`text` as the first of `kinds` that all of it can be."""
    for kind in kinds:
        try:
            text[:64].cast(kind)  # Arrow reads to the end before it reports a failure
            return text.cast(kind)
        except pa.ArrowInvalid:
            continue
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
    """`values` are the column's distinct values in order of appearance, without the missing."""

    def __init__(self, name: str, column: pa.ChunkedArray, place: Callable[[int], str]) -> None:
        encoded = column.cast(pa.large_string()).combine_chunks().dictionary_encode()
        self.name, self._place = name, place
        self.values, self._codes = encoded.dictionary, encoded.indices

    def mostly(self, chosen: Mask) -> bool:
        """Whether half of the filled rows, or most of the distinct values, are `chosen`."""
        counts = np.bincount(self._codes.drop_null().to_numpy(), minlength=len(chosen))
        return bool(2 * counts[chosen].sum() >= counts.sum() or 2 * chosen.sum() > len(chosen))

    def spread(self, typed: pa.Array) -> pa.Array:
        """The whole column, from what each distinct value has become."""
        return typed.take(self._codes)

    def refuse(self, bad: Mask | int, why: str) -> NoReturn:
        code = bad if isinstance(bad, int) else int(bad.argmax())
        place, value = self._place(pc.index(self._codes, code).as_py()), self.values[code].as_py()
        raise XGBoostError(f"Column {self.name!r} has {value[:80]!r} in {place}, {why}.")
