"""A matrix's own file: a ZIP of NumPy arrays, with a versioned description. It holds no code."""

import io
import os
import zipfile
from typing import Any

import msgspec
import numpy as np

from tallyboost.errors import XGBoostError
from tallyboost.files import replace_file
from tallyboost.tables.arrays import to_numpy
from tallyboost.tables.base import Table
from tallyboost.tables.dense import DenseTable
from tallyboost.tables.frames import Column, FrameTable

FORMAT = 1
HEADER = "tallyboost-matrix"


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
    if values.ndim != 1 or values.dtype.kind not in ("biuf" if dictionary is None else "iu"):
        raise XGBoostError(f"column {index} is not a column of numbers")
    if dictionary is not None and not -1 <= values.min(initial=0) <= values.max(initial=0) <= max(
        len(dictionary) - 1, 0
    ):
        raise XGBoostError(f"column {index} has stray category codes")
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


def load_table(path: str | os.PathLike[str]) -> tuple[Table, dict[str, Any]]:
    try:
        with open(os.path.expanduser(path), "rb") as file, np.load(file) as arrays:
            if any(member.compress_type for member in arrays.zip.infolist()):
                raise XGBoostError("it is compressed, which `save_binary` never does")
            header = msgspec.json.decode(arrays[HEADER].tobytes(), type=Header)
            if header.format != FORMAT:
                raise XGBoostError("it was saved by a newer tallyboost")
            info = {
                key[5:]: arrays[key] for key in arrays if key.startswith("info ")
            } | header.lists
            return from_arrays(header, arrays), info
    except (ValueError, KeyError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise XGBoostError(f"Cannot load the matrix in {os.fspath(path)}: {error}.") from None
