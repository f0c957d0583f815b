"""`DMatrix`: a table's values, with its labels and weights."""

import os
import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tallyboost import params
from tallyboost.categories import Categories
from tallyboost.errors import XGBoostError
from tallyboost.matrix.arguments import (
    FeatureTypes,
    budget_for,
    check_categories,
    info_among,
    removing_after_error,
)
from tallyboost.pages.dataset import Dataset, QuantileDataset
from tallyboost.tables import info
from tallyboost.tables.base import Table
from tallyboost.tables.sample import sketch_rows
from tallyboost.tables.saved import save_table
from tallyboost.tables.sources import open_source


class DMatrix:
    """A copy of a table's values, binned on whichever device trains on it.

    `data` is a NumPy or GPU array, a frame, a dictionary of columns, a SciPy sparse matrix, or the
    path of files or of a saved matrix. NaN, nulls and `missing` mean missing. `label` and
    `base_margin` have one value or several for each row, and `weight` has one; each may instead
    name a column. `feature_weights` has one for each column and steers the `colsample_*` draws.
    Queries are given by `group`, the sizes of runs of rows, or by `qid`, an id of any type for each
    row in any order; `weight` may then have one value for each query, in order of appearance.
    Loading prints nothing, whatever `silent` is.

    `data` may also be a `DataIter`. Its values are copied to disk, as are those of files too large
    for memory and those under a `memory_limit` such as "2GB". `cache_prefix` says where.
    """

    _dataset: Dataset

    def __init__(
        self,
        data: Any,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: FeatureTypes = None,
        nthread: int | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        data_split_mode: int = 0,
        memory_limit: int | str | None = None,
        cache_prefix: str | os.PathLike[str] | None = None,
    ) -> None:
        given, n_threads = info_among(locals()), params.check("nthread", nthread or 0)
        with removing_after_error(budget := budget_for(data, memory_limit, cache_prefix)):
            n_sampled = sketch_rows(Dataset.max_bin)
            table, _ = open_source(
                data, missing, given, budget, n_threads, n_sampled=n_sampled, copies=True
            )
            check_categories(table, enable_categorical)
            self._hold(Dataset(table, n_threads, budget), given)

    def close(self) -> None:
        """Removes the cache files now, and not only when the matrix is dropped."""
        self._dataset.budget.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def _hold(self, dataset: Dataset, given: dict[str, Any]) -> None:
        self._dataset, dataset.is_wanted = dataset, weakref.ref(self)
        dataset.info = info.updated(dataset.info, given, dataset.n_rows, dataset.n_columns)

    def _raw_table(self, action: str) -> Table:
        if isinstance(self._dataset, QuantileDataset) or self._dataset.table is None:
            raise XGBoostError(f"A QuantileDMatrix keeps no raw values to {action}; use a DMatrix.")
        return self._dataset.table

    # Labels, weights and the like

    def set_info(
        self,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_names: Sequence[str] | None = None,
        feature_types: FeatureTypes = None,
        feature_weights: Any = None,
    ) -> None:
        """Replaces what is given, or clears it if empty. If any is refused, nothing changes."""
        given, dataset = info_among(locals()), self._dataset
        new = info.updated(dataset.info, given, dataset.n_rows, dataset.n_columns)
        if isinstance(dataset, QuantileDataset) and feature_types is not None:
            asked = {index for index, kind in enumerate(new.feature_types or ()) if kind == "c"}
            if asked != dataset.reading().schema.categories.keys():
                raise XGBoostError(
                    "A QuantileDMatrix is already binned; build it with feature_types."
                )
        dataset.info = new

    def set_label(self, label: Any) -> None:
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        self.set_info(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        self.set_info(base_margin=margin)

    def set_group(self, group: Any) -> None:
        self.set_info(group=group)

    def set_float_info(self, field: str, data: Any) -> None:
        self.set_info(**{info.check_field(field, info.FLOAT_FIELDS): data})

    set_float_info_npy2d = set_float_info

    def set_uint_info(self, field: str, data: Any) -> None:
        self.set_info(**{info.check_field(field, ("group", "qid")): data})

    def get_float_info(self, field: str) -> NDArray[np.float32]:
        """A copy; empty if it was never set."""
        values = info.as_arguments(self._dataset.info).get(
            info.check_field(field, info.FLOAT_FIELDS)
        )
        return np.empty(0, np.float32) if values is None else values.copy()

    def get_uint_info(self, field: str) -> NDArray[np.uint32]:
        """ "qid" numbers each row's query; "group_ptr" is zero and the running sum of sizes."""
        info.check_field(field, ("group_ptr", "qid"))
        if (queries := self._dataset.info.queries) is None:
            return np.empty(0, np.uint32)
        values = queries.of_row if field == "qid" else np.append(0, queries.sizes.cumsum())
        return values.astype(np.uint32)

    def get_label(self) -> NDArray[np.float32]:
        return self.get_float_info("label")

    def get_weight(self) -> NDArray[np.float32]:
        return self.get_float_info("weight")

    def get_base_margin(self) -> NDArray[np.float32]:
        return self.get_float_info("base_margin")

    def get_group(self) -> NDArray[np.uint32]:
        """The size of each query, in the order of their first rows."""
        return np.diff(self.get_uint_info("group_ptr"))

    @property
    def feature_names(self) -> list[str] | None:
        names = self._dataset.info.feature_names
        return names and list(names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self.set_info(feature_names=() if names is None else names)

    @property
    def feature_types(self) -> list[str] | None:
        kinds = self._dataset.info.feature_types
        return kinds and list(kinds)

    @feature_types.setter
    def feature_types(self, kinds: FeatureTypes) -> None:
        self.set_info(feature_types=() if kinds is None else kinds)

    # The table

    def num_row(self) -> int:
        return self._dataset.n_rows

    def num_col(self) -> int:
        return self._dataset.n_columns

    def num_nonmissing(self) -> int:
        from tallyboost.pages.export import csr_parts

        return sum(int(part.nnz) for part in csr_parts(self._dataset))

    def get_data(self) -> Any:
        """A SciPy CSR matrix. For a `QuantileDMatrix`, each value is the lowest of its bin."""
        from tallyboost.pages.export import as_csr

        return as_csr(self._dataset)

    def get_quantile_cut(self) -> tuple[NDArray[np.uint64], NDArray[np.float32]]:
        """Where each feature's cuts begin, and the cuts, as of the last fit or else the default."""
        from tallyboost.pages.export import as_cuts

        return as_cuts(
            self._dataset, self._dataset.bins(self._dataset.reading(), self._dataset.max_bin)
        )

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        """The result can always be exported, so `export_to_arrow` need not be set."""
        return Categories(*self._dataset.reading())

    def slice(self, rindex: Any, allow_groups: bool = False) -> "DMatrix":
        """A new matrix of these rows. One that has query groups needs `allow_groups`."""
        table, dataset = self._raw_table("slice"), self._dataset
        if dataset.info.queries is not None and not allow_groups:
            raise XGBoostError("Slicing may cut query groups apart; pass allow_groups=True.")
        rows = info.check_rows(rindex, dataset.n_rows)
        part = DMatrix.__new__(DMatrix)
        part._hold(Dataset(table.copy(rows), dataset.n_threads), {})
        part._dataset.info = info.sliced(dataset.info, rows, dataset.n_columns)
        return part

    def save_binary(self, fname: str | os.PathLike[str], silent: bool = True) -> None:
        """Writes a file that `DMatrix(fname)` reads back. It is not XGBoost's binary format."""
        save_table(fname, self._raw_table("save"), info.as_arguments(self._dataset.info))
