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

from tallyboost.tables.readers import dates, numbers
from tallyboost.tables.readers.cells import Cells, matches
from tallyboost.tables.readers.names import Names, fold
from tallyboost.tables.readers.sources import Options

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
# Among words these may be categories in their own right; among numbers or dates they cannot be.
MISSING_UNLESS_TEXT = ("na", "n.a.", "none", "nat", "-nan", "?", "-", "--", ".", "\u2013", "\u2014")
_ANY_MISSING = sorted({word.lower() for word in MISSING + MISSING_UNLESS_TEXT})
MOST_COMPARED = 10_000  # distinct values; a column with more is names or prose, not keywords


def _blank(column: pa.ChunkedArray, where: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(where, None, column) if pc.any(where).as_py() else column


def _read_text(cells: Cells) -> pa.Array:
    """Accents are composed, since macOS and Windows store the same word differently."""
    text = cells.values
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pa.array([unicodedata.normalize("NFC", word) for word in text.to_pylist()])
    return cells.spread(text.cast(pa.string()))


def _warn_of_lookalikes(name: str, column: pa.Array) -> None:
    words, seen = column.unique().drop_null(), dict[str, str]()
    for word in words.to_pylist() if len(words) <= MOST_COMPARED else ():
        if (first := seen.setdefault(fold(word).removesuffix("."), word)) != word:
            warnings.warn(
                f"Column {name!r} has both {first!r} and {word!r}, which count as different "
                "categories. Spell them alike, or declare the column categorical if they differ.",
                UserWarning,
                stacklevel=2,
            )
            return


def infer_types(
    table: pa.Table, categorical: Names, options: Options, place: Callable[[int], str]
) -> dict[str, Any]:
    """Each column with its type. `place` says where a row came from."""
    typed: dict[str, Any] = {}
    spelled: dict[str, tuple[Cells, list[str]]] = {}  # numbers that wait for the decimal mark
    undecided: dict[str, pa.ChunkedArray] = {}  # plain numbers such as 1.234
    seen_styles = set()
    for name, raw in zip(table.column_names, table.columns, strict=True):
        text = _blank(raw, pc.is_in(raw, pa.array(MISSING)))
        if name in categorical:
            typed[name] = _read_text(Cells(name, text, place))
            continue
        column, plain = text, numbers.plain_numbers(text)
        if plain is None:
            column = _blank(text, pc.is_in(pc.ascii_lower(text), pa.array(_ANY_MISSING)))
            plain = numbers.plain_numbers(column)
        if column.null_count == len(column):
            typed[name] = pa.nulls(len(text), pa.float64())
        elif plain is not None:
            typed[name] = plain
            if plain.type == pa.float64() and numbers.could_be_thousands(column):
                undecided[name] = column
            elif plain.type == pa.float64():
                seen_styles.add("point")
        elif (moments := dates.plain_dates(column)) is not None:
            typed[name] = moments
        elif matches((cells := Cells(name, column, place)).values, "true|false").all():
            typed[name] = cells.spread(pa.array(matches(cells.values, "true")))
        elif (moments := dates.read_dates(cells, options.dates)) is not None:
            typed[name] = moments
        elif styles := numbers.find_styles(cells):
            spelled[name] = cells, styles
            seen_styles.update(styles if len(styles) == 1 else ())
        else:
            typed[name] = _read_text(cells if column is text else Cells(name, text, place))
            _warn_of_lookalikes(name, typed[name])

    style: str | None = options.decimal
    if style is None and len(seen_styles) == 1:
        [style] = seen_styles
    semicolons = (table.schema.metadata or {}).get(b"delimiter") == b";"  # go with decimal commas
    if style == "comma" or (style is None and (seen_styles or semicolons)):
        for name, column in undecided.items():
            spelled[name] = Cells(name, column, place), ["point", "comma"]
    for name, (cells, styles) in spelled.items():
        typed[name] = numbers.read_numbers(cells, styles, style)
    return typed
