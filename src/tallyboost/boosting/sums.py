"""The one order-free sum behind intercepts and metrics."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallyboost.backends.base import Backend, Formula
from tallyboost.collective import Communicator
from tallyboost.formulas.bundles import Rows
from tallyboost.formulas.fixed_point import LIMBS


class Term(NamedTuple):
    formula: Formula
    n_targets: int
    options: tuple[float, ...] = ()


def _to_float(limbs: list[int]) -> float:
    *finite, rising, falling = limbs
    if rising or falling:
        return (math.inf if rising else 0.0) - (math.inf if falling else 0.0)
    return sum(limb << (8 * place) for place, limb in enumerate(finite) if limb) / 2**150


class Sums:
    """Sums of terms over all rows of all ranks, each rounded once."""

    def __init__(
        self, terms: Sequence[Term], pages: list[Rows], backend: Backend, communicator: Communicator
    ) -> None:
        self._backend, self._communicator = backend, communicator
        self._edges = np.cumsum([0, *(term.n_targets for term in terms)]).tolist()
        limbs = self._limbs = backend.empty((self._edges[-1], LIMBS), np.int64)
        options = [backend.adopt(np.array(term.options, np.float32)) for term in terms]

        def add() -> None:
            for term, start, own_options in zip(terms, self._edges, options, strict=False):
                for rows in pages:
                    own_limbs = limbs[start : start + term.n_targets]
                    backend.add_terms(term.formula, rows, own_options, own_limbs)

        self._add = backend.record(add)

    def compute(self) -> list[list[float]]:
        """One sum for each target of each term."""
        self._backend.clear(self._limbs)
        self._add()
        limbs = self._backend.to_host(self._limbs)
        if self._communicator.world_size > 1:
            limbs = self._communicator.allreduce(limbs)
        sums = [_to_float(row) for row in limbs.tolist()]
        return [sums[start:stop] for start, stop in zip(self._edges, self._edges[1:], strict=False)]
