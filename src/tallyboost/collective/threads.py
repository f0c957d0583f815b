"""Ranks as threads of one process."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from tallyboost.collective.communicator import Communicator, Item, using

Result = TypeVar("Result")


class ThreadCommunicator(Communicator):
    def __init__(self, rank: int, table: list[Any], barrier: threading.Barrier) -> None:
        self.rank, self.world_size = rank, len(table)
        self._table, self._barrier = table, barrier

    def allgather(self, item: Item) -> list[Item]:
        self._table[self.rank] = item
        self._barrier.wait()
        items = list(self._table)
        self._barrier.wait()
        return items


def run_ranks(world_size: int, work: Callable[[int], Result]) -> list[Result]:
    """Runs `work(rank)` for each rank at once. If one fails, all stop and its error is raised."""
    table, barrier = [None] * world_size, threading.Barrier(world_size)
    errors: list[BaseException] = []

    def run(rank: int) -> Result:
        try:
            with using(ThreadCommunicator(rank, table, barrier)):
                return work(rank)
        except BaseException as error:
            errors.append(error)
            barrier.abort()
            raise

    with ThreadPoolExecutor(world_size) as executor:
        futures = [executor.submit(run, rank) for rank in range(world_size)]
    if errors:
        raise errors[0]
    return [future.result() for future in futures]
