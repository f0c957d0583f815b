"""What the pieces of a stream have in common, and the categories that occur in any of them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError
from tallyboost.tables.base import Table
from tallyboost.tables.survey import find_codes

Pieces = Callable[[], Iterable[Table]]


def _common_type(first: str, second: str) -> str:
    return first if first == second else "c" if "c" in (first, second) else "float"


class Census:
    """`types` are the user's feature types for the whole table, if any."""

    def __init__(self, types: Sequence[str] | None) -> None:
        self.n_rows = self.n_columns = self._n_batches = 0
        self.knots, self.counts = [(0, 0)], np.zeros(0, np.int64)
        self.declared: dict[int, NDArray[Any] | None] = {}  # None unless all pieces agree
        self._asked: Sequence[str] = types or ()
        self._used: dict[int, set[Any]] = {}
        self._numbers: dict[int, NDArray[Any]] = {}  # the distinct ones of columns asked to be "c"
        self._sometimes_plain: set[int] = set()  # without a dictionary, in some piece
        self._dictionaries: dict[int, tuple[Any, NDArray[np.int64]]] = {}

    def meet(self, batch: Table, types: Sequence[str] | None) -> None:
        """Refuses a batch of another form than the first. Sparse ones may differ in width."""
        form = {
            "format": type(batch).__name__.removesuffix("Table").lower(),
            "device": batch.device,
            "number of columns": None if batch.is_sparse else batch.n_columns,
            "column names": batch.names,
        }
        self._n_batches += 1
        if self._n_batches == 1:
            self._form, self.names, self.types = form, batch.names, batch.types
            self.device, self.missing, self.is_sparse = batch.device, batch.missing, batch.is_sparse
            asked = self._asked or types or ()
            self._asked = [asked] * batch.n_columns if isinstance(asked, str) else asked
        for what, own in form.items():
            if own != self._form[what]:
                raise XGBoostError(
                    f"Batch {self._n_batches} differs from the first in its {what}: {own!r:.300} "
                    f"instead of {self._form[what]!r:.300}."
                )
        self.n_columns = max(self.n_columns, batch.n_columns)
        self.counts = np.pad(self.counts, (0, self.n_columns - len(self.counts)))

    def count(self, piece: Table) -> None:
        if piece.types and self.types:
            before = self.types if self.n_rows else piece.types
            self.types = list(map(_common_type, before, piece.types))
        self.n_rows += piece.n_rows
        self.knots.append((self.n_rows, self.knots[-1][1] + piece.n_stored))
        if piece.is_sparse:
            self.counts[: piece.n_columns] += piece.counts
        for index in range(piece.n_columns if piece.types or self._asked else 0):
            if (dictionary := piece.dictionary(index)) is not None:
                used = dictionary[piece.used_codes(index)].tolist()
                self._used.setdefault(index, set()).update(used)
                first = self.declared.setdefault(index, dictionary)
                if not (piece.is_declared(index) and np.array_equal(first, dictionary)):  # type: ignore[arg-type]
                    self.declared[index] = None
                continue
            self._sometimes_plain.add(index)
            if "c" in self._asked[index : index + 1]:
                own = piece.distinct(index)
                self._numbers[index] = np.union1d(self._numbers.get(index, own), own)

    def distinct(self, index: int, pieces: Pieces) -> NDArray[Any]:
        """Among the pieces that have no dictionary for the column."""
        if index not in self._numbers:
            parts = [
                piece.distinct(index)
                for piece in pieces()
                if index < piece.n_columns and piece.dictionary(index) is None
            ]
            self._numbers[index] = np.unique(np.concatenate(parts or [np.empty(0)]))
        return self._numbers[index]

    def dictionary(self, index: int, pieces: Pieces) -> tuple[Any, NDArray[np.int64]]:
        """A column's dictionary, or None, and the codes that occur."""
        from tallyboost.tables.series import as_dictionary

        if index not in self._used:
            return None, np.empty(0, np.int64)
        if index not in self._dictionaries:
            used = self._used[index]
            is_mixed = index in self._sometimes_plain  # as where a batch has only nulls
            if is_mixed and (numbers := as_dictionary(self.distinct(index, pieces)).tolist()):
                used, self.declared[index] = used | set(numbers), None
            values = np.unique(as_dictionary(np.array(list(used), object)))
            dictionary = values if (declared := self.declared[index]) is None else declared
            self._dictionaries[index] = dictionary, np.sort(find_codes(values, dictionary))
        return self._dictionaries[index]
