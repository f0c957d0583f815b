"""`read_table`: hands a source's files to the reader of their format, imported only then."""

import importlib
import os
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError
from tallyboost.tables.readers.names import Names
from tallyboost.tables.readers.sources import find_source


class Loaded(NamedTuple):
    """`label`, `weight` and `qid` are None unless the format itself says where they are."""

    table: Any  # a pyarrow.Table, or a SciPy CSR matrix from LIBSVM
    label: NDArray[np.float64] | None = None
    weight: NDArray[np.float64] | None = None
    qid: NDArray[np.uint64] | None = None


def _require(package: str, path: str) -> None:
    try:
        importlib.import_module(package)
    except ImportError as error:
        raise XGBoostError(
            f"Reading {path} needs {package}, from the `files` extra: "
            "pip install '.[files]' in tallyboost's source folder."
        ) from error


def read_table(
    source: str | os.PathLike[str],
    *,
    categorical: Collection[str] = (),
    columns: Collection[str] | None = None,
) -> Loaded:
    """Reads a file, glob or folder, which may be followed by options such as `?format=libsvm`.

    CSV and partition columns named in `categorical` are text whatever they look like. If
    `columns` is given, the others are left out, so nothing in them can be refused. Names in either
    that the files lack are ignored, and so is their letter case.
    """
    found = find_source(source)
    _require("pyarrow", found.name)
    if found.format == "libsvm":
        from tallyboost.tables.readers.libsvm import read_libsvm

        return Loaded(*read_libsvm(found))
    if found.format == "csv":
        _require("duckdb", found.name)
    from tallyboost.tables.readers.assembly import read_columns, split_off_label

    named = columns is not None and found.options.header
    text = Names([*categorical, *filter(None, found.options.categorical.split(","))])
    table = read_columns(found, text, Names(columns or ()) if named else None)
    return Loaded(*split_off_label(table, found))
