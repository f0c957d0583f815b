"""A matrix's own file: a ZIP of NumPy arrays, with a versioned description. It holds no code."""

import io
import math
import os
import tokenize
import zipfile
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError
from tallyboost.files import replace_file
from tallyboost.model.checks import require
from tallyboost.model.schema import FEATURE_TYPES
from tallyboost.tables.arrays import to_numpy
from tallyboost.tables.base import Table
from tallyboost.tables.dense import DenseTable
from tallyboost.tables.frames import Column, FrameTable
from tallyboost.tables.info import ARGUMENTS

FORMAT = 1
HEADER = "tallyboost-matrix"
_DAMAGE = (
    *(ValueError, KeyError, TypeError, OverflowError),
    *(zipfile.BadZipFile, EOFError, OSError, RuntimeError),  # from the archive
    *(tokenize.TokenError, SyntaxError),  # from the header of an array
)


class Header(msgspec.Struct):
    format: int
    missing: str
    n_columns: int
    columns: dict[str, tuple[str, bool, list[str] | None]]  # kind, is declared, text categories
    lists: dict[str, list[str]]


def as_arrays(table: Any) -> tuple[Header, dict[str, Any]]:
    header, arrays = Header(FORMAT, repr(table.missing), table.n_columns, {}, {}), {}
    if isinstance(table, DenseTable):
        arrays["dense"] = to_numpy(table.array)
    elif isinstance(table, FrameTable):
        for index, (name, column) in enumerate(zip(table.names or (), table.columns, strict=True)):
            arrays[f"column {index}"], dictionary = to_numpy(column.values[:]), column.dictionary
            text = (
                dictionary.tolist()
                if dictionary is not None and dictionary.dtype == object
                else None
            )
            header.columns[name] = column.kind, column.is_declared, text
            if dictionary is not None and text is None:
                arrays[f"dictionary {index}"] = dictionary
    else:
        arrays |= {key: getattr(table.matrix, key) for key in ("data", "indices", "indptr")}
    return header, arrays


def save_table(path: str | os.PathLike[str], table: Table, info: dict[str, Any]) -> None:
    """`info` holds arguments of `set_info`."""
    header, arrays = as_arrays(table.select(slice(None)))
    header.lists = {key: value for key, value in info.items() if isinstance(value, list)}
    arrays |= {f"info {key}": value for key, value in info.items() if key not in header.lists}
    content = io.BytesIO()
    first: dict[str, Any] = {HEADER: np.frombuffer(msgspec.json.encode(header), np.uint8)}
    np.savez(content, **first, **arrays)
    replace_file(path, content.getbuffer())


def is_saved_table(path: str | os.PathLike[str]) -> bool:
    if not os.path.isfile(path := os.path.expanduser(path)):
        return False
    with open(path, "rb") as file:
        return file.read(64)[30:].startswith(HEADER.encode())  # the name of a ZIP's first member


def _column(
    arrays: Any, index: int, kind: str, is_declared: bool, text: list[str] | None
) -> Column:
    values = arrays[f"column {index}"]
    dictionary = arrays.get(f"dictionary {index}") if text is None else np.array(text, object)
    is_column = values.ndim == 1 and values.dtype.kind in ("biuf" if dictionary is None else "iu")
    require(is_column, f"column {index} is not a column of numbers")
    require(
        kind in FEATURE_TYPES and (kind == "c") >= (dictionary is not None),
        f"column {index} has the type {kind!r}",
    )
    if dictionary is not None:
        is_plain = dictionary.ndim == 1 and (text is not None or dictionary.dtype.kind in "iu")
        require(is_plain, f"the categories of column {index} are neither integers nor text")
        is_coded = values.min(initial=0) >= -1 and values.max(initial=0) < max(len(dictionary), 1)
        require(is_coded, f"column {index} has stray category codes")
    return Column(values, kind, dictionary, is_declared)


def from_arrays(header: Header, arrays: Any) -> Table:
    missing = float(header.missing)
    if "dense" in arrays:
        return DenseTable(arrays["dense"], missing)
    if header.columns:
        columns = enumerate(header.columns.items())
        return FrameTable({name: _column(arrays, i, *own) for i, (name, own) in columns}, missing)
    import scipy.sparse

    from tallyboost.tables.sparse import SparseTable

    data, indices, edges = (arrays[key] for key in ("data", "indices", "indptr"))
    matrix = scipy.sparse.csr_array((data, indices, edges), (len(edges) - 1, header.n_columns))
    return SparseTable(matrix, missing)


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    """As `np.load` would, but with no memory taken for more than the member holds."""
    require(not member.compress_type, "it is compressed, which `save_binary` never does")
    content = archive.read(member)
    np.lib.format.read_magic(stream := io.BytesIO(content))
    shape, by_column, dtype = np.lib.format.read_array_header_1_0(stream)
    require(dtype.kind in "biufmMSU", f"{member.filename} holds {dtype}, not numbers or text")
    values = np.frombuffer(content, dtype, offset=stream.tell())
    require(len(values) == math.prod(shape), f"{member.filename} does not have its shape {shape}")
    return values.reshape(shape, order="F" if by_column else "C")


def load_table(path: str | os.PathLike[str]) -> tuple[Table, dict[str, Any]]:
    try:
        with zipfile.ZipFile(file := os.path.expanduser(path)) as archive:
            members = archive.infolist()
            n_bytes = sum(max(own.file_size, own.compress_size) for own in members)
            require(n_bytes <= os.path.getsize(file), "its parts are compressed, or larger than it")
            arrays = {m.filename.removesuffix(".npy"): _read_array(archive, m) for m in members}
        header = msgspec.json.decode(arrays[HEADER].tobytes(), type=Header)
        require(header.format == FORMAT, "it was saved by a newer tallyboost")
        info = {key: arrays.pop(f"info {key}") for key in ARGUMENTS if f"info {key}" in arrays}
        strays = [key for key in arrays if key.startswith("info")]
        strays += header.lists.keys() - {"feature_names", "feature_types"}
        require(not strays, f"it has the unknown parts {strays}")
        return from_arrays(header, arrays), info | header.lists
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise XGBoostError(f"Cannot load the matrix in {os.fspath(path)}: {cause}.") from None
