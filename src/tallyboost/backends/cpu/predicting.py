"""Chooses how the CPU predicts a batch, and sizes the tasks."""

from typing import TYPE_CHECKING

import numpy as np

from tallyboost.backends.base import Layouts, divide_up, kept_in
from tallyboost.backends.cpu import climbing, loops, sifting
from tallyboost.formulas.bundles import Batch, Walk
from tallyboost.formulas.ladder import FLIGHT, Ladder
from tallyboost.formulas.primitives import Array

if TYPE_CHECKING:
    from tallyboost.backends.cpu.backend import CpuBackend

MIN_SIFTED = 64  # rows for each thread
CLIMBING_FLOATS = 1 << 16  # of a tile of rows, which should stay in the second-level cache


def _climb(host: "CpuBackend", ladder: Ladder, batch: Batch, margin: Array) -> None:
    turns = min(divide_up(batch.n_rows, 64 * host.n_threads), 4)
    n_tasks = min(turns * host.n_threads, divide_up(batch.n_rows, 8))
    size = climbing.row_size(ladder)
    tile = min(divide_up(batch.n_rows, max(n_tasks, 1)), max(CLIMBING_FLOATS // size, 4))
    room = host.scratch("climbing rows", (host.n_threads, tile, size), np.float32)
    places = host.private("places", (FLIGHT * climbing.FLIGHTS_ALONE,), np.int32)
    step = climbing.step_with_sets if len(ladder.sets) else climbing.step_in_order
    host.launch(climbing.predict(step), n_tasks, n_tasks, ladder, batch, margin, room, places)


def _sifting_room(host: "CpuBackend", sieve: sifting.Sieve) -> sifting.Room:
    return sifting.Room(
        host.private("masks", (sifting.WORDS * (sifting.N_MASKS + len(sieve.tests)),), np.int64),
        host.private("sifted values", ((1 + sifting.SQUARE) * sifting.RUN,), np.float32),
        host.private("sifted paths", (sifting.TILE,), np.uint16),
        host.private("sifted nodes", (sifting.TILE,), np.int32),
    )


def predict(host: "CpuBackend", walk: Walk, batch: Batch, margin: Array, layouts: Layouts) -> None:
    n_rows = batch.n_rows
    if layouts is not None and n_rows >= MIN_SIFTED * host.n_threads:
        n_tiles = divide_up(n_rows + 1, sifting.TILE * host.n_threads) * host.n_threads
        tile = max(divide_up(n_rows, 64 * n_tiles) * 64, 128)  # as many for every thread
        sieve = kept_in(layouts, "sieve", sifting.make_sieve, walk)
        if sifting.is_faster(sieve, walk, batch, tile):
            arguments = tile, sieve, walk, batch, margin, _sifting_room(host, sieve)
            return host.launch(sifting.sift, divide_up(n_rows, tile), *arguments)
    if layouts is not None and (ladder := kept_in(layouts, "ladder", climbing.make_ladder, walk)):
        return _climb(host, ladder, batch, margin)
    places = host.private("places", (loops.WALK_ROWS,), np.int32)
    host.launch(loops.predict, divide_up(n_rows, loops.WALK_ROWS), walk, batch, margin, places)
