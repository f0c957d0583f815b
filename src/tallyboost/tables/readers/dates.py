"""Dates and times as people spell them, respelled as ISO 8601 for Arrow to check and read."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyboost.tables.readers.cells import (
    Cells,
    Mask,
    Question,
    cast,
    first_uncastable,
    fits,
    matches,
    opposite,
    question,
    spread,
    written,
)
from tallyboost.tables.readers.evidence import OR_TEXT, Evidence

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


def plain_dates(column: Evidence) -> Question | None:
    """The fast way, for ISO 8601. Times with a zone become UTC."""
    kind = column.kind_of(written(), *_KINDS)
    return None if kind is None else cast(written(), kind)


def _replace(text: pa.Array, pattern: str, replacement: str) -> pa.Array:
    return pc.replace_substring_regex(text, pattern, replacement)


@question
def _unordered_and(cells: Cells, pattern: str) -> Mask:
    return np.logical_and(fits(_UNORDERED + _TIME)(cells), fits(pattern)(cells))


def _find_order(column: Evidence) -> str:
    unordered = column.first(fits(_UNORDERED + _TIME))
    if not unordered or column.first(_unordered_and(r"(1[3-9]|[23]\d)\D.*")):
        return "dmy"
    if not column.first(_unordered_and(r"\d+\D(1[3-9]|[23]\d)\D.*")):
        column.refuse(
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


@question
def _iso(cells: Cells, order: str | None) -> pa.Array:
    """Without an `order`, the values are times of day."""
    text = pc.utf8_lower(cells.values)
    dated = _iso_date(text, order) if order else _replace(text, r"^(\d)", r"1970-01-01T\1")
    return _iso_clock(dated)


@question
def _zoned(cells: Cells, text: Question) -> Mask:
    return matches(text(cells), r".*T.*[-+Z].*")


@question
def _first_impossible(cells: Cells, text: Question, kind: pa.DataType) -> Mask:
    chosen = np.zeros(len(cells.values), bool)
    if cast(text, kind)(cells) is None:
        chosen[first_uncastable(text(cells), kind)] = True
    return chosen


def read_dates(column: Evidence, order: str | None) -> Question | None:
    """A column of dates, timestamps or times of day; None if it is mostly something else."""
    is_clock = not column.first(opposite(fits(_CLOCK)))
    if not is_clock:
        if not column.mostly(fits(_ANY_DATE)):
            return None
        if stray := column.first(opposite(fits(_ANY_DATE))):
            column.refuse(stray, f"but is mostly dates. Correct it, leave it empty, {OR_TEXT}")
        if short := column.first(fits(_SHORT_YEAR + _TIME)):
            column.refuse(short, f"a date without its century. Write the year in full, {OR_TEXT}")
    text = _iso(None if is_clock else order or _find_order(column))
    if (kind := column.kind_of(text, *_KINDS)) is not None:
        return spread(cast(text, kind))
    zoned, local = column.first(_zoned(text)), column.first(opposite(_zoned(text)))
    if zoned and local:
        column.refuse(max(zoned, local), "but only some of its times have a zone")
    column.refuse(
        column.first(_first_impossible(text, pa.timestamp("us", "UTC" if zoned else None))),
        f"which is no {'time of day' if is_clock else 'date'} when read as the others are. "
        f"Correct it, {OR_TEXT}",
    )
