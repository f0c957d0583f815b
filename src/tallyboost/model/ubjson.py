"""Universal Binary JSON, in the dialect XGBoost reads. NumPy arrays are its typed arrays."""

import functools
import struct
from typing import Any

import numpy as np

from tallyboost.errors import XGBoostError

MAX_NESTING = 32
_NUMBERS = {b"i": "b", b"U": "B", b"I": "h", b"l": "i", b"L": "q", b"d": "f", b"D": "d"}
_MARKED = {ord(marker): struct.Struct(">x" + code) for marker, code in _NUMBERS.items()}
_TYPED = {b"[$%b#" % marker: np.dtype(">" + code) for marker, code in _NUMBERS.items()}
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
        out += b"d" + struct.pack(">f", value)
    else:
        out += _long(value)


def encode(document: dict[str, Any]) -> bytearray:
    out = bytearray()
    _write(document, out)
    return out


class Cursor:
    def __init__(self, content: bytes) -> None:
        self.content, self.position = content, 0

    def cut_short(self) -> XGBoostError:
        return XGBoostError(f"it is cut short after {len(self.content)} bytes")

    def take(self, size: int) -> bytes:
        start, self.position = self.position, self.position + size
        if self.position > len(self.content):
            raise self.cut_short()
        return self.content[start : self.position]


class _Reader(Cursor):
    def skip(self, marker: bytes) -> bool:
        found = self.content.startswith(marker, self.position)
        self.position += found
        return found

    def number(self) -> Any:
        """With its marker. Most of a file's pieces are lengths, so this makes few calls."""
        start = self.position
        if (form := _MARKED.get(self.content[start])) is None:
            raise XGBoostError(f"byte {start} is {self.take(1)!r}, which marks no value")
        self.position = start + form.size
        return form.unpack_from(self.content, start)[0]

    def length(self) -> int:
        if type(length := self.number()) is not int or length < 0:
            raise XGBoostError(f"it declares a length of {length} before byte {self.position}")
        return length

    def value(self, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise XGBoostError(f"it nests more than {MAX_NESTING} deep")
        start = self.position
        if (dtype := _TYPED.get(self.content[start : start + 4])) is not None:
            self.position += 4
            return np.frombuffer(self.take(self.length() * dtype.itemsize), dtype)
        marker = self.take(1)
        if marker == b"{":
            members = {}
            while not self.skip(b"}"):
                key = self.take(self.length()).decode()
                members[key] = self.value(depth + 1)
            return members
        if marker == b"[":
            return self.array(depth)
        if marker == b"S":
            return self.take(self.length()).decode()
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        self.position = start
        return self.number()

    def array(self, depth: int) -> list[Any]:
        if self.skip(b"$"):
            self.take(2)
            raise XGBoostError(f"the typed array before byte {self.position} is malformed")
        if self.skip(b"#"):
            return [self.value(depth + 1) for _ in range(self.length())]
        members = []
        while not self.skip(b"]"):
            members.append(self.value(depth + 1))
        return members


def decode(content: bytes) -> Any:
    reader = _Reader(content)
    try:
        return reader.value(0)
    except (IndexError, struct.error):
        raise reader.cut_short() from None
