"""The arguments that every kind of matrix takes."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from tallyboost import params
from tallyboost.categories import Categories
from tallyboost.errors import XGBoostError
from tallyboost.storage.budget import Budget, parse_size
from tallyboost.tables import info
from tallyboost.tables.base import Table
from tallyboost.tables.sources import DataIter

FeatureTypes = Sequence[str] | Categories | None


def warn_if_retired(max_quantile_batches: int | None) -> None:
    if max_quantile_batches is not None:
        params.Params().warn("max_quantile_batches is not used; XGBoost has retired it too.")


def info_among(arguments: dict[str, Any]) -> dict[str, Any]:
    if arguments.get("data_split_mode", 0) != 0:
        raise XGBoostError("data_split_mode must be 0: ranks share a table by rows, not columns.")
    warn_if_retired(arguments.get("max_quantile_batches"))
    given = {key: arguments[key] for key in info.ARGUMENTS}
    if isinstance(given["feature_types"], Categories):
        given["feature_types"] = given["feature_types"].feature_types
    return given


def budget_for(data: Any, limit: Any, prefix: Any, host_ratio: float | None = None) -> Budget:
    limit = None if limit is None else parse_size(limit)
    if host_ratio is not None and not 0 <= host_ratio <= 1:
        raise XGBoostError(f"cache_host_ratio must be from 0 to 1, not {host_ratio}.")
    if not isinstance(data, DataIter):
        return Budget(limit, prefix, host_ratio=host_ratio)
    if not hasattr(data, "on_host"):
        raise XGBoostError(f"{type(data).__name__}.__init__ must call super().__init__().")
    prefix = prefix or data.cache_prefix
    return Budget(limit, prefix, data.on_host, host_ratio, data.min_cache_page_bytes)


@contextlib.contextmanager
def removing_after_error(budget: Budget) -> Iterator[None]:
    """A traceback would keep the cache files alive."""
    try:
        yield
    except BaseException:
        budget.close()
        raise


def check_categories(table: Table, enable_categorical: bool) -> None:
    if not enable_categorical and "c" in (table.types or ()):
        name = table.name_of((table.types or []).index("c"))
        raise XGBoostError(f"Column {name} is categorical, but enable_categorical is False.")
