"""The limits of a model, and the checks that every part of its reader uses."""

import itertools
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError

MAX_FEATURES, MAX_TARGETS = 2**28, 2**20


def require(condition: Any, complaint: str) -> None:
    if not condition:
        raise XGBoostError(complaint)


def check_texts(
    attributes: dict[str, str], names: list[str] | None, types: list[str] | None
) -> None:
    """Raises `UnicodeError` for half a character, which can be stored but not saved again."""
    for text in itertools.chain(names or (), types or (), *attributes.items()):
        text.encode()


def numbers(part: dict[str, Any], key: str, dtype: Any, *, optional: bool = False) -> NDArray[Any]:
    """The flat list or typed array at `key`. Whole numbers must fit; others may be rounded."""
    found, whole = part.get(key, ()) if optional else part[key], np.dtype(dtype).kind != "f"
    if not isinstance(found, np.ndarray):
        try:  # NumPy would pad every item to the length of a string among them
            found = msgspec.convert(found, list[int | bool] if whole else list[float])
        except msgspec.ValidationError as error:
            raise XGBoostError(f"{key} holds the wrong type ({error})") from None
        found = np.array(found, np.int64 if whole else np.float64)
    require(not whole or found.dtype.kind != "f" or not len(found), f"{key} holds the wrong type")
    result = found.astype(dtype)
    require(
        not whole or np.can_cast(found.dtype, dtype) or (result == found).all(),
        f"{key} is out of range",
    )
    return result


def joined(
    parts: list[dict[str, Any]], key: str, dtype: Any, *, optional: bool = False
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The `numbers` of one part after another, and how many each has. There must be a part."""
    found = [part.get(key, ()) if optional else part[key] for part in parts]
    if not all(isinstance(own, np.ndarray) and own.dtype == found[0].dtype for own in found):
        found = [numbers({key: own}, key, dtype) for own in found]
    return numbers({key: np.concatenate(found)}, key, dtype), np.array([len(own) for own in found])
