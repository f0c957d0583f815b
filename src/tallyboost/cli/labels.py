"""From a label column to an objective, and from its classes to numbers."""

import json
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tallyboost.boosting.objectives import find_objective
from tallyboost.cli.features import is_text, value_type
from tallyboost.errors import XGBoostError
from tallyboost.model.attributes import CLASSES

MOST_CLASSES = 30  # whole numbers with more distinct values than this are amounts
ROWS_PER_CLASS = 5  # and so are those whose values hardly repeat


class Task(NamedTuple):
    objective: str
    classes: list[Any] | None
    reason: str

    def attributes(self) -> dict[str, str]:
        return {CLASSES: json.dumps(self.classes)} if self.classes else {}


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def complete(column: pa.ChunkedArray, description: str) -> pa.ChunkedArray:
    """A label or weight column as plain numbers, truth values or text, with none missing."""
    kind = value_type(column.type)
    if is_numeric(kind) and not pa.types.is_integer(kind):
        column = column.cast(kind).cast(pa.float64())
    elif is_numeric(kind) or kind == pa.bool_():
        column = column.cast(kind)
    elif is_text(kind):
        column = column.cast(pa.string())
    else:
        raise XGBoostError(f"{description} holds {kind} values, but must hold numbers or text.")
    if (row := pc.index(pc.is_null(column, nan_is_null=True), True).as_py()) >= 0:
        raise XGBoostError(f"{description} is missing in data row {row + 1}; fill or remove it.")
    return column


def _distinct(label: pa.ChunkedArray) -> tuple[NDArray[Any], bool]:
    """In order, and whether any has a fraction. Amounts may be too many to list in Python."""
    if not is_numeric(label.type):
        return np.array(label.unique().sort().to_pylist(), object), False
    values = np.sort(label.to_numpy())
    values = values[np.append(True, values[1:] != values[:-1])]
    is_float = values.dtype.kind == "f"
    return values, is_float and not (np.isfinite(values) & (np.floor(values) == values)).all()


def _listed(values: NDArray[Any], has_fractions: bool = False) -> list[Any]:
    items: list[Any] = values.tolist()
    return list(map(int, items)) if values.dtype.kind == "f" and not has_fractions else items


def _guess(values: NDArray[Any], n_rows: int, numeric: bool, description: str) -> tuple[str, str]:
    repeats = n_rows >= ROWS_PER_CLASS * len(values)
    if len(values) <= 2:
        return "binary:logistic", f"has only {' and '.join(map(repr, _listed(values)))}"
    if numeric and not (repeats and len(values) <= MOST_CLASSES):
        return "reg:squarederror", f"has {len(values):,} different numbers"
    if not repeats and len(values) > MOST_CLASSES:
        raise XGBoostError(
            f"{description} is text with {len(values):,} different values in {n_rows:,} rows, "
            f"such as {values[0]!r}. If they are classes, add --param objective=multi:softprob."
        )
    return "multi:softprob", f"has {len(values):,} classes"


def choose_task(label: pa.ChunkedArray, objective: str | None, description: str) -> Task:
    if objective is None or not objective.startswith(("binary:", "multi:")):
        head = label[:1000]  # spares a sort of them all, where it settles the matter
        label = head if objective or _distinct(head)[1] else label
    (values, has_fractions), numeric = _distinct(label), is_numeric(label.type)
    if objective is None:
        objective, finding = (
            ("reg:squarederror", "has fractions")
            if has_fractions
            else _guess(values, len(label), numeric, description)
        )
        reason = f"as the label {finding}; --param objective=... overrides it"
    else:
        objective, reason = find_objective(objective).name, "as given"
    if objective.startswith("multi:"):
        if len(values) < 2:
            [only] = _listed(values, has_fractions)
            raise XGBoostError(f"{description} is always {only!r}; {objective} needs classes.")
        return Task(objective, _listed(values, has_fractions), reason)
    shares = numeric and values[0] >= 0 and values[-1] <= 1 and objective != "binary:hinge"
    if objective.startswith("binary:") and not shares:
        if len(values) > 2:
            raise XGBoostError(
                f"{description} has {len(values):,} different values, but {objective} takes two. "
                "Use multi:softprob for classes, or reg:squarederror for amounts."
            )
        return Task(objective, _listed(values, has_fractions), reason)
    return Task(objective, None, reason)


def as_numbers(column: pa.ChunkedArray, description: str) -> NDArray[np.float64]:
    if column.type == pa.string():
        raise XGBoostError(f"{description} must be numbers, but has {column[0].as_py()!r}.")
    return column.cast(pa.float64(), safe=False).to_numpy()


def as_upper_bounds(column: pa.ChunkedArray, description: str) -> NDArray[np.float64]:
    """An empty cell means that there is no bound."""
    if column.null_count == len(column):
        return np.full(len(column), np.inf)
    if not is_numeric(column.type):
        raise XGBoostError(f"{description} holds {column.type} values, but must hold numbers.")
    bounds = as_numbers(column, description)
    return np.where(np.isnan(bounds), np.inf, bounds)


def encode(label: pa.ChunkedArray, task: Task, description: str) -> NDArray[np.float64]:
    if task.classes is None:
        return as_numbers(label, f"{description}, for {task.objective},")
    codes, distinct = {value: code for code, value in enumerate(task.classes)}, label.unique()
    for value in (values := distinct.to_pylist()):
        if value not in codes:
            raise XGBoostError(
                f"{description} has {value!r} in data row {pc.index(label, value).as_py() + 1}, "
                "a class that the training data lacks."
            )
    positions = pc.index_in(label, distinct).to_numpy()
    return np.array([codes[value] for value in values], np.float64)[positions]
