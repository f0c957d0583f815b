"""Gradient-based sampling: a row is kept with a chance of its *size* over a threshold, at most one,
and its pairs are divided by that chance, which leaves every sum unbiased whatever the threshold.

The threshold makes the chances average `subsample` over a *probe*: one row from each run of
`stride`, drawn anew each round by global index.
"""

from tallyboost.formulas.bundles import Round
from tallyboost.formulas.primitives import (
    FLOAT_MAX,
    Array,
    Int,
    Real,
    at,
    bits_float,
    compiled,
    f32,
    f64,
    float_bits,
    fma,
    i64,
    sqrt,
    team_lane,
    team_max,
    team_size,
    team_sum,
    u64,
)
from tallyboost.formulas.sampling import PROBES, ROWS, mix, round_key, uniform

LAMBDA = 0.1  # the hessian's weight in a size, as in XGBoost
LARGEST, UNIT = float(FLOAT_MAX), 2.0**40
MOST_STEPS = 100


@compiled
def size_of(pairs: Array, row: Int) -> Real:
    total = 0.0
    for target in range(pairs.shape[0]):
        g, h = f64(pairs[at(target), at(2 * row)]), f64(pairs[at(target), at(2 * row + 1)])
        total = fma(g, g, fma(LAMBDA * h, h, total))
    return f32(sqrt(total))


@compiled
def probe_row(
    _: Int, index: Int, pairs: Array, first_row: Int, stride: Int, total_rows: Int, round_: Round,
    probe: Array,
) -> None:  # fmt: skip
    """Writes the bits of a size, if the run's row is on this page."""
    run = first_row // stride + index
    length = min(stride, total_rows - run * stride)
    draw = i64(mix(round_key(round_, PROBES), run) >> u64(1))
    row = run * stride + draw % length - first_row
    if 0 <= row < pairs.shape[1] >> 1:
        probe[0, at(run)] = float_bits(size_of(pairs, row))


@compiled
def find_threshold(_: Int, probe: Array, round_: Round, threshold: Array) -> None:
    """Newton's method from the largest size down, by a team, with sums of integers."""
    count, top = probe.shape[1], i64(0)
    for run in range(team_lane(), count, team_size()):
        top = max(top, probe[0, at(run)])
    level, wanted = f64(bits_float(team_max(top))), round_.subsample * f64(count)
    for step in range(MOST_STEPS if level > 0.0 else 0):
        certain, chances, factor = i64(0), i64(0), UNIT / level
        for turn in range((count - team_lane() + team_size() - 1) // team_size()):
            size = f64(bits_float(probe[0, at(turn * team_size() + team_lane())]))
            certain += 1 if size > level else 0
            chances += 0 if size > level or size == 0.0 else i64(size * factor) + 1
        ratio = f64(team_sum(chances)) / (UNIT * max(wanted - f64(team_sum(certain)), 0.5))
        level *= ratio
        if level == 0.0 or (step > 0 and ratio > 0.9999):
            break
    if team_lane() == 0:
        threshold[0] = f32(min(level, LARGEST))


@compiled
def draw_by_size(
    _: Int, row: Int, pairs: Array, first_row: Int, round_: Round, threshold: Array, kept: Array
) -> None:
    size = size_of(pairs, row)
    chance = f32(1) if size > threshold[0] else size / max(threshold[0], f32(1e-38))
    is_kept = uniform(round_key(round_, ROWS), first_row + row) < chance
    kept[at(row)] = 1 if is_kept else 0
    for target in range(pairs.shape[0] if is_kept else 0):
        pairs[at(target), at(2 * row)] /= chance
        pairs[at(target), at(2 * row + 1)] /= chance
