"""Tells whether the user's table still holds what it held, without a copy of it."""

import numpy as np

from tallyboost.backends.base import Backend, divide_up
from tallyboost.formulas.primitives import Array, Int, at, compiled, i64, u64
from tallyboost.tables.features import Features

RUN = 512  # words


@compiled
def hash_run(_: Int, run: Int, words: Array, hashes: Array) -> None:
    total = u64(0)
    for index in range(run * RUN, min((run + 1) * RUN, len(words))):
        spread = (index * 0x9E3779B1) & 0xFFFFFFFF
        total += u64(words[at(index)] & 0xFFFFFFFF) * u64((spread ^ (spread >> 15)) | 1)
    hashes[run] = i64(total)


def fingerprint(table: Features, backend: Backend) -> list[int]:
    """Changes if a value changes or moves. Runs at the speed of memory, on the table's device."""
    prints = []
    for array in filter(len, table.contents(backend)):
        words = array.view(f"i{min(array.itemsize, 4)}")
        hashes = backend.scratch("hashes", (divide_up(len(words), RUN),), np.int64)
        backend.each(hash_run, 1, len(hashes), words, hashes)
        prints.append(int(backend.to_host(hashes).sum()))
    return prints
