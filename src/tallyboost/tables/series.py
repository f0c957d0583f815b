"""From a column of pandas, Polars, Arrow, cuDF or a plain array to a `Column`.

Numbers stay where they are. Dates and durations become seconds. Everything else becomes codes and a
dictionary, whose values are integers (booleans too) or strings.
"""

import datetime
import decimal
import numbers
from collections.abc import Callable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError
from tallyboost.tables.arrays import as_numbers, is_on_gpu
from tallyboost.tables.base import Rows
from tallyboost.tables.frames import Column

KINDS = {"f": "float", "i": "int", "u": "int", "b": "i"}


class Converted:
    """A series that becomes floats only a batch at a time, with NaN for its nulls."""

    def __init__(
        self, series: nw.Series[Any], convert: Callable[[Any], Any], unit: float = 1
    ) -> None:
        self._series, self._convert, self._unit = series, convert, unit
        self.dtype = np.dtype(np.float32 if series.dtype == nw.Float32 else np.float64)

    def __len__(self) -> int:
        return len(self._series)

    def __getitem__(self, rows: Rows) -> NDArray[Any]:
        part = self._convert(self._series[rows])
        part = part if self.dtype == np.float32 else part.cast(nw.Float64)
        if part.implementation.is_polars():  # several times faster than in its `to_numpy`
            part = part.to_native().fill_null(np.nan)
        values = np.asarray(part.to_numpy(), self.dtype)
        return values if self._unit == 1 else values / self._unit


def as_dictionary(values: Any) -> NDArray[Any]:
    """Whole numbers keep their type, and all else is text."""
    values = np.asarray(values)
    items = values.tolist() if values.dtype == object else ()
    kinds = set(map(type, items))
    if kinds == {str}:
        return values.copy()
    if kinds and all(issubclass(kind, numbers.Real | np.bool_) for kind in kinds):
        values = np.array(items)
    if values.dtype.kind in "iu":
        return values
    is_whole = (
        values.dtype.kind == "f" and (abs(values) < 2.0**63).all() and (values % 1 == 0).all()
    )
    if values.dtype.kind == "b" or is_whole:
        return values.astype(np.int64)
    return np.array([str(value) for value in values.tolist()], object)


def _coded(codes: Any, values: Any, *, is_declared: bool) -> Column:
    return Column(codes, "c", as_dictionary(values), is_declared)


def _categorical(series: nw.Series[Any]) -> Column:
    native, library = series.to_native(), series.implementation
    if library.is_polars():
        is_declared = series.dtype == nw.Enum
        if not is_declared:
            text = native.cast(str)
            native = text.cast(
                library.to_native_namespace().Enum(text.drop_nulls().unique(maintain_order=True))
            )
        codes = native.to_physical().cast(library.to_native_namespace().Int32).fill_null(-1)
        return _coded(codes.to_numpy(), native.dtype.categories.to_numpy(), is_declared=is_declared)
    if library.is_pyarrow():
        coded = native.dictionary_encode().unify_dictionaries().combine_chunks()
        if coded.dictionary.null_count:
            coded = coded.dictionary_decode().dictionary_encode()
        codes = coded.indices.cast("int32").fill_null(-1).to_numpy()
        return _coded(codes, coded.dictionary.to_numpy(zero_copy_only=False), is_declared=False)
    is_declared = str(native.dtype) == "category"
    codes, values = (native.cat.codes, native.cat.categories) if is_declared else native.factorize()
    if library.is_cudf():
        codes = codes.astype("int32").to_cupy(na_value=-1) if is_declared else codes
        return _coded(codes, values.to_pandas(), is_declared=is_declared)
    return _coded(np.asarray(codes), values, is_declared=is_declared)


def _from_objects(series: nw.Series[Any]) -> Column:
    """Python objects are numbers or dates if every one that is there is, and else categories."""
    native = series.to_native()
    present = native.dropna()
    kinds = set(map(type, present))
    if kinds and all(issubclass(kind, datetime.date) for kind in kinds):
        dates = series.implementation.to_native_namespace().to_datetime(native, utc=True)
        return from_series(nw.from_native(dates, series_only=True))
    if bool not in kinds and all(issubclass(k, numbers.Real | decimal.Decimal) for k in kinds):
        return Column(native.to_numpy(np.float64, na_value=np.nan), "float")
    return _categorical(series)


def from_series(series: nw.Series[Any]) -> Column:
    native = series.to_native()
    if (
        series.implementation.is_pandas()
        and isinstance(native.dtype, np.dtype)
        and native.dtype.kind in KINDS
    ):
        return Column(native.to_numpy(), KINDS[native.dtype.kind])
    dtype = series.dtype
    if dtype in (nw.Datetime, nw.Date):
        column = Column(Converted(series, lambda part: part.dt.timestamp("us"), 1e6), "float")
    elif dtype == nw.Duration:
        column = Column(Converted(series, lambda part: part.dt.total_microseconds(), 1e6), "float")
    elif dtype.is_numeric() or dtype == nw.Boolean:
        kind = "i" if dtype == nw.Boolean else "int" if dtype.is_integer() else "float"
        if series.implementation.is_cudf():
            plain = (
                native.astype("float64").to_cupy(na_value=np.nan)
                if native.has_nulls
                else native.to_cupy()
            )
            return Column(as_numbers(plain, "data"), kind)
        in_one_piece = getattr(native, "num_chunks", 1) == 1 and dtype != nw.Decimal
        if in_one_piece and series.null_count() == 0:
            return Column(as_numbers(series.to_numpy(), "data"), kind)
        column = Column(Converted(series, lambda part: part), kind)
    elif series.null_count() == len(series) and dtype not in (nw.Categorical, nw.Enum, nw.String):
        return Column(np.full(len(series), np.nan, np.float32), "float")
    elif series.implementation.is_pandas() and native.dtype == object:
        return _from_objects(series)
    elif dtype in (nw.Categorical, nw.Enum, nw.String):
        return _categorical(series)
    elif hasattr(native, "sparse"):
        return from_array(native.sparse.to_dense().to_numpy(), str(series.name))
    else:
        raise XGBoostError(f"Column {series.name!r} holds {dtype}, which cannot be a feature.")
    if series.implementation.is_cudf():
        seconds = column.values._convert(series).to_native().astype("float64") / 1e6
        return Column(as_numbers(seconds.to_cupy(na_value=np.nan), "data"), "float")
    return column


def from_array(values: Any, name: str) -> Column:
    if (
        not is_on_gpu(values)
        and (array := np.asarray(values)).dtype.kind in "OSU"
        and array.ndim == 1
    ):
        items = array.tolist()
        if any(isinstance(item, str) for item in items):
            codes: dict[Any, int] = {}
            coded = [
                -1 if item is None or item != item else codes.setdefault(item, len(codes))
                for item in items
            ]
            return _coded(
                np.array(coded, np.int32), np.array(list(codes), object), is_declared=False
            )
    array = as_numbers(values, f"Column {name!r}")
    if array.ndim != 1:
        raise XGBoostError(f"Column {name!r} must be flat, but its shape is {array.shape}.")
    return Column(array, KINDS[array.dtype.kind])
