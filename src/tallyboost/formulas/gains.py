"""Leaf weights, split gains, and the total order on splits.

Everything is in the round's fixed-point units, so a fit does not depend on the labels' magnitude.
A node's *terms* are the plain tuple from `terms_of`.
"""

from typing import Any

from tallyboost.formulas.bundles import Nodes, Round, Rules
from tallyboost.formulas.elementary import clip
from tallyboost.formulas.primitives import (
    Array,
    Int,
    Real,
    at,
    compiled,
    f32,
    f64,
    float_bits,
    fma,
    i64,
    team_lane,
    team_size,
    team_sum,
)

NOISE = 2.0**-50  # a gain below this share of the parent's score is rounding error
TINY = 2.0**-100  # stands for a hessian of zero, to be divided by
LAST = 2**31 - 1


@compiled
def present_sums(cells: Array, first: Int, count: Int) -> tuple[Int, Int]:
    """The sums of a run of cells, taken by a team."""
    g = h = i64(0)
    for cell in range(first + team_lane(), first + count, team_size()):
        g, h = g + cells[at(2 * cell)], h + cells[at(2 * cell + 1)]
    return team_sum(g), team_sum(h)


@compiled
def units_of(round_: Round, tree: Int) -> tuple[Real, Real]:
    return f64(round_.scale[tree, 0]), f64(round_.scale[tree, 1])


@compiled
def gain_unit(round_: Round, first: Int, count: Int) -> Real:
    """What a gain of one is worth in the coarsest of some targets' units: a power of two."""
    worth = 0.0
    for target in range(first, first + count):
        unit_g, unit_h = units_of(round_, target)
        worth = max(worth, unit_h / (unit_g * unit_g))
    return worth


@compiled
def shrink(gradient: Real, l1: Real) -> Real:
    """The magnitude that the L1 penalty leaves."""
    size = abs(gradient) - l1
    return size if size > 0.0 else 0.0


@compiled
def best_weight(gradient: Real, hessian: Real, penalties: Any) -> Real:
    l1, l2, lowest, highest = penalties
    size = shrink(gradient, l1) / (hessian + l2) if hessian > 0.0 else 0.0
    return clip(0.0 - size if gradient > 0.0 else size, lowest, highest)


@compiled
def child_weights(
    left_g: Real, left_h: Real, right_g: Real, right_h: Real, penalties: Any, direction: Int
) -> tuple[Real, Real]:
    """Two that would go against `direction` become one, which pays both leaves' penalties."""
    left, right = best_weight(left_g, left_h, penalties), best_weight(right_g, right_h, penalties)
    l1, l2, lowest, highest = penalties
    pooled = best_weight(left_g + right_g, left_h + right_h, (2.0 * l1, 2.0 * l2, lowest, highest))
    is_ordered = (right - left) * f64(direction) >= 0.0
    return left if is_ordered else pooled, right if is_ordered else pooled


@compiled
def score_at(gradient: Real, hessian: Real, weight: Real, penalties: Any) -> Real:
    """Twice the fall in loss that `weight` buys."""
    linear = fma(gradient, weight, penalties[0] * abs(weight))
    return fma(-(hessian + penalties[1]) * weight, weight, -2.0 * linear)


@compiled
def penalties_of(lowest: Real, highest: Real, rules: Rules, units: Any) -> Any:
    unit_g, unit_h = units
    unit = unit_g / unit_h
    return rules.l1 * unit_g, rules.l2 * unit_h, f64(lowest) * unit, f64(highest) * unit


@compiled
def terms_of(node: Int, tree: Int, nodes: Nodes, rules: Rules, round_: Round) -> Any:
    """The node's sums, its own score, the least hessian a child needs, and the penalties."""
    lowest, highest = nodes.bounds[node, 0], nodes.bounds[node, 1]
    penalties = penalties_of(lowest, highest, rules, units_of(round_, tree))
    gradient, hessian = f64(nodes.sums[node, 0]), f64(nodes.sums[node, 1])
    score = score_at(gradient, hessian, best_weight(gradient, hessian, penalties), penalties)
    return gradient, hessian, score, least_hessian(rules, round_, tree), penalties


@compiled
def least_hessian(rules: Rules, round_: Round, tree: Int) -> Real:
    return max(rules.min_hessian * f64(round_.scale[tree, 1]), 1.0)


@compiled
def is_too_light(terms: Any) -> Int:
    """For two children."""
    return terms[1] < 2.0 * terms[3]


@compiled
def useful_gain(children: Real, left_h: Real, terms: Any) -> Real:
    """A float32, so that near ties fall to the order on splits as they do in XGBoost."""
    _, hessian, score, least, _ = terms
    gain = children - score
    valid = (left_h >= least) & (hessian - left_h >= least) & (gain > abs(score) * NOISE)
    return f32(gain) if valid else f32(0)


@compiled
def free_score(left_g: Real, left_h: Real, right_g: Real, right_h: Real, penalties: Any) -> Real:
    """Of two children with unclipped weights: one division and no branch, so it vectorises."""
    left, right = shrink(left_g, penalties[0]), shrink(right_g, penalties[0])
    under_left, under_right = left_h + penalties[1], right_h + penalties[1]
    return fma(left * left, under_right, right * right * under_left) / (under_left * under_right)


@compiled
def free_gain(left_g: Real, left_h: Real, terms: Any) -> Real:
    gradient, hessian, _, _, penalties = terms
    children = free_score(left_g, left_h, gradient - left_g, hessian - left_h, penalties)
    return useful_gain(children, left_h, terms)


@compiled
def children_of(left_g: Real, left_h: Real, terms: Any) -> tuple[Real, Real, Real, Real]:
    """The sums of both, for one target of a vector: without a hessian, a child scores nothing."""
    right_g, right_h = terms[0] - left_g, terms[1] - left_h
    left_g, left_h = left_g if left_h > 0.0 else 0.0, left_h if left_h > 0.0 else TINY
    right_g, right_h = right_g if right_h > 0.0 else 0.0, right_h if right_h > 0.0 else TINY
    return left_g, left_h, right_g, right_h


@compiled
def pooled_score(g: Real, h: Real, terms: Any, direction: Int) -> Real:
    """With clipped weights, for one target of a vector, which cannot veto the split."""
    (left_g, left_h, right_g, right_h), penalties = children_of(g, h, terms), terms[4]
    left, right = child_weights(left_g, left_h, right_g, right_h, penalties, direction)
    return score_at(left_g, left_h, left, penalties) + score_at(right_g, right_h, right, penalties)


@compiled
def bounded_gain(left_g: Real, left_h: Real, terms: Any, direction: Int) -> Real:
    """A split's gain with clipped weights, which must rise to the right if `direction` is 1."""
    gradient, hessian, _, _, penalties = terms
    right_g, right_h = gradient - left_g, hessian - left_h
    left, right = best_weight(left_g, left_h, penalties), best_weight(right_g, right_h, penalties)
    children = score_at(left_g, left_h, left, penalties)
    children += score_at(right_g, right_h, right, penalties)
    allowed = (left != right) & ((right - left) * f64(direction) >= 0.0)
    return useful_gain(children, left_h, terms) if allowed else f32(0)


@compiled
def split_gain(left_g: Int, left_h: Int, terms: Any, rules: Rules, direction: Int) -> Real:
    if rules.bounded:
        return bounded_gain(f64(left_g), f64(left_h), terms, direction)
    return free_gain(f64(left_g), f64(left_h), terms)


@compiled
def direction_of(rules: Rules, feature: Int) -> Int:
    return i64(rules.monotone[feature]) if len(rules.monotone) > 0 else 0


@compiled
def missing_alone_gain(g: Int, h: Int, terms: Any, rules: Rules, feature: Int) -> Real:
    """The split at bin -1 mirrors the one at the last bin; only a direction sets it apart."""
    direction = direction_of(rules, feature)
    return bounded_gain(f64(g), f64(h), terms, direction) if direction != 0 else f32(0)


@compiled
def pack_split(bin_: Int, missing_left: Int) -> Int:
    return 2 * bin_ + missing_left


@compiled
def ranked(gain: Real, index: Int) -> Int:
    """One int64 that is larger for a higher gain and, among equal gains, for a lower index."""
    return (i64(float_bits(gain)) << 32) + (LAST - index)


@compiled
def ranked_index(rank: Int) -> Int:
    return LAST - (rank & LAST)
