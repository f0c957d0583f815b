"""Tells whether an array still holds what it held, without a copy of it."""

import numpy as np

from tallyboost.backends.base import Backend, divide_up
from tallyboost.backends.kernels import address_of
from tallyboost.formulas.primitives import Array, Int, at, compiled, i64, u64

RUN = 512  # words


@compiled
def hash_run(_: Int, run: Int, words: Array, hashes: Array) -> None:
    total = u64(0)
    for index in range(run * RUN, min((run + 1) * RUN, len(words))):
        spread = (index * 0x9E3779B1) & 0xFFFFFFFF
        total += u64(words[at(index)] & 0xFFFFFFFF) * u64((spread ^ (spread >> 15)) | 1)
    hashes[run] = i64(total)


def checksum(array: Array, backend: Backend) -> int:
    """Of a contiguous array on the backend, at the speed of memory. It changes if a value changes
    or moves."""
    if array.size == 0:
        return 0
    array = array.copy() if address_of(array) & 3 else array
    words = array.reshape(-1).view(np.int8 if array.nbytes & 3 else np.int32)
    hashes = backend.scratch("hashes", (divide_up(len(words), RUN),), np.int64)
    backend.each(hash_run, 1, len(hashes), words, hashes)
    return int(backend.to_host(hashes).sum())
