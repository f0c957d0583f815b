"""The one order-free sum behind intercepts and metrics."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend, Formula
from tallyboost.collective import Communicator
from tallyboost.formulas.bundles import Rows
from tallyboost.formulas.fixed_point import LIMBS


class Term(NamedTuple):
    formula: Formula
    n_targets: int
    options: tuple[float, ...] = ()
    pages: list[Rows] | None = None  # to read instead of the usual ones
    prepare: Callable[[], None] | None = None  # launches the kernels that must come first


def _to_float(limbs: list[int]) -> float:
    *finite, rising, falling = limbs
    if rising or falling:
        return (math.inf if rising else 0.0) - (math.inf if falling else 0.0)
    return sum(limb << (8 * place) for place, limb in enumerate(finite) if limb) / 2**150


class Sums:
    """Sums of terms over all rows of all ranks, each rounded once.

    They take one replay, which starts with the kernels that `prepare` launches, and one wait.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        pages: list[Rows],
        backend: Backend,
        communicator: Communicator,
        prepare: Callable[[], None] = lambda: None,
    ) -> None:
        self._backend, self._communicator = backend, communicator
        edges = np.cumsum([0, *(term.n_targets for term in terms)]).tolist()
        self._spans = list(itertools.starmap(slice, itertools.pairwise(edges)))
        limbs = self._limbs = backend.empty((edges[-1], LIMBS), np.int64)
        options = [backend.adopt(np.array(term.options, np.float32)) for term in terms]

        def add() -> None:
            prepare()
            backend.wipe(limbs)
            for term, span, own_options in zip(terms, self._spans, options, strict=True):
                if term.prepare is not None:
                    term.prepare()
                for rows in term.pages or pages:
                    backend.add_terms(term.formula, rows, own_options, limbs[span])

        self._add = backend.record(add)

    def _gather(self) -> list[NDArray[np.int64]]:
        self._add()
        if not self._spans:
            return []
        limbs = self._backend.to_host(self._limbs)
        if self._communicator.world_size > 1:
            limbs = self._communicator.allreduce(limbs)
        return [limbs[span] for span in self._spans]

    def compute(self) -> list[list[float]]:
        """One sum for each target of each term."""
        return [list(map(_to_float, limbs.tolist())) for limbs in self._gather()]

    def totals(self) -> list[float]:
        """One sum for each term, over all its targets."""
        return [_to_float(list(map(sum, limbs.T.tolist()))) for limbs in self._gather()]
