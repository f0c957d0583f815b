"""What an objective is."""

import decimal
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tallyboost.backends.base import Backend, Formula
from tallyboost.boosting.ledger import Ledger, Link
from tallyboost.boosting.sums import Term
from tallyboost.errors import XGBoostError
from tallyboost.formulas import losses, metrics
from tallyboost.formulas.bundles import Round
from tallyboost.formulas.primitives import Array
from tallyboost.params import Params
from tallyboost.tables.info import Checked, Floats, refuse_where

EDGE = 1e-6  # how close an intercept's probability may come to zero or one


class Slope(NamedTuple):
    """How one fit finds its gradients. Each round calls `prepare`, then `loss` for every row."""

    loss: Formula
    options: Array  # float32, on the backend: the loss's parameters and statistics
    prepare: Callable[[list[Array], Round], None] | None = None  # given each page's pairs
    recordable: bool = True  # on one rank, `prepare` launches the same kernels and does no more


def _log(value: float) -> float:
    """Correctly rounded, which the platform's own logarithm need not be."""
    return float(decimal.Context(prec=34).ln(decimal.Decimal.from_float(value)))


def check_classes(label: Checked, n_classes: int) -> None:
    if len(label.values) != 1:
        raise XGBoostError(f"label must be one column of classes, but it has {len(label.values)}.")
    values = label.values
    if label.lowest < 0 or label.highest >= n_classes or (values != np.floor(values)).any():
        bad = (values < 0) | (values >= n_classes) | (values != np.floor(values))
        refuse_where(bad, values, "label", f"be a whole number below num_class={n_classes}, from 0")


class Objective:
    """Squared error, and the defaults for other losses."""

    loss: Formula = staticmethod(losses.squared_error)
    link: Link | None = None
    has_classes = False
    predicts_class = False
    weighs_positives = False

    def __init__(self, name: str, metric: str) -> None:
        self.name, self._metric = name, metric

    def default_metric(self, params: Params) -> str:
        return self._metric

    def slope(self, params: Params, ledger: Ledger) -> Slope:
        options = ledger.backend.adopt(np.array(self.options(params), np.float32))
        return Slope(
            self.loss, options, (lambda *_: ledger.apply_link()) if self.has_classes else None
        )

    def output(self, margin: Array, backend: Backend) -> Array:
        """What `predict` returns for these margins, which are left as they are."""
        if self.link is None:
            return margin
        link, shape = self.link, margin.shape
        if self.predicts_class:
            link, shape = Link(losses.class_link, whole_rows=True), (1, margin.shape[1])
        output = backend.empty(shape, np.float32)
        link.apply(backend, margin, output)
        return output

    def options(self, params: Params) -> tuple[float, ...]:
        """What the loss finds in its options; the intercept's terms read them too."""
        return (1.0,)

    def sections(self, params: Params) -> dict[str, dict[str, str]]:
        return {}

    def count_targets(self, params: Params, n_label_columns: int) -> int:
        return params.num_class if params.num_class > 1 else params.num_target or n_label_columns

    def check(self, ledger: Ledger) -> None:
        """Refuses a training set that does not suit."""
        self.check_label(ledger.require_label("Training"), ledger.n_targets)

    def check_label(self, label: Checked, n_targets: int) -> None:
        if len(label.values) != n_targets:
            raise XGBoostError(
                f"{self.name} needs a label column for each of the model's {n_targets} outputs, "
                f"but there are {len(label.values)}. For classes, use 'multi:softprob'."
            )

    def intercept(self, params: Params, ledger: Ledger) -> list[float]:
        """The estimate of `base_score`."""
        options, n_targets = self.options(params), ledger.n_targets
        terms = losses.weighted_label, losses.positive_weight
        labels, weights = ledger.add_up([Term(term, n_targets, options) for term in terms])
        return [label / (weight or 1.0) for label, weight in zip(labels, weights, strict=True)]

    def to_margin(self, base_score: Floats) -> Floats:
        if not np.isfinite(base_score).all():
            raise XGBoostError(f"base_score must be finite in float32, but it is {base_score}.")
        return base_score


class Logistic(Objective):
    loss = staticmethod(losses.logistic)
    link = Link(losses.sigmoid_link, whole_rows=False)
    weighs_positives = True

    def options(self, params: Params) -> tuple[float, ...]:
        return (params.scale_pos_weight,)

    def sections(self, params: Params) -> dict[str, dict[str, str]]:
        return {
            "reg_loss_param": {
                "scale_pos_weight": np.format_float_positional(
                    np.float32(params.scale_pos_weight), trim="-"
                )
            }
        }

    def check_label(self, label: Checked, n_targets: int) -> None:
        super().check_label(label, n_targets)
        if label.lowest < 0 or label.highest > 1:
            bad = (label.values < 0) | (label.values > 1)
            refuse_where(bad, label.values, "label", f"be in [0, 1] for {self.name}")

    def to_margin(self, base_score: Floats) -> Floats:
        if not ((base_score >= 0) & (base_score <= 1)).all():
            raise XGBoostError(f"base_score must be in [0, 1] for {self.name}, not {base_score}.")
        odds_against = 1 / base_score.clip(EDGE, 1 - np.float32(EDGE)) - 1  # float32, as XGBoost
        return np.array([-_log(odds) for odds in odds_against.tolist()], np.float32)


class Softmax(Objective):
    loss = staticmethod(losses.softmax)
    link = Link(losses.softmax_link, whole_rows=True)
    has_classes = True

    def __init__(self, name: str, *, predicts_class: bool) -> None:
        super().__init__(name, "mlogloss")
        self.predicts_class = predicts_class

    def sections(self, params: Params) -> dict[str, dict[str, str]]:
        return {"softmax_multiclass_param": {"num_class": str(params.num_class)}}

    def count_targets(self, params: Params, n_label_columns: int) -> int:
        if params.num_class < 1:
            raise XGBoostError(f"{self.name} needs num_class, the number of classes.")
        return params.num_class

    def check_label(self, label: Checked, n_targets: int) -> None:
        check_classes(label, n_targets)

    def intercept(self, params: Params, ledger: Ledger) -> list[float]:
        n_targets = ledger.n_targets
        classes, (total,) = ledger.add_up(
            [Term(losses.class_weight, n_targets), Term(metrics.row_weight, 1)]
        )
        logs = [_log(weight / total + EDGE) for weight in classes]
        return [value - math.fsum(logs) / n_targets for value in logs]


OBJECTIVES = [
    Objective("reg:squarederror", "rmse"),
    Logistic("reg:logistic", "rmse"),
    Logistic("binary:logistic", "logloss"),
    Softmax("multi:softprob", predicts_class=False),
    Softmax("multi:softmax", predicts_class=True),
]
