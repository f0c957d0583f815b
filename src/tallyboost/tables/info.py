"""Labels, weights and the other things that come with a table, checked and kept on the host."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError
from tallyboost.tables.arrays import as_float32, as_numbers, to_numpy

Floats = NDArray[np.float32]
NUMERIC_TYPES = ("q", "float", "int", "i")


class Checked(NamedTuple):
    """Finite values, with bounds (which take in zero) that spare later checks a pass."""

    values: Floats  # [column, row]
    lowest: float
    highest: float


@dataclasses.dataclass(frozen=True)
class Info:
    """Replaced as a whole, so whatever was derived from one can tell that it is stale."""

    label: Checked | None = None
    weight: Floats | None = None  # [row]
    base_margin: Floats | None = None  # [target, row]
    feature_weights: Floats | None = None
    feature_names: list[str] | None = None
    feature_types: list[str] | None = None


def refuse_where(bad: NDArray[np.bool_], values: Floats, name: str, rule: str) -> None:
    """Raises for the first row that is `bad` in any column; both arrays are [column, row]."""
    if bad.any():
        row = int(bad.any(axis=0).argmax())
        found = values[bad[:, row].argmax(), row]
        raise XGBoostError(f"{name} must {rule}, but row {row} has {found}.")


def per_row(value: Any, name: str, n_rows: int, *, width: int | None = None) -> Checked:
    """A finite copy of one value or several for each row."""
    array = to_numpy(as_numbers(value, name))
    if array.ndim == 1 and width is not None and len(array) == n_rows * width:
        array = array.reshape(n_rows, width)
    shaped = array.ndim in (1, 2) and len(array) == n_rows and 0 not in array.shape[1:]
    if not shaped or (width is not None and array.size != n_rows * width):
        shapes = {None: f"({n_rows},) or ({n_rows}, targets)", 1: f"({n_rows},)"}
        wanted = shapes.get(width, f"({n_rows}, {width})")
        raise XGBoostError(f"{name} has shape {array.shape}, but must have shape {wanted}.")
    values = np.ascontiguousarray(as_float32(np.atleast_2d(array.T), copy=True))
    checked = Checked(values, float(values.min(initial=0)), float(values.max(initial=0)))
    if not math.isfinite(checked.highest - checked.lowest):
        refuse_where(~np.isfinite(values), values, name, "be finite in float32")
    return checked


def check_weights(value: Any, name: str, count: int) -> Floats:
    weights, lowest, _ = per_row(value, name, count, width=1)
    if lowest < 0:
        refuse_where(weights < 0, weights, name, "not be negative")
    return weights[0]


def check_margin(value: Any, n_rows: int) -> Floats:
    """A flat margin may hold several targets, row after row."""
    array = as_numbers(value, "base_margin")
    several = array.ndim == 1 and 0 < n_rows < len(array) and len(array) % n_rows == 0
    return per_row(
        array, "base_margin", n_rows, width=len(array) // n_rows if several else None
    ).values


def check_names(names: Sequence[str] | None, n_columns: int | None) -> list[str] | None:
    if names is None or len(names) == 0:
        return None
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise XGBoostError(f"feature_names must be a sequence of strings, not {names!r}.")
    if n_columns is not None and len(names) != n_columns:
        raise XGBoostError(f"There are {len(names)} feature_names for {n_columns} columns.")
    if len(set(names)) < len(names):
        unique, counts = np.unique(names, return_counts=True)
        raise XGBoostError(f"feature_names repeats {str(unique[counts.argmax()])!r}.")
    return [str(name) for name in names]


def check_types(kinds: Sequence[str] | str | None, n_columns: int | None) -> list[str] | None:
    if kinds is None or len(kinds) == 0:
        return None
    kinds = [kinds] * (n_columns or 1) if isinstance(kinds, str) else list(kinds)
    if n_columns is not None and len(kinds) != n_columns:
        raise XGBoostError(f"There are {len(kinds)} feature_types for {n_columns} columns.")
    for kind in kinds:
        if kind not in NUMERIC_TYPES:
            raise XGBoostError(
                f"feature_types has {kind!r}; only {NUMERIC_TYPES} are supported yet."
            )
    return [str(kind) for kind in kinds]
