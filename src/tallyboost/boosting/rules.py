"""The parameters that shape a tree, as kernels take them."""

import math

import numpy as np

from tallyboost.backends.base import Backend
from tallyboost.boosting.constraints import directions, interaction_groups
from tallyboost.boosting.layout import categorical_features, leaf_width
from tallyboost.boosting.ledger import Ledger
from tallyboost.formulas.bundles import Bins, ColumnSample, Rules
from tallyboost.model.ensemble import Ensemble
from tallyboost.params import Params

LEAST_FEATURE_WEIGHT = 1e-30


def make_rules(
    params: Params, model: Ensemble, bins: Bins, sparse: bool, backend: Backend
) -> Rules:
    """Parameters are rounded to float32, as XGBoost's are."""
    given = params.reg_alpha, params.reg_lambda, params.min_child_weight, params.gamma
    l1, l2, min_hessian, min_gain, max_weight = np.array(
        [*given, params.max_delta_step], "f4"
    ).tolist()
    monotone = backend.adopt(np.array(directions(params, model), np.int32))
    features, keys = categorical_features(params, bins)
    categorical = np.stack([features, np.cumsum(keys) - keys], axis=1).astype(np.int32)
    bounded = max_weight > 0 or len(monotone) > 0
    return Rules(
        l1, l2, min_hessian, min_gain, max_weight or math.inf, bounded, monotone,
        backend.adopt(categorical), params.max_cat_to_onehot, params.max_cat_threshold, sparse,
        leaf_width(params, len(model.base_score)),
    )  # fmt: skip


def make_column_sample(params: Params, model: Ensemble, ledger: Ledger) -> ColumnSample:
    backend, weights = ledger.backend, np.ones(model.n_features, np.float32)
    if (given := ledger.info.feature_weights) is not None:
        order = ledger.dataset.plan(ledger.reading).order
        weights[: len(given)] = given[list(order)] if order else given
    counts = [len(weights)]
    for share in (params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode):
        counts.append(max(int(np.float32(share) * np.float32(counts[-1])), 1))
    weights = np.maximum(weights / (weights.max() or 1), LEAST_FEATURE_WEIGHT)
    groups = backend.adopt(interaction_groups(params, model).view(np.uint8))
    return ColumnSample(counts[1], counts[2], counts[3], backend.adopt(weights), groups)
