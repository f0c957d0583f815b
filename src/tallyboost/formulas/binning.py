"""From raw values to codes and back."""

import numpy as np

from tallyboost.formulas.bundles import Batch, Bins, Coded, Page
from tallyboost.formulas.primitives import (
    FLOAT_MAX,
    Array,
    Int,
    Real,
    at,
    atomic_add,
    compiled,
    either,
    f32,
    float_bits,
    i64,
    u64,
)

HIGHEST = np.nextafter(FLOAT_MAX, f32(0))
NAN = f32(np.nan)
ZERO, MISSING, TOO_WIDE = 1, 2, 3
MAX_CODE = 1 << 24  # of a category; float32 holds every whole number below it
WORD = 8  # codes in the uint64 that `encode` writes


@compiled
def cleaned(batch: Batch, value: Real) -> Real:
    """NaN if missing. Infinity becomes the highest value below FLOAT_MAX, every last bin's cut."""
    value = NAN if value == f32(batch.missing) else value
    return HIGHEST if value > HIGHEST else value


@compiled
def stored_value(batch: Batch, index: Int) -> Real:
    return cleaned(batch, batch.values[at(index)])


@compiled
def value_at(batch: Batch, row: Int, column: Int) -> Real:
    if len(batch.starts) == 0:
        return stored_value(batch, row * batch.row_step + column * batch.column_step)
    entry = last_up_to(batch.indices, batch.starts[at(row)], batch.starts[at(row + 1)], column)
    is_stored = entry >= 0 and batch.indices[at(entry)] == column
    return stored_value(batch, entry) if is_stored else batch.absent[at(column)]


@compiled
def last_up_to(values: Array, start: Int, stop: Int, value: Int) -> Int:
    """Where the last of a row's sorted values that is <= `value` lies, or -1."""
    count = count_up_to(values, start, stop - start, value) if stop > start else 0
    return either(count > 0, start + count - 1, -1)


@compiled
def count_up_to(values: Array, first: Int, count: Int, value: Real) -> Int:
    """How many of `count` > 0 sorted values are <= `value`; no branch depends on the data."""
    base = i64(first)
    while count > 1:
        half = count >> 1
        base = either(values[at(base + half - 1)] <= value, base + half, base)
        count -= half
    return base - first + i64(values[at(base)] <= value)


@compiled
def code_of(bins: Bins, feature: Int, value: Real) -> Int:
    first = bins.offsets[at(feature)]
    n_bins = bins.offsets[at(feature + 1)] - first - 1
    code = count_up_to(bins.cuts, first, n_bins, value)
    return either(value == value, code, n_bins)


@compiled
def code_at(page: Page, place: Int, row: Int) -> Int:
    if place >= 0:
        return i64(page.columns[at(place), at(row)])
    sparse = -1 - place - page.wide.shape[1]
    if sparse < 0:
        return i64(page.wide[at(row), at(-1 - place)])
    first, n_bins = page.spans[at(sparse), 0], page.spans[at(sparse), 1]
    entry = last_up_to(page.cells, page.starts[at(row)], page.starts[at(row + 1)], first + n_bins)
    code = page.cells[at(entry)] - first if entry >= 0 else -1
    return either(code >= 0, code, n_bins)


@compiled
def mark(marks: Array, feature: Int, value: Real) -> None:
    """Notes that a feature has a zero, or a missing value, writing only the first time."""
    kind = at(ZERO * i64(value == f32(0)) + MISSING * i64(value != value))
    if marks[at(feature), kind] == 0:
        marks[at(feature), kind] = 1


@compiled
def encode(
    group: Int, row: Int, batch: Batch, bins: Bins, page: Page, words: Array, marks: Array
) -> None:
    """Bins one word of a row's narrow features or, past the last word, one wide feature.

    `words` is `page.planes` seen as uint64. `marks` is uint8 [feature, 4].
    """
    n_narrow, to_row, per_plane = page.columns.shape[0], batch.start + row, words.shape[2]
    n_words = words.shape[0] * per_plane
    if group >= n_words:
        feature = page.features[n_narrow + group - n_words]
        value = value_at(batch, row, feature)
        page.wide[to_row, group - n_words] = code_of(bins, feature, value)
        mark(marks, feature, value)
        return
    word = u64(0)
    for byte in range(WORD):
        place, code = group * WORD + byte, to_row  # padding varies, so no one cell runs hot
        if place < n_narrow:
            feature = page.features[at(place)]
            value = value_at(batch, row, feature)
            code = code_of(bins, feature, value)
            mark(marks, feature, value)
            page.columns[at(place), at(to_row)] = code
            if code > 255:
                marks[feature, TOO_WIDE] = 1
        word |= u64(code & 255) << u64(8 * byte)
    words[at(group >> 2), at(to_row), at(group & 3)] = word  # only planes of four words repeat


@compiled
def lowest_in(bins: Bins, feature: Int, bin_: Int) -> Real:
    """The first bin's, -inf or the lowest category, is kept as the cut of the missing cell."""
    return bins.cuts[
        bins.offsets[feature] + bin_ - 1 if bin_ > 0 else bins.offsets[feature + 1] - 1
    ]


@compiled
def decoded_at(coded: Coded, row: Int, feature: Int) -> Real:
    page, bins = coded.page, coded.bins
    code = code_at(page, page.place[feature], row)
    is_missing = bins.offsets[feature] + code + 1 == bins.offsets[feature + 1]
    return NAN if is_missing else lowest_in(bins, feature, code)


@compiled
def note_stray(
    index: Int,
    row: Int,
    batch: Batch,
    columns: Array,
    known: Bins,
    weight: Array,
    strays: Array,
    count: Array,
) -> None:
    """Lists a value of `columns[index]` that is not among its `known` ones, which end in NaN.

    A stray is (index, row, bits of the value). `count` runs on when `strays` is full.
    """
    value, first = value_at(batch, row, columns[at(index)]), known.offsets[at(index)]
    below = count_up_to(known.cuts, first, known.offsets[at(index + 1)] - first, value)
    is_new = (known.cuts[at(first + max(below - 1, 0))] != value) & (value == value)
    if is_new and (len(weight) == 0 or weight[batch.start + row] > f32(0)):
        place = atomic_add(count, 0, 1)
        if place < strays.shape[0]:
            strays[place, 0], strays[place, 1] = index, batch.start + row
            strays[place, 2] = float_bits(value)
