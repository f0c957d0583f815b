"""A private file of records, each a list of arrays: written once, then memory-mapped back.

The file is `PREFIX.RANDOM.tallyboost-partial` until it is complete, and then ends in
`.tallyboost-cache`, with the arrays' offsets and checksums after the records. It is only ever read
through the handle that wrote it. Its owner holds a lock, so a file without one was left by a killed
run, and the next cache in that folder removes it.
"""

import collections
import contextlib
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

from tallyboost.backends.base import count_bytes
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.errors import XGBoostError
from tallyboost.storage.budget import Budget
from tallyboost.storage.checksum import checksum

PARTIAL, WHOLE = ".tallyboost-partial", ".tallyboost-cache"
AHEAD = 2  # records being read while one is in use
Record = list[NDArray[Any]]


class Entry(NamedTuple):
    offset: int
    dtype: str
    shape: tuple[int, ...]
    checksum: int

    @property
    def stop(self) -> int:
        return self.offset + count_bytes(self.shape, self.dtype)


def _lock(descriptor: int) -> None:
    if os.name == "posix":  # elsewhere, an open file cannot be removed
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_leftovers(folder: Path) -> None:
    for path in [*folder.glob(f"*{PARTIAL}"), *folder.glob(f"*{WHOLE}")]:
        with contextlib.suppress(OSError):
            if path.is_file() and path.stat().st_size > 0:  # an empty one is about to be locked
                with open(path, "rb") as file:
                    _lock(file.fileno())
                path.unlink()


def _remove(file: IO[bytes], stem: str, owner: int) -> None:
    with contextlib.suppress(OSError):  # a full disk refuses what is still buffered
        file.close()
    for ending in (PARTIAL, WHOLE) if os.getpid() == owner else ():
        Path(stem + ending).unlink(missing_ok=True)


@contextlib.contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise XGBoostError(
            f"Cannot write the cache in {folder}: {error.strerror}. Make room there, or choose "
            "another place with cache_prefix (--cache-dir) or TMPDIR."
        ) from error


def _place(budget: Budget) -> tuple[Path, str]:
    """A prefix is a folder, or a folder and the start of a name."""
    path = Path(budget.prefix or tempfile.gettempdir()).expanduser().absolute()
    return (path, "pages.") if path.is_dir() else (path.parent, f"{path.name}.")


def working_array(budget: Budget, size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros in a file without a name, which the system may keep in memory or not."""
    folder, n_bytes = _place(budget)[0], max(count_bytes(size, dtype), 1)
    with _writing_in(folder), tempfile.TemporaryFile(dir=folder) as file:
        for start in range(0, n_bytes, 1 << 20):  # a hole could not report a full disk
            file.write(bytes(min(1 << 20, n_bytes - start)))
        file.flush()
        return np.frombuffer(mmap.mmap(file.fileno(), n_bytes), dtype, size)


class Cache:
    """Filled inside `with`, which commits it, or removes it after an error."""

    def __init__(self, budget: Budget, n_threads: int = 0) -> None:
        self._folder, prefix = _place(budget)
        self._host, self._lock = CpuBackend(n_threads), threading.Lock()
        with _writing_in(self._folder):
            _remove_leftovers(self._folder)
            descriptor, name = tempfile.mkstemp(PARTIAL, prefix, self._folder)
            self._file, self._stem = os.fdopen(descriptor, "r+b"), name.removesuffix(PARTIAL)
            self._finalizer = weakref.finalize(self, _remove, self._file, self._stem, os.getpid())
            _lock(descriptor)
        budget.caches.add(self)
        self.records: list[list[Entry]] = []
        self._checked: dict[int, tuple[int, int]] = {}  # the file's times when each was last sound

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        try:
            if kind is None:
                with _writing_in(self._folder):
                    self._file.write(msgspec.json.encode(self.records))
                    self._file.flush()
                    self._size = self._file.tell()
                    os.replace(self._stem + PARTIAL, self._stem + WHOLE)
                return
        except BaseException:
            self.close()
            raise
        self.close()

    def close(self) -> None:
        with self._lock:
            self._finalizer()

    def add(self, arrays: Sequence[NDArray[Any]]) -> None:
        """They must be contiguous."""
        entries = []
        with _writing_in(self._folder):
            for array in arrays:
                self._file.write(bytes(-self._file.tell() % 64))
                total = checksum(array, self._host)
                entries.append(Entry(self._file.tell(), array.dtype.str, array.shape, total))
                self._file.write(array.reshape(-1).view(np.uint8).data)
        self.records.append(entries)

    def _damaged(self, how: str) -> XGBoostError:
        return XGBoostError(f"The cache {self._stem}{WHOLE} {how}; build the matrix again.")

    def read(self, index: int, soon: Collection[int] | None = ()) -> Record:
        """Maps a record, and loads the arrays at the places `soon`, or for None all of them.

        The rest load as they are used. Checksums are compared at the first reading, and again
        whenever the file has been touched.
        """
        entries = self.records[index]
        start = entries[0].offset - entries[0].offset % mmap.ALLOCATIONGRANULARITY
        with self._lock:
            if self._file.closed:
                raise self._damaged("has been closed")
            try:
                status = os.fstat(descriptor := self._file.fileno())
                if status.st_size != self._size:
                    raise self._damaged(f"has {status.st_size} bytes instead of {self._size}")
                size = entries[-1].stop + 1 - start
                memory = mmap.mmap(descriptor, size, access=mmap.ACCESS_READ, offset=start)
            except OSError as error:
                raise self._damaged(f"cannot be read: {error.strerror}") from error
        content = np.frombuffer(memory, np.uint8)
        parts = [content[entry.offset - start : entry.stop - start] for entry in entries]
        if self._checked.get(index) != (times := (status.st_mtime_ns, status.st_ctime_ns)):
            host = CpuBackend(1)
            if [checksum(part, host) for part in parts] != [e.checksum for e in entries]:
                raise self._damaged("has been altered")
            self._checked[index] = times
        for place in range(len(parts)) if soon is None else soon:
            parts[place][:: mmap.PAGESIZE].max(initial=0)
        return [p.view(e.dtype).reshape(e.shape) for p, e in zip(parts, entries, strict=True)]

    def stream(self, indexes: Sequence[int], soon: Collection[int] | None) -> Iterator[Record]:
        """Each read has its own thread, so none is left waiting if the caller walks away."""
        ring: collections.deque[Future[Record]] = collections.deque()
        for turn in range(len(indexes) + AHEAD):
            if turn < len(indexes):
                reader = ThreadPoolExecutor(1, "tallyboost-cache")
                ring.append(reader.submit(self.read, indexes[turn], soon))
                reader.shutdown(wait=False)
            if turn >= AHEAD:
                yield ring.popleft().result()
