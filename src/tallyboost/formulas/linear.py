"""A linear model's margins: the bias, and then each feature's term in order."""

from tallyboost.formulas.binning import stored_value
from tallyboost.formulas.bundles import Batch
from tallyboost.formulas.primitives import FLOAT_MAX, Array, Int, Real, at, compiled, f32, fma

LOWEST = -FLOAT_MAX


@compiled
def finite(value: Real) -> Real:
    """Of a `stored_value`, whose positive infinity is gone already. Missing counts as zero."""
    value = LOWEST if value < LOWEST else value
    return value if value == value else f32(0)


@compiled
def add_linear(target: Int, row: Int, weights: Array, batch: Batch, margin: Array) -> None:
    """`weights` are [target, feature + 1]."""
    own, n_features = weights[target], weights.shape[1] - 1
    total = margin[target, batch.start + row] + own[n_features]
    if len(batch.starts) == 0:
        for feature in range(n_features):
            index = row * batch.row_step + feature * batch.column_step
            total = fma(finite(stored_value(batch, index)), own[at(feature)], total)
    else:
        for entry in range(batch.starts[row], batch.starts[row + 1]):
            weight = own[at(batch.indices[at(entry)])]
            total = fma(finite(stored_value(batch, entry)), weight, total)
    margin[target, batch.start + row] = total
