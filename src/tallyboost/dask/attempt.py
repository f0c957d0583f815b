"""The client's watch over one attempt at a fit, on a fixed set of workers."""

import asyncio
import contextlib
import pickle
import time
import uuid
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from distributed import get_worker, secede
from distributed.core import Status

from tallyboost.dask import rank
from tallyboost.dask.rounds import Checkpoint

SILENCE_SECONDS = 45.0  # Dask drops a host that has vanished after 30
STOP_SECONDS = 5.0
CHECKPOINT_SECONDS = 5.0  # between the copies that the client takes, in case all workers die


class Lost(Exception):
    """A worker, a connection or a partition. Another attempt may succeed."""


class Silent(Exception):
    """A closed client, or a worker that Dask still counts on. No other attempt would succeed."""


def _stand_in(key: str, name: str) -> None:
    """A task that takes no slot, and lasts until the rank ends or the client lets go of it.

    Dask does not see ranks. Without this it would take their workers for idle, and an adaptive
    cluster would retire them, or a scheduler with an idle timeout would close.
    """
    secede()
    worker = get_worker()
    task = worker.state.tasks[key]
    while task.state != "cancelled" and worker.status not in (Status.closing, Status.closed):
        ranks = worker.extensions.get("tallyboost")
        if (own := ranks and ranks.by_name.get(name)) is None:
            time.sleep(0.01)
        elif own.has_ended.wait(0.2):
            return


class Attempt:
    """`checkpoint` is the latest that any rank has reported, or in the end the result."""

    def __init__(
        self,
        client: Any,
        workers: list[str],
        checkpoint: Checkpoint | None,
        when_binned: Callable[[], None],
    ) -> None:
        self.checkpoint, self._when_binned = checkpoint, when_binned
        self._client, self._workers, self._name = client, workers, uuid.uuid4().hex
        self._heard = dict.fromkeys(workers, time.monotonic())  # of those that are being asked
        self._binning, self._errors = set(workers), list[bytes]()

    async def run(self, job: bytes, timeout: float) -> Checkpoint:
        """However it ends, the ranks are stopped. A rank's own error outranks a loss."""
        keys = {worker: f"tallyboost-fit-{uuid.uuid4().hex}" for worker in self._workers}
        stand_ins = [
            self._client.submit(_stand_in, k, self._name, key=k, workers=w) for w, k in keys.items()
        ]
        try:
            await self._watch(self._enlist(worker, job, timeout) for worker in self._workers)
            self._heard = dict.fromkeys(self._workers, time.monotonic())
            results = await self._watch(map(self._follow, self._workers))
        except (Lost, Silent):
            await self._stop(wants_checkpoint=True)
            if self._errors:
                raise pickle.loads(self._errors[0]) from None
            raise
        except BaseException:
            await self._stop(wants_checkpoint=False)
            raise
        finally:
            for future in stand_ins:
                future.release()
        await self._stop(wants_checkpoint=False)
        return results[0]

    async def _watch(self, steps: Iterable[Coroutine[Any, Any, Any]]) -> list[Any]:
        tasks = [asyncio.ensure_future(step) for step in steps]
        try:
            while True:
                done, pending = await asyncio.wait(tasks, timeout=1, return_when="FIRST_EXCEPTION")
                for task in done:
                    task.result()
                if not pending:
                    return [task.result() for task in tasks]
                if gone := set(self._workers) - set(await self._call("ncores")):
                    raise Lost(f"the worker {min(gone)} left")
                for worker, heard in self._heard.items():
                    if time.monotonic() - heard > SILENCE_SECONDS:
                        raise Silent(f"{worker} has not answered for {SILENCE_SECONDS:g} s")
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _call(self, method: str, **arguments: Any) -> Any:
        """One of the scheduler's."""
        with contextlib.suppress(OSError):
            if self._client.status == "running":
                return await getattr(self._client.scheduler, method)(**arguments)
        raise Lost("the connection to the scheduler broke")

    async def _enlist(self, worker: str, job: bytes, timeout: float) -> None:
        arguments = self._name, self._workers, timeout, job
        try:
            await self._client.run(rank.enlist, *arguments, workers=[worker])
        except OSError as error:
            raise Lost(f"the worker {worker} cannot be reached") from error
        del self._heard[worker]

    async def _ask(self, worker: str, stop: bool, wants_checkpoint: bool) -> rank.Report:
        known = self.checkpoint.n_rounds if self.checkpoint else 0
        message = {"op": rank.ASK, "name": self._name, "stop": stop}
        message["checkpoint_after"] = known if wants_checkpoint else None
        replies = await self._call("broadcast", msg=message, workers=[worker], on_error="ignore")
        if replies.get(worker) is None:
            raise Lost(f"the worker {worker} left")
        report: rank.Report = pickle.loads(replies[worker])
        print(end="".join(report.lines), flush=bool(report.lines))
        self._errors += [report.error] if report.error else []
        if (new := report.checkpoint) and new.n_rounds >= (self.checkpoint or new).n_rounds:
            self.checkpoint = new
        return report

    async def _follow(self, worker: str) -> Checkpoint | None:
        copied = time.monotonic()
        while True:
            is_due = worker == self._workers[0] and time.monotonic() - copied > CHECKPOINT_SECONDS
            report = await self._ask(worker, False, is_due)
            self._heard[worker] = time.monotonic()
            copied = self._heard[worker] if is_due else copied
            if report.error or report.interruption is not None:
                raise Lost(report.interruption)
            if report.is_binned and worker in self._binning:
                self._binning.remove(worker)
                if not self._binning:
                    self._when_binned()
            if report.is_over:
                del self._heard[worker]
                return report.checkpoint

    async def _stop(self, wants_checkpoint: bool) -> None:
        """A rank that this does not reach stops when its lease runs out."""
        with contextlib.suppress(Lost, TimeoutError):
            async with asyncio.timeout(STOP_SECONDS):
                alive = await self._call("ncores")
                asks = [self._ask(w, True, wants_checkpoint) for w in self._workers if w in alive]
                await asyncio.gather(*asks, return_exceptions=True)
