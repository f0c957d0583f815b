"""From whatever the user passed as `data` to a table."""

import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tallyboost.errors import XGBoostError
from tallyboost.tables.base import Table
from tallyboost.tables.dense import DenseTable
from tallyboost.tables.frames import FrameTable
from tallyboost.tables.info import names_column
from tallyboost.tables.saved import is_saved_table, load_table


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _named_columns(data: Any) -> dict[str, Any] | None:
    """A frame's columns as narwhals series, or a mapping's as they are."""
    if isinstance(data, Mapping):
        pairs = list(data.items())
    else:
        import narwhals.stable.v2 as nw

        try:
            frame = nw.from_native(data, allow_series=True, pass_through=True)
        except nw.exceptions.DuplicateError as error:
            raise XGBoostError(f"data repeats a column name. {error}") from None
        if isinstance(frame, nw.LazyFrame):
            frame = frame.collect()
        if isinstance(frame, nw.Series):
            pairs = [(frame.name or 0, frame)]
        elif isinstance(frame, nw.DataFrame):
            pairs = [(series.name, series) for series in frame.iter_columns()]
        else:
            return None
    columns = {
        " ".join(map(str, key)) if isinstance(key, tuple) else str(key): own for key, own in pairs
    }
    if len(columns) < len(pairs):
        raise XGBoostError(f"data repeats a column name among {[key for key, _ in pairs]}.")
    return columns


def _frame_table(columns: dict[str, Any], missing: float) -> FrameTable:
    import narwhals.stable.v2 as nw

    from tallyboost.tables.series import from_array, from_series

    converted = {}
    for name, values in columns.items():
        if not isinstance(values, nw.Series):
            values = nw.from_native(values, allow_series=True, pass_through=True)
        is_series = isinstance(values, nw.Series)
        converted[name] = from_series(values) if is_series else from_array(values, name)
    return FrameTable(converted, missing)


def fill_in(info: dict[str, Any], stored: dict[str, Any]) -> None:
    given = {key for key, value in info.items() if value is not None}
    if given & {"group", "qid"}:
        given |= {"group", "qid"}
    info.update({k: v for k, v in stored.items() if k not in given and v is not None})


def open_table(data: Any, missing: Any, info: dict[str, Any]) -> Table:
    """Also completes `info`: a value that names a column is replaced by that column, which is then
    no feature, and a file's own labels and weights fill in those not given."""
    try:
        missing = np.nan if missing is None else float(missing)
    except (TypeError, ValueError):
        raise XGBoostError(f"missing must be a number, not {missing!r}.") from None
    if is_path(data) and is_saved_table(data):
        table, stored = load_table(data)
        fill_in(info, stored)
        return table
    if is_path(data):
        from tallyboost.tables.readers import read_table

        data, label, weight, qid = read_table(data)
        fill_in(info, {"label": label, "weight": weight, "qid": qid})
    if hasattr(data, "num_nonmissing"):
        raise XGBoostError(
            "Give the table itself here; a DMatrix goes to train and Booster.predict."
        )
    is_array = isinstance(data, np.ndarray | list | tuple)
    columns = None if is_array or hasattr(data, "tocsr") else _named_columns(data)
    named = {key: name for key, name in info.items() if names_column(key, name)}
    for key, name in named.items():
        if columns is None or name not in columns:
            known = (
                "data has no names" if columns is None else f"the columns are {list(columns)[:50]}"
            )
            raise XGBoostError(f"{key} names the column {name!r}, but {known}.")
        values = columns[name]
        info[key] = values.to_native() if hasattr(values, "to_native") else values
    if columns is not None:
        return _frame_table({k: v for k, v in columns.items() if k not in named.values()}, missing)
    if hasattr(data, "tocsr"):
        from tallyboost.tables.sparse import SparseTable

        return SparseTable(data, missing)
    return DenseTable(data, missing)


def _weakly(data: Any) -> Callable[[], Any]:
    """A view such as `X[:500]` is usually a temporary, so it is remade from the array under it."""
    base = data.base if type(data) is np.ndarray else None
    if isinstance(base, np.ndarray) and base.flags.forc and not base.dtype.hasobject:
        owner, offset = weakref.ref(base), data.ctypes.data - base.ctypes.data
        shape, dtype, strides = data.shape, data.dtype, data.strides

        def remake() -> Any:
            whole = owner()
            return (
                None
                if whole is None
                else np.ndarray(shape, dtype, whole.ravel("K"), offset, strides)
            )

        return remake
    try:
        return (lambda: data) if is_path(data) else weakref.ref(data)
    except TypeError:
        return lambda: None


def reopener(data: Any, missing: Any, info: dict[str, Any]) -> Callable[[], Table | None]:
    """Opens the same table again while the user still has it, without keeping it alive."""
    source, named = (
        _weakly(data),
        {key: name for key, name in info.items() if isinstance(name, str)},
    )
    return lambda: None if (again := source()) is None else open_table(again, missing, dict(named))
