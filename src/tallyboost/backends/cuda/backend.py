"""The GPU backend: device memory, copies, launches and graphs, through CuPy.

Memory comes straight from the driver and not from a pool, so it goes back when an array is dropped.
Small arrays share a *slab*, which goes back with the last of them.
"""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray

from tallyboost.backends.base import Backend, Shape, count_bytes
from tallyboost.backends.cuda.steps import CudaSteps, Grid
from tallyboost.backends.kernels import Kernel, Signature, cached_code, flatten, version_of
from tallyboost.errors import XGBoostError
from tallyboost.formulas.primitives import Array

# Pageable memory reaches the device at a quarter of the link's speed, so large copies go through
# two pinned buffers: the host's threads fill one while the other is in flight.
STAGE_BYTES = 16 << 20
SLAB_BYTES = 1 << 20


@functools.cache
def _load(kernel: Kernel, signature: Signature, bounds: tuple[int, int], ordinal: int) -> Any:
    def build() -> tuple[str, bytes]:
        from numba_cuda_mlir import cuda

        from tallyboost.backends.cuda.compiler import compile_kernel

        with cuda.gpus[ordinal]:
            result = compile_kernel(kernel, signature, bounds)
        return result.func_name, result.cubin

    chip = cupy.cuda.Device(ordinal).compute_capability
    toolkit = cupy.cuda.runtime.runtimeGetVersion() // 1000
    target = f"sm_{chip} CUDA {toolkit} {bounds} {version_of('numba-cuda-mlir')}"
    symbol, code = cached_code(kernel, signature, target, build)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(code)
        function = cupy.RawModule(path=str(path)).get_function(symbol)
        function.compile()
    return function


@functools.cache
def _limits_of(ordinal: int) -> dict[str, int]:
    return dict(cupy.cuda.Device(ordinal).attributes)


class Launch(NamedTuple):
    function: Any
    grid: Grid
    words: list[int]
    owned: Any

    def start(self, stream: Any) -> None:
        grid = self.grid
        self.function(
            grid.blocks,
            (grid.threads,),
            tuple(self.words),
            shared_mem=grid.shared_bytes,
            stream=stream,
        )


class CudaBackend(CudaSteps):
    def __init__(self, ordinal: int | None, host: Backend) -> None:
        self._gpu, self._host = cupy.cuda.Device(ordinal), host
        self.device = f"cuda:{self._gpu.id}"
        self.n_threads = host.n_threads
        limits = _limits_of(self._gpu.id)
        super().__init__(limits["MultiProcessorCount"], limits["MaxSharedMemoryPerBlockOptin"])
        with self._gpu:
            self._stream = cupy.cuda.Stream(non_blocking=True)
        self._slab: Any = None
        self._slab_left = 0
        self._stages: list[tuple[NDArray[np.uint8], Any]] = []

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        size = count_bytes(shape, dtype)
        if size >= SLAB_BYTES // 16:
            return cupy.ndarray(shape, dtype, memptr=self._allocate(max(size, 16)))
        size = (size // 256 + 1) * 256
        if size > self._slab_left:
            self._slab, self._slab_left = self._allocate(SLAB_BYTES), SLAB_BYTES
        self._slab_left -= size
        return cupy.ndarray(shape, dtype, memptr=self._slab + self._slab_left)

    def _allocate(self, size: int) -> Any:
        with self._gpu:
            try:
                return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
            except (cupy.cuda.runtime.CUDARuntimeError, MemoryError) as error:
                raise XGBoostError(
                    f"{self.device} cannot give {size:,} more bytes ({error}). Pages can leave a "
                    "GPU, but the rows' margins and gradients and the histograms cannot."
                ) from error

    def clear(self, array: Array) -> None:
        with self._gpu:
            array.data.memset_async(0, array.nbytes, self._stream)

    def write(self, array: Array, source: Array) -> None:
        with self._gpu:
            if not isinstance(source, np.ndarray):
                array.data.copy_from_device_async(source.data, source.nbytes, self._stream)
            elif source.nbytes < STAGE_BYTES // 4:
                self.write_pinned(array, source)
            else:
                self._write_in_stages(array, source.reshape(-1).view(np.uint8))

    def write_pinned(self, array: Array, source: NDArray[Any]) -> None:
        """Returns at once for a `pinned` source, which must then stay as it is."""
        with self._gpu:
            array.data.copy_from_host_async(source.ctypes.data, source.nbytes, self._stream)

    def pinned(self, array: NDArray[Any]) -> NDArray[Any]:
        """A copy on the host, in memory that the GPU can read directly."""
        if array.size == 0:
            return array
        with self._gpu:
            memory = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(array.nbytes), 0)
        copy = np.frombuffer(memory, array.dtype, array.size).reshape(array.shape)
        self._host.write(copy, array)
        return copy

    def sibling(self) -> "CudaBackend":
        """On the same GPU, with steps that run alongside this one's."""
        return CudaBackend(self._gpu.id, self._host)

    def mark(self) -> Any:
        """Stands for the steps so far."""
        with self._gpu:
            return self._stream.record(cupy.cuda.Event(disable_timing=True))

    def wait_for(self, mark: Any) -> None:
        """Later steps wait for a sibling's mark; the host does not."""
        if mark is not None:
            self._stream.wait_event(mark)

    def _next_stage(self) -> tuple[NDArray[np.uint8], Any]:
        """The other pinned buffer, and an event for the end of its last copy."""
        while len(self._stages) < 2:
            pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(STAGE_BYTES), np.uint8)
            self._stages.append((pinned, cupy.cuda.Event(disable_timing=True)))
        self._stages.reverse()
        return self._stages[0]

    def _write_in_stages(self, array: Array, source: NDArray[np.uint8]) -> None:
        for start in range(0, len(source), STAGE_BYTES):
            (pinned, sent), part = self._next_stage(), source[start : start + STAGE_BYTES]
            sent.synchronize()
            self._host.write(pinned[: len(part)], part)
            (array.data + start).copy_from_host_async(pinned.ctypes.data, len(part), self._stream)
            sent.record(self._stream)

    def _read_in_stages(self, array: Array, target: NDArray[np.uint8]) -> None:
        def fetch(start: int) -> tuple[NDArray[np.uint8], Any]:
            (pinned, arrived), size = self._next_stage(), min(len(target) - start, STAGE_BYTES)
            if size > 0:
                (array.data + start).copy_to_host_async(pinned.ctypes.data, size, self._stream)
                arrived.record(self._stream)
            return pinned[:size], arrived

        coming = fetch(0)
        for start in range(0, len(target), STAGE_BYTES):
            (part, arrived), coming = coming, fetch(start + STAGE_BYTES)
            arrived.synchronize()
            self._host.write(target[start : start + STAGE_BYTES], part)

    def adopt(self, array: Array) -> Array:
        if not isinstance(array, np.ndarray):
            if array.device.id == self._gpu.id:
                return array
            array = array.get()
        copy = self.empty(array.shape, array.dtype)
        self.write(copy, array)
        return copy

    def stage(self, name: str, array: Array) -> Array:
        if not isinstance(array, np.ndarray):
            return self.adopt(array)
        copy = self.scratch(name, array.shape, array.dtype)
        self.write(copy, array)
        return copy

    def to_host(self, array: Array) -> NDArray[Any]:
        with self._gpu:
            return array.get(stream=self._stream)

    def read(self, target: NDArray[Any], array: Array) -> None:
        with self._gpu:
            if array.nbytes < STAGE_BYTES // 4:
                array.get(stream=self._stream, out=target)
            else:
                self._read_in_stages(array, target.reshape(-1).view(np.uint8))

    def hand_over(self, array: Array) -> Array:
        """From CuPy's pool, which is quicker than the driver. Its stream must be idle."""
        with self._gpu:
            copy = cupy.empty(array.shape, array.dtype)
            copy.data.copy_from_device_async(array.data, array.nbytes, self._stream)
        self._stream.synchronize()
        return copy

    def synchronize(self) -> None:
        self._stream.synchronize()

    def free_bytes(self) -> int:
        return int(self._gpu.mem_info[0])

    def pool_bytes(self) -> tuple[int, int]:
        free = self.free_bytes()
        return min(free // 4, 1 << 30), min(free // 4, 2 << 30)

    def launch(self, kernel: Kernel, grid: Grid, *arguments: Any) -> None:
        if 0 in grid.blocks:
            return
        signature, words = flatten(arguments, {} if self._seen is None else self._seen)
        with self._gpu:
            function = _load(kernel, signature, (grid.threads, grid.resident), self._gpu.id)
            if grid.shared_bytes > 48 << 10:
                function.max_dynamic_shared_size_bytes = self.shared_bytes
            launch = Launch(function, grid, list(words), arguments)
            if self._recording is None:
                launch.start(self._stream)
            else:
                self._recording.append(launch)

    def _words_of(self, launch: Launch) -> list[int]:
        return launch.words

    def _live_replayer(self, launches: list[Launch]) -> Callable[[], None]:
        gpu, stream = self._gpu, self._stream

        def replay() -> None:
            with gpu:
                for launch in launches:
                    launch.start(stream)

        return replay

    def _replayer(self, launches: list[Launch]) -> Callable[[], None]:
        gpu, stream = self._gpu, self._stream
        with gpu:
            stream.begin_capture()
            try:
                self._live_replayer(launches)()
            finally:
                graph = stream.end_capture()

        def replay(_arrays: object = launches) -> None:  # the graph holds only their addresses
            with gpu:
                graph.launch(stream)

        return replay
