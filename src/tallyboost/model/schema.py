"""What a model knows about its features, beyond their names: how raw values become its inputs."""

import dataclasses
import functools
import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

FEATURE_TYPES = "q", "float", "int", "i", "c"


class Categories(NamedTuple):
    values: NDArray[Any] | None  # by code: integers, or strings as objects. None for bare codes
    seen: NDArray[np.int32] | None  # the codes that training saw, ascending; None if unrecorded


class Blanks(NamedTuple):
    """Lets a table predict the same whether it comes dense or sparse."""

    sparse: bool  # the training table's form
    saw_zero: NDArray[np.bool_]  # [feature]
    saw_missing: NDArray[np.bool_]


@dataclasses.dataclass(frozen=True, eq=False)
class Schema:
    """A feature with an *origin* has it subtracted in float64 before it becomes float32.

    That keeps apart values like 20240103 and 20240104. The forest's thresholds are relative to it.
    """

    n_features: int
    categories: dict[int, Categories] = dataclasses.field(default_factory=dict)
    origins: dict[int, float] = dataclasses.field(default_factory=dict)
    blanks: Blanks | None = None

    @functools.cached_property
    def digest(self) -> bytes:
        """Equal for schemas that give stored values the same codes and origins."""
        digest = hashlib.sha256(repr([self.n_features, sorted(self.origins.items())]).encode())
        for feature, (values, seen) in sorted(self.categories.items()):
            listed, count = values if values is None else values.tolist(), seen is None or len(seen)
            digest.update(repr([feature, listed, count]).encode())
            digest.update(b"" if seen is None else np.ascontiguousarray(seen, np.int32).data)
        return digest.digest()
