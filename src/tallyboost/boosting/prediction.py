"""Margins and predictions of a saved model. Both are laid out [target, row]."""

from collections.abc import Iterable

import numpy as np

from tallyboost.backends.base import Backend
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.objectives import Objective, find_objective
from tallyboost.errors import XGBoostError
from tallyboost.formulas.bundles import Batch, Coded, Walk
from tallyboost.formulas.primitives import Array, Int, at, compiled
from tallyboost.formulas.routing import walk_codes
from tallyboost.model.ensemble import Ensemble
from tallyboost.model.forest import Forest
from tallyboost.pages.binned import page_ranges
from tallyboost.pages.dataset import Pages
from tallyboost.tables.info import Floats


@compiled
def _fill(target: Int, row: Int, values: Array, margin: Array) -> None:
    margin[at(target), at(row)] = values[at(target)]


def first_margins(
    intercept: Floats, base_margin: Floats | None, rows: range, margin: Array, backend: Backend
) -> None:
    """Sets the margins of some rows before any tree: the user's, or else the intercept."""
    if base_margin is None or len(rows) == 0:
        backend.each(_fill, *margin.shape, backend.adopt(intercept), margin)
    elif len(base_margin) == len(intercept):
        backend.write(margin, np.ascontiguousarray(base_margin[:, rows.start : rows.stop]))
    else:
        raise XGBoostError(
            f"base_margin has shape {base_margin.T.shape}, but must have shape "
            f"{(base_margin.shape[1], len(intercept))}."
        )


def add_forest(
    forest: Forest, batches: Iterable[Batch | Coded], margin: Array, backend: Backend
) -> None:
    if len(forest.sizes) > 0:
        walk = Walk(*map(backend.adopt, forest.walk))
        for batch in batches:
            if isinstance(batch, Coded):
                backend.each(walk_codes, len(margin), margin.shape[1], walk, batch, 0, margin)
            else:
                backend.predict(walk, batch, margin)


def start(ledger: Ledger, intercept: Floats) -> None:
    for rows, page in zip(ledger.ranges, ledger.pages, strict=True):
        first_margins(intercept, ledger.info.base_margin, rows, page.margin, ledger.backend)
    ledger.rounds = 0


def catch_up(ledger: Ledger, forest: Forest) -> None:
    """Adds the rounds of `forest` that the margins lack, by walking the raw values."""
    assert ledger.rounds is not None
    rest, ledger.rounds = forest.select(range(ledger.rounds, len(forest.rounds))), None
    if len(rest.sizes) > 0:
        batches = ledger.dataset.pages(ledger.reading, rest, ledger.backend)
        for page, own in zip(ledger.pages, batches, strict=True):
            add_forest(rest, own, page.margin, ledger.backend)
    ledger.rounds = len(forest.rounds)


def download(ledger: Ledger, objective: Objective | None = None) -> Floats:
    """A host copy, [row, target], of the margins or of an objective's output for them."""
    backend, parts = ledger.backend, [page.margin for page in ledger.pages]
    parts = [objective.output(part, backend) for part in parts] if objective else parts
    return np.concatenate([backend.to_host(by_row(part, backend)) for part in parts])


@compiled
def _transpose(target: Int, row: Int, source: Array, result: Array) -> None:
    result[at(row), at(target)] = source[at(target), at(row)]


def by_row(values: Array, backend: Backend) -> Array:
    """From [target, row] to [row, target]."""
    if len(values) == 1:
        return values.reshape(-1, 1)
    result = backend.empty(values.shape[::-1], np.float32)
    backend.each(_transpose, *values.shape, values, result)
    return result


def predict(
    model: Ensemble, forest: Forest, pages: Pages, n_rows: int,
    base_margin: Floats | None, output_margin: bool, backend: Backend,
) -> list[Array]:  # fmt: skip
    """The predictions of part of a model's forest, [row, output] for each page."""
    objective, results = find_objective(model.objective), []
    intercept = objective.to_margin(model.base_score)
    for rows, batches in zip(page_ranges(n_rows), pages, strict=True):
        margin = backend.empty((len(intercept), len(rows)), np.float32)
        first_margins(intercept, base_margin, rows, margin, backend)
        add_forest(forest, batches, margin, backend)
        output = margin if output_margin else objective.output(margin, backend)
        results.append(by_row(output, backend))
    backend.synchronize()
    return results
