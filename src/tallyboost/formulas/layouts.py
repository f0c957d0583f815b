"""Copying codes: between a page's two layouts, and from some rows of a page into another.

`words` are a page's planes seen as uint64, and only planes of four words repeat.
"""

from tallyboost.formulas.binning import WORD
from tallyboost.formulas.bundles import Page
from tallyboost.formulas.primitives import Array, Int, at, compiled, u64


@compiled
def to_planes(group: Int, row: Int, columns: Array, words: Array) -> None:
    word = u64(0)
    for byte in range(WORD):
        place, code = group * WORD + byte, row & 255  # padding varies, so no one cell runs hot
        if place < columns.shape[0]:
            code = columns[at(place), at(row)] & 255
        word |= u64(code) << u64(8 * byte)
    words[at(group >> 2), at(row), at(group & 3)] = word


@compiled
def to_columns(group: Int, row: Int, words: Array, columns: Array) -> None:
    word = words[at(group >> 2), at(row), at(group & 3)]
    for byte in range(min(WORD, columns.shape[0] - group * WORD)):
        columns[at(group * WORD + byte), at(row)] = (word >> u64(8 * byte)) & u64(255)


@compiled
def take_words(
    plane: Int, index: Int, rows: Array, first: Int, places: Array, source: Array, words: Array
) -> None:
    """Row `rows[index]` goes to `places[index]`, or without places to `first + index`."""
    old, new = at(rows[at(index)]), at(places[at(index)] if len(places) > 0 else first + index)
    for slot in range(words.shape[2]):
        words[at(plane), new, at(slot)] = source[at(plane), old, at(slot)]


@compiled
def take_rest(
    _: Int, index: Int, rows: Array, first: Int, places: Array, source: Page, page: Page
) -> None:
    """As `take_words`, for the wide and sparse features."""
    old, new = rows[at(index)], places[at(index)] if len(places) > 0 else first + index
    for wide in range(page.wide.shape[1]):
        page.wide[at(new), at(wide)] = source.wide[at(old), at(wide)]
    if len(page.starts) > 0:
        start, old_start = page.starts[at(new)], source.starts[at(old)]
        for entry in range(page.starts[at(new + 1)] - start):
            page.cells[at(start + entry)] = source.cells[at(old_start + entry)]


@compiled
def take_pair(
    target: Int, index: Int, rows: Array, first: Int, source: Array, pairs: Array
) -> None:
    for part in range(2):
        pairs[at(target), at(2 * (first + index) + part)] = source[
            at(target), at(2 * rows[at(index)] + part)
        ]
