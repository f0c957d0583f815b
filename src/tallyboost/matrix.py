"""`DMatrix` and `QuantileDMatrix`: a table with its labels and weights."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost import params
from tallyboost.backends.devices import cuda_is_installed, open_backend
from tallyboost.errors import XGBoostError
from tallyboost.pages.dataset import Dataset, QuantileDataset
from tallyboost.tables import info
from tallyboost.tables.dense import DenseTable

WAIT_CELLS = 1 << 24  # below this, the CPU has binned a table before a GPU could have received it


class DMatrix:
    """A copy of a table's values, binned on whichever device trains on it.

    `data` is a two-dimensional NumPy or GPU array, in which NaN and `missing` mean missing.
    `label` and `base_margin` have one value or several for each row, `weight` has one, and
    `feature_weights` has one for each column and steers the `colsample_*` draws. An array
    prints nothing and has no categories, so `silent` and `enable_categorical` have nothing to do.
    """

    _dataset: Dataset

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        nthread: int | None = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
    ) -> None:
        self._dataset = Dataset(
            DenseTable(data, missing).copy(), params.check("nthread", nthread or 0)
        )
        self.set_info(
            label=label,
            weight=weight,
            base_margin=base_margin,
            feature_names=feature_names,
            feature_types=feature_types,
            feature_weights=feature_weights,
        )

    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        feature_weights: Any = None,
    ) -> None:
        """Replaces what is given. If any of it is refused, nothing changes."""
        n_rows, n_columns = self.num_row(), self.num_col()
        new: dict[str, Any] = {}
        if label is not None:
            new["label"] = info.per_row(label, "label", n_rows)
        if weight is not None:
            new["weight"] = info.check_weights(weight, "weight", n_rows)
        if base_margin is not None:
            new["base_margin"] = info.check_margin(base_margin, n_rows)
        if feature_names is not None:
            new["feature_names"] = info.check_names(feature_names, n_columns)
        if feature_types is not None:
            new["feature_types"] = info.check_types(feature_types, n_columns)
        if feature_weights is not None:
            new["feature_weights"] = info.check_weights(
                feature_weights, "feature_weights", n_columns
            )
        self._dataset.info = dataclasses.replace(self._dataset.info, **new)

    def set_label(self, label: Any) -> None:
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        self.set_info(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        self.set_info(base_margin=margin)

    def _get(self, values: info.Floats | None) -> NDArray[np.float32]:
        if values is None:
            return np.empty(0, np.float32)
        return values.flatten() if values.size == self.num_row() else values.T.copy()

    def get_label(self) -> NDArray[np.float32]:
        label = self._dataset.info.label
        return self._get(None if label is None else label.values)

    def get_weight(self) -> NDArray[np.float32]:
        return self._get(self._dataset.info.weight)

    def get_base_margin(self) -> NDArray[np.float32]:
        return self._get(self._dataset.info.base_margin)

    def num_row(self) -> int:
        return self._dataset.n_rows

    def num_col(self) -> int:
        return self._dataset.n_columns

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
    def feature_types(self, kinds: Sequence[str] | None) -> None:
        self.set_info(feature_types=() if kinds is None else kinds)


class QuantileDMatrix(DMatrix):
    """A table's bins alone, in two bytes a cell. Takes the arguments of `DMatrix`, and:

    `max_bin` (256 by default), or `ref`, the training matrix whose cuts a validation or test matrix
    must share. `device` bins the table there and then. Without it a GPU array is binned on its GPU
    and a host array on the CPU, except that where CUDA is installed a large host array waits for
    its first use and is binned on that device; it must not change meanwhile.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        device: str | None = None,
    ) -> None:
        table, n_threads = DenseTable(data, missing), params.check("nthread", nthread or 0)
        if ref is not None and not isinstance(ref, DMatrix):
            raise TypeError(f"ref must be the training matrix, not {type(ref).__name__}.")
        if ref is not None and ref.num_col() != table.n_columns:
            raise XGBoostError(f"data has {table.n_columns} columns, but ref has {ref.num_col()}.")
        reference = None if ref is None else ref._dataset
        if max_bin is None:
            max_bin = getattr(reference, "max_bin", params.Params().max_bin)
        dataset = self._dataset = QuantileDataset(
            table, n_threads, params.check("max_bin", max_bin), data
        )
        self.set_info(
            label=label,
            weight=weight,
            base_margin=base_margin,
            feature_names=feature_names,
            feature_types=feature_types,
            feature_weights=feature_weights,
        )
        if device is not None:
            where = params.Params(device=params.check("device", device)).wanted_device
        elif table.device == "cpu" and table.array.size >= WAIT_CELLS and cuda_is_installed():
            where = None
        else:
            where = table.device
        dataset.quantize(reference, open_backend(where, n_threads) if where else None)
