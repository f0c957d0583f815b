"""Sums and gathers made of messages between pairs of ranks, whatever carries them.

In step k, a rank trades with the one whose number differs in bit k. Ranks beyond the last power of
two first hand their part to one below it, and get the result from it. All calls pair the ranks
alike, so ranks that make different calls find that out, and do not wait for each other.

A large sum is halved in each step until every rank has the total of one piece, and the pieces are
then traded back. A rank so sends less than twice the array however many ranks there are, and once
more if it serves a rank beyond the power of two.
"""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost.collective.communicator import Communicator, Item
from tallyboost.errors import XGBoostError

WHOLE_BYTES = 1 << 15  # a sum this small is traded whole, in half the steps
Message = list[NDArray[Any]]  # flat arrays, which nobody changes until they have arrived
Room = NDArray[np.int64] | None


def _added(own: Message, other: Message) -> Message:
    return [own[0] + other[0].view(np.int64)]


def _joined(own: Message, other: Message) -> Message:
    return own + other


class Mesh(Communicator, ABC):
    bytes_sent = 0
    sends_later = True  # a message may still be on its way after `carry` has returned
    _spare = np.empty(0, np.int64)
    _call = ""

    @abstractmethod
    async def send(self, peer: int, call: str, message: Message) -> None:
        """Does not wait for the peer to receive."""

    @abstractmethod
    async def receive(self, peer: int, room: Room) -> tuple[str, Message]:
        """The peer's next message to this rank, as arrays of bytes, which may be in `room`."""

    @abstractmethod
    def carry(self, steps: Coroutine[Any, Any, Item]) -> Item:
        """Runs them where `send` and `receive` work, and waits."""

    def allgather(self, item: Item) -> list[Item]:
        self._call = "allgather"
        own = np.frombuffer(pickle.dumps((self.rank, item), pickle.HIGHEST_PROTOCOL), np.uint8)
        parts = self.carry(self._among_all([own], _joined, self._whole))
        items = dict(pickle.loads(part.data) for part in parts)
        return [items[rank] for rank in range(self.world_size)]

    def allreduce(self, sums: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._sum(np.array(sums, np.int64, order="C")).copy()

    def sum_rows(self, sums: NDArray[np.int64], rows: NDArray[np.int32]) -> None:
        if self.sends_later or (np.diff(rows) != 1).any():
            sums[rows] = self._sum(sums.take(rows, axis=0))
        else:
            run = sums[rows[0] : rows[-1] + 1]
            run[...] = self._sum(run)

    def _sum(self, own: NDArray[np.int64]) -> NDArray[np.int64]:
        """Uses up `own`. The result must stay as it is, since it may be on its way to a peer."""
        self._call = f"allreduce of {own.size} values"
        way = self._whole if own.nbytes <= WHOLE_BYTES else self._by_halves
        (total,) = self.carry(self._among_all([own.reshape(-1)], _added, way))
        return total.view(np.int64).reshape(own.shape)

    @property
    def _n_paired(self) -> int:
        return 1 << self.world_size.bit_length() - 1

    async def _give(self, peer: int, message: Message) -> None:
        self.bytes_sent += sum(part.nbytes for part in message)
        await self.send(peer, self._call, message)

    async def _take(self, peer: int, room: Room = None) -> Message:
        call, message = await self.receive(peer, room)
        if call != self._call:
            raise XGBoostError(
                f"Every rank must make the same collective calls, but rank {self.rank} is in an "
                f"{self._call} and rank {peer} in an {call}."
            )
        return message

    async def _trade(self, bit: int, message: Message, room: Room = None) -> Message:
        await self._give(self.rank ^ bit, message)
        return await self._take(self.rank ^ bit, room)

    async def _among_all(
        self,
        own: Message,
        merge: Callable[[Message, Message], Message],
        among_paired: Callable[[Message, Any], Awaitable[Message]],
    ) -> Message:
        twin = self.rank ^ self._n_paired
        if twin < self.rank:
            return await self._trade(self._n_paired, own)
        if twin >= self.world_size:
            return await among_paired(own, merge)
        result = await among_paired(merge(own, await self._take(twin)), merge)
        await self._give(twin, result)
        return result

    async def _whole(self, own: Message, merge: Any) -> Message:
        for step in range(self._n_paired.bit_length() - 1):
            own = merge(own, await self._trade(1 << step, own))
        return own

    async def _by_halves(self, own: Message, merge: Any, bit: int = 1) -> Message:
        """In place. A peer has read the half that it was given by the time it sends it back."""
        if bit < self._n_paired:
            middle, order = len(own[0]) // 2, -1 if self.rank & bit else 1
            kept, given = (own[0][:middle], own[0][middle:])[::order]
            if len(self._spare) < len(kept):  # fresh memory costs more than the transfer does
                self._spare = np.empty(len(kept), np.int64)
            kept += (await self._trade(bit, [given], self._spare[: len(kept)]))[0].view(np.int64)
            await self._by_halves([kept], merge, 2 * bit)
            given[...] = (await self._trade(bit, [kept], given))[0].view(np.int64)
        return own
