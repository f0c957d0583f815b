"""How a Python function and its arguments become machine code and 64-bit words.

Both compilers produce plain object code that takes words: a pointer and its shape for an array,
and the bits of an int64 or float64 for a scalar. That code is cached on disk under a hash of the
package's sources, so a process that finds it there never imports a compiler.
"""

import ctypes
import functools
import hashlib
import os
import struct
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tallyboost.backends import cache

Kernel: TypeAlias = Callable[..., None]
Signature: TypeAlias = Any
"""`int`, `float`, an `ArrayKind`, or a pair of a tuple class and its members' signatures."""


class ArrayKind(NamedTuple):
    dtype: str
    ndim: int


_WHOLE, _NUMBERS = (int, np.integer), (int, float, np.integer, np.floating)
_compiling = threading.RLock()


def _unlock_in_child() -> None:
    global _compiling
    _compiling = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


@functools.cache
def _kind_of(dtype: np.dtype[Any], ndim: int) -> Any:
    return ArrayKind(dtype.str, ndim)


def address_of(array: Any) -> int:
    """A NumPy array keeps it right after the object's header, which is ten times as quick to read
    as `array.ctypes.data`."""
    if isinstance(array, np.ndarray):
        return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value
    return int(array.data.ptr)


def flatten(argument: Any, seen: dict[int, Any]) -> tuple[Signature, list[int]]:
    """The signature and words of `argument`. `seen` remembers what several calls share."""
    if (known := seen.get(id(argument))) is not None:
        return known[1]
    if isinstance(argument, tuple):
        kinds, words = [], []
        for member in argument:
            kind, own = (int, [member]) if type(member) is int else flatten(member, seen)
            kinds.append(kind)
            words += own
        signature: Signature = type(argument), tuple(kinds)
    elif isinstance(argument, _NUMBERS):
        if isinstance(argument, _WHOLE):
            return int, [int(argument)]
        return float, list(struct.unpack("q", struct.pack("d", argument)))
    else:
        assert argument.flags.c_contiguous, "kernels take contiguous arrays"
        signature = _kind_of(argument.dtype, argument.ndim)
        words = [address_of(argument), *argument.shape]
    seen[id(argument)] = argument, (signature, words)
    return signature, words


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


def _hash_files() -> str:
    """Of all modules, since a kernel takes in constants and functions from wherever they are."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"), key=str)
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()


_FILES_AT_IMPORT = _hash_files()


@functools.cache
def _source_hash() -> str:
    """Names the edition. Numba counts, so that what its older versions made is dropped too."""
    sources = f"{_FILES_AT_IMPORT} {version_of('numba')}"
    return hashlib.sha256(sources.encode()).hexdigest()[: cache.EDITION_DIGITS]


@functools.cache
def version_of(distribution: str) -> str:
    from importlib import metadata

    return f"{distribution} {metadata.version(distribution)}"


def edition_folder() -> Path | None:
    folder = cache.find_folder()
    return folder and folder / _source_hash()


def cached_code(
    kernel: Kernel, signature: Signature, target: str, build: Callable[[], tuple[str, bytes]]
) -> tuple[str, bytes]:
    """A kernel's entry symbol and object code, from the cache or else from `build`."""
    key = hashlib.sha256(f"{name_of(kernel)} {signature} {target}".encode()).hexdigest()
    edition = edition_folder()
    path = edition and edition / key[: cache.ENTRY_DIGITS]
    with _compiling:
        if content := path and cache.read(path):
            stored_symbol, _, code = content.partition(b"\n")
            return stored_symbol.decode(), code
        cache.start_compiling(edition)
        symbol, code = build()
        # An upgrade under a running process leaves it with modules of both editions.
        if path and cache.is_writable(path.parent) and _hash_files() == _FILES_AT_IMPORT:
            cache.write(path, b"\n".join([symbol.encode(), code]))
        return symbol, code
