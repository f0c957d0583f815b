"""How a Python function and its arguments become machine code and 64-bit words.

Both compilers produce plain object code that takes words: a pointer and its shape for an array,
and the bits of an int64 or float64 for a scalar. That code is cached on disk under a hash of the
package's kernel sources, so a process that finds it there never imports a compiler.
"""

import contextlib
import functools
import hashlib
import os
import struct
import threading
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import platformdirs

from tallyboost.files import replace_file

Kernel: TypeAlias = Callable[..., None]
Signature: TypeAlias = Any
"""`int`, `float`, an `ArrayKind`, or a pair of a tuple class and its members' signatures."""


class ArrayKind(NamedTuple):
    dtype: str
    ndim: int


_WHOLE, _REAL = (int, np.integer), (float, np.floating)
_compiling = threading.RLock()


def _unlock_in_child() -> None:
    global _compiling
    _compiling = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


@functools.cache
def _kind_of(dtype: np.dtype[Any], ndim: int) -> Any:
    return ArrayKind(dtype.str, ndim)


def flatten(argument: Any, seen: dict[int, Any]) -> tuple[Signature, list[int]]:
    """The signature and words of `argument`. `seen` remembers what several calls share."""
    if isinstance(argument, _WHOLE):
        return int, [int(argument)]
    if isinstance(argument, _REAL):
        return float, list(struct.unpack("q", struct.pack("d", argument)))
    if (known := seen.get(id(argument))) is None:
        if isinstance(argument, tuple):
            members = [flatten(member, seen) for member in argument]
            signature = type(argument), tuple([kind for kind, _ in members])
            words = [word for _, own in members for word in own]
        else:
            assert argument.flags.c_contiguous, "kernels take contiguous arrays"
            address = (
                argument.ctypes.data if isinstance(argument, np.ndarray) else argument.data.ptr
            )
            signature, words = _kind_of(argument.dtype, argument.ndim), [address, *argument.shape]
        known = seen[id(argument)] = argument, (signature, words)
    return known[1]


def compiler_type(signature: Signature, types: Any) -> Any:
    """The type for `signature` in a compiler's `types` module."""
    if signature is int or signature is float:
        return types.int64 if signature is int else types.float64
    if isinstance(signature, ArrayKind):
        return types.Array(getattr(types, np.dtype(signature.dtype).name), signature.ndim, "C")
    kind, members = signature
    members = [compiler_type(member, types) for member in members]
    return types.BaseTuple.from_types(members, None if kind is tuple else kind)


def name_of(kernel: Kernel) -> str:
    """Names a kernel together with the formulas it was specialised for."""
    inner = "".join(f"+{name_of(cell.cell_contents)}" for cell in kernel.__closure__ or ())
    return f"{kernel.__module__}.{kernel.__qualname__}{inner}"


@functools.cache
def _source_hash() -> str:
    digest, package = hashlib.sha256(), Path(__file__).parents[1]
    for path in sorted(package.rglob("*.py")):
        source = path.read_bytes()
        if b"formulas.primitives" in source or path.parent.name in ("formulas", "backends"):
            digest.update(source)
    return digest.hexdigest()[:16]


@functools.cache
def version_of(distribution: str) -> str:
    return f"{distribution} {metadata.version(distribution)}"


def cached_code(
    kernel: Kernel, signature: Signature, target: str, build: Callable[[], tuple[str, bytes]]
) -> tuple[str, bytes]:
    """A kernel's entry symbol and object code, from the cache or else from `build`."""
    folder = os.environ.get("TALLYBOOST_CACHE_DIR") or platformdirs.user_cache_dir("tallyboost")
    key = hashlib.sha256(f"{name_of(kernel)} {signature} {target}".encode()).hexdigest()[:32]
    path = Path(folder, _source_hash(), key)
    with _compiling:
        with contextlib.suppress(OSError):
            checksum, _, content = path.read_bytes().partition(b"\n")
            if checksum == hashlib.sha256(content).hexdigest().encode():
                stored_symbol, _, code = content.partition(b"\n")
                return stored_symbol.decode(), code
        symbol, code = build()
        content = b"\n".join([symbol.encode(), code])
        with contextlib.suppress(OSError):  # without a writable folder, each process compiles
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_file(path, b"\n".join([hashlib.sha256(content).hexdigest().encode(), content]))
        return symbol, code
