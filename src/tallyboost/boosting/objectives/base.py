"""What an objective is."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tallyboost import params as parameters
from tallyboost.backends.base import Backend, Formula
from tallyboost.boosting.ledger import Ledger, Link
from tallyboost.boosting.sums import Term
from tallyboost.errors import XGBoostError
from tallyboost.formulas import losses
from tallyboost.formulas.bundles import Round
from tallyboost.formulas.primitives import Array
from tallyboost.params import Params
from tallyboost.tables.info import Checked, Floats, refuse_where

EDGE = 1e-6  # how close an intercept may come to the end of its range


class Slope(NamedTuple):
    """How one fit finds its gradients. Each round calls `prepare`, then `loss` for every row."""

    loss: Formula
    options: Array  # float32, on the backend: the loss's parameters and statistics
    prepare: Callable[[list[Array], Round], None] | None = None  # given each page's pairs
    recordable: bool = True  # `prepare` takes the same steps each time


def check_classes(label: Checked, n_classes: int) -> None:
    if len(label.values) != 1:
        raise XGBoostError(f"label must be one column of classes, but it has {len(label.values)}.")
    values = label.values
    if label.lowest < 0 or label.highest >= n_classes or (values != np.floor(values)).any():
        bad = (values < 0) | (values >= n_classes) | (values != np.floor(values))
        refuse_where(bad, values, "label", f"be a whole number below num_class={n_classes}, from 0")


def check_shares(label: Checked, name: str) -> None:
    if label.lowest < 0 or label.highest > 1:
        bad = (label.values < 0) | (label.values > 1)
        refuse_where(bad, label.values, "label", f"be in [0, 1] for {name}")


def _as_text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{','.join(map(_as_text, value))}]"
    if isinstance(value, float):
        return np.format_float_positional(np.float32(value), trim="-")
    return str(int(value) if isinstance(value, bool) else value)


class Objective:
    """Squared error, and the defaults for other losses."""

    loss: Formula = staticmethod(losses.squared_error)
    link: Link | None = None  # to what metrics judge
    output_link: Link | None = None  # to what `predict` returns, if that is something else
    section, parameters = "", tuple[str, ...]()  # in the model file
    has_classes = False
    predicts_class = False

    def __init__(self, name: str, metric: str) -> None:
        self.name, self._metric = name, metric

    def default_metric(self, params: Params) -> str:
        return self._metric

    def slope(self, params: Params, ledger: Ledger) -> Slope:
        return Slope(self.loss, ledger.backend.adopt(np.array(self.options(params), np.float32)))

    def output(self, margin: Array, backend: Backend) -> Array:
        """What `predict` returns for these margins, which are left as they are."""
        link = self.output_link or self.link
        if link is None:
            return margin
        n_outputs = 1 if self.predicts_class else len(margin)
        output = backend.empty((n_outputs, margin.shape[1]), np.float32)
        link.apply(backend, margin, output)
        return output

    def options(self, params: Params) -> tuple[float, ...]:
        """What the loss finds in its options."""
        return (1.0,)

    def sections(self, params: Params) -> dict[str, dict[str, str]]:
        stored = {name: _as_text(getattr(params, name)) for name in self.parameters}
        for name, text in stored.items():
            parameters.check(name, text)  # float32 may have rounded it out of its range
        return {self.section: stored} if stored else {}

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
        return mean_label(ledger, ledger.n_targets)

    def to_margin(self, base_score: Floats) -> Floats:
        if not np.isfinite(base_score).all():
            raise XGBoostError(f"base_score must be finite in float32, but it is {base_score}.")
        return base_score

    def require_above(self, base_score: Floats, floor: int) -> None:
        if not (np.isfinite(base_score) & (base_score > floor)).all():
            raise XGBoostError(
                f"base_score must be finite and above {floor} for {self.name}, not {base_score}."
            )


class OfOneLabel(Objective):
    """Its outputs all describe one label column, and it sets their number itself."""

    def count_outputs(self, params: Params) -> int:
        return 1

    def count_targets(self, params: Params, n_label_columns: int) -> int:
        n_targets = self.count_outputs(params)
        if params.num_class > 1 or params.num_target not in (0, 1, n_targets):
            raise XGBoostError(
                f"{self.name} has {n_targets} outputs here; leave out num_class and num_target."
            )
        return n_targets

    def check_label(self, label: Checked, n_targets: int) -> None:
        if len(label.values) != 1:
            raise XGBoostError(f"{self.name} takes one label column, not {len(label.values)}.")


def ratios(ledger: Ledger, above: Term, below: Term) -> list[float]:
    """One sum over another, for each target."""
    tops, bottoms = ledger.add_up([above, below])
    return [top / (bottom or 1.0) for top, bottom in zip(tops, bottoms, strict=True)]


def mean_label(ledger: Ledger, n_columns: int, scale_pos_weight: float = 1.0) -> list[float]:
    terms = losses.weighted_label, losses.positive_weight
    return ratios(ledger, *(Term(term, n_columns, (scale_pos_weight,)) for term in terms))
