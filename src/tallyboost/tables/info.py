"""Labels, weights and the other things that come with a table, checked and kept on the host."""

import dataclasses
import math
from collections.abc import Callable, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError
from tallyboost.model.checks import MAX_TARGETS
from tallyboost.model.schema import FEATURE_TYPES
from tallyboost.tables.arrays import as_float32, as_numbers, to_numpy
from tallyboost.tables.queries import Queries, from_ids, from_sizes

Floats = NDArray[np.float32]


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
    queries: Queries | None = None
    query_weight: Floats | None = None  # [query], if `weight` was given that way
    label_lower_bound: Floats | None = None  # [row]
    label_upper_bound: Floats | None = None
    feature_weights: Floats | None = None
    feature_names: list[str] | None = None
    feature_types: list[str] | None = None

    @property
    def qid(self) -> NDArray[np.int64] | None:
        """The number of each row's query."""
        return None if self.queries is None else self.queries.of_row


FLOAT_FIELDS = (
    "label",
    "weight",
    "base_margin",
    "label_lower_bound",
    "label_upper_bound",
    "feature_weights",
)
ARGUMENTS = (*FLOAT_FIELDS, "group", "qid", "feature_names", "feature_types")


def refuse_where(bad: NDArray[np.bool_], values: Floats, name: str, rule: str) -> None:
    """Raises for the first row that is `bad` in any column; both arrays are [column, row]."""
    if bad.any():
        row = int(bad.any(axis=0).argmax())
        found = values[bad[:, row].argmax(), row]
        raise XGBoostError(f"{name} must {rule}, but row {row} has {found}.")


def per_row(
    value: Any, name: str, n_rows: int, *, width: int | None = None, finite: bool = True
) -> Checked:
    """A copy of one value or several for each row."""
    array = to_numpy(as_numbers(value, name))
    if array.ndim == 1 and width is not None and len(array) == n_rows * width:
        array = array.reshape(n_rows, width)
    shaped = array.ndim in (1, 2) and len(array) == n_rows and 0 not in array.shape[1:]
    if not shaped or (width is not None and array.size != n_rows * width):
        shapes = {None: f"({n_rows},) or ({n_rows}, targets)", 1: f"({n_rows},)"}
        wanted = shapes.get(width, f"({n_rows}, {width})")
        raise XGBoostError(f"{name} has shape {array.shape}, but must have shape {wanted}.")
    if array.ndim == 2 and array.shape[1] > MAX_TARGETS:
        raise XGBoostError(f"{name} has {array.shape[1]} columns; the limit is {MAX_TARGETS}.")
    values = np.ascontiguousarray(as_float32(np.atleast_2d(array.T), copy=True))
    checked = Checked(values, float(values.min(initial=0)), float(values.max(initial=0)))
    if not math.isfinite(checked.highest - checked.lowest):
        bad, rule = (
            (~np.isfinite(values), "be finite in float32")
            if finite
            else (np.isnan(values), "not be NaN")
        )
        refuse_where(bad, values, name, rule)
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
        if kind not in FEATURE_TYPES:
            raise XGBoostError(f"feature_types has {kind!r}, which is not one of {FEATURE_TYPES}.")
    return [str(kind) for kind in kinds]


def check_field(field: str, known: Sequence[str]) -> str:
    if field not in known:
        raise XGBoostError(f"The field {field!r} is not one of {', '.join(known)}.")
    return field


def names_column(argument: str, value: Any) -> bool:
    return isinstance(value, str) and not argument.startswith("feature_")


def check_rows(value: Any, n_rows: int) -> NDArray[np.int64]:
    rows = to_numpy(as_numbers(value, "rindex"))
    if (
        rows.ndim != 1
        or (len(rows) and rows.dtype.kind not in "iu")
        or ((rows < 0) | (rows >= n_rows)).any()
    ):
        raise XGBoostError(f"rindex must list row numbers from 0 to {n_rows - 1}.")
    return rows.astype(np.int64)


def _weighted(info: Info, weight: Any, n_rows: int) -> Info:
    """A query's weight is also that of each of its rows."""
    queries, array = info.queries, as_numbers(weight, "weight")
    if queries is not None and array.ndim > 0 and len(array) != n_rows:
        if len(array) != len(queries.sizes):
            raise XGBoostError(
                f"weight has {len(array)} values, but there are {len(queries.sizes)} queries "
                f"and {n_rows} rows."
            )
        own = check_weights(array, "weight", len(array))
        return dataclasses.replace(info, weight=own[queries.of_row], query_weight=own)
    own = check_weights(array, "weight", n_rows)
    return dataclasses.replace(info, weight=own, query_weight=None)


def updated(info: Info, given: dict[str, Any], n_rows: int, n_columns: int) -> Info:
    """With the given `ARGUMENTS` checked and put in. None leaves one; an empty one clears it."""
    checks: dict[str, Callable[[str, Any], Any]] = {
        "label": lambda name, value: per_row(value, name, n_rows),
        "weight": lambda _, value: value,  # checked last, when the queries are known
        "group": lambda _, value: from_sizes(value, n_rows),
        "qid": lambda _, value: from_ids(value, n_rows),
        "base_margin": lambda _, value: check_margin(value, n_rows),
        "feature_weights": lambda name, value: check_weights(value, name, n_columns),
        "feature_names": lambda _, value: check_names(value, n_columns),
        "feature_types": lambda _, value: check_types(value, n_columns),
    }
    for name in ("label_lower_bound", "label_upper_bound"):
        checks[name] = lambda name, value: per_row(
            value, name, n_rows, width=1, finite=False
        ).values[0]
    if given.get("group") is not None and given.get("qid") is not None:
        raise XGBoostError("group and qid say the same thing; give one of them.")
    new = {}
    for name, value in given.items():
        if value is not None:
            clears = (
                n_rows > 0
                and isinstance(value, Sized)
                and getattr(value, "ndim", 1) != 0
                and len(value) == 0
            )
            new["queries" if name in ("group", "qid") else name] = (
                None if clears else checks[check_field(name, ARGUMENTS)](name, value)
            )
    if "weight" not in new and (queries := new.get("queries")) and info.query_weight is not None:
        fits = len(info.query_weight) == len(queries.sizes)
        new["weight"] = info.query_weight if fits else info.weight
    if new.keys() & {"weight", "queries"}:
        new["query_weight"] = None
    info = dataclasses.replace(info, **new)
    return info if new.get("weight") is None else _weighted(info, new["weight"], n_rows)


def sliced(info: Info, rows: NDArray[np.int64], n_columns: int) -> Info:
    given = as_arguments(dataclasses.replace(info, queries=None, query_weight=None))
    given |= {key: values[rows] for key, values in given.items() if not key.startswith("feature_")}
    part = Info()
    if info.queries is not None:
        queries, kept = info.queries.select(rows)
        part = Info(queries=queries)
        if info.query_weight is not None:
            given["weight"] = info.query_weight[kept]
    return updated(part, given, len(rows), n_columns)


def join(parts: list[Info]) -> dict[str, Any]:
    """The arguments for batches laid end to end."""
    given = [as_arguments(dataclasses.replace(part, query_weight=None)) for part in parts]
    joined: dict[str, Any] = {}
    for name in {name for own in given for name in own}:
        values: list[Any] = [own.get(name) for own in given]
        if name.startswith("feature_"):
            joined[name] = next(value for value in values if value is not None)
        elif len({None if value is None else value.shape[1:] for value in values}) > 1:
            raise XGBoostError(f"Every batch or none must have {name}, with as many columns.")
        else:
            joined[name] = np.concatenate(values)
    return joined


def as_arguments(info: Info) -> dict[str, Any]:
    """What `updated` would rebuild it from."""
    given = {name: value for name, value in vars(info).items() if value is not None}
    for name in given.keys() & {"label", "base_margin"}:
        values = given[name].values if name == "label" else given[name]
        given[name] = values[0] if len(values) == 1 else values.T
    if "query_weight" in given:
        given["weight"] = given.pop("query_weight")
    if (queries := given.pop("queries", None)) is not None:
        if queries.ids is None and queries.are_runs:
            given["group"] = queries.sizes
        else:
            given["qid"] = queries.of_row if queries.ids is None else queries.ids[queries.of_row]
    return given
