"""Universal Binary JSON, in the dialect XGBoost reads. NumPy arrays are its typed arrays."""

import functools
import struct
from typing import Any

import numpy as np

from tallyboost.errors import XGBoostError

MAX_NESTING = 32
_NUMBERS = {b"i": "b", b"U": "B", b"I": "h", b"l": "i", b"L": "q", b"d": "f", b"D": "d"}
_STRUCTS = {marker: struct.Struct(">" + code) for marker, code in _NUMBERS.items()}
_MARKERS = {np.dtype(code): marker for marker, code in _NUMBERS.items()}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def _long(number: int) -> bytes:
    return b"L" + number.to_bytes(8, "big", signed=True)


def _text(text: str) -> bytes:
    encoded = text.encode()
    return _long(len(encoded)) + encoded


@functools.lru_cache(256)
def _key(name: str) -> bytes:
    return _text(name)


@functools.cache
def _form_of(dtype: np.dtype[Any]) -> tuple[bytes, np.dtype[Any]]:
    """How a typed array begins, and its values' type."""
    return b"[$" + _MARKERS[dtype.newbyteorder("=")] + b"#L", dtype.newbyteorder(">")


def _write(value: Any, out: bytearray) -> None:
    if isinstance(value, np.ndarray):
        start, dtype = _form_of(value.dtype)
        out += start + len(value).to_bytes(8) + value.astype(dtype, copy=False).tobytes()
    elif isinstance(value, dict):
        out += b"{"
        for key, member in value.items():
            out += _key(key)
            _write(member, out)
        out += b"}"
    elif isinstance(value, list):
        out += b"[#" + _long(len(value))
        for member in value:
            _write(member, out)
    elif isinstance(value, str):
        out += b"S" + _text(value)
    elif isinstance(value, float):
        out += b"d" + _STRUCTS[b"d"].pack(value)
    else:
        out += _long(value)


def encode(document: dict[str, Any]) -> bytearray:
    out = bytearray()
    _write(document, out)
    return out


class Cursor:
    def __init__(self, content: bytes) -> None:
        self.content, self.position = content, 0

    def take(self, size: int) -> bytes:
        start, self.position = self.position, self.position + size
        if self.position > len(self.content):
            raise XGBoostError(f"it is cut short after {len(self.content)} bytes")
        return self.content[start : self.position]


class _Reader(Cursor):
    def skip(self, marker: bytes) -> bool:
        found = self.content.startswith(marker, self.position)
        self.position += found
        return found

    def number(self, marker: bytes) -> Any:
        if marker not in _STRUCTS:
            raise XGBoostError(f"byte {self.position - 1} is {marker!r}, which marks no value")
        return _STRUCTS[marker].unpack(self.take(_STRUCTS[marker].size))[0]

    def length(self) -> int:
        length = self.number(self.take(1))
        if not isinstance(length, int) or length < 0:
            raise XGBoostError(f"it declares a length of {length} before byte {self.position}")
        return length

    def text(self) -> str:
        return self.take(self.length()).decode()

    def value(self, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise XGBoostError(f"it nests more than {MAX_NESTING} deep")
        marker = self.take(1)
        if marker == b"{":
            members = {}
            while not self.skip(b"}"):
                key = self.text()
                members[key] = self.value(depth + 1)
            return members
        if marker == b"[":
            return self.array(depth)
        if marker == b"S":
            return self.text()
        return _CONSTANTS[marker] if marker in _CONSTANTS else self.number(marker)

    def array(self, depth: int) -> Any:
        if self.skip(b"$"):
            marker = self.take(1)
            if self.take(1) != b"#" or marker not in _NUMBERS:
                raise XGBoostError(f"the typed array before byte {self.position} is malformed")
            dtype = np.dtype(">" + _NUMBERS[marker])
            return np.frombuffer(self.take(self.length() * dtype.itemsize), dtype)
        if self.skip(b"#"):
            return [self.value(depth + 1) for _ in range(self.length())]
        members = []
        while not self.skip(b"]"):
            members.append(self.value(depth + 1))
        return members


def decode(content: bytes) -> Any:
    return _Reader(content).value(0)
