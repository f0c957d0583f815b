"""Answers about a whole column of text, gathered a batch at a time.

The rules that type a column are written as if they could ask about all of it. They are run after
each batch, and each question they ask adds that batch to its answer. So a pass works out only what
the rules need, and after the last batch their verdict is that of the whole column. The exception
is a question that they came to ask late, as when the first word follows a million numbers: its
answer lacks the batches before, the verdict is not `is_sure`, and another pass completes it.
That pass asks it of every batch, so a question must be able to take any cells.
"""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyboost.errors import XGBoostError
from tallyboost.tables.readers.cells import Cells, Question, cast, opposite, question

OR_TEXT = "or declare the column categorical"
MOST_COMPARED = 10_000  # distinct values; a column with more is names or prose, not keywords
Add = Callable[[Any, Cells], Any]  # from an answer so far and a batch to the new answer


class Cell(NamedTuple):
    row: int
    value: str


@dataclasses.dataclass
class _Answer:
    value: Any
    n_batches: int = 0  # that it covers
    last_row: int = -1  # where the last of them starts
    is_final: bool = False


@question
def _can_be(cells: Cells, text: Question, kind: pa.DataType) -> bool:
    return cast(text, kind)(cells) is not None


@question
def chosen_values(cells: Cells, chosen: Question) -> pa.Array:
    return cells.values.filter(chosen(cells))


class Evidence:
    """`place` says where a row came from."""

    def __init__(self, name: str, place: Callable[[int], str]) -> None:
        self.name, self._place = name, place
        self._answers: dict[Hashable, _Answer] = {}
        self._late: dict[Hashable, tuple[Any, Add]] = {}  # asked too late to cover every batch
        self._owed: dict[Hashable, tuple[Any, Add]] = {}  # those of the pass before
        self._n_batches = 0  # of this pass, without those in which the column is empty

    def show(self, cells: Cells, first_row: int) -> None:
        self._cells, self._first_row, self._late = cells, first_row, {}
        self._n_batches += cells.n_filled > 0
        for key, (start, add) in self._owed.items():
            self._ask(key, start, add)

    @property
    def is_sure(self) -> bool:
        return not self._late

    def end_pass(self) -> None:
        """Keeps the answers that cover every batch."""
        for key, answer in list(self._answers.items()):
            answer.is_final |= answer.n_batches == self._n_batches
            if not answer.is_final:
                del self._answers[key]
        self._n_batches, self._owed = 0, self._late
        del self._cells

    def _ask(self, key: Hashable, start: Any, add: Add) -> Any:
        answer = self._answers.setdefault(key, _Answer(start))
        if not answer.is_final:
            if answer.last_row != self._first_row and self._cells.n_filled:
                answer.value, answer.last_row = add(answer.value, self._cells), self._first_row
                answer.n_batches += 1
            if answer.n_batches < self._n_batches:
                self._late[key] = start, add
        return answer.value

    def n_filled(self) -> int:
        return int(self._ask("filled", 0, lambda count, cells: count + cells.n_filled))

    def common(self, traits: Question, possible: Any) -> Any:
        """Those of the `possible` flags that every batch has."""
        return self._ask(traits, possible, lambda kept, cells: kept and kept & traits(cells))

    def kind_of(self, text: Question, *kinds: pa.DataType) -> pa.DataType | None:
        """The first of `kinds` that all of `text` can be."""
        return next((kind for kind in kinds if self.common(_can_be(text, kind), True)), None)

    def first(self, chosen: Question) -> Cell | None:
        """`chosen`, here and below, is a mask over a batch's distinct values."""

        def add(found: Cell | None, cells: Cells) -> Cell | None:
            if found or not chosen(cells).any():
                return found
            code = int(chosen(cells).argmax())
            row = self._first_row + pc.index(cells.codes, code).as_py()
            return Cell(row, cells.values[code].as_py())

        found: Cell | None = self._ask(("first", chosen), None, add)
        return found

    def distinct(self, values: Question, most: int | None = MOST_COMPARED) -> pa.Array:
        """In order of appearance. One more than `most` is kept, to show that there were more."""

        def add(seen: pa.Array, cells: Cells) -> pa.Array:
            if most is not None and len(seen) > most:
                return seen
            both = pa.concat_arrays([seen, values(cells).cast(seen.type)]).unique()
            return both if most is None else pa.concat_arrays([both[: most + 1]])

        return self._ask((values, most), pa.array([], pa.large_string()), add)

    def mostly(self, chosen: Question) -> bool:
        """Whether half of the filled rows, or most of the distinct values, are `chosen`."""

        def add(count: int, cells: Cells) -> int:
            if not chosen(cells).any():
                return count
            return count + int(np.count_nonzero(chosen(cells)[cells.codes.drop_null().to_numpy()]))

        if 2 * self._ask(("rows", chosen), 0, add) >= self.n_filled():
            return True
        others = chosen_values(opposite(chosen))
        n_chosen = len(self.distinct(chosen_values(chosen), None))
        n_others = len(self.distinct(others))
        if n_chosen > n_others > MOST_COMPARED:
            n_others = len(self.distinct(others, None))
        return n_chosen > n_others

    def refuse(self, cell: Cell | None, why: str) -> NoReturn:
        """There may be no `cell` to blame yet while the verdict is not sure."""
        found = f"{cell.value[:80]!r} in {self._place(cell.row)}" if cell else "a value"
        raise XGBoostError(f"Column {self.name!r} has {found}, {why}.")
