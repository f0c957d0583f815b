"""Dates and times as people spell them, respelled as ISO 8601 for Arrow to check and read."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyboost.tables.readers.cells import (
    OR_TEXT,
    Cells,
    cast_or_none,
    first_uncastable,
    matches,
)

_MONTHS = (
    *("jan(?:uary)?", "feb(?:ruary)?", "mar(?:ch)?", "apr(?:il)?", "may", "june?", "july?"),
    *("aug(?:ust)?", "sep(?:t|tember)?", "oct(?:ober)?", "nov(?:ember)?", "dec(?:ember)?"),
)
_MONTH = rf"({'|'.join(_MONTHS)})\.?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_TIME = rf"((?:t|,? +){_CLOCK}(?: ?(?:z|utc|[-+]\d\d(?::?\d\d)?))?)?"
_UNORDERED = r"(\d\d?)[-/](\d\d?)[-/](\d{4})"
_SHORT_YEAR = rf"(\d\d?/\d\d?/|\d\d-\d\d-|\d\d\.\d\d\.|\d\d?[- ]{_MONTH}[- ])\d\d"
_REWRITES = {
    r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)": r"\1-\2-\3",
    r"(\d\d?)\.(\d\d?)\.(\d{4})": r"\3-\2-\1",  # nobody puts the month first with points
    rf"(\d\d?)\.?[- /]{_MONTH}[- /](\d{{4}})": r"\3-\2-\1",
    rf"{_MONTH} (\d\d?),? (\d{{4}})": r"\3-\1-\2",
}
_ORDERS = {"dmy": r"\3-\2-\1", "mdy": r"\3-\1-\2"}
_ANY_DATE = f"({'|'.join([*_REWRITES, _UNORDERED, _SHORT_YEAR])}){_TIME}"
_KINDS = [pa.date32(), *(pa.timestamp(unit, tz) for unit in ("us", "ns") for tz in (None, "UTC"))]


def plain_dates(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The fast way, for ISO 8601. Times with a zone become UTC."""
    return cast_or_none(column, *_KINDS)


def _replace(text: pa.Array, pattern: str, replacement: str) -> pa.Array:
    return pc.replace_substring_regex(text, pattern, replacement)


def _find_order(cells: Cells) -> str:
    unordered = matches(cells.values, _UNORDERED + _TIME)
    if (unordered & matches(cells.values, r"(1[3-9]|[23]\d)\D.*")).any() or not unordered.any():
        return "dmy"
    if not (unordered & matches(cells.values, r"\d+\D(1[3-9]|[23]\d)\D.*")).any():
        cells.refuse(
            unordered,
            "where the day or the month could be first. Add ?dates=dmy or ?dates=mdy to the path",
        )
    return "mdy"


def _iso_clock(text: pa.Array) -> pa.Array:
    """Respells the time that follows each `T`."""
    text = _replace(text, r"T(\d):", r"T0\1:")
    if matches(text, r".*[ap]m.*").any():
        text = _replace(text, r"T12(:[\d:.]+ ?[ap]m)", r"T00\1")
        for hour in range(12):
            text = _replace(text, rf"T{hour:02}(:[\d:.]+) ?pm", rf"T{hour + 12}\1")
        text = _replace(text, r" ?[ap]m", "")
    return pc.replace_substring(_replace(text, r"(z|utc)$", "Z"), " ", "")


def _iso_date(text: pa.Array, order: str) -> pa.Array:
    for pattern, replacement in (_REWRITES | {_UNORDERED: _ORDERS[order]}).items():
        text = _replace(text, f"^{pattern}", replacement)
    if matches(text, r"\d+-[a-z].*").any():
        for number, month in enumerate(_MONTHS, 1):
            text = _replace(text, f"-{month}-", f"-{number}-")
    text = _replace(text, r"^(\d+)-(\d)-", r"\1-0\2-")
    text = _replace(text, r"^(\d+-\d\d)-(\d)($|\D)", r"\1-0\2\3")
    return _replace(text, r"^([\d-]{10})(t|,? +)", r"\1T")


def read_dates(cells: Cells, order: str | None) -> pa.Array | None:
    """A column of dates, timestamps or times of day; None if it is mostly something else."""
    text = pc.utf8_lower(cells.values)
    is_clock = bool(matches(text, _CLOCK).all())
    if is_clock:
        text = _replace(text, r"^(\d)", r"1970-01-01T\1")
    else:
        dated = matches(text, _ANY_DATE)
        if not cells.mostly(dated):
            return None
        if not dated.all():
            cells.refuse(~dated, f"but is mostly dates. Correct it, leave it empty, {OR_TEXT}")
        if (short := matches(text, _SHORT_YEAR + _TIME)).any():
            cells.refuse(short, f"a date without its century. Write the year in full, {OR_TEXT}")
        text = _iso_date(text, order or _find_order(cells))
    text = _iso_clock(text)
    if (moments := plain_dates(text)) is not None:
        return cells.spread(moments)
    zoned = matches(text, r".*T.*[-+Z].*")
    if zoned.any() and not zoned.all():
        cells.refuse(np.not_equal(zoned, zoned[0]), "but only some of its times have a zone")
    cells.refuse(
        first_uncastable(text, pa.timestamp("us", "UTC" if zoned[0] else None)),
        f"which is no {'time of day' if is_clock else 'date'} when read as the others are. "
        f"Correct it, {OR_TEXT}",
    )
