"""One worker's part in an attempt at a fit, and the handlers by which the client steers it.

A rank is a thread of its own and not a Dask task. So it never waits for a free slot, fits that
share a cluster cannot deadlock, and Dask does not load all its partitions at once.
"""

import asyncio
import contextlib
import pickle
import threading
import traceback
from types import MethodType
from typing import Any, NamedTuple

import cloudpickle

from tallyboost import collective
from tallyboost.backends.devices import count_gpus
from tallyboost.collective import nccl
from tallyboost.config import set_config
from tallyboost.dask import rounds, shares
from tallyboost.dask.rounds import Checkpoint, Recipe
from tallyboost.dask.sockets import SocketWire
from tallyboost.dask.wire import LISTEN, Interrupted, Wire
from tallyboost.errors import XGBoostError

ASK = "tallyboost_ask"
REPORT_SECONDS = 1.0  # the longest that a question from the client is held open
LEASE_SECONDS = 60.0  # a rank that hears nothing from its client for this long stops


class Job(NamedTuple):
    recipe: Recipe
    sources: list[shares.Source]
    resumed: Checkpoint | None
    config: dict[str, Any]


class Report(NamedTuple):
    """`error` is this rank's own, pickled, and `interruption` is what else ended it."""

    lines: list[str]
    is_binned: bool
    is_over: bool
    error: bytes | None
    interruption: str | None
    checkpoint: Checkpoint | None


def _is_plain(addresses: list[str]) -> bool:
    return all(address.startswith("tcp://") for address in addresses)


def _portable(error: BaseException, address: str) -> bytes:
    """With its traceback as a note. One that cannot be pickled becomes an `XGBoostError`."""
    note = f"On the worker {address}:\n{''.join(traceback.format_exception(error)).rstrip()}"
    copy: BaseException = XGBoostError(f"{type(error).__name__}: {error}")
    if isinstance(error, Exception):
        with contextlib.suppress(Exception):
            copy = pickle.loads(cloudpickle.dumps(error))
    copy.add_note(note)
    return cloudpickle.dumps(copy.with_traceback(None))


class Rank:
    def __init__(self, wire: Wire, job: bytes, forget: Any) -> None:
        self.wire, self._forget, self._loop = wire, forget, asyncio.get_running_loop()
        self._thread = threading.Thread(None, self._main, "tallyboost-rank", [job], daemon=True)
        self._over, self._is_binned = asyncio.Event(), False
        self.has_ended = threading.Event()
        self._error: bytes | None = None
        self._interruption: str | None = None
        self._checkpoint: Checkpoint | None = None
        self._lease = self._loop.call_later(LEASE_SECONDS, self._stop)

    def _main(self, job: bytes) -> None:
        try:
            with collective.using(self.wire):
                self._fit(pickle.loads(job))
        except Interrupted as interruption:
            self._interruption = str(interruption)
        except BaseException as error:
            self._error = _portable(error, self.wire.worker.address)
        self.has_ended.set()
        with contextlib.suppress(RuntimeError):  # the worker has closed
            self._loop.call_soon_threadsafe(self._over.set)

    def _fit(self, job: Job) -> None:
        n_threads = job.config["nthread"] or self.wire.worker.state.nthreads
        set_config(**job.config | {"nthread": n_threads})
        own = [shares.Share(self.wire, source) for source in job.sources]
        start = job.recipe.start(own)
        with contextlib.ExitStack() as stack:
            matrices = [*map(stack.enter_context, rounds.build_matrices(job.recipe, own, start))]
            self._is_binned = True
            on_gpu = start._state.params.wanted_device == "cuda" and count_gpus() > 0
            is_plain = _is_plain([self.wire.worker.address])  # NCCL has no TLS
            wanted = on_gpu and is_plain and self.wire.world_size > 1
            stack.enter_context(nccl.joined(self.wire, wanted, self.wire.check))
            self._keep(rounds.run(job.recipe, start, matrices, job.resumed, self._keep))

    def _keep(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def _stop(self) -> None:
        self._lease.cancel()
        self.wire.close()
        self._forget()

    async def answer(self, stop: bool, checkpoint_after: int | None) -> bytes:
        """The first question starts the thread, since by then every rank is listening."""
        self._lease.cancel()
        if stop:
            self._stop()
        else:
            self._lease = self._loop.call_later(LEASE_SECONDS, self._stop)
            if self._thread.ident is None:
                self._thread.start()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._over.wait(), REPORT_SECONDS * bool(self._thread.ident))
        is_over, checkpoint = self._over.is_set(), self._checkpoint
        is_result = is_over and not stop and self.wire.rank == 0
        is_news = checkpoint and checkpoint_after is not None
        if not (is_result or (is_news and checkpoint.n_rounds > checkpoint_after)):  # type: ignore[union-attr,operator]
            checkpoint = None
        lines, self.wire.lines = self.wire.lines, []
        report = Report(
            lines, self._is_binned, is_over, self._error, self._interruption, checkpoint
        )
        return await asyncio.to_thread(pickle.dumps, report) if checkpoint else pickle.dumps(report)


class Ranks:
    """Those on one worker, by the names of their attempts."""

    def __init__(self, worker: Any) -> None:
        self.by_name: dict[str, Rank] = {}
        worker.handlers[ASK], worker.handlers[LISTEN] = self._ask, self._listen
        worker.handlers[shares.FETCH] = MethodType(shares.serve, worker)

    async def _ask(self, name: str, stop: bool, checkpoint_after: int | None) -> bytes | None:
        rank = self.by_name.get(name)
        return await rank.answer(stop, checkpoint_after) if rank else None

    async def _listen(self, comm: Any, name: str, peer: int) -> None:
        if name in self.by_name:
            await self.by_name[name].wire.listen(comm, peer)
        comm.abort()

    def close(self) -> None:
        """Dask calls this when the worker closes."""
        for rank in list(self.by_name.values()):
            rank._stop()


def enlist(name: str, addresses: list[str], timeout: float, job: bytes, dask_worker: Any) -> None:
    if "tallyboost" not in dask_worker.extensions:
        dask_worker.extensions["tallyboost"] = Ranks(dask_worker)
    ranks = dask_worker.extensions["tallyboost"].by_name
    wire = (SocketWire if _is_plain(addresses) else Wire)(dask_worker, name, addresses, timeout)
    ranks[name] = Rank(wire, job, lambda: ranks.pop(name, None))
