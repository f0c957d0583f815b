"""Weights added up by label, as integers: class frequencies and weighted quantiles."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from tallyboost.boosting.ledger import Ledger
from tallyboost.formulas.quantiles import WHOLE, Sieve, tally_labels

SHARE_ROWS = 4096  # the fewest that are worth a tally of their own
MOST_CELLS = 1 << 18  # in all the shares' tallies


def _tally(ledger: Ledger, shift: int, prefixes: list[int], n_bins: int) -> NDArray[np.int64]:
    """[target, bin], over all ranks. A weight is rounded up to 2 ** -61 of the total."""
    backend, n_targets = ledger.backend, len(prefixes)
    unit = math.ldexp(1, 62 - math.frexp(ledger.total_weight)[1])
    sieve = Sieve(shift, backend.adopt(np.array(prefixes, np.int64)), unit)
    n_shares = max(min(ledger.dataset.n_rows // SHARE_ROWS, MOST_CELLS // (n_targets * n_bins)), 1)
    tallies = backend.scratch("tallies", (n_targets, n_shares, n_bins), np.int64)
    backend.clear(tallies)
    for rows in ledger.pages:
        backend.each_team(tally_labels, n_targets * n_shares, rows, sieve, tallies)
    return ledger.dataset.communicator.allreduce(backend.to_host(tallies).sum(axis=1))


def class_shares(ledger: Ledger) -> list[float]:
    """Each class's share of the weight."""
    weights = _tally(ledger, WHOLE, [0], ledger.n_targets)[0].tolist()
    total = sum(weights)
    return [weight / total for weight in weights]


def weighted_quantiles(ledger: Ledger, alphas: Sequence[float]) -> list[float]:
    """For each target, the least label with a share alpha of the weight at or below it.

    Four passes find it a byte at a time, so nothing is sorted and ranks exchange only tallies.
    """
    keys, ranks = [0] * len(alphas), [0] * len(alphas)
    for shift in (24, 16, 8, 0):
        for target, running in enumerate(_tally(ledger, shift, keys, 256).cumsum(axis=1)):
            if shift == 24:
                share = Fraction(float(np.float32(alphas[target])))
                ranks[target] = max(math.ceil(share * int(running[-1])), 1)
            byte = int(running.searchsorted(ranks[target]))
            ranks[target] -= int(running[byte - 1]) if byte else 0
            keys[target] = keys[target] << 8 | byte
    bits = [key ^ (0x80000000 if key >> 31 else 0xFFFFFFFF) for key in keys]
    return np.array(bits, np.uint32).view(np.float32).tolist()
