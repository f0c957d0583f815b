"""A communicator over a worker's own server and connection settings, so with the cluster's TLS.

A rank keeps one connection to each rank that it sends to. A whole collective call runs on the
worker's event loop, so that its steps do not each wait for a change of threads.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Coroutine
from typing import Any

import numpy as np
from distributed.comm import connect
from distributed.protocol import to_serialize

from tallyboost.collective.communicator import Item
from tallyboost.collective.mesh import Mesh, Message, Room
from tallyboost.errors import XGBoostError

LISTEN = "tallyboost_listen"
INLINE_BYTES = 1 << 16  # larger arrays travel in frames of their own, which saves copies


class Interrupted(BaseException):
    """This rank is not at fault: it lost a peer or a partition, or was told to stop.

    It is no `Exception`, so that a user's callback does not swallow it.
    """


class Wire(Mesh):
    """Made on the event loop. `name` tells this attempt at a fit from any other on the workers."""

    def __init__(self, worker: Any, name: str, addresses: list[str], timeout: float) -> None:
        self.rank, self.world_size = addresses.index(worker.address), len(addresses)
        self.worker, self.lines = worker, list[str]()
        self._name, self._addresses, self._timeout = name, addresses, timeout
        self._loop = asyncio.get_running_loop()
        self._outgoing: dict[int, Any] = {}
        self._incoming: defaultdict[int, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)
        self._waiting: asyncio.Task[Any] | None = None
        self._is_closed = False

    def show(self, text: str) -> None:
        self._loop.call_soon_threadsafe(lambda: self.lines.append(text))

    async def _connect(self, peer: int) -> Any:
        comm = await connect(self._addresses[peer], **self.worker.connection_args)
        self._outgoing[peer] = comm
        await comm.write({"op": LISTEN, "name": self._name, "peer": self.rank, "reply": False})
        return comm

    async def send(self, peer: int, call: str, message: Message) -> None:
        if peer not in self._outgoing:
            await self._connect(peer)
        parts = [p.tobytes() if p.nbytes < INLINE_BYTES else to_serialize(p) for p in message]
        await self._outgoing[peer].write({"call": call, "parts": parts})

    async def listen(self, comm: Any, peer: int) -> None:
        try:
            with contextlib.suppress(OSError):
                while True:
                    self._incoming[peer].put_nowait(await comm.read())
        finally:
            self._incoming[peer].put_nowait(None)

    async def receive(self, peer: int, room: Room) -> tuple[str, Message]:
        if (letter := await self._incoming[peer].get()) is None:
            raise ConnectionError(f"the connection from {self._addresses[peer]} closed")
        return letter["call"], [np.frombuffer(part, np.uint8) for part in letter["parts"]]

    def carry(self, steps: Coroutine[Any, Any, Item]) -> Item:
        return self.run(steps)

    def run(self, steps: Coroutine[Any, Any, Item]) -> Item:
        """On the worker's event loop."""

        async def guarded() -> tuple[Any, str | None]:
            self._waiting = asyncio.current_task()
            try:
                if not self._is_closed:
                    async with asyncio.timeout(self._timeout) as limit:
                        return await steps, None
            except OSError as error:
                if not limit.expired():
                    return None, str(error)
                raise self._too_long() from None
            except asyncio.CancelledError:
                pass
            finally:
                self._waiting = None
                steps.close()
            return None, "the fit was stopped"

        result, trouble = asyncio.run_coroutine_threadsafe(guarded(), self._loop).result()
        if trouble is not None:
            raise Interrupted(trouble)
        return result

    def _too_long(self) -> XGBoostError:
        return XGBoostError(
            f"Rank {self.rank} waited {self._timeout:g} s for another. If that one is only slow, "
            "raise the timeout of coll_cfg."
        )

    def check(self, waited: float, fault: str | None) -> None:
        """Ends a wait that is not on this wire, for the reasons that would end one that is."""
        if self._is_closed or fault:
            raise Interrupted(fault or "the fit was stopped")
        if waited > self._timeout:
            raise self._too_long()

    def close(self) -> None:
        """On the event loop. Interrupts the call in progress and all later ones."""
        self._is_closed = True
        if self._waiting is not None:
            self._waiting.cancel()
        for comm in self._outgoing.values():
            comm.abort()
