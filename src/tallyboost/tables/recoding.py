"""How one table's columns become a model's features: their order, codes, origins and zeros."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError
from tallyboost.formulas.primitives import Array
from tallyboost.model.schema import Categories, Schema
from tallyboost.tables.arrays import library_of, on_device
from tallyboost.tables.base import Table
from tallyboost.tables.survey import are_codes, find_codes

Recoder = Callable[[Array], Array]
"""From part of a raw column to the feature's values, with NaN for missing."""


class Reading(NamedTuple):
    """How a model reads tables. Without names, it takes columns as they come."""

    schema: Schema
    names: list[str] | None


class Outline(NamedTuple):
    """The facts about a table that decide its `Plan`, which outlive its values."""

    n_columns: int
    has_absent: NDArray[np.bool_] | None  # [column] if it is sparse


class Plan(NamedTuple):
    """Two equal plans turn a table into the same features."""

    schema: bytes
    order: tuple[int, ...] | None  # the table's column for each feature, if not its own
    switched: tuple[int, ...]  # features whose zeros (dense) or absent values (sparse) are swapped
    unclear: tuple[int, ...]  # features for which either reading could be meant


def match_names(found: list[str] | None, wanted: list[str] | None) -> tuple[int, ...] | None:
    if not found or not wanted or found == wanted:
        return None
    places = {name: place for place, name in enumerate(found)}
    lacking, extra = [n for n in wanted if n not in places], sorted(set(found) - set(wanted))
    if lacking or extra:
        complaints = [f"lacks {lacking[:20]}"] * bool(lacking) + [f"also has {extra[:20]}"] * bool(
            extra
        )
        raise XGBoostError(f"feature_names mismatch: data {' and '.join(complaints)}.")
    return tuple(places[name] for name in wanted)


def make_plan(outline: Outline, order: tuple[int, ...] | None, schema: Schema) -> Plan:
    """A sparse table may be narrower than the model: its last columns store nothing."""
    is_sparse, n_features = outline.has_absent is not None, schema.n_features
    if outline.n_columns > n_features or (outline.n_columns < n_features and not is_sparse):
        raise XGBoostError(f"data has {outline.n_columns} columns, but the model has {n_features}.")
    switched = unclear = np.zeros(0, bool)
    if schema.blanks is not None:
        trained_sparse, zero, missing = schema.blanks
        if outline.has_absent is not None:
            has_absent = np.pad(
                outline.has_absent, (0, n_features - outline.n_columns), constant_values=True
            )
            has_absent = has_absent[list(order)] if order else has_absent
            switched = has_absent & ~missing & (zero | (not trained_sparse))
            unclear = has_absent & zero & missing & (not trained_sparse)
        elif trained_sparse:
            switched, unclear = ~zero, zero & missing
    return Plan(
        schema.digest, order, *(tuple(np.flatnonzero(f).tolist()) for f in (switched, unclear))
    )


def absent_values(plan: Plan, schema: Schema, missing: float) -> NDArray[np.float32]:
    """[feature]: what a sparse row holds where it stores nothing. NaN, or what zero becomes."""
    absent = np.full(schema.n_features, np.nan, np.float32)
    absent[list(plan.switched)] = np.nan if missing == 0 else 0
    for feature, origin in schema.origins.items():
        absent[feature] -= origin
    for feature, (_, seen) in schema.categories.items():
        if seen is not None and 0 not in seen[:1]:
            absent[feature] = np.nan
    return absent


def _by_code(lookup: NDArray[np.float32], codes: Array) -> Array:
    return library_of(codes).asarray(lookup).take(codes)


def _by_value(keys: NDArray[Any], lookup: NDArray[np.float32], values: Array) -> Array:
    """`keys` are the column's distinct values, and `lookup` ends with NaN for the missing ones."""
    library = library_of(values)
    if len(keys) == 0:
        return library.full(len(values), np.nan, np.float32)
    keys = library.asarray(keys)
    places = library.searchsorted(keys, values).clip(0, len(keys) - 1)
    return library.asarray(lookup)[library.where(keys[places] == values, places, -1)]


def _as_codes(table: Table, index: int, found: NDArray[Any], known: Categories) -> NDArray[Any]:
    """The codes meant by the numbers of a table that has no dictionary of its own."""
    if known.values is None:
        return np.where(are_codes(found), found, -1).astype(np.int64)
    from tallyboost.tables.series import as_dictionary

    by_value = find_codes(as_dictionary(found), known.values)
    if table.names is not None:
        return by_value
    could_be_values = (by_value >= 0).all() and not np.array_equal(by_value, found)
    if could_be_values or not are_codes(found, len(known.values)).all():
        raise XGBoostError(
            f"Feature {index} was trained on the categories {known.values[:5].tolist()} and so on, "
            f"and the array's {found[:5].tolist()} are not plainly their codes. Pass a frame."
        )
    return found.astype(np.int64)


def _category_recoder(
    table: Table, index: int, known: Categories
) -> tuple[Recoder | None, list[Any]]:
    """Also some of the column's values that training never saw."""
    dictionary = table.dictionary(index)
    if dictionary is None and known.values is None and known.seen is None:
        return None, []
    if dictionary is None:
        found = table.distinct(index)
        codes = _as_codes(table, index, found, known)
    else:
        used = table.used_codes(index)
        found = dictionary[used]
        if known.values is not None:
            codes = find_codes(found, known.values)
        else:  # the model knows only codes, and a frame's are as good as an array's
            codes = (
                used
                if table.is_declared(index) or found.dtype == object
                else found.astype(np.int64)
            )
            if (
                not table.is_declared(index)
                and found.dtype == object
                and (known.seen is None or len(known.seen))
            ):
                raise XGBoostError(
                    f"Column {table.name_of(index)} holds text, but the model knows only codes."
                )
    is_known = codes >= 0 if known.seen is None else np.isin(codes, known.seen)
    lookup = np.append(np.where(is_known, codes, np.nan), np.nan).astype(np.float32)
    unseen = found[~is_known][:3].tolist()
    if dictionary is None:
        return functools.partial(_by_value, found, lookup), unseen
    by_code = np.full(len(dictionary) + 1, np.nan, np.float32)
    by_code[used] = lookup[:-1]
    return functools.partial(_by_code, by_code), unseen


def _number_recoder(table: Table, index: int, origin: float | None) -> Recoder | None:
    dictionary = table.dictionary(index)
    if dictionary is not None:
        numbers = np.full(len(dictionary) + 1, np.nan)
        for code in table.used_codes(index):
            try:
                numbers[code] = float(dictionary[code])
            except ValueError:
                raise XGBoostError(
                    f"Column {table.name_of(index)} was numeric in training, but holds "
                    f"{dictionary[code]!r}."
                ) from None
        return functools.partial(_by_code, (numbers - (origin or 0)).astype(np.float32))
    if origin is None:
        return None

    def shift(values: Array) -> Array:
        shifted = values.astype(np.float64) - origin
        return library_of(values).where(values == table.missing, np.nan, shifted)

    return shift


def make_recoders(
    table: Table, plan: Plan, reading: Reading, warned: set[int]
) -> dict[int, Recoder]:
    """For each feature that needs more than a cast to float32.

    Warns of unseen categories in the features that are not among the `warned`, and adds them.
    """
    is_sparse = table.is_sparse
    schema, order = reading.schema, plan.order or range(reading.schema.n_features)

    def name(feature: int) -> str:
        return repr(reading.names[feature]) if reading.names else table.name_of(order[feature])

    for feature in plan.unclear:
        with on_device(values := np.zeros(1) if is_sparse else table.column(order[feature])):
            if (values == 0).any():
                raise XGBoostError(
                    f"In training, column {name(feature)} had both zeros and missing values, "
                    f"and the data was {'dense' if is_sparse else 'sparse'}. In the other form "
                    "they cannot be told apart; pass the form that was trained on."
                )
    coded = [
        f
        for f in range(table.n_columns if table.types else 0)
        if table.dictionary(order[f]) is not None
    ]
    recoders, complaints = {}, []
    for feature in sorted({*schema.categories, *schema.origins, *coded}):
        index = order[feature]
        if index >= table.n_columns:
            continue
        if feature in schema.categories:
            recoder, unseen = _category_recoder(table, index, schema.categories[feature])
            if unseen and feature not in warned:
                complaints.append(f"column {name(feature)} (such as {unseen})")
                warned.add(feature)
        else:
            recoder = _number_recoder(table, index, schema.origins.get(feature))
        if recoder is not None:
            recoders[feature] = recoder
    if complaints:
        message = f"Categories that training never saw count as missing: {', '.join(complaints)}."
        warnings.warn(message, UserWarning, stacklevel=2)
    return recoders
