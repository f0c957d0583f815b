"""A CSV or TSV file as a table of text cells, without what surrounds the data."""

import io
import itertools
import re
import unicodedata
import warnings
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tallyboost.errors import XGBoostError
from tallyboost.tables.readers.dialect import Layout, find_layout
from tallyboost.tables.readers.sources import Options

SAMPLE_LINES = 200
BLOCK_BYTES = 1 << 24  # no row can be longer
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|sum|summe|gesamt):?")


def _first_lines(file: Path, encoding: str) -> str:
    with io.TextIOWrapper(pa.input_stream(str(file)), encoding) as lines:
        return "".join(itertools.islice(lines, SAMPLE_LINES)).removeprefix("\ufeff")


def _parse(file: Path, layout: Layout, encoding: str) -> list[pa.ChunkedArray]:
    ragged = []

    def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.replace(layout.delimiter, "").strip():
            return "skip"
        ragged.append(row)
        return "error"

    keys = [str(index) for index in range(len(layout.names))]
    try:
        return pyarrow.csv.read_csv(
            pa.input_stream(str(file)),
            pyarrow.csv.ReadOptions(
                use_threads=False,  # so that a ragged row knows its number
                block_size=BLOCK_BYTES,
                skip_rows=layout.skipped_lines,
                column_names=keys,
                encoding=encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                invalid_row_handler=on_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        ).columns
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise UnicodeError from error
        if not ragged:
            raise
    row = ragged[0]
    raise XGBoostError(
        f"Data row {row.number - layout.skipped_lines} of {file} has {row.actual_columns} cells "
        f"instead of {row.expected_columns}: {row.text[:80]!r}. Complete or remove it; a cell "
        f"that holds {layout.delimiter!r} needs quotes, with no space before them."
    )


def _refuse_open_quote(last_column: pa.ChunkedArray, file: Path, delimiter: str) -> None:
    """Arrow takes the rest of the file for the cell. Anywhere but last, that makes a ragged row."""
    cell = last_column[-1].as_py()
    if cell.endswith(("\n", "\r")) or delimiter in cell.partition("\n")[2]:
        with pa.input_stream(str(file)) as stream:
            if not stream.read().rstrip(b"\0\r\n ").endswith(b'"'):
                raise XGBoostError(
                    f"Data row {len(last_column)} of {file} opens a quote that is never closed."
                )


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


def _without_unnamed_columns(table: pa.Table, file: Path) -> pa.Table:
    for index, name in enumerate(table.column_names):
        if name or not pc.any(pc.not_equal(table[index], "")).as_py():
            continue
        if index > 0:
            raise XGBoostError(
                f"Column {index + 1} of {file} has values but no name. Name it in a single header "
                "row; a cell that holds the separator, as a decimal comma may, needs quotes."
            )
        message = f"The first column of {file} has no name, so it is left out as a row index."
        warnings.warn(message, UserWarning, stacklevel=2)
    return table.select([index for index, name in enumerate(table.column_names) if name])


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


def _refuse_totals(table: pa.Table, file: Path) -> None:
    for column in table.columns:
        if cell := column[-1].as_py():
            if _TOTAL.fullmatch(cell) and pc.index(column, cell).as_py() == len(table) - 1 > 0:
                raise XGBoostError(f"The last row of {file} is a {cell!r} row; remove it.")
            return


def read_cells(file: Path, options: Options) -> pa.Table:
    """The table's metadata has the file's `delimiter`."""
    try:
        start = _first_lines(file, options.encoding)
        layout = find_layout(start, file, options)
        names = [unicodedata.normalize("NFC", name) for name in layout.names]
        if len(start.rstrip().split("\n")) == layout.skipped_lines < SAMPLE_LINES // 2:
            return pa.table({name: pa.array([], pa.string()) for name in names if name})
        columns = _parse(file, layout, options.encoding)
    except UnicodeError:
        raise XGBoostError(
            f"{file} is not {options.encoding} text. Save it as UTF-8, or add its encoding to the "
            "path, such as ?encoding=cp1252 or ?encoding=utf-16."
        ) from None
    if len(columns[-1]):
        _refuse_open_quote(columns[-1], file, layout.delimiter)
    table = _without_empty_rows(pa.table(list(map(_trim, columns)), names=names))
    table = _without_unnamed_columns(table, file)
    if options.header and len(table):
        _refuse_missing_header(table, file)
        _refuse_totals(table, file)
    return table.replace_schema_metadata({"delimiter": layout.delimiter})
