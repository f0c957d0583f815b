"""Turns a kernel and its arguments into a call that native code can make."""

import array
import ctypes
import functools
import os
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from tallyboost.backends.kernels import Kernel, Signature, cached_code, flatten, version_of

_POINTER, _WORD = ctypes.c_void_p, ctypes.c_int64
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, _POINTER, _POINTER, _WORD, _WORD, _WORD)
_outputs = _WORD()  # for a result and an exception, which nobody reads
_UNREAD = ctypes.addressof(_outputs)
_engines: list[Any] = []  # unloading one would pull the code from under a running thread
# Settings that do not change the code, and that joblib or a container may add after a warmup.
_IRRELEVANT = "NUMBA_NUM_THREADS", "NUMBA_THREADING_LAYER", "NUMBA_CACHE_DIR"


class Call(NamedTuple):
    """A kernel bound to its arguments, which it keeps alive."""

    code: int
    words: int
    entry: Any
    owned: Any

    def __call__(self, task: int = 0, worker: int = 0) -> None:
        """Runs one task on this thread, without the GIL."""
        if self.entry(_UNREAD, _UNREAD, self.words, task, worker):
            raise RuntimeError("A CPU kernel failed, which is a bug in tallyboost.")


@functools.cache
def _target() -> str:
    """All that the code depends on, apart from its source."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    settings = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("NUMBA_") and name not in _IRRELEVANT
    }
    processor = (
        settings.get("NUMBA_CPU_NAME", llvm.get_host_cpu_name()),
        settings.get("NUMBA_CPU_FEATURES", llvm.get_host_cpu_features().flatten()),
    )
    compiler = version_of("numba"), llvmlite.__version__
    return f"{llvm.get_process_triple()} {processor} {compiler} {sorted(settings.items())}"


@functools.cache
def _load(kernel: Kernel, signature: Signature) -> tuple[int, Any]:
    def build() -> tuple[str, bytes]:
        from tallyboost.backends.cpu import compiler

        return compiler.build(kernel, signature)

    symbol, code = cached_code(kernel, signature, _target(), build)
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    address = engine.get_function_address(symbol)
    return address, _ENTRY(address)


def bind(kernel: Kernel, *arguments: Any, seen: dict[int, Any] | None = None) -> Call:
    signature, words = flatten(arguments, {} if seen is None else seen)
    code, entry = _load(kernel, signature)
    packed = array.array("q", words)
    return Call(code, packed.buffer_info()[0], entry, (packed, arguments))
