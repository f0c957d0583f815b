"""From raw values to codes and back."""

import numpy as np

from tallyboost.formulas.bundles import Batch, Bins, Page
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
WORD = 8  # codes in the uint64 that `encode` writes


@compiled
def value_at(batch: Batch, row: Int, column: Int) -> Real:
    """NaN if missing. Infinity becomes the highest value below FLOAT_MAX, every last bin's cut."""
    value = batch.values[at(row * batch.row_step + column * batch.column_step)]
    value = NAN if value == f32(batch.missing) else value
    return HIGHEST if value > HIGHEST else value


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
    return i64(page.wide[at(row), at(-1 - place)])


@compiled
def encode(
    group: Int, row: Int, batch: Batch, bins: Bins, page: Page, words: Array, too_wide: Array
) -> None:
    """Bins one word of a row's narrow features or, past the last word, one wide feature.

    `words` is `page.planes` seen as uint64. Sets `too_wide` for a feature that outgrew its byte.
    """
    n_narrow, to_row, per_plane = page.columns.shape[0], batch.start + row, words.shape[2]
    n_words = words.shape[0] * per_plane
    if group >= n_words:
        feature = page.features[n_narrow + group - n_words]
        page.wide[to_row, group - n_words] = code_of(bins, feature, value_at(batch, row, feature))
        return
    word = u64(0)
    for byte in range(WORD):
        place, code = group * WORD + byte, to_row  # padding varies, so no one cell runs hot
        if place < n_narrow:
            feature = page.features[at(place)]
            code = code_of(bins, feature, value_at(batch, row, feature))
            page.columns[at(place), at(to_row)] = code
            if code > 255:
                too_wide[feature] = 1
        word |= u64(code & 255) << u64(8 * byte)
    words[at(group >> 2), at(to_row), at(group & 3)] = word  # only planes of four words repeat


@compiled
def lowest_in(bins: Bins, feature: Int, bin_: Int) -> Real:
    return bins.cuts[bins.offsets[feature] + bin_ - 1] if bin_ > 0 else f32(-np.inf)


@compiled
def decode(feature: Int, row: Int, page: Page, bins: Bins, start: Int, values: Array) -> None:
    """Writes the lowest value of a code's bin to `values[feature, row]`."""
    code = code_at(page, page.place[feature], start + row)
    is_missing = bins.offsets[feature] + code + 1 == bins.offsets[feature + 1]
    values[feature, row] = NAN if is_missing else lowest_in(bins, feature, code)


@compiled
def note_stray(
    index: Int, row: Int, batch: Batch, columns: Array, known: Bins, strays: Array, count: Array
) -> None:
    """Lists a value of `columns[index]` that is not among its `known` ones, which end in NaN.

    A stray is (index, row, bits of the value). `count` runs on when `strays` is full.
    """
    value, first = value_at(batch, row, columns[at(index)]), known.offsets[at(index)]
    below = count_up_to(known.cuts, first, known.offsets[at(index + 1)] - first, value)
    if (known.cuts[at(first + max(below - 1, 0))] != value) & (value == value):
        place = atomic_add(count, 0, 1)
        if place < strays.shape[0]:
            strays[place, 0], strays[place, 1] = index, batch.start + row
            strays[place, 2] = float_bits(value)
