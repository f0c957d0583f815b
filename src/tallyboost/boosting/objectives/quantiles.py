"""Objectives for medians, quantiles and expectiles."""

import itertools

import numpy as np

from tallyboost.backends.base import Formula
from tallyboost.boosting.ledger import Ledger, Link
from tallyboost.boosting.objectives import rounded
from tallyboost.boosting.objectives.base import Objective, OfOneLabel, Slope, mean_label, ratios
from tallyboost.boosting.runner import Runner
from tallyboost.boosting.sums import Term
from tallyboost.boosting.tallies import weighted_quantiles
from tallyboost.errors import XGBoostError
from tallyboost.formulas import links, losses, quantiles
from tallyboost.formulas.bundles import Round
from tallyboost.formulas.fixed_point import LIMBS
from tallyboost.formulas.primitives import Array
from tallyboost.params import Params
from tallyboost.tables.info import Floats


def alphas_of(params: Params, name: str, user: str) -> tuple[float, ...]:
    alphas = getattr(params, name)
    if not alphas:
        raise XGBoostError(f"{user} needs {name}, such as 0.9 or [0.1, 0.5, 0.9].")
    if list(alphas) != sorted(alphas):
        raise XGBoostError(f"{name} must be in ascending order, but it is {list(alphas)}.")
    return alphas


def _scaled(loss: Formula, ledger: Ledger, alphas: tuple[float, ...] = ()) -> Slope:
    """A loss whose options start with each target's scale, which every round measures anew."""
    backend, n_targets, total_weight = ledger.backend, ledger.n_targets, ledger.total_weight
    options = backend.adopt(np.array([0] * n_targets + list(alphas), np.float32))
    limbs = backend.zeros((n_targets, LIMBS), np.int64)
    runner = Runner(backend, ledger.dataset.communicator)

    def measure(_: list[Array], __: Round) -> None:
        for rows in ledger.pages:
            backend.add_terms(quantiles.root_miss, rows, options, limbs)
        runner.allreduce(limbs, np.arange(n_targets, dtype=np.int32))
        backend.each(quantiles.set_scale, 1, n_targets, limbs, total_weight, options)

    return Slope(loss, options, measure)


class Absolute(Objective):
    def slope(self, params: Params, ledger: Ledger) -> Slope:
        return _scaled(losses.pseudo_huber, ledger)

    def intercept(self, params: Params, ledger: Ledger) -> list[float]:
        return weighted_quantiles(ledger, [0.5] * ledger.n_targets)


class Quantile(OfOneLabel):
    link = Link(links.sorting_link, whole_rows=True)
    section, parameters = "quantile_loss_param", ("quantile_alpha",)

    def count_outputs(self, params: Params) -> int:
        return len(alphas_of(params, "quantile_alpha", self.name))

    def slope(self, params: Params, ledger: Ledger) -> Slope:
        return _scaled(quantiles.pinball, ledger, params.quantile_alpha)

    def intercept(self, params: Params, ledger: Ledger) -> list[float]:
        return weighted_quantiles(ledger, params.quantile_alpha)


class Expectile(OfOneLabel):
    link = Link(links.rising_link, whole_rows=True, spares=(np.float32,))
    section, parameters = "expectile_loss_param", ("expectile_alpha",)

    def count_outputs(self, params: Params) -> int:
        return len(alphas_of(params, "expectile_alpha", self.name))

    def slope(self, params: Params, ledger: Ledger) -> Slope:
        backend = ledger.backend
        alphas = backend.adopt(np.array(params.expectile_alpha, np.float32))

        def prepare(all_pairs: list[Array], _: Round) -> None:
            ledger.apply_link()
            for rows, pairs in zip(ledger.pages, all_pairs, strict=True):
                n_rows = rows.margin.shape[1]
                later = backend.scratch("later pairs", (2, n_rows), np.float32)
                backend.each_band(quantiles.expectile_pairs, n_rows, rows, pairs, alphas, later)

        return Slope(losses.given, alphas, prepare)

    def intercept(self, params: Params, ledger: Ledger) -> list[float]:
        """One Newton step from the mean."""
        mean, alphas = float(np.float32(mean_label(ledger, 1)[0])), params.expectile_alpha
        terms = (Term(quantiles.expectile_pull, len(alphas), (mean, n, *alphas)) for n in (1, 0))
        return list(itertools.accumulate((mean - step for step in ratios(ledger, *terms)), max))

    def to_margin(self, base_score: Floats) -> Floats:
        gaps = np.diff(super().to_margin(base_score)) - links.LEAST_GAP
        gaps = np.maximum(gaps, links.LEAST_GAP)
        margins = [gap + rounded.log(-rounded.expm1(-gap)) for gap in gaps.tolist()]
        return np.array([base_score[0], *margins], np.float32)


OBJECTIVES = [
    Absolute("reg:absoluteerror", "mae"),
    Quantile("reg:quantileerror", "quantile"),
    Expectile("reg:expectileerror", "expectile"),
]
