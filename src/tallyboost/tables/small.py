"""Quick ways from a request's table to a block of features, for the tables that allow one.

Each gives None where it is in doubt, and leaves the table, and any complaint, to `features`.
"""

import functools
import sys
from typing import Any

import numpy as np

from tallyboost.formulas.primitives import Array
from tallyboost.model.schema import Schema
from tallyboost.tables.arrays import as_float32, finish_work_on
from tallyboost.tables.features import HOST_BATCH_CELLS
from tallyboost.tables.recoding import Outline, absent_values, make_plan

MOST_OBJECTS = 4096  # cells that are quicker read one by one than column by column
MOST_SPREAD = 1 << 18  # cells, into which a sparse table is quicker spread than checked
FLOAT32, NUMBERS = np.dtype(np.float32), {float, int, bool, type(None)}


def _is_a(data: Any, library: str, name: str) -> bool:
    return type(data) is getattr(sys.modules.get(library), name, None)


def _contiguous(array: Array) -> Array | None:
    """None if that would take a large copy."""
    if array.ndim != 2 or array.size == 0:
        return None
    if array.dtype is FLOAT32 and array.flags.c_contiguous and getattr(array.flags, "aligned", 1):
        return array
    is_small = array.size <= HOST_BATCH_CELLS and array.dtype.kind in "fiub"
    return as_float32(array) if is_small else None


class Shortcut:
    """What one schema asks of a table, worked out once."""

    def __init__(self, schema: Schema) -> None:
        _, _, switched, unclear = make_plan(Outline(schema.n_features, None), None, schema)
        self._n_features, self._origins = schema.n_features, schema.origins
        self._reads_dense = not (switched or unclear)
        self._is_plain = self._reads_dense and not (schema.categories or schema.origins)
        self._schema = schema

    @functools.cached_property
    def _absent(self) -> Array | None:
        """What a sparse row holds where it stores nothing, if that is plain."""
        schema = self._schema
        plan = make_plan(Outline(schema.n_features, np.ones(schema.n_features, bool)), None, schema)
        is_plain = not (plan.unclear or schema.origins or schema.categories)
        return absent_values(plan, schema, np.nan) if is_plain else None

    @functools.cached_property
    def _codes(self) -> dict[int, dict[Any, int]]:
        """For each categorical feature, those of the values that training saw."""
        found = {}
        for feature, (values, seen) in self._schema.categories.items():
            known = [] if values is None else values.tolist()
            codes = range(len(known)) if seen is None or not known else seen.tolist()
            found[feature] = {known[code]: code for code in codes}
        return found

    def block(self, data: Any, names: list[str] | None, missing: float) -> Array | None:
        """Contiguous float32, in which `missing` still stands for NaN."""
        if type(data) is np.ndarray:
            block = _contiguous(data) if self._is_plain else None
        elif _is_a(data, "cupy", "ndarray"):
            finish_work_on(data)
            block = _contiguous(data) if self._is_plain else None
        elif _is_a(data, "pandas", "DataFrame") or _is_a(data, "polars", "DataFrame"):
            block = self._from_frame(data, names, missing)
        elif _is_a(data, "scipy.sparse", "csr_matrix") or _is_a(data, "scipy.sparse", "csr_array"):
            block = self._from_sparse(data)
        elif (
            type(data) is list
            and self._is_plain
            and 0 < len(data) * self._n_features <= MOST_OBJECTS
        ):
            is_even = all(type(row) is list and len(row) == self._n_features for row in data)
            block = self._from_rows(data) if is_even else None
        else:
            block = None
        return block if block is not None and block.shape[1] == self._n_features else None

    def _from_frame(self, frame: Any, names: list[str] | None, missing: float) -> Array | None:
        (n_rows, n_columns), found = frame.shape, frame.columns
        if n_columns != self._n_features or not 0 < n_rows * n_columns <= HOST_BATCH_CELLS:
            return None
        is_pandas = not isinstance(found, list)
        if is_pandas and not found.is_unique:
            return None
        found = found.tolist() if is_pandas and names else found
        if names and found != names and list(map(str, found)) != names:
            return None
        with np.errstate(over="ignore"):  # beyond float32 is an extreme value
            kinds = set(frame.dtypes.values) if is_pandas and self._is_plain else [None]
            if all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in kinds):
                return _contiguous(frame.to_numpy(np.float32))
            if n_rows * n_columns <= MOST_OBJECTS and self._reads_dense and missing != missing:
                return self._from_rows(
                    frame.to_numpy(object).tolist() if is_pandas else frame.rows()
                )
        return None

    def _from_sparse(self, matrix: Any) -> Array | None:
        shape, ends, columns, values = matrix.shape, matrix.indptr, matrix.indices, matrix.data
        if (
            self._absent is None
            or shape[1:] != (self._n_features,)
            or values.dtype.kind not in "fiub"
        ):
            return None
        if not 0 < shape[0] * shape[1] <= MOST_SPREAD or len(ends) != shape[0] + 1 or ends[0] != 0:
            return None
        if (ends[1:] < ends[:-1]).any() or not 0 < ends[-1] == len(columns) == len(values):
            return None
        places = np.arange(0, shape[0] * shape[1], shape[1]).repeat(ends[1:] - ends[:-1]) + columns
        if columns.min() < 0 or columns.max() >= shape[1] or (places[1:] <= places[:-1]).any():
            return None
        block = self._absent[None].repeat(shape[0], axis=0)
        block.put(places, as_float32(values))
        return block

    def _from_rows(self, rows: list[Any]) -> Array | None:
        rows = [list(row) for row in rows]
        for row in rows:
            for feature, codes in self._codes.items():
                value = row[feature]
                if type(value) in (str, int) and value in codes:
                    row[feature] = codes[value]
                elif not (value is None or (type(value) is float and value != value)):
                    return None
            if not NUMBERS.issuperset(map(type, row)):
                return None
        block = np.array(rows, np.float64)
        for feature, origin in self._origins.items():
            block[:, feature] -= origin
        return as_float32(block)
