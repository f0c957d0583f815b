"""The matrices that keep a table's bins and not its values."""

import os
from collections.abc import Sequence
from typing import Any

from tallyboost import params
from tallyboost.backends.devices import cuda_is_installed, open_backend
from tallyboost.matrix.arguments import (
    FeatureTypes,
    budget_for,
    check_categories,
    info_among,
    removing_after_error,
)
from tallyboost.matrix.plain import DMatrix
from tallyboost.pages.dataset import Dataset, QuantileDataset
from tallyboost.tables.sample import sketch_rows
from tallyboost.tables.sources import DataIter, open_source

WAIT_CELLS = 1 << 24  # below this, the CPU has binned a table before a GPU could have received it


class QuantileDMatrix(DMatrix):
    """A table's bins alone, in two bytes a cell. Takes the arguments of `DMatrix`, and:

    `max_bin` (256 by default), or `ref`, the training matrix whose cuts a validation or test matrix
    must share. `device` bins the table there and then. Without it a GPU table is binned on its GPU
    and a host table on the CPU, except that where CUDA is installed a large host table waits for
    its first use and is binned on that device; it must not change meanwhile.

    Bins that do not fit in free memory or under `memory_limit` go to the host, or to disk.
    `cache_host_ratio` is the least share of them to keep off a GPU.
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
        memory_limit: int | str | None = None,
        cache_prefix: str | os.PathLike[str] | None = None,
        cache_host_ratio: float | None = None,
    ) -> None:
        given, n_threads = info_among(locals()), params.check("nthread", nthread or 0)
        if ref is not None and not isinstance(ref, DMatrix):
            raise TypeError(f"ref must be the training matrix, not {type(ref).__name__}.")
        reference = None if ref is None else ref._dataset
        max_bin = params.check(
            "max_bin", (reference or Dataset).max_bin if max_bin is None else max_bin
        )
        where = device and params.Params(device=params.check("device", device)).wanted_device
        budget = budget_for(data, memory_limit, cache_prefix, cache_host_ratio)
        with removing_after_error(budget):
            n_sampled = 0 if reference else sketch_rows(max_bin)
            table, reopen = open_source(
                data, missing, given, budget, n_threads, n_sampled=n_sampled
            )
            check_categories(table, enable_categorical)
            dataset = QuantileDataset(table, n_threads, budget, max_bin, reopen)
            self._hold(dataset, given)
            may_wait = table.device == "cpu" and not dataset.is_streamed and cuda_is_installed()
            if where is None and not (may_wait and table.n_stored >= WAIT_CELLS):
                where = table.device
            dataset.quantize(reference, open_backend(where, n_threads) if where else None)


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """A `QuantileDMatrix` from an iterator, with XGBoost's arguments for external memory."""

    def __init__(
        self,
        data: DataIter,
        missing: float | None = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        cache_host_ratio: float | None = None,
        device: str | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        given = {name: own for name, own in locals().items() if name not in ("self", "__class__")}
        super().__init__(**given)


DeviceQuantileDMatrix = QuantileDMatrix
