"""From class labels to the codes 0, 1, ... that a booster learns, and where a model keeps them."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost import collective
from tallyboost.booster import Booster
from tallyboost.errors import XGBoostError
from tallyboost.model.attributes import CLASSES
from tallyboost.tables.arrays import as_numbers, is_on_gpu, to_numpy

CLASS_TYPE = "tallyboost_class_type"
WIDEST_RANGE = 1 << 16  # whole numbers within this are told apart by a table, without sorting
Values = NDArray[Any]


def _as_array(labels: Any, name: str) -> Values:
    """On the host, where a matrix keeps its labels too."""
    if hasattr(labels, "collect"):
        labels = labels.collect()
    if hasattr(labels, "to_pandas") and type(labels).__module__.startswith("cudf"):
        labels = labels.to_pandas()
    if is_on_gpu(labels) or isinstance(labels, np.ma.MaskedArray):
        labels = to_numpy(as_numbers(labels, name))
    array = np.asarray(labels.toarray() if hasattr(labels, "toarray") else labels)
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufOSTU":
        raise XGBoostError(
            f"{name} must hold a number or a text for each row, but it has shape {array.shape} "
            f"and dtype {array.dtype}."
        )
    array = array.astype(object) if array.dtype.kind == "T" else array
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def _refuse(bad: Any, values: Values, complaint: str) -> None:
    if np.any(bad):
        place = np.unravel_index(np.argmax(bad), values.shape)
        raise XGBoostError(f"{complaint}, but row {place[0]} has {values.item(*place)!r}.")


def _factorize_objects(values: Values, name: str) -> tuple[Values, Values]:
    items = values.ravel().tolist()
    distinct = set(items)
    if all(isinstance(item, str) for item in distinct):
        classes = sorted(distinct)
        code_of = {item: code for code, item in enumerate(classes)}
        codes = np.fromiter(map(code_of.__getitem__, items), np.int32, len(items))
        return np.array(classes, object), codes.reshape(values.shape)
    has_text = any(isinstance(item, str) for item in distinct)
    wanted = str if has_text else (int, float, np.number, np.bool_)
    bad = [not isinstance(item, wanted) for item in items]
    _refuse(bad, values, f"{name} must be all text or all numbers, with none missing")
    return _factorize(np.array(items).reshape(values.shape), name)


def _factorize(values: Values, name: str) -> tuple[Values, Values]:
    """The distinct values, ascending, and each value's place among them."""
    if values.dtype == object:
        return _factorize_objects(values, name)
    if values.dtype.kind == "f":
        _refuse(~np.isfinite(values), values, f"{name} must be finite")
        whole = f"Unknown label type: continuous. {name} must hold classes"
        _refuse(values != np.rint(values), values, whole)
    if values.dtype.kind in "biuf" and values.size:
        lowest, highest = int(values.min()), int(values.max())
        if max(-lowest, highest) < 2**30 and highest - lowest < WIDEST_RANGE:
            codes, occurs = values.astype(np.int32), np.zeros(highest - lowest + 1, bool)
            codes -= lowest
            occurs[codes if len(occurs) > 2 else slice(None)] = True
            if not occurs.all():
                codes = (np.cumsum(occurs, dtype=np.int32) - 1)[codes]
            return (np.flatnonzero(occurs) + lowest).astype(values.dtype), codes
    distinct = np.unique(values)
    return distinct, np.searchsorted(distinct, values)


def _are_codes(classes: Values) -> bool:
    return classes.dtype.kind in "iuf" and np.array_equal(classes, np.arange(len(classes)))


def encode(labels: Any, name: str, classes: Values | None) -> tuple[Values, Values]:
    """The classes, found over all ranks unless they are given, and each label's code.

    Numbers that are already codes become int64 classes whatever their type, as in XGBoost.
    """
    values = _as_array(labels, name)
    distinct, codes = _factorize(values, name)
    if classes is None:
        found = [own for own in collective.current().allgather(distinct) if len(own)]
        if not found:
            raise XGBoostError(f"{name} has no rows.")
        classes = np.unique(np.concatenate(found))
        if values.ndim == 2 and set(classes.tolist()) <= {0, 1}:
            classes = np.array([0, 1], classes.dtype)
        classes = classes.astype(np.int64) if _are_codes(classes) else classes
    if values.ndim == 2 and len(classes) != 2:
        raise XGBoostError(
            f"{name} has several columns, so it must hold two values such as 0 and 1, not "
            f"{len(classes)}. For several classes in each column, use MultiOutputClassifier."
        )
    code_of = {item: code for code, item in enumerate(classes.tolist())}
    recoded = np.array([code_of.get(item, -1) for item in distinct.tolist()], np.int32)
    if not np.array_equal(recoded, np.arange(len(recoded))):
        codes = recoded[codes]
        _refuse(codes < 0, values, f"{name} must hold the model's classes, {list(code_of)[:20]}")
    return classes, codes


def store(classes: Values, booster: Booster) -> None:
    """A model whose outputs already tell its classes gets no attribute."""
    if len(classes) < 2 or not _are_codes(classes):
        items = classes.astype(str) if classes.dtype.kind == "S" else classes
        booster.set_attr(**{CLASSES: json.dumps(items.tolist()), CLASS_TYPE: classes.dtype.str})


def stored(booster: Booster) -> Values:
    count = max(booster._state.model().n_classes, 2)
    if (text := booster.attr(CLASSES)) is None:
        return np.arange(count)
    try:
        kind = booster.attr(CLASS_TYPE)
        items = json.loads(text)
        classes = np.array(items) if kind is None else _with_type(items, np.dtype(kind))
        if classes.ndim == 1 and len(classes) in (count, 1):
            return classes
    except (ValueError, TypeError, OverflowError, RecursionError):
        pass
    raise XGBoostError(f"The model's {CLASSES!r} attribute is damaged.")


def _with_type(items: Any, kind: np.dtype[Any]) -> Values:
    """Text takes the width that it needs, not the one that a file claims."""
    if kind.kind not in "biufOSU":
        raise TypeError(kind)
    return np.array(items, kind.kind if kind.kind in "SU" else kind)
