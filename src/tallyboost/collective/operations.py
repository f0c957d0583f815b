"""XGBoost's collective calls, over the communicator in force. Every rank must make the same."""

import enum
import functools
import pickle
import platform
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost.collective.communicator import Item, current
from tallyboost.errors import XGBoostError


class Op(enum.IntEnum):
    """How `allreduce` combines values."""

    MAX = 0
    MIN = 1
    SUM = 2
    BITWISE_AND = 3
    BITWISE_OR = 4
    BITWISE_XOR = 5


_COMBINE: list[Any] = [
    np.maximum,
    np.minimum,
    np.add,
    np.bitwise_and,
    np.bitwise_or,
    np.bitwise_xor,
]


def get_rank() -> int:
    return current().rank


def get_world_size() -> int:
    return current().world_size


def is_distributed() -> bool:
    return get_world_size() > 1


def get_processor_name() -> str:
    return platform.node()


def communicator_print(msg: Any) -> None:
    """Prints a line in one write, so that ranks do not mix theirs; under Dask, on the client."""
    current().show(f"{str(msg).strip()}\n")


def broadcast(data: Item, root: int) -> Item:
    """The `data` of rank `root`; the other ranks each get their own copy."""
    if not 0 <= root < get_world_size():
        raise XGBoostError(f"root is {root}, but there are {get_world_size()} ranks.")
    is_root = get_rank() == root
    content = current().allgather(pickle.dumps(data) if is_root else b"")[root]
    return data if is_root else pickle.loads(content)


def allreduce(data: NDArray[Any], op: Op) -> NDArray[Any]:
    """A new array, combined element by element in order of rank, so all get the same bits."""
    if not isinstance(data, np.ndarray) or data.dtype.kind not in "iuf":
        found = data.dtype if isinstance(data, np.ndarray) else type(data).__name__
        raise TypeError(f"allreduce takes a NumPy array of integers or floats, not {found}.")
    if (op := Op(op)) >= Op.BITWISE_AND and data.dtype.kind == "f":
        raise XGBoostError(f"{op.name} needs integers, not {data.dtype}.")
    parts = current().allgather(data.copy())
    if len(forms := {f"{part.dtype}{list(part.shape)}" for part in parts}) > 1:
        raise XGBoostError(f"The ranks gave allreduce different arrays: {sorted(forms)}.")
    return np.array(functools.reduce(_COMBINE[op], parts))
