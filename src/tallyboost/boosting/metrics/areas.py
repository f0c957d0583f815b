"""The areas under the ROC and precision-recall curves, and the approximate median significance."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from tallyboost.boosting import relevance
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.lineup import Lineup, has_queries, line_up
from tallyboost.boosting.metrics.base import Ordered
from tallyboost.boosting.metrics.ranking import DIGITS, QueryMean
from tallyboost.boosting.objectives.base import check_classes, check_shares
from tallyboost.boosting.relevance import Doubles
from tallyboost.boosting.sorting import FULL, Running, Sorter, Tally, power_below
from tallyboost.errors import XGBoostError
from tallyboost.formulas import curves
from tallyboost.formulas.primitives import Array
from tallyboost.params import Params
from tallyboost.tables.info import Checked, Floats

BATCH_SLOTS = 1 << 22  # outputs are sorted together, as so many queries, up to this many rows
MOST_TOGETHER = 16
EXACT = 2.0**52  # whole numbers up to twice this add exactly


def _masses(weight: Floats, together: int = 1) -> tuple[Doubles, float]:
    """Weights as whole numbers, and the weight of one of those."""
    rough = np.ldexp(1.0, np.frexp(weight.max(initial=0))[1] - 24)
    bound = float(np.ceil(weight / rough).astype(np.int64).sum()) * float(rough)
    unit = 1 / power_below(EXACT / together / (bound or 1))
    return np.rint(weight.astype(np.float64) / unit), unit


class _Curve:
    """The running positive and negative mass along some outputs' sorted rows."""

    def __init__(self, lineup: Lineup, n_targets: int, mass: Array) -> None:
        self._backend, self._n_targets, self._mass = lineup.backend, n_targets, mass
        self._sorter = Sorter(lineup.backend, np.tile(lineup.sizes, n_targets))
        self._running = Running(lineup.backend, 2, self._sorter.n_slots)
        self.parts = self._sorter.order, self._running.values

    def trace(self, scores: Array, label: Array, first_class: int = -1) -> None:
        order, values = self.parts
        self._sorter.sort(scores)
        grid = self._n_targets, len(self._mass)
        self._backend.each(curves.weigh_sides, *grid, order, label, self._mass, first_class, values)
        self._running.add_up()


def _best_first(label: Floats) -> Floats:
    return -label


@dataclasses.dataclass
class Area(Ordered):
    name: str

    def scorer(self, ledger: Ledger, params: Params) -> Callable[[], float]:
        label = ledger.require_label("Evaluation")
        if has_queries(ledger):
            relevance.check_single(label, ledger.n_targets, f"With queries, {self.name}")
            scorer = _agreement(ledger) if self.name == "auc" else _precision_by_query(ledger)
        else:
            scorer = self._of_outputs(ledger, label)

        def score() -> float:
            if math.isnan(value := scorer()):
                params.warn(f"{self.name} is NaN: it needs both positive and negative rows.")
            return value

        return score

    def _of_outputs(self, ledger: Ledger, given: Checked) -> Callable[[], float]:
        n_targets, backend = ledger.n_targets, ledger.backend
        of_classes = n_targets > 1 and len(given.values) == 1
        if of_classes:
            check_classes(given, n_targets)
        elif len(given.values) != n_targets:
            raise XGBoostError(
                f"The metric {self.name!r} compares {n_targets} outputs with {len(given.values)} "
                "label columns."
            )
        else:
            check_shares(given, self.name)
        lineup = line_up(ledger, False)
        n_rows = lineup.n_places
        together = min(n_targets, MOST_TOGETHER, max(BATCH_SLOTS // max(n_rows, 1), 1))
        mass, _ = _masses(lineup.weight, together)
        if of_classes:
            positives = np.bincount(lineup.label[0].astype(np.int64), mass, n_targets)
        else:
            positives = np.array([np.floor(mass * column).sum() for column in lineup.label])
        negatives, is_roc = mass.sum() - positives, self.name == "auc"
        wholes = positives * negatives if is_roc else positives
        if not (positives * negatives).all():
            return lambda: math.nan
        # Powers of two keep the ROC area of unweighted rows exact.
        factors = np.array([power_below(FULL / whole) for whole in wholes])
        wholes = wholes * factors
        weights = positives if of_classes and is_roc else np.ones(n_targets)

        label, mass, factors = map(backend.adopt, (lineup.label, mass, factors))
        curve_for = functools.cache(lambda count: _Curve(lineup, count, mass))
        batches = [range(n_targets)[at : at + together] for at in range(0, n_targets, together)]
        pages = [page.prediction for page in ledger.pages]
        plan, tally = [(own, curve_for(len(own))) for own in batches], Tally(backend, n_targets)

        def add() -> None:
            for targets, curve in plan:
                own = slice(targets.start, targets.stop)
                scores = lineup.gather([page[own] for page in pages])
                if of_classes:
                    curve.trace(scores, label[0], targets.start)
                else:
                    curve.trace(scores, label[own].reshape(-1))
                term = curves.roc_area if is_roc else curves.precision_area
                tally.add(term, n_rows, *curve.parts, factors[own], targets=targets)

        steps, total = lineup.repeated(add), math.fsum(weights)

        def score() -> float:
            areas = np.array(tally.after(steps), float) / wholes
            mean = math.fsum(areas * weights) / total if n_targets > 1 else float(areas[0])
            return min(mean if is_roc else round(mean, DIGITS), 1.0)

        return score


def _agreement(ledger: Ledger) -> Callable[[], float]:
    """The share of a query's pairs that its scores put in the order of a stable sort by label."""
    lineup = line_up(ledger, True, _best_first)
    sizes, sorter = lineup.sizes, Sorter(ledger.backend, lineup.sizes, merges=True)
    counts = (sizes >= 3) & (lineup.query_weights() > 0)
    mean = QueryMean(lineup, counts.astype(float), sizes * (sizes - 1.0))
    order, slots = sorter.order, sorter.long_slots

    def watch(width: int, keys: Array) -> None:
        mean.tally.add(curves.agreeing_in_runs, len(slots), order, slots, width, keys, mean.factors)

    def add(scores: Array) -> None:
        sorter.sort(scores, watch)
        mean.tally.add(curves.agreeing_in_tile, len(scores), order, sorter.codes, mean.factors)

    return mean.scorer(ledger, add)


def _precision_by_query(ledger: Ledger) -> Callable[[], float]:
    check_shares(ledger.require_label("Evaluation"), "aucpr")
    lineup, adopt = line_up(ledger, True), ledger.backend.adopt
    mass = np.full(lineup.n_places, power_below(EXACT / max(ledger.total_rows, 1)))
    positives = lineup.reduce(np.add, np.floor(mass * lineup.label[0]))
    counts = (positives > 0) & (positives < lineup.reduce(np.add, mass))
    mean = QueryMean(lineup, (counts & (lineup.query_weights() > 0)).astype(float), positives)
    curve, label = _Curve(lineup, 1, adopt(mass)), adopt(lineup.label[0])

    def add(scores: Array) -> None:
        curve.trace(scores, label)
        mean.tally.add(curves.precision_area, len(scores), *curve.parts, mean.factors)

    return mean.scorer(ledger, add)


class Significance(Ordered):
    """Of calling the top `share` of the rows signal; for none or all of them, of the best share."""

    def __init__(self, share: float) -> None:
        self.name, self._share = f"ams@{share:g}", min(share, 2.0)

    def scorer(self, ledger: Ledger, params: Params) -> Callable[[], float]:
        self.single_label(ledger)
        lineup, backend = line_up(ledger, False), ledger.backend
        n_rows, (mass, unit) = lineup.n_places, _masses(lineup.weight)
        if n_rows < 2:
            return lambda: 0.0 if n_rows else math.nan
        top = int(np.float32(self._share) * np.float32(n_rows))
        cut = 0 if top == n_rows else min(top, n_rows - 1)
        curve, tally = _Curve(lineup, 1, backend.adopt(mass)), Tally(backend)
        label = backend.adopt((lineup.label[0] > 0.5).astype(np.float32))
        pages = [page.prediction for page in ledger.pages]

        def add() -> None:
            curve.trace(lineup.gather(pages), label)
            known = *curve.parts, unit, cut, tally.sums
            backend.each(curves.raise_significance, 1, 1 if cut else n_rows - 1, *known)

        steps = lineup.repeated(add)
        return lambda: float(np.int32(tally.after(steps)[0]).view(np.float32))
