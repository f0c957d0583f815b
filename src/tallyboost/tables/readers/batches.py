"""What the readers give, and how the pieces that they read add up to a batch."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

WHOLE = 2**60  # a batch size that holds any table


class Loaded(NamedTuple):
    """`label`, `weight` and `qid` are None unless the format itself says where they are."""

    table: Any  # a pyarrow.Table, or a SciPy CSR matrix from LIBSVM
    label: NDArray[np.float64] | None = None
    weight: NDArray[np.float64] | None = None
    qid: NDArray[np.uint64] | None = None


class Batches(Protocol):
    def __iter__(self) -> Iterator[Loaded]: ...

    def narrowed(self, names: list[str]) -> Iterator[Loaded]:
        """A pass that is sure to have only these columns, and is quicker where it can be."""


def grouped(parts: Iterable[Any], n_bytes: int) -> Iterator[list[Any]]:
    """Runs of parts whose `nbytes` add up to at most `n_bytes`; a larger part stands alone."""
    group: list[Any] = []
    total = 0
    for part in parts:
        size = part.nbytes if n_bytes < WHOLE else 0
        if group and total + size > n_bytes:
            yield group
            group, total = [], 0
        group.append(part)
        total += size
    if group:
        yield group
