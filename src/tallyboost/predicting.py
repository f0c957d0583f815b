"""The methods of `Booster` that predict."""

import sys
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.devices import cuda_is_installed, is_visible
from tallyboost.boosting import prediction, selection, serving
from tallyboost.boosting.explaining.explainer import Explainer
from tallyboost.boosting.methods import dart
from tallyboost.boosting.state import State
from tallyboost.errors import XGBoostError, type_of
from tallyboost.matrix import DMatrix
from tallyboost.pages.dataset import Dataset, QuantileDataset
from tallyboost.storage.budget import Budget
from tallyboost.tables import info
from tallyboost.tables.arrays import to_numpy
from tallyboost.tables.dense import DenseTable
from tallyboost.tables.recoding import Reading
from tallyboost.tables.sources import open_source


def dataset_of(matrix: Any, name: str) -> Dataset:
    if not isinstance(matrix, DMatrix):
        raise TypeError(f"{name} must be a DMatrix, not {type_of(matrix)}.")
    return matrix._dataset


def shaped(values: Any, strict_shape: bool = False) -> Any:
    return values if strict_shape or values.shape[1] > 1 else values.reshape(-1)


class Predicting:
    _state: State

    def _device_for(self, data_device: str, work: int) -> str:
        """Every device gives the same bits, so this is only a matter of speed."""
        params, device = self._state.params, data_device
        if device == "cpu" and params.wanted_device != "cpu" and work >= serving.GPU_WORTHY:
            present = is_visible(params.wanted_device) and cuda_is_installed()
            device = params.wanted_device if present else "cpu"
        return device

    def _serve(
        self, data: Any, names: list[str] | None, rounds: tuple[int, int], missing: float,
        as_margin: bool,
    ) -> Any:  # fmt: skip
        """From a recording, or None if the request needs the general path."""
        server = self._state.server or self._state.serve()
        missing = missing if missing == missing else np.nan
        return server.predict(data, names, tuple(rounds), missing, as_margin)

    def predict(
        self,
        data: DMatrix,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
    ) -> NDArray[np.float32]:
        """A NumPy array, [row] for one output unless `strict_shape`, and else [row, output].

        `iteration_range` is a half-open range of rounds, in which a stop of 0 means the end.
        `pred_leaf` gives the leaf that each row reaches in each tree. With `training`, DART leaves
        out the trees that the next round drops. `pred_contribs` adds an axis of SHAP values, one
        for each feature and then the bias, and `pred_interactions` adds two.
        """
        state, dataset = self._state, dataset_of(data, "data")
        explains = pred_contribs or pred_interactions
        if pred_leaf and (output_margin or explains):
            raise XGBoostError(
                "pred_leaf cannot be asked for together with margins or their parts."
            )
        if approx_contribs and not pred_contribs:
            raise XGBoostError("approx_contribs goes with pred_contribs alone.")
        if pred_contribs and pred_interactions:
            raise XGBoostError("Ask for one of pred_contribs and pred_interactions, not both.")
        is_whole = tuple(iteration_range) == (0, 0) and validate_features
        is_plain = is_whole and not (pred_leaf or explains)
        with state.lock:
            session = state.session_following(dataset)
            if session is not None and is_plain:
                session.collect()  # raises if a round has overflowed
                objective = None if output_margin else session.objective
                return shaped(
                    prediction.download(session.current(dataset), objective), strict_shape
                )
        table, margin = dataset.table, dataset.info.base_margin
        if (
            not (pred_leaf or explains or training)
            and type(table) is DenseTable
            and margin is None
            and dataset.info.feature_names in (None, state.feature_names)
            and not isinstance(dataset, QuantileDataset)
        ):
            options = iteration_range, table.missing, output_margin
            if (values := self._serve(table.array, None, *options)) is not None:
                return cast(NDArray[np.float32], shaped(to_numpy(values), strict_shape))
        model = state.model()
        if training:
            model.forest = dart.without_dropped(model.forest, state.params)
            state.dropped_in = model.n_rounds
        forest = selection.in_range(model, iteration_range, state.params)
        is_exact = explains and not approx_contribs
        work = dataset.n_rows * (
            len(forest.nodes) * (1 + pred_interactions) if is_exact else len(forest.sizes)
        )
        device = self._device_for(dataset.device, work)
        reading = Reading(model.schema, model.feature_names if validate_features else None)
        with state.serve().lend(device) as backend:
            with dataset.lock:
                dataset.make_room(backend, len(model.base_score))
                rows = dataset.pages(reading, forest, backend), dataset.ranges
            if pred_leaf:
                return prediction.predict_leaves(model, forest, *rows, strict_shape, backend)
            if explains:
                values = Explainer(
                    model, forest, backend, pairs=pred_interactions, approximate=approx_contribs
                ).explain(*rows, margin)
                values = values if pred_interactions else values[:, :, 0]
                return values if strict_shape or values.shape[1] > 1 else values[:, 0]
            parts = prediction.predict(model, forest, *rows, margin, output_margin, backend)
            return shaped(np.concatenate([backend.to_host(part) for part in parts]), strict_shape)

    def inplace_predict(
        self,
        data: Any,
        iteration_range: tuple[int, int] = (0, 0),
        predict_type: str = "value",
        missing: float = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Any:
        """As `predict`, straight from a table: a CuPy result for GPU input, else NumPy."""
        if predict_type not in ("value", "margin"):
            raise XGBoostError(f"predict_type is {predict_type!r}; it can be 'value' or 'margin'.")
        state, as_margin = self._state, predict_type == "margin"
        if base_margin is None and isinstance(missing, float | int):
            names = state.feature_names if validate_features else None
            values = self._serve(data, names, iteration_range, missing, as_margin)
            if values is not None:
                return shaped(values, strict_shape)
        given, model = {"base_margin": base_margin}, self._state.model()
        table, _ = open_source(data, missing, given, Budget(), self._state.params.nthread)
        margin = given["base_margin"]
        margin = None if margin is None else info.check_margin(margin, table.n_rows)
        forest = selection.in_range(model, iteration_range, self._state.params)
        device = self._device_for(table.device, table.n_rows * len(forest.sizes))
        reading = Reading(model.schema, model.feature_names if validate_features else None)
        dataset, library = Dataset(table, 0), np if table.device == "cpu" else sys.modules["cupy"]
        with state.serve().lend(device) as backend:
            rows = dataset.pages(reading, forest, backend), dataset.ranges
            parts = prediction.predict(model, forest, *rows, margin, as_margin, backend)
            parts = [backend.to_host(part) for part in parts] if library is np else parts
        return shaped(parts[0] if len(parts) == 1 else library.concatenate(parts), strict_shape)
