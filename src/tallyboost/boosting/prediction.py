"""Margins and predictions of a saved model. Both are laid out [target, row]."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from tallyboost.backends.base import Backend, Layouts, kept_in
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.objectives import Objective, find_objective
from tallyboost.boosting.values import kept_pages
from tallyboost.errors import XGBoostError
from tallyboost.formulas.bundles import Batch, Coded, Walk
from tallyboost.formulas.linear import add_linear
from tallyboost.formulas.primitives import Array, Int, at, compiled
from tallyboost.formulas.routing import walk_codes
from tallyboost.model.ensemble import Ensemble
from tallyboost.model.forest import EMPTY, Forest
from tallyboost.pages.dataset import Pages
from tallyboost.tables.info import Floats

TREES_AT_ONCE = 64  # for leaves: a GPU thread looks through them all for its own
WORTH_A_LAYOUT = 20_000  # rows, for trees that are used only once


@compiled
def _fill(target: Int, row: Int, values: Array, margin: Array) -> None:
    margin[at(target), at(row)] = values[at(target)]


def intercept_of(model: Ensemble) -> Floats:
    """As in XGBoost, a linear model starts every output from the first one's."""
    intercept = find_objective(model.objective).to_margin(model.base_score)
    return intercept if model.linear is None else np.resize(intercept[:1], len(intercept))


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


def add_walk(
    walk: Walk, batch: Batch | Coded, margin: Array, backend: Backend, layouts: Layouts = None
) -> None:
    if isinstance(batch, Coded):
        backend.each(walk_codes, len(margin), margin.shape[1], walk, batch, 0, margin)
    else:
        backend.predict(walk, batch, margin, layouts)


def for_linear(batch: Batch | Coded) -> Batch:
    if isinstance(batch, Coded):
        raise XGBoostError("A gblinear model cannot read a QuantileDMatrix; use a DMatrix.")
    return batch


def _add_model(
    model: Ensemble, forest: Forest, batches: Iterable[Batch | Coded], margin: Array,
    backend: Backend, layouts: Layouts = None,
) -> None:  # fmt: skip
    """Adds a linear model, or else `forest`, which is part of the model's."""
    if model.linear is not None:
        weights = backend.stage("weights", np.ascontiguousarray(model.linear.weights.T))
        for raw in map(for_linear, batches):
            backend.each(add_linear, len(margin), raw.n_rows, weights, raw, margin)
    elif len(forest.sizes) > 0:
        walk = (
            kept_walk(forest, backend)
            if layouts is forest.layouts
            else staged(forest.walk, backend)
        )
        for batch in batches:
            add_walk(walk, batch, margin, backend, layouts)


def kept_walk(forest: Forest, backend: Backend) -> Walk:
    """On the backend's device for as long as the forest lives."""
    return Walk(*kept_in(forest.layouts, backend.device, backend.share, forest.walk))


def staged(walk: Walk, backend: Backend) -> Walk:
    """On the backend until the next one is."""
    return Walk(*(backend.stage(f"walk {name}", part) for name, part in walk._asdict().items()))


def start(ledger: Ledger, model: Ensemble) -> None:
    intercept = intercept_of(model)
    for rows, page in zip(ledger.ranges, ledger.pages, strict=True):
        first_margins(intercept, ledger.info.base_margin, rows, page.margin, ledger.backend)
    ledger.rounds = 0 if model.linear is None else -1  # it may have weights before any round


def catch_up(ledger: Ledger, model: Ensemble, *, again: bool) -> None:
    """Adds the rounds that the margins lack. If that will happen `again`, the values are kept."""
    assert ledger.rounds is not None
    again, rest = again and ledger.rounds > 0, EMPTY
    if model.linear is None:
        rest = model.forest.select(range(ledger.rounds, model.n_rounds))
    elif ledger.rounds >= 0:
        start(ledger, model)
    ledger.rounds = None
    if len(rest.sizes) > 0 or model.linear is not None:
        dataset, backend = ledger.dataset, ledger.backend
        pages = kept_pages(ledger, rest) if again else dataset.pages(ledger.reading, rest, backend)
        for page, batches in zip(ledger.pages, pages, strict=True):
            layouts: Layouts = {} if len(page.margin.T) >= WORTH_A_LAYOUT else None
            _add_model(model, rest, batches, page.margin, backend, layouts)
    ledger.rounds = model.n_rounds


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
    model: Ensemble, forest: Forest, pages: Pages, ranges: list[range],
    base_margin: Floats | None, output_margin: bool, backend: Backend,
) -> list[Array]:  # fmt: skip
    """The predictions of part of a model's forest, [row, output] for each page."""
    objective, results = find_objective(model.objective), []
    intercept = intercept_of(model)
    for rows, batches in zip(ranges, pages, strict=True):
        margin = backend.empty((len(intercept), len(rows)), np.float32)
        first_margins(intercept, base_margin, rows, margin, backend)
        _add_model(model, forest, batches, margin, backend, forest.layouts)
        output = margin if output_margin else objective.output(margin, backend)
        results.append(by_row(output, backend))
    backend.synchronize()
    return results


def find_leaves(
    forest: Forest, batches: Iterable[Batch | Coded], leaves: Array, backend: Backend
) -> None:
    """Fills float32 [tree, row] with the number, in its tree, of the leaf that each row reaches."""
    nodes, n_trees = forest.nodes.copy(), len(forest.sizes)
    numbers = np.arange(len(nodes)) - np.repeat(forest.roots, forest.sizes)
    nodes["value"] = np.where(nodes["left"] < 0, numbers, nodes["value"])
    targets, scales = np.arange(n_trees, dtype=np.int32) % TREES_AT_ONCE, np.ones(n_trees, "f4")
    numbered = dataclasses.replace(
        forest, nodes=nodes, targets=targets, scales=scales, vectors=EMPTY.vectors
    )
    walk = staged(numbered.walk, backend)
    backend.clear(leaves)
    for batch in batches:
        for first in range(0, n_trees, TREES_AT_ONCE):
            own = slice(first, first + TREES_AT_ONCE)
            part = walk._replace(
                roots=walk.roots[own], depths=walk.depths[own], targets=walk.targets[own]
            )
            add_walk(part, batch, leaves[own], backend)


def predict_leaves(
    model: Ensemble,
    forest: Forest,
    pages: Pages,
    ranges: list[range],
    strict_shape: bool,
    backend: Backend,
) -> Floats:
    """[row, tree], or with `strict_shape` [row, round, output, parallel tree]."""
    if model.linear is not None:
        raise XGBoostError("pred_leaf needs trees, and a gblinear model has none.")
    parts, n_trees = [], len(forest.sizes)
    for rows, batches in zip(ranges, pages, strict=True):
        leaves = backend.empty((n_trees, len(rows)), np.float32)
        find_leaves(forest, batches, leaves, backend)
        parts.append(backend.to_host(by_row(leaves, backend)))
    result = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if not strict_shape:
        return result[:, 0] if n_trees == 1 else result
    n_outputs = len(np.unique(forest.targets)) or len(model.base_score)
    sizes = np.unique(forest.rounds) if n_trees else [n_outputs * model.n_parallel_trees]
    if len(sizes) > 1 or sizes[0] % n_outputs:
        raise XGBoostError("pred_leaf with strict_shape needs rounds with the same kinds of trees.")
    return result.reshape(len(result), len(forest.rounds), n_outputs, sizes[0] // n_outputs)
