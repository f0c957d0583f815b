"""A loaded table cut down to a model's features, so that each means what it did in training."""

from collections.abc import Collection
from typing import Any, NamedTuple

import pyarrow as pa

from tallyboost.errors import XGBoostError
from tallyboost.tables.readers.names import find_columns

DATES = "tallyboost_dates"
"""The model's attribute that names its date columns, as a JSON list."""


class Features(NamedTuple):
    width: int
    names: list[str] | None
    text: Collection[str]  # columns whose values count as text, whatever their type
    dates: Collection[str] | None  # None if the model does not say


def value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_text(kind: pa.DataType) -> bool:
    return value_type(kind) in (pa.string(), pa.large_string(), pa.string_view())


def _column(table: pa.Table, name: str, features: Features, origin: str) -> pa.ChunkedArray:
    column = table[name]
    if name in features.text:
        return column if is_text(column.type) else column.cast(pa.string())
    if features.dates is not None and column.null_count < len(column):
        was_dates = name in features.dates
        if pa.types.is_temporal(column.type) != was_dates:
            raise XGBoostError(
                f"Column {name!r} of {origin} has {str(column.drop_null()[0])!r}, but in training "
                f"it held {'dates, such as 2024-01-31' if was_dates else 'no dates'}."
            )
    return column


def select(table: Any, features: Features, origin: str) -> Any:
    """Named columns are taken by name. LIBSVM cannot state its width, so it is padded."""
    if isinstance(table, pa.Table):
        if features.names is None:
            if table.num_columns != features.width:
                raise XGBoostError(
                    f"{origin} has {table.num_columns} columns, but the model has "
                    f"{features.width} and no names to pick them by; give only its features."
                )
            return table
        found = find_columns(features.names, table.column_names, origin)
        table = table.select(found).rename_columns(features.names)
        return pa.table({name: _column(table, name, features, origin) for name in features.names})
    if features.text:
        raise XGBoostError(f"The model has categorical columns, which LIBSVM ({origin}) cannot.")
    if table.shape[1] > features.width:
        raise XGBoostError(
            f"{origin} has the index {table.shape[1] - 1}, but the model's end at "
            f"{features.width - 1}."
        )
    table.resize(table.shape[0], features.width)
    return table
