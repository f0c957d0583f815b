"""Numbers with a decimal point or comma, and with or without marks between the thousands."""

import enum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyboost.tables.readers.cells import (
    Cells,
    Mask,
    Question,
    cast,
    fits,
    matches,
    opposite,
    question,
    spread,
    written,
)
from tallyboost.tables.readers.evidence import OR_TEXT, Evidence, chosen_values

EXACT = 2**53  # float64 holds every whole number below this
_SPACES = " '\u2019\u00a0\u2009\u202f"
_MARKS = {"point": (".", ","), "comma": (",", ".")}  # before the decimals, between the thousands
_SPELLINGS = {
    style: rf"[-+\x{{2212}}]?(((\d+|[1-9]\d{{0,2}}([{thousands}{_SPACES}]\d{{3}})+)([{mark}]\d*)?"
    rf"|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)"
    for style, (mark, thousands) in _MARKS.items()
}
# Also what people mean as a number but no program should guess at: (12), 12-, $12, 12 %.
_SIGNS = rf"[-+\x{{2212}}\x{{2013}}()%\p{{Sc}}{_SPACES}]*"
_DIGITS = rf"[.,]?\p{{Nd}}+([.,{_SPACES}]\p{{Nd}}{{2,3}})*([.,]\p{{Nd}}*)?"
_NUMBER_LIKE = rf"{_SIGNS}{_DIGITS}{_SIGNS}"
_NOT_AMOUNTS = r"\d{1,3}(\.\d{1,3}){3}|\d{1,4}\.\d{1,3}\.(\d{1,2}|\d{4})"  # addresses, versions


class Plain(enum.Flag):
    """What holds for numbers that Arrow reads as they stand, which is the fast way."""

    WHOLE = enum.auto()
    SMALL = enum.auto()  # so float64 loses no digit of a whole number
    COULD_BE_THOUSANDS = enum.auto()  # points are only where a thousands mark could be

    @property
    def kind(self) -> pa.DataType | None:
        return pa.int64() if Plain.WHOLE in self else pa.float64() if Plain.SMALL in self else None


@question
def _traits(cells: Cells) -> Plain:
    traits = Plain(0)
    numbers = cast(written(), pa.float64())(cells)  # first, as Arrow's integers may be hexadecimal
    if numbers is None:
        return traits
    if not (pc.max(pc.abs(numbers)).as_py() or 0) >= EXACT:  # it may be NaN
        traits |= Plain.SMALL
    if cast(written(), pa.int64())(cells) is not None:
        return traits | Plain.WHOLE | Plain.COULD_BE_THOUSANDS
    for part in (cells.text[:64], cells.text):
        found = pc.match_substring_regex(part, r"^[-+]?(\d+|[1-9]\d{0,2}\.\d{3})$")
        if not pc.all(found, min_count=0).as_py():
            return traits
    return traits | Plain.COULD_BE_THOUSANDS


def plain_numbers(column: Evidence) -> Plain:
    return Plain(column.common(_traits(), ~Plain(0)))


@question
def _valid(cells: Cells) -> Mask:
    return np.logical_or(*(fits(pattern)(cells) for pattern in _SPELLINGS.values()))


@question
def _meant_as_number(cells: Cells) -> Mask:
    alike = matches(cells.values, _NUMBER_LIKE) & ~matches(cells.values, _NOT_AMOUNTS)
    return np.logical_or(_valid()(cells), alike)


def find_styles(column: Evidence) -> list[str]:
    """The decimal marks under which every value is a number; none if the column is not numbers."""
    misfits = {style: opposite(fits(pattern)) for style, pattern in _SPELLINGS.items()}
    first = {style: column.first(misfit) for style, misfit in misfits.items()}
    if styles := [style for style in first if not first[style]]:
        return styles
    if not column.mostly(_meant_as_number()):
        return []
    if stray := column.first(opposite(_valid())):
        why = f"but is mostly numbers. Write a plain number there, leave the cell empty, {OR_TEXT}"
        column.refuse(stray, why)
    usual = min(misfits, key=lambda style: len(column.distinct(chosen_values(misfits[style]))))
    column.refuse(first[usual], f"but elsewhere a decimal {usual}. Use one decimal mark")


@question
def _respelled(cells: Cells, style: str) -> pa.Array:
    mark, thousands = _MARKS[style]
    text = pc.replace_substring_regex(cells.values, rf"^\+|[{thousands}{_SPACES}]", "")
    return pc.replace_substring(pc.replace_substring(text, mark, "."), "\u2212", "-")


@question
def _digits(cells: Cells, text: Question) -> pa.Array:
    return pc.replace_substring_regex(text(cells), r"\.0*$", "")


@question
def _large(cells: Cells, text: Question) -> Mask:
    if (numbers := cast(text, pa.float64())(cells)) is None:
        return np.zeros(len(cells.values), bool)
    large: Mask = np.abs(numbers.to_numpy()) >= EXACT
    return large & matches(text(cells), r"-?\d+(\.0*)?") if large.any() else large


@question
def _inexact(cells: Cells, text: Question) -> Mask:
    chosen: Mask = _large(text)(cells).copy()
    digits = _digits(text)(cells).filter(chosen).to_pylist()
    chosen[np.flatnonzero(chosen)] = [int(number) != float(number) for number in digits]
    return chosen


def read_numbers(column: Evidence, styles: list[str], file_style: str | None) -> Question:
    """`file_style` settles values such as 1,234, which fit both `styles`."""
    if len(styles) > 1 and file_style is None and (marked := column.first(fits(r".*[.,].*"))):
        column.refuse(
            marked,
            "where the mark could be before decimals or between thousands. Add "
            "?decimal=point or ?decimal=comma to the path",
        )
    text = _respelled(file_style if file_style in styles else styles[0])
    if (whole := column.kind_of(text, pa.int64(), pa.uint64())) is not None:
        return spread(cast(text, whole))
    if column.first(_large(text)):
        if (whole := column.kind_of(_digits(text), pa.int64(), pa.uint64())) is not None:
            return spread(cast(_digits(text), whole))
        if long := column.first(_inexact(text)):
            column.refuse(long, f"which has too many digits to keep exactly. Round it, {OR_TEXT}")
    return spread(cast(text, pa.float64()))
