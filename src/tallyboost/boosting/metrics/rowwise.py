"""The metrics that are a weighted mean of one formula."""

import dataclasses
import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from tallyboost.backends.base import Formula
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.objectives.aft import NOISES, bounded_pages
from tallyboost.boosting.objectives.base import check_classes
from tallyboost.boosting.objectives.classes import TOP_CLASS
from tallyboost.boosting.objectives.quantiles import alphas_of
from tallyboost.boosting.sums import Sums, Term
from tallyboost.errors import XGBoostError
from tallyboost.formulas import aft, metrics
from tallyboost.params import Params


@dataclasses.dataclass
class Mean:
    """Compares each output with its own label column."""

    name: str
    formula: Formula
    options: Callable[[Params], tuple[float, ...]] = lambda _: ()
    finish: Callable[[float], float] = float

    def term(self, ledger: Ledger, params: Params) -> Term:
        """Checks the labels, and says what to add up."""
        n_columns = len(ledger.require_label("Evaluation").values)
        if n_columns != ledger.n_targets:
            raise XGBoostError(
                f"The metric {self.name!r} compares {ledger.n_targets} outputs with {n_columns} "
                "label columns. For classes, use 'mlogloss' or 'merror'."
            )
        return Term(self.formula, ledger.n_targets, self.options(params))


class OfClasses(Mean):
    def term(self, ledger: Ledger, params: Params) -> Term:
        label = ledger.require_label("Evaluation")
        if ledger.n_targets == 1:
            raise XGBoostError(f"The metric {self.name!r} needs a multi-class objective.")
        check_classes(label, ledger.n_targets)
        return Term(self.formula, 1)


class OfTopClass(OfClasses):
    def term(self, ledger: Ledger, params: Params) -> Term:
        backend, term = ledger.backend, super().term(ledger, params)
        tops = [p._replace(prediction=backend.empty(p.label.shape, "f4")) for p in ledger.pages]

        def find_tops() -> None:
            for page, top in zip(ledger.pages, tops, strict=True):
                TOP_CLASS.apply(backend, page.prediction, top.prediction)

        return term._replace(pages=tops, prepare=find_tops)


class OfAlphas(Mean):
    """Compares an output for each alpha with one label column, or each with its own."""

    def term(self, ledger: Ledger, params: Params) -> Term:
        alphas = alphas_of(params, f"{self.name}_alpha", f"The metric {self.name!r}")
        n_columns = len(ledger.require_label("Evaluation").values)
        if len(alphas) * n_columns != ledger.n_targets or min(len(alphas), n_columns) > 1:
            raise XGBoostError(
                f"The metric {self.name!r} has {len(alphas)} values of {self.name}_alpha and "
                f"{n_columns} label columns, which do not match {ledger.n_targets} outputs."
            )
        return Term(self.formula, ledger.n_targets, self.options(params) + alphas * n_columns)


class OfNormal(Mean):
    def term(self, ledger: Ledger, params: Params) -> Term:
        if len(ledger.require_label("Evaluation").values) != 1 or ledger.n_targets != 2:
            raise XGBoostError(
                f"The metric {self.name!r} needs one label column, and the two outputs of "
                "reg:normal."
            )
        return Term(self.formula, 1)


class OfBounds(Mean):
    def term(self, ledger: Ledger, params: Params) -> Term:
        user = f"The metric {self.name!r}"
        if ledger.n_targets != 1:
            raise XGBoostError(f"{user} needs one output, not {ledger.n_targets}.")
        return Term(self.formula, 1, self.options(params), bounded_pages(ledger, user))


def scorer_of(means: Sequence[Mean], ledger: Ledger, params: Params) -> Callable[[], list[float]]:
    """What applies the link and then scores the ledger by all of `means`."""
    terms = [mean.term(ledger, params) for mean in means]
    weights = [term.n_targets * ledger.total_weight or math.nan for term in terms]
    sums = Sums(terms, ledger.pages, ledger.backend, ledger.dataset.communicator, ledger.apply_link)
    return lambda: [
        mean.finish(total / weight)
        for mean, total, weight in zip(means, sums.totals(), weights, strict=True)
    ]


def _noise(params: Params) -> tuple[float, ...]:
    return NOISES[params.aft_loss_distribution], params.aft_loss_distribution_scale


METRICS = {
    metric.name: metric
    for metric in (
        Mean("rmse", metrics.squared_miss, finish=math.sqrt),
        Mean("rmsle", metrics.squared_log_miss, finish=math.sqrt),
        Mean("mae", metrics.absolute_miss),
        Mean("mape", metrics.relative_miss),
        Mean("mphe", metrics.huber_miss, lambda params: (params.huber_slope,)),
        Mean("logloss", metrics.log_loss),
        Mean("error", metrics.wrong_side, lambda _: (0.5,)),
        OfClasses("mlogloss", metrics.class_log_loss),
        OfTopClass("merror", metrics.wrong_class),
        Mean("poisson-nloglik", metrics.poisson_loss),
        Mean("gamma-nloglik", metrics.gamma_loss),
        Mean("gamma-deviance", metrics.gamma_deviance),
        OfNormal("normal-nloglik", metrics.normal_loss),
        OfAlphas("quantile", metrics.tilted_miss, lambda _: (1,)),
        OfAlphas("expectile", metrics.tilted_miss, lambda _: (2,)),
        OfBounds("aft-nloglik", aft.aft_loss, _noise),
        OfBounds("interval-regression-accuracy", aft.in_interval),
    )
}
NAMES = [*METRICS, "error@t", "tweedie-nloglik@p"]
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


def find(name: str) -> Mean | None:
    family, _, text = name.partition("@")
    number = float(text) if re.fullmatch(_NUMBER, text) else math.nan
    if family == "error" and abs(number) < 3.4e38:
        shown = "error" if number == 0.5 else f"error@{number:g}"
        return Mean(shown, metrics.wrong_side, lambda _: (number,))
    if family == "tweedie-nloglik":
        if not (1 <= number < 2 and np.float32(number) < 2):
            raise XGBoostError(
                f"The metric {name!r} needs a variance power in [1, 2), as in '{family}@1.5'."
            )
        return Mean(f"{family}@{number:g}", metrics.tweedie_loss, lambda _: (number,))
    return METRICS.get(name)
