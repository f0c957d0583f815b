"""Where a CSV file's table starts and how its cells are separated, from its first lines."""

import collections
import csv
import io
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import duckdb

from tallyboost.errors import XGBoostError
from tallyboost.tables.readers.sources import Options

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_SNIFF = """
    SELECT Delimiter, len(Columns)
    FROM sniff_csv(?, header = false, all_varchar = true, quote = '', null_padding = ?)
"""
_QUOTED = re.compile(r'(?<![^,;|\t\n ])"[^"]*(?:""[^"]*)*"')


class Layout(NamedTuple):
    delimiter: str
    skipped_lines: int  # above the first data row
    names: list[str]  # one for each cell of a data row; empty where the header has none


def _sniff(text: str, *, ragged: bool) -> str | None:
    """DuckDB sees only a scratch copy, as it would take a user's path for a glob or a URL."""
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={**_OFFLINE}) as database:
        sample = Path(folder, "sample.csv")
        sample.write_bytes(text.encode())
        try:
            [(delimiter, width)] = database.execute(_SNIFF, [str(sample), ragged]).fetchall()
        except duckdb.InvalidInputException:
            return None
    return delimiter if width > 1 else None


def _find_delimiter(text: str) -> str:
    """Quoted cells and commas between digits are hidden, lest they outvote the true separator."""
    if declared := re.match(r'"?sep=(.)"?\n', text):
        return declared[1]
    text = re.sub(r"(?m)^\s*\n", "", _QUOTED.sub("x", text))
    if not re.search(r"[;|\t]", text):
        return ","
    found = _sniff(text, ragged=False)
    if found in (None, ","):
        masked = re.sub(r"(?<=\d),(?=\d)", ".", text)
        other = _sniff(masked, ragged=False) or _sniff(masked, ragged=True)
        top = text.partition("\n")[0]
        if other and (found is None or other in top or "," not in top):
            return other
    return found or ","


def _header_row(rows: list[list[str]], width: int) -> int:
    """Skips titles and export details: rows that are mostly empty, or partly and set apart."""
    used = sum(any(column) for column in zip(*(r for r in rows if len(r) == width), strict=True))
    for index, row in enumerate(rows[:-1]):
        filled = sum(map(bool, row))
        if not filled or (row[0].startswith(("#", "sep=")) and filled != used):
            continue
        is_indexed = len(row) == width and not row[0] and filled == used - 1 > 0
        set_apart = not all(map(any, rows[index + 1 : index + 4]))
        if filled >= used or is_indexed or (2 * filled > used and not set_apart):
            is_data = all(map(str.isdecimal, row)) and index > 0 and any(rows[index - 1])
            return index - 1 if is_data else index  # a short header, which is no title
    return next(index for index, row in enumerate(rows) if any(row))


def find_layout(text: str, file: Path, options: Options) -> Layout:
    """`text` is the start of the file in whole lines, each ending in a line feed."""
    delimiter = options.delimiter or _find_delimiter(text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows, last_lines = [], []
    try:
        for row in reader:
            rows.append([cell.strip() for cell in row])
            last_lines.append(reader.line_num)
    except csv.Error as error:
        if len(rows) < 2:  # else it is a long cell, which the rows so far can do without
            raise XGBoostError(f"Line {reader.line_num} of {file} is not CSV: {error}.") from None
    widths = collections.Counter(len(row) for row in reversed(rows) if any(row))
    if not widths:
        raise XGBoostError(f"{file} is empty.")
    width = widths.most_common(1)[0][0]
    if not options.header:
        return Layout(delimiter, 0, [f"column {index}" for index in range(width)])
    header = _header_row(rows, width)
    names = rows[header]
    while len(names) > width and not names[-1]:
        names.pop()
    return Layout(delimiter, last_lines[header], names + [""] * (width - len(names)))
