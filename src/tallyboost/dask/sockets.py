"""A quicker wire for plain TCP. Dask makes each connection, and the rank's thread takes it over.

A message through the event loop costs several times what the network does, and a round has dozens.
A socket under TLS cannot be handed over, so such a cluster keeps to `Wire`.
"""

import contextlib
import pickle
import selectors
import socket
import time
import weakref
from collections import deque
from collections.abc import Coroutine
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost.collective.communicator import Item
from tallyboost.collective.mesh import Message, Room
from tallyboost.dask.wire import INLINE_BYTES, Interrupted, Wire

EAGER_SECONDS = 0.0005  # for which a rank keeps trying, since waking from a wait is slow
CHECK_SECONDS = 0.2


class SocketWire(Wire):
    sends_later = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._to: dict[int, socket.socket] = {}
        self._from: dict[int, socket.socket] = {}
        self._unsent: deque[tuple[socket.socket, memoryview]] = deque()

    def _take_over(self, comm: Any, sockets: dict[int, socket.socket], peer: int) -> None:
        sockets[peer] = own = comm.stream.socket.dup()
        weakref.finalize(self, own.close)  # by when no thread can be using it
        comm.abort()
        if self._is_closed:
            self.close()

    async def _open(self, peer: int) -> None:
        comm = await self._connect(peer)
        await comm.read()  # after which Dask reads no more at the other end
        self._take_over(comm, self._to, peer)

    async def listen(self, comm: Any, peer: int) -> None:
        with contextlib.suppress(OSError):
            await comm.write("ready")
            self._take_over(comm, self._from, peer)

    def carry(self, steps: Coroutine[Any, Any, Item]) -> Item:
        """On this thread. Sending and receiving never suspend."""
        self._began = time.monotonic()
        try:
            with contextlib.closing(steps):
                self.check(0, None)
                try:
                    steps.send(None)
                except StopIteration as end:
                    result: Item = end.value
            while self._unsent:
                self._wait(None, 0)
        except OSError as error:
            raise Interrupted(str(error)) from None
        return result

    async def send(self, peer: int, call: str, message: Message) -> None:
        if peer not in self._to:
            self.run(self._open(peer))
        header = pickle.dumps((call, [part.nbytes for part in message]))
        pieces: list[Any] = [len(header).to_bytes(8), header, *(p.view(np.uint8) for p in message)]
        if sum(map(len, pieces)) < INLINE_BYTES:
            pieces = [b"".join(pieces)]
        self._unsent.extend((self._to[peer], memoryview(piece)) for piece in pieces)
        self._push()

    async def receive(self, peer: int, room: Room) -> tuple[str, Message]:
        while peer not in self._from:
            self._wait(None, 0)
        call, sizes = pickle.loads(self._read(peer, int.from_bytes(self._read(peer, 8))).data)
        if room is not None and sizes == [room.nbytes]:
            return call, [self._fill(peer, room.view(np.uint8))]
        return call, [self._read(peer, size) for size in sizes]

    def _push(self) -> None:
        """As much as the system will take at once."""
        with contextlib.suppress(BlockingIOError):
            while self._unsent:
                target, rest = self._unsent[0]
                self._unsent[0] = target, (rest := rest[target.send(rest) :])
                if not rest:
                    self._unsent.popleft()

    def _read(self, peer: int, size: int) -> NDArray[np.uint8]:
        return self._fill(peer, np.empty(size, np.uint8))

    def _fill(self, peer: int, found: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Sends meanwhile, since the peer may be sending too and neither's buffers hold it all."""
        source = self._from[peer]
        rest, eager_until = found.data, time.monotonic() + EAGER_SECONDS
        while rest:
            try:
                count = source.recv_into(rest)
            except BlockingIOError:
                self._wait(source, eager_until)
                continue
            if count == 0:
                raise ConnectionError(f"the connection from {self._addresses[peer]} closed")
            rest, eager_until = rest[count:], time.monotonic() + EAGER_SECONDS
        return found

    def _wait(self, source: socket.socket | None, eager_until: float) -> None:
        """Until there may be something to read from `source`, or for a moment."""
        self._push()
        if (now := time.monotonic()) > eager_until:
            self.check(now - self._began, None)
            with selectors.DefaultSelector() as selector:
                if source is not None:
                    selector.register(source, selectors.EVENT_READ)
                if self._unsent:
                    selector.register(self._unsent[0][0], selectors.EVENT_WRITE)
                if selector.get_map():
                    selector.select(CHECK_SECONDS)
                else:
                    time.sleep(EAGER_SECONDS)

    def close(self) -> None:
        super().close()
        for own in [*self._to.values(), *self._from.values()]:
            with contextlib.suppress(OSError):
                own.shutdown(socket.SHUT_RDWR)  # which ends any wait, here and at the peer
