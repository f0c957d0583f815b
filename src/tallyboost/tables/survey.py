"""Infers a training table's schema, the same however its rows are divided among ranks."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError
from tallyboost.formulas.binning import MAX_CODE
from tallyboost.model.schema import Categories, Schema
from tallyboost.tables.arrays import COARSE, to_numpy
from tallyboost.tables.base import Table

Gather = Callable[[Any], list[Any]]


SPELLINGS = {"false": "0", "true": "1"}  # booleans are kept as integers


def are_codes(values: NDArray[Any], limit: int = MAX_CODE) -> NDArray[np.bool_]:
    with np.errstate(invalid="ignore"):
        return (values >= 0) & (values < limit) & (values.astype(np.float64) % 1 == 0)


def _as_text(values: NDArray[Any]) -> NDArray[Any]:
    return values if values.dtype == object else values.astype(str).astype(object)


def find_codes(values: NDArray[Any], dictionary: NDArray[Any]) -> NDArray[np.int64]:
    """Each value's place in the dictionary, or -1. A number matches the text that spells it."""
    if (values.dtype == object) != (dictionary.dtype == object):
        values, dictionary = (
            np.array([SPELLINGS.get(text.lower(), text) for text in _as_text(own)], object)
            for own in (values, dictionary)
        )
    if np.array_equal(values, dictionary):
        return np.arange(len(values))
    places = {value: place for place, value in enumerate(dictionary.tolist())}
    return np.array([places.get(value, -1) for value in values.tolist()], np.int64)


def _categories(table: Table, index: int, gather: Gather) -> Categories:
    """A dictionary that the user declared keeps its order, and so its codes; others are sorted."""
    dictionary = table.dictionary(index)
    if dictionary is None and table.names is None:
        codes = np.unique(np.concatenate(gather(table.distinct(index))))
        if not are_codes(codes).all():
            raise XGBoostError(
                f"Column {index} is categorical, so it must hold whole numbers from 0 to "
                f"{MAX_CODE - 1}, but it has {codes[~are_codes(codes)][0]}. Or use a frame."
            )
        return Categories(None, codes.astype(np.int32))
    if dictionary is None:
        from tallyboost.tables.series import as_dictionary

        used = as_dictionary(table.distinct(index))
    else:
        used = dictionary[table.used_codes(index)]
    shares = gather((table.n_rows, dictionary if table.is_declared(index) else None, used))
    _, declared, parts = zip(*([share for share in shares if share[0]] or shares), strict=True)
    parts = tuple(part for part in parts if len(part)) or parts[:1]
    is_text = any(part.dtype == object for part in parts)
    used = np.concatenate([_as_text(part) if is_text else part for part in parts])
    agreed = all(own is not None and np.array_equal(own, declared[0]) for own in declared)
    values = declared[0] if agreed else np.unique(used)
    if len(values) > MAX_CODE:
        raise XGBoostError(f"Column {table.name_of(index)} has more than {MAX_CODE} categories.")
    return Categories(
        values if len(values) else None, np.unique(find_codes(used, values)).astype(np.int32)
    )


def _origin(values: NDArray[np.float64]) -> float | None:
    """The middle value, if subtracting it keeps apart a good many that float32 would merge."""
    distinct = np.unique(values[abs(values) < 1e37])
    if len(distinct) < 2 or abs(origin := distinct[len(distinct) // 2]) < COARSE:
        return None
    plain, shifted = (
        len(np.unique(own.astype(np.float32))) for own in (distinct, distinct - origin)
    )
    return float(origin) if shifted > plain + plain // 20 else None


def survey(
    table: Table, types: list[str] | None, sample: NDArray[np.int64], gather: Gather
) -> Schema:
    """`sample` is this rank's rows of a sample of the whole table."""
    kinds = types or table.types or []
    own = {i for i, kind in enumerate(kinds) if kind == "c" or table.dictionary(i) is not None}
    categorical = sorted(set().union(*gather(own)))
    categories = {index: _categories(table, index, gather) for index in categorical}
    origins = {}
    for index in sorted(set().union(*gather(table.coarse_columns(sample))) - set(categories)):
        values = np.concatenate(gather(to_numpy(table.column(index, sample)).astype(np.float64)))
        if (origin := _origin(values[values != table.missing])) is not None:
            origins[index] = origin
    return Schema(table.n_columns, categories, origins)
