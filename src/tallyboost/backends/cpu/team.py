"""A pool of threads that hand tasks to each other in native code.

A round of a small fit has dozens of parallel steps of a few microseconds each, too short to go
through the GIL. So helpers poll a shared counter while there is work about and sleep otherwise.
The caller takes tasks too and waits only for those already taken, so a helper that is asleep or
descheduled delays nobody. Each concurrent caller gets a team of its own, and a forked child starts
with none.

A helper's *bed* is whether it sleeps, and the lock that it sleeps on: CPython's own kind, which
needs no GIL.
"""

import contextlib
import ctypes
import functools
import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tallyboost import config
from tallyboost.backends.cpu.intrinsics import atomic_load, atomic_swap, call_kernel, call_plain
from tallyboost.backends.cpu.loader import Call, bind
from tallyboost.formulas.primitives import Array, Int, atomic_add, compiled

# Fields of the board; those that different threads write are a cache line apart.
LEFT, DONE, CODE, WORDS, TASKS, BUSY, FAILED = 0, 16, 32, 33, 34, 48, 49
YIELD, ACQUIRE, RELEASE = 50, 51, 52  # the addresses of C functions
BRIEF = 50e-6  # seconds of work that are not worth sharing
QUICK = 0.2  # seconds a replay may keep Ctrl-C waiting
POLLS_PER_YIELD = 256
IDLE_YIELDS = 1000  # about half a millisecond: longer than Python takes between two rounds


@compiled
def _take_tasks(board: Array, worker: Int) -> None:
    while atomic_load(board, LEFT) > 0:
        left = atomic_add(board, LEFT, -1)
        if left > 0:  # the step cannot end, nor the board change, until this task is done
            if call_kernel(board[CODE], board[WORDS], board[TASKS] - left, worker):
                board[FAILED] = 1
            atomic_add(board, DONE, 1)


@compiled
def _wake(board: Array, beds: Array, worker: Int) -> None:
    if (
        2 * worker < len(beds)
        and atomic_load(beds, 2 * worker)
        and atomic_swap(beds, 2 * worker, 0)
    ):
        call_plain(board[RELEASE], beds[2 * worker + 1])


def _help(_: Int, worker: Int, board: Array, beds: Array) -> None:
    """Never returns. Each helper that finds work wakes two more."""
    call_plain(board[ACQUIRE], beds[2 * worker + 1])  # so that the next time it waits
    while True:
        idle = 0
        while idle < IDLE_YIELDS:
            for _ in range(POLLS_PER_YIELD):
                if atomic_load(board, LEFT) > 0:
                    _wake(board, beds, 2 * worker)
                    _wake(board, beds, 2 * worker + 1)
                    _take_tasks(board, worker)
                    idle = 0
            call_plain(board[YIELD], 0)
            idle = 0 if atomic_load(board, BUSY) else idle + 1
        atomic_swap(beds, 2 * worker, 1)
        if not (atomic_load(board, LEFT) > 0 and atomic_swap(beds, 2 * worker, 0)):
            call_plain(board[ACQUIRE], beds[2 * worker + 1])


def _lead(n_steps: Int, _: Int, board: Array, beds: Array, tape: Array) -> None:
    for step in range(n_steps):
        code, words, n_tasks = tape[step, 0], tape[step, 1], tape[step, 2]
        if n_tasks == 1:
            board[FAILED] |= call_kernel(code, words, 0, 0)
            continue
        board[CODE], board[WORDS], board[TASKS], board[DONE] = code, words, n_tasks, 0
        atomic_swap(board, LEFT, n_tasks)
        _wake(board, beds, 1)
        _take_tasks(board, 0)
        polls = 0
        while atomic_load(board, DONE) < n_tasks:
            polls += 1
            if polls % (16 * POLLS_PER_YIELD) == 0:
                call_plain(board[YIELD], 0)


class Team:
    TAPE_STEPS = 256

    def __init__(self, size: int) -> None:
        self._board = np.zeros(64, np.int64)
        self._tape = np.zeros((self.TAPE_STEPS, 3), np.int64)
        if os.name == "nt":
            give_way = ctypes.CDLL("kernel32").SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        python = ctypes.PyDLL("", handle=ctypes.pythonapi._handle)  # whose types are ours to set
        python.PyThread_allocate_lock.restype = ctypes.c_void_p
        functions = give_way, python.PyThread_acquire_lock, python.PyThread_release_lock
        self._board[YIELD : RELEASE + 1] = [
            ctypes.cast(f, ctypes.c_void_p).value or 0 for f in functions
        ]
        beds = np.array([(0, python.PyThread_allocate_lock()) for _ in range(size)]).ravel()
        self._lead = bind(_lead, self._board, beds, self._tape)
        help_ = bind(_help, self._board, beds)
        for worker in range(1, size):
            threading.Thread(
                None, help_.__call__, f"tallyboost-{worker}", [0, worker], daemon=True
            ).start()

    def run(self, tape: NDArray[np.int64]) -> None:
        """Runs up to TAPE_STEPS steps in order; each row is (code, words, number of tasks)."""
        self._tape[: len(tape)] = tape
        try:
            self._board[BUSY], self._board[FAILED] = 1, 0
            self._lead(len(tape))
        finally:
            self._board[BUSY] = 0
        if self._board[FAILED]:
            raise RuntimeError("A CPU kernel failed, which is a bug in tallyboost.")


def _run_alone(_: Int, __: Int, tape: Array) -> None:
    for step in range(len(tape)):
        for task in range(tape[step, 2]):
            if call_kernel(tape[step, 0], tape[step, 1], task, 0):
                raise RuntimeError


def alone(tape: NDArray[np.int64], owned: object) -> Call:
    """Runs a tape on the caller's thread, and keeps alive what it points to."""
    call = bind(_run_alone, tape)
    return call._replace(owned=(call.owned, owned))


_idle_teams: defaultdict[int, list[Team]] = defaultdict(list)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_teams.clear)


@contextlib.contextmanager
def borrow_team(size: int) -> Iterator[Team]:
    idle = _idle_teams[size]
    try:
        team = idle.pop()
    except IndexError:
        team = Team(size)
    try:
        yield team
    finally:
        idle.append(team)


class Replay:
    """Runs a tape again and again. How long it took the last time decides how."""

    def __init__(self, tape: NDArray[np.int64], owned: object, n_threads: int) -> None:
        self._tape, self._alone, self._n_threads = tape, alone(tape, owned), n_threads
        self._stride, self._is_alone, self._worth_trying = 1, False, BRIEF

    def __call__(self) -> None:
        started, was_alone = time.perf_counter(), self._is_alone
        if was_alone:
            self._alone()
        else:
            with borrow_team(self._n_threads) as team:
                for first in range(0, len(self._tape), self._stride):
                    team.run(self._tape[first : first + self._stride])
        seconds = time.perf_counter() - started
        if was_alone:  # after each failure, the team must be quicker still for another try
            self._worth_trying = BRIEF if seconds < BRIEF else self._worth_trying / 2
        self._is_alone = seconds < self._worth_trying
        self._stride = Team.TAPE_STEPS if seconds < QUICK else 1


@functools.cache
def _cgroup_cores() -> float:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files)
            quota, period = map(int, text.split())
            if quota > 0:
                return math.ceil(quota / period)
    return math.inf


def usable_cores() -> int:
    """The cores this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(cores or 1, _cgroup_cores()))


def count_threads(requested: int) -> int:
    """With no request, OMP_NUM_THREADS counts: joblib and Dask set it to share a machine."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    requested = requested if requested > 0 else config.current.get().nthread
    if requested <= 0 and limit.isdecimal():
        requested = int(limit)
    return min(requested, usable_cores()) if requested > 0 else usable_cores()
