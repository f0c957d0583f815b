"""The methods of `Booster` that describe its model and its parameters."""

import importlib.util
import os
from typing import Any, TextIO

import numpy as np

from tallyboost import extras
from tallyboost.boosting import configuration
from tallyboost.boosting.state import State
from tallyboost.errors import XGBoostError
from tallyboost.files import replace_file
from tallyboost.model import description, dumps
from tallyboost.model.description import Features, FilePath
from tallyboost.model.ensemble import Ensemble


class Inspection:
    """`fmap` is a file of lines "number name type", which replace the features' own."""

    _state: State

    def _described(self, fmap: FilePath) -> tuple[Ensemble, Features]:
        model = self._state.model()
        model.feature_types = self._state.feature_types
        return model, description.features_of(model, fmap)

    def save_config(self) -> str:
        """The parameters, as JSON in XGBoost's layout."""
        with self._state.lock:
            return configuration.write_config(self._state)

    def load_config(self, config: str) -> None:
        """Takes the parameters from either library's `save_config`. If refused, none changes."""
        configuration.read_config(self._state, config)

    def get_score(
        self, fmap: FilePath = "", importance_type: str = "weight"
    ) -> dict[str, float | list[float]]:
        """The importance of each feature that is split on; for gblinear, its coefficients.

        "weight" counts splits, "gain" and "cover" are means over them, and "total_gain" and
        "total_cover" sums.
        """
        return description.importance(*self._described(fmap), importance_type)

    def get_fscore(self, fmap: FilePath = "") -> dict[str, float | list[float]]:
        """How often each feature is split on."""
        return self.get_score(fmap)

    def get_dump(
        self, fmap: FilePath = "", with_stats: bool = False, dump_format: str = "text"
    ) -> list[str]:
        """Each tree as "text", "json" or "dot"; `with_stats` adds gains and covers."""
        return dumps.dump(*self._described(fmap), with_stats, dump_format)

    def dump_model(
        self,
        fout: FilePath | TextIO,
        fmap: FilePath = "",
        with_stats: bool = False,
        dump_format: str = "text",
    ) -> None:
        """Writes `get_dump` to a path or an open file. A dump cannot be loaded."""
        trees = self.get_dump(fmap, with_stats, dump_format)
        if dump_format == "json":
            text = "[\n" + ",\n".join(trees) + "\n]"
        else:
            text = "".join(f"booster[{index}]:\n{tree}" for index, tree in enumerate(trees))
        if isinstance(fout, str | os.PathLike):
            replace_file(fout, text.encode())
        else:
            fout.write(text)

    def trees_to_dataframe(self, fmap: FilePath = "") -> Any:
        """A pandas frame with a row for each node. A leaf's value is in the column "Gain"."""
        model, features = self._described(fmap)
        if model.linear is not None:
            raise XGBoostError("trees_to_dataframe is not defined for gblinear: it has no trees.")
        extras.require("pandas", "trees_to_dataframe", "pandas")
        return description.node_table(model, features)

    def get_split_value_histogram(
        self, feature: str, fmap: FilePath = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        """The upper edge and the count of each occupied bin of a feature's thresholds.

        There are as many bins as distinct thresholds, or `bins` if that is fewer.
        """
        values = description.split_values(*self._described(fmap), feature)
        most = len(values) if bins is None else bins
        counts, edges = np.histogram(values, max(min(len(np.unique(values)), most), 1))
        table = np.column_stack([edges[1:], counts])[counts > 0]
        if as_pandas and importlib.util.find_spec("pandas"):
            import pandas as pd

            return pd.DataFrame(table, columns=["SplitValue", "Count"])
        if as_pandas:
            self._state.params.warn("pandas is not installed, so the histogram is a NumPy array.")
        return table
