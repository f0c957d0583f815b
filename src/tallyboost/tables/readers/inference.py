"""What each column of text cells is: numbers, truth values, dates, or text after all.

Text becomes a categorical feature, so a column is left as text only if it is mostly not anything
else. In between, the first value that does not fit is refused.
"""

import unicodedata
import warnings
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tallyboost.errors import XGBoostError
from tallyboost.tables.readers import dates, numbers
from tallyboost.tables.readers.cells import (
    Cells,
    Question,
    cast,
    fits,
    opposite,
    question,
    spread,
    written,
)
from tallyboost.tables.readers.evidence import MOST_COMPARED, Evidence
from tallyboost.tables.readers.names import Names, fold
from tallyboost.tables.readers.sources import Options
from tallyboost.tables.readers.threads import in_threads

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
# Among words these may be categories in their own right; among numbers or dates they cannot be.
MISSING_UNLESS_TEXT = ("na", "n.a.", "none", "nat", "-nan", "?", "-", "--", ".", "\u2013", "\u2014")
_MISSING = pa.array(MISSING)
_ANY_MISSING = pa.array(sorted({word.lower() for word in MISSING + MISSING_UNLESS_TEXT}))


def _blank(column: pa.ChunkedArray, where: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(where, None, column) if pc.any(where).as_py() else column


def _cells(raw: pa.ChunkedArray) -> Cells:
    return Cells(_blank(raw, pc.is_in(raw, _MISSING)))


@question
def _bare(cells: Cells) -> Cells | None:
    """The cells without any word for missing, if they have one."""
    floats = cast(written(), pa.float64())(cells)
    if floats is not None and not pc.any(pc.is_nan(floats)).as_py():
        return None
    words = pc.is_in(pc.ascii_lower(cells.text), _ANY_MISSING)
    return None if (text := _blank(cells.text, words)) is cells.text else Cells(text)


@question
def _of_bare(cells: Cells, reader: Question) -> Any:
    return reader(_bare()(cells) or cells)


@question
def _nulls(cells: Cells) -> pa.Array:
    return pa.nulls(len(cells.text), pa.float64())


@question
def _truths(cells: Cells) -> pa.Array:
    return pa.array(fits("true")(cells), pa.bool_())


@question
def _composed(cells: Cells) -> pa.Array:
    """Accents are composed, since macOS and Windows store the same word differently."""
    text = cells.values
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pa.array([unicodedata.normalize("NFC", word) for word in text.to_pylist()])
    return text.cast(pa.string())


def _warn_of_lookalikes(name: str, words: pa.Array) -> None:
    seen = dict[str, str]()
    for word in words.to_pylist() if len(words) <= MOST_COMPARED else ():
        if (first := seen.setdefault(fold(word).removesuffix("."), word)) != word:
            warnings.warn(
                f"Column {name!r} has both {first!r} and {word!r}, which count as different "
                "categories. Spell them alike, or declare the column categorical if they differ.",
                UserWarning,
                stacklevel=2,
            )
            return


class _Column:
    """A column's evidence, with and without the words for missing, and the verdict so far."""

    def __init__(self, name: str, place: Callable[[int], str]) -> None:
        self.name, self.text, self.bare = name, Evidence(name, place), Evidence(name, place)

    def judge(self, cells: Cells, first_row: int, options: Options) -> None:
        """Leaves numbers that wait for the table's decimal mark to `settle`."""
        self.text.show(cells, first_row)
        self.bare.show(_bare()(cells) or cells, first_row)
        self.styles: list[str] = []  # the decimal marks that it could have
        self.reader: Question | None = None
        self.refusal: str | None = None
        self.words: pa.Array | None = None
        try:
            self.reader = self._find_reader(options)
        except XGBoostError as error:
            self.refusal = str(error)

    def _find_reader(self, options: Options) -> Question | None:
        column = self.bare
        as_written, bare = numbers.plain_numbers(self.text), numbers.plain_numbers(column)
        if not column.n_filled():
            return _nulls()
        if (plain := bare if as_written.kind is None else as_written).kind is not None:
            if plain.kind == pa.float64():
                self.styles = ["point", "comma"] if plain.COULD_BE_THOUSANDS in plain else ["point"]
            reader = cast(written(), plain.kind)
            return _of_bare(reader) if as_written.kind is None else reader
        if moments := dates.plain_dates(column):
            return _of_bare(moments)
        if not column.first(opposite(fits("true|false"))):
            return _of_bare(spread(_truths()))
        if moments := dates.read_dates(column, options.dates):
            return _of_bare(moments)
        self.styles = numbers.find_styles(column)
        if self.styles:
            return None
        self.words = self.text.distinct(_composed())
        return spread(_composed())

    def settle(self, style: str | None) -> None:
        try:
            self.reader = _of_bare(numbers.read_numbers(self.bare, self.styles, style))
        except XGBoostError as error:
            self.refusal = str(error)


class Inference:
    """Is shown every batch, in as many passes as `end_pass` asks for, and then converts them."""

    def __init__(
        self,
        names: list[str],
        categorical: Names,
        options: Options,
        has_semicolons: bool,
        place: Callable[[int], str],
    ) -> None:
        self._options, self._has_semicolons = options, has_semicolons
        self._readers = dict.fromkeys(names, spread(_composed()))
        self._columns = [_Column(name, place) for name in names if name not in categorical]
        self._refusals: list[str] = []

    def show(self, table: pa.Table, first_row: int) -> dict[str, Cells]:
        """Returns the cells, which remember what `convert` would work out again."""

        def judge(column: _Column) -> tuple[str, Cells]:
            column.judge(cells := _cells(table[column.name]), first_row, self._options)
            return column.name, cells

        columns = self._columns
        shown = dict(in_threads(judge, columns, len(table)))
        refused = [column for column in columns if column.refusal]
        seen_styles = {column.styles[0] for column in columns if len(column.styles) == 1}
        style: str | None = self._options.decimal
        if style is None and len(seen_styles) == 1:
            [style] = seen_styles
        waiting = [column for column in columns if column.styles and not column.reader]
        if style == "comma" or (style is None and (seen_styles or self._has_semicolons)):
            waiting += [column for column in columns if column.reader and len(column.styles) > 1]
        in_threads(lambda column: column.settle(style), waiting, len(table))
        self._refusals = [column.refusal for column in refused + waiting if column.refusal]
        return shown

    def end_pass(self) -> bool:
        """Whether the types are now known."""
        evidence = [part for column in self._columns for part in (column.text, column.bare)]
        for part in evidence:
            part.end_pass()
        if not all(part.is_sure for part in evidence):
            return False
        if self._refusals:
            raise XGBoostError(self._refusals[0])
        for column in self._columns:
            assert column.reader
            self._readers[column.name] = column.reader
            if column.words is not None:
                _warn_of_lookalikes(column.name, column.words)
        self._columns = []
        return True

    def convert(self, table: pa.Table, shown: dict[str, Cells]) -> pa.Table:
        def typed(name: str) -> Any:
            if name not in self._readers:
                return table[name]
            return self._readers[name](shown.pop(name) if name in shown else _cells(table[name]))

        names = table.column_names
        return pa.table(in_threads(typed, names, len(table)), names) if self._readers else table
