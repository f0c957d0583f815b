"""Numbers with a decimal point or comma, and with or without marks between the thousands."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyboost.tables.readers.cells import OR_TEXT, Cells, cast_or_none, matches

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


def plain_numbers(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The fast way, for a column that Arrow reads as it stands and without loss."""
    numbers = cast_or_none(column, pa.float64())  # first, as Arrow's integers may be hexadecimal
    if numbers is None:
        return None
    if (whole := cast_or_none(column, pa.int64())) is not None:
        return whole
    return numbers if (pc.max(pc.abs(numbers)).as_py() or 0) < EXACT else None


def could_be_thousands(column: pa.ChunkedArray) -> bool:
    """Whether a column of plain numbers has points only where a thousands mark could be."""
    pattern = r"^[-+]?(\d+|[1-9]\d{0,2}\.\d{3})$"
    parts = (column[:64], column)
    return all(pc.all(pc.match_substring_regex(part, pattern)).as_py() for part in parts)


def find_styles(cells: Cells) -> list[str]:
    """The decimal marks under which every value is a number; none if the column is not numbers."""
    fits = {style: matches(cells.values, pattern) for style, pattern in _SPELLINGS.items()}
    if styles := [style for style, fit in fits.items() if fit.all()]:
        return styles
    valid = fits["point"] | fits["comma"]
    alike = matches(cells.values, _NUMBER_LIKE) & ~matches(cells.values, _NOT_AMOUNTS)
    if not cells.mostly(valid | alike):
        return []
    if valid.all():
        usual = max(fits, key=lambda style: fits[style].sum())
        cells.refuse(~fits[usual], f"but elsewhere a decimal {usual}. Use one decimal mark")
    cells.refuse(
        ~valid,
        f"but is mostly numbers. Write a plain number there, leave the cell empty, {OR_TEXT}",
    )


def read_numbers(cells: Cells, styles: list[str], file_style: str | None) -> pa.Array:
    """`file_style` settles values such as 1,234, which fit both `styles`."""
    style = file_style if file_style in styles else styles[0]
    if len(styles) > 1 and file_style is None:
        marked = matches(cells.values, r".*[.,].*")
        if marked.any():
            cells.refuse(
                marked,
                "where the mark could be before decimals or between thousands. Add "
                "?decimal=point or ?decimal=comma to the path",
            )
    mark, thousands = _MARKS[style]
    text = pc.replace_substring_regex(cells.values, rf"^\+|[{thousands}{_SPACES}]", "")
    text = pc.replace_substring(pc.replace_substring(text, mark, "."), "\u2212", "-")
    if (whole := cast_or_none(text, pa.int64(), pa.uint64())) is not None:
        return cells.spread(whole)
    numbers = text.cast(pa.float64())
    large = (np.abs(numbers.to_numpy()) >= EXACT) & matches(text, r"-?\d+(\.0*)?")
    if not large.any():
        return cells.spread(numbers)
    digits = pc.replace_substring_regex(text, r"\.0*$", "")
    if (whole := cast_or_none(digits, pa.int64(), pa.uint64())) is not None:
        return cells.spread(whole)
    for index in np.flatnonzero(large).tolist():
        if int(written := digits[index].as_py()) != float(written):
            cells.refuse(index, f"which has too many digits to keep exactly. Round it, {OR_TEXT}")
    return cells.spread(numbers)
