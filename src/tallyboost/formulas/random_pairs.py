"""LambdaMART over pairs drawn at random, whose pulls are added as integers; see `pairs.py`."""

from typing import NamedTuple

from tallyboost.formulas.bundles import Round
from tallyboost.formulas.elementary import clip
from tallyboost.formulas.pairs import MINUS, PLUS, Duel, is_tracked, manner_of, pull, traits_at
from tallyboost.formulas.primitives import (
    Array,
    Int,
    Real,
    at,
    atomic_add,
    compiled,
    either,
    f32,
    f64,
    i64,
    u64,
)
from tallyboost.formulas.sampling import mix, round_key
from tallyboost.formulas.sorting import Order, bounds

PAIRS = 0x70616972  # the purpose of the random numbers


class Draws(NamedTuple):
    by_label: Array  # int32 [index]: the places of each query, in order of label
    peers: Array  # int32 [2, index]: the start and stop of the indexes with this label
    slot_of: Array  # int32 [place]
    first_rows: Array  # int64 [query]: global, to key the random numbers
    steps: Array  # float64 [query]: what turns a pull into an integer
    sums: Array  # int64 [channel * place]: gradient, hessian and perhaps two costs
    own_sums: Array  # int64 [2, place]: those of the pairs that a row drew, which need no atomics
    n_pairs: int


@compiled
def _whole(value: Real, step: Real, most: Real) -> Int:
    return i64(clip(f64(value) * step, -most, most))


@compiled
def _add(sums: Array, is_alone: Int, index: Int, value: Int) -> None:
    if is_alone:
        sums[at(index)] += value
    else:
        atomic_add(sums, index, value)


@compiled
def pull_at_random(
    _: Int, index: Int, duel: Duel, draws: Draws, round_: Round, is_alone: Int
) -> None:
    """Pairs one row with some that are drawn evenly from those of another label.

    `is_alone` says that no other thread works on its query.
    """
    query, start, stop = bounds(duel.order, index)
    first_peer, n_peers = draws.peers[0, index], draws.peers[1, index] - draws.peers[0, index]
    if n_peers == stop - start:
        return
    place, key = i64(draws.by_label[index]), mix(round_key(round_, PAIRS), draws.first_rows[query])
    slot, step = i64(draws.slot_of[place]), draws.steps[query]
    most = 2.0**62 / (f64(stop - start) * f64(draws.n_pairs))
    slope, floor, is_wide = manner_of(duel, start, stop)
    g, h, n_places = 0, 0, len(draws.slot_of)
    for draw in range(draws.n_pairs):
        chance = i64(mix(key, (draw << 31) + place - start) >> u64(32))
        pick = start + ((chance * (stop - start - n_peers)) >> 32)
        wins = pick >= first_peer  # no CPU could predict this, so nothing branches on it
        partner = i64(draws.by_label[at(either(wins, pick + n_peers, pick))])
        other_slot = i64(draws.slot_of[at(partner)])
        high, low = either(wins, slot, other_slot), either(wins, other_slot, slot)
        winner, loser = traits_at(duel.traits, high), traits_at(duel.traits, low)
        is_biased = is_tracked(winner) or is_tracked(loser)
        __, force, bend, cost = pull(
            winner, loser, high < low, duel.is_flat != 0, slope, floor, is_wide or is_biased
        )
        pushed, bent = _whole(force, step, most), _whole(force * bend, step, most)
        pushed = either(wins, pushed, -pushed)
        g, h = g - pushed, h + bent
        _add(draws.sums, is_alone, partner, pushed)
        _add(draws.sums, is_alone, n_places + partner, bent)
        if is_biased:
            plus, minus = cost * loser[MINUS], cost * winner[PLUS]
            won, lost = either(wins, place, partner), either(wins, partner, place)
            _add(draws.sums, is_alone, 2 * n_places + won, _whole(plus, step, most))
            _add(draws.sums, is_alone, 3 * n_places + lost, _whole(minus, step, most))
    draws.own_sums[0, place], draws.own_sums[1, place] = g, h


@compiled
def write_drawn_pair(
    _: Int, place: Int, order: Order, draws: Draws, factors: Array, costs: Array, pairs: Array
) -> None:
    """Also clears the sums."""
    query, start, _ = bounds(order, place)
    n_places, unit = len(draws.slot_of), 1.0 / draws.steps[at(query)]
    for channel in range(2 if costs.shape[0] == 0 else 4):
        own = draws.own_sums[channel, at(place)] if channel < 2 else 0
        value = f64(draws.sums[at(channel * n_places + place)] + own) * unit
        draws.sums[at(channel * n_places + place)] = 0
        if channel < 2:
            pairs[0, at(2 * place + channel)] = f32(value * factors[at(query)])
        elif 2 * (place - start) < costs.shape[0]:
            costs[2 * (place - start) + channel - 2, query] = f32(value)
