"""What the ranking objectives and metrics both derive from labels."""

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.lineup import Lineup, numbered
from tallyboost.boosting.sorting import Running, Sorter, power_below
from tallyboost.errors import XGBoostError
from tallyboost.formulas import curves
from tallyboost.formulas.sorting import PLACE
from tallyboost.tables.info import Checked, Floats, refuse_where

HIGHEST_GRADE = 31
Doubles = NDArray[np.float64]


def check_single(label: Checked, n_targets: int, name: str) -> None:
    if len(label.values) != 1 or n_targets != 1:
        raise XGBoostError(
            f"{name} needs one label column and one output, but there are {len(label.values)} "
            f"and {n_targets}."
        )


def check_binary(label: Checked, name: str) -> None:
    values = label.values
    refuse_where((values != 0) & (values != 1), values, "label", f"be 0 or 1 for {name}")


def check_grades(label: Checked, name: str) -> None:
    values = label.values
    rule = f"be a whole number from 0 to {HIGHEST_GRADE} for {name}, unless ndcg_exp_gain is false"
    bad = (values < 0) | (values > HIGHEST_GRADE) | (values != np.floor(values))
    refuse_where(bad, values, "label", rule)


def gains(label: Floats, exponential: bool) -> Floats:
    """2 ** label - 1, by writing the label as a float's exponent; or the label itself."""
    return ((label.astype(np.int32) + 127) << 23).view(np.float32) - 1 if exponential else label


def discounts(backend: Backend, count: int) -> Doubles:
    """1 / log2(2 + rank), by a logarithm that is the same on every machine."""
    values = backend.empty(count, np.float64)
    backend.each(curves.write_discount, 1, count, values)
    return backend.to_host(values)


def by_label(lineup: Lineup, sorter: Sorter) -> NDArray[np.int64]:
    """The places of each query from the best label down."""
    label = lineup.backend.adopt(lineup.label[0])
    sorter.sort(label)
    return lineup.backend.to_host(sorter.order.keys) & PLACE


def ideal_gains(lineup: Lineup, sorter: Sorter, gain: Floats, discount: Doubles) -> Doubles:
    """Each query's best possible sum of gains over the ranks that have a discount."""
    sizes = np.minimum(lineup.sizes, len(discount))
    query, ranks = numbered(sizes)
    places = by_label(lineup, sorter)[lineup.starts[query] + ranks]
    return np.bincount(query, gain[places] * discount[ranks], len(sizes)).astype(np.float64)


class Hits:
    """Running counts of the relevant rows in sorted order, and of their reciprocal ranks."""

    def __init__(self, ledger: Ledger, lineup: Lineup, sorter: Sorter) -> None:
        self._sorter, self._backend = sorter, ledger.backend
        self._label = ledger.backend.adopt(lineup.label[0])
        self._running = Running(ledger.backend, 2, lineup.n_places)
        self._unit = 1 / power_below(2.0**52 / max(ledger.total_rows, 1))
        self.values = self._running.values
        self.totals = lineup.reduce(np.add, lineup.label[0].astype(np.int64))

    def count(self) -> None:
        order, n_slots = self._sorter.order, self._sorter.n_slots
        self._backend.each(
            curves.count_hits, 1, n_slots, order, self._label, self._unit, self.values
        )
        self._running.add_up()


def ratio(above: NDArray[np.floating] | float, below: NDArray[np.number]) -> Doubles:
    """Zero where `below` is."""
    return np.divide(above, below, out=np.zeros(len(below)), where=below != 0)
