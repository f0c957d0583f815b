"""A CSV or TSV file as tables of text cells, without what surrounds the data."""

import contextlib
import io
import itertools
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tallyboost.errors import XGBoostError
from tallyboost.tables.readers.dialect import find_layout
from tallyboost.tables.readers.records import read_records
from tallyboost.tables.readers.sources import Options
from tallyboost.tables.readers.threads import in_threads

SAMPLE_LINES = 200
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|sum|summe|gesamt):?")


def _first_lines(file: Path, encoding: str) -> str:
    with io.TextIOWrapper(pa.input_stream(str(file)), encoding) as lines:
        return "".join(itertools.islice(lines, SAMPLE_LINES)).removeprefix("\ufeff")


def _trim(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Removes outer spaces, and the quotes that a space before them hid from the parser."""
    trimmed = pc.utf8_trim(column, " \t\r\n\0\u00a0\u3000")
    hidden = pc.starts_with(column, ' "')
    if not pc.any(hidden).as_py():
        return trimmed
    bare = pc.replace_substring(pc.replace_substring_regex(trimmed, '^"(.*)"$', r"\1"), '""', '"')
    return pc.if_else(hidden, bare, trimmed)


def _without_empty_rows(table: pa.Table) -> pa.Table:
    """A row of nothing but dashes, which people put under a header, is empty too."""
    filled = pa.scalar(False)
    for column in table.columns:
        filled = pc.or_(filled, pc.not_equal(pc.ascii_trim(column, "-"), ""))
        if pc.all(filled).as_py():
            return table
    return table.filter(filled)


def _refuse_unnamed(filled: set[int], file: Path) -> None:
    for index in sorted(filled):
        if index > 0:
            raise XGBoostError(
                f"Column {index + 1} of {file} has values but no name. Name it in a single header "
                "row; a cell that holds the separator, as a decimal comma may, needs quotes."
            )
        message = f"The first column of {file} has no name, so it is left out as a row index."
        warnings.warn(message, UserWarning, stacklevel=2)


def _refuse_missing_header(table: pa.Table, file: Path) -> None:
    """Numbers above every column of numbers are data, unless they count up as years do."""
    above = [
        name
        for name, column in zip(table.column_names, table.columns, strict=True)
        if _NUMBER.fullmatch(name) or _NUMBER.fullmatch(column[0].as_py())
    ]
    if not above or not all(map(_NUMBER.fullmatch, above)):
        return
    counted = [int(name) for name in above if name.isdecimal()]
    if len(counted) < 3 or any(b != a + 1 for a, b in itertools.pairwise(counted)):
        raise XGBoostError(
            f"{file} has no header: its first row holds numbers, such as {above[0]}. Add a row of "
            "column names, or add ?format=csv to the path, with &label_column=0 for a label."
        )


class CsvFile:
    """What can be wrong with the file as a whole is refused at the end of its first reading."""

    def __init__(self, path: Path, options: Options) -> None:
        self._path, self._options, self._is_checked = path, options, False
        with self._decoding():
            start = _first_lines(path, options.encoding)
        self.layout = layout = find_layout(start, path, options)
        self._names = [unicodedata.normalize("NFC", name) for name in layout.names]
        self._is_empty = len(start.rstrip().split("\n")) == layout.skipped_lines < SAMPLE_LINES // 2
        self.schema = pa.schema([(name, pa.string()) for name in self._names if name])

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise XGBoostError(
                f"{self._path} is not {self._options.encoding} text. Save it as UTF-8, or add its "
                "encoding to the path, such as ?encoding=cp1252 or ?encoding=utf-16."
            ) from None

    def _tables(self, n_bytes: int) -> Iterator[pa.Table]:
        if self._is_empty:
            return
        with self._decoding():
            for table in read_records(self._path, self.layout, self._options.encoding, n_bytes):
                table = pa.table(in_threads(_trim, table.columns, len(table)), self._names)
                if len(table := _without_empty_rows(table)):
                    yield table

    def _refuse_totals(self, last: pa.Table, n_rows: int, n_bytes: int) -> None:
        """A "Total" that other rows have too is a value like any other."""
        for index, column in enumerate(last.columns):
            if not self._names[index] or not (cell := column[-1].as_py()):
                continue
            if _TOTAL.fullmatch(cell) and n_rows > 1:
                tables = [last] if len(last) == n_rows else self._tables(n_bytes)
                if sum(pc.sum(pc.equal(table[index], cell)).as_py() for table in tables) == 1:
                    raise XGBoostError(
                        f"The last row of {self._path} is a {cell!r} row; remove it."
                    )
            return

    def parts(self, n_bytes: int, names: Collection[str]) -> Iterator[pa.Table]:
        named = [index for index, name in enumerate(self._names) if name]
        kept = [index for index in named if self._names[index] in names]
        unnamed, filled = set(range(len(self._names))).difference(named), set[int]()
        top, n_rows = None, 0
        for table in self._tables(n_bytes):
            filled.update(i for i in unnamed if pc.any(pc.not_equal(table[i], "")).as_py())
            if top is None and not self._is_checked:
                top = table.select(named).slice(0, 1).take([0])
            n_rows += len(table)
            yield table.select(kept)
        if top is not None:
            _refuse_unnamed(filled, self._path)
            if self._options.header:
                _refuse_missing_header(top, self._path)
                self._refuse_totals(table, n_rows, n_bytes)
        self._is_checked = True
