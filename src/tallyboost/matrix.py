"""`DMatrix` and `QuantileDMatrix`: a table with its labels and weights."""

import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost import params
from tallyboost.backends.devices import cuda_is_installed, open_backend
from tallyboost.categories import Categories
from tallyboost.errors import XGBoostError
from tallyboost.pages.dataset import Dataset, QuantileDataset
from tallyboost.tables import info
from tallyboost.tables.base import Table
from tallyboost.tables.opening import open_table, reopener
from tallyboost.tables.saved import save_table

WAIT_CELLS = 1 << 24  # below this, the CPU has binned a table before a GPU could have received it
FeatureTypes = Sequence[str] | Categories | None


def _info_among(arguments: dict[str, Any]) -> dict[str, Any]:
    if arguments.get("data_split_mode", 0) != 0:
        raise XGBoostError("data_split_mode must be 0: ranks share a table by rows, not columns.")
    if arguments.get("max_quantile_batches") is not None:
        params.Params().warn("max_quantile_batches is not used; XGBoost has retired it too.")
    given = {key: arguments[key] for key in info.ARGUMENTS}
    if isinstance(given["feature_types"], Categories):
        given["feature_types"] = given["feature_types"].feature_types
    return given


def _open(data: Any, missing: Any, given: dict[str, Any], enable_categorical: bool) -> Table:
    table = open_table(data, missing, given)
    if not enable_categorical and "c" in (table.types or ()):
        name = table.name_of((table.types or []).index("c"))
        raise XGBoostError(f"Column {name} is categorical, but enable_categorical is False.")
    return table


class DMatrix:
    """A copy of a table's values, binned on whichever device trains on it.

    `data` is a NumPy or GPU array, a frame, a dictionary of columns, a SciPy sparse matrix, or the
    path of files or of a saved matrix. NaN, nulls and `missing` mean missing. `label` and
    `base_margin` have one value or several for each row, and `weight` has one; each may instead
    name a column. `feature_weights` has one for each column and steers the `colsample_*` draws.
    Queries are given by `group`, the sizes of runs of rows, or by `qid`, an id of any type for each
    row in any order; `weight` may then have one value for each query, in order of appearance.
    Loading prints nothing, whatever `silent` is.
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
    ) -> None:
        given = _info_among(locals())
        table = _open(data, missing, given, enable_categorical).copy()
        self._hold(Dataset(table, params.check("nthread", nthread or 0)), given)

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
        given, dataset = _info_among(locals()), self._dataset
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
        return int(self.get_data().nnz)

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


class QuantileDMatrix(DMatrix):
    """A table's bins alone, in two bytes a cell. Takes the arguments of `DMatrix`, and:

    `max_bin` (256 by default), or `ref`, the training matrix whose cuts a validation or test matrix
    must share. `device` bins the table there and then. Without it a GPU table is binned on its GPU
    and a host table on the CPU, except that where CUDA is installed a large host table waits for
    its first use and is binned on that device; it must not change meanwhile.
    """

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
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        data_split_mode: int = 0,
        device: str | None = None,
    ) -> None:
        given = _info_among(locals())
        if ref is not None and not isinstance(ref, DMatrix):
            raise TypeError(f"ref must be the training matrix, not {type(ref).__name__}.")
        reopen, reference = reopener(data, missing, given), None if ref is None else ref._dataset
        table, n_threads = (
            _open(data, missing, given, enable_categorical),
            params.check("nthread", nthread or 0),
        )
        if max_bin is None:
            max_bin = reference.max_bin if reference else Dataset.max_bin
        dataset = QuantileDataset(table, n_threads, params.check("max_bin", max_bin), reopen)
        self._hold(dataset, given)
        if device is not None:
            where = params.Params(device=params.check("device", device)).wanted_device
        elif table.device == "cpu" and table.n_stored >= WAIT_CELLS and cuda_is_installed():
            where = None
        else:
            where = table.device
        dataset.quantize(reference, open_backend(where, n_threads) if where else None)
