"""`Booster`: a model that can be trained, evaluated, asked for predictions, saved and loaded."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost import params as parameters
from tallyboost.backends.base import Backend
from tallyboost.backends.devices import count_gpus, cuda_is_installed, open_backend
from tallyboost.boosting import metrics, prediction, selection
from tallyboost.boosting.attributes import Attributes
from tallyboost.boosting.custom import as_pairs
from tallyboost.boosting.explaining.explainer import Explainer
from tallyboost.boosting.methods import dart
from tallyboost.boosting.state import State
from tallyboost.categories import Categories
from tallyboost.errors import XGBoostError
from tallyboost.files import replace_file
from tallyboost.inspection import Inspection
from tallyboost.matrix import DMatrix
from tallyboost.model.reading import read_model
from tallyboost.model.writing import write_model
from tallyboost.pages.dataset import Dataset
from tallyboost.storage.budget import Budget
from tallyboost.tables import info
from tallyboost.tables.recoding import Reading
from tallyboost.tables.sources import open_source

PICKLE_FORMAT = 1
GPU_WORTHY = 1 << 22  # rows times trees; the CPU finishes fewer before they reach a GPU

Parameters = Mapping[str, Any] | Iterable[tuple[str, Any]]
ModelFile = str | os.PathLike[str] | bytes | bytearray
CustomObjective = Callable[[NDArray[np.float32], DMatrix], tuple[Any, Any]]
CustomMetric = Callable[[NDArray[np.float32], DMatrix], Any]


def _dataset_of(matrix: Any, name: str) -> Dataset:
    if not isinstance(matrix, DMatrix):
        raise TypeError(f"{name} must be a DMatrix, not {type(matrix).__name__}.")
    return matrix._dataset


def _shaped(values: Any, strict_shape: bool = False) -> Any:
    return values if strict_shape or values.shape[1] > 1 else values.reshape(-1)


class Booster(Attributes, Inspection):
    """`params` override those stored in `model_file`, which is a path, bytes or another booster.

    The first matrix in `cache` tells a new booster its numbers of features and outputs.
    """

    def __init__(
        self,
        params: Parameters | None = None,
        cache: Sequence[DMatrix] | None = None,
        model_file: "Booster | ModelFile | None" = None,
    ) -> None:
        self._state = State()
        if isinstance(model_file, Booster):
            self._state = model_file._state.copy()
        elif model_file is not None:
            self.load_model(model_file)
        self.set_param(params or {})
        for matrix in cache or ():
            self._state.meet(_dataset_of(matrix, "Each item of cache"))
        if cache:
            self._state.begin_update(cache[0]._dataset)

    def set_param(self, params: Parameters | str, value: Any = None) -> None:
        values, complaints = parameters.parse(
            {params: value} if isinstance(params, str) else params
        )
        self._state.set_params(values)
        for complaint in complaints if self._state.params.validate_parameters else ():
            self._state.params.warn(complaint)

    # Training

    def update(self, dtrain: DMatrix, iteration: int, fobj: CustomObjective | None = None) -> None:
        """Adds a round. Random draws follow the model's own count of rounds, not `iteration`."""
        dataset = _dataset_of(dtrain, "dtrain")
        if fobj is None:
            self._state.boost(dataset)
            return
        state = self._state
        with state.lock:
            session = state.begin(dataset, estimate=False)
            margin = prediction.download(session.current(dataset, state.params))
            state.dropped_in = session.n_rounds
        gradient, hessian = fobj(_shaped(margin), dtrain)
        self.boost(dtrain, iteration, grad=gradient, hess=hessian)

    def boost(self, dtrain: DMatrix, iteration: int, grad: Any, hess: Any) -> None:
        """Adds a round from gradients and hessians, each [row, target], on the host or a GPU."""
        dataset = _dataset_of(dtrain, "dtrain")
        with self._state.lock:
            session = self._state.begin(dataset, estimate=False)
            shape = dataset.n_rows, len(session.model.base_score)
            self._state.boost(dataset, as_pairs(grad, hess, shape, session.backend))

    def reset(self) -> "Booster":
        """Frees the memory of training, on the host and the device, and keeps the model."""
        self._state.release()
        return self

    def scores(
        self, data: DMatrix, feval: CustomMetric | None = None, output_margin: bool = True
    ) -> list[tuple[str, float]]:
        """Each metric's name and value on `data`; those of `feval` come last."""
        state, dataset = self._state, _dataset_of(data, "An evaluation set")
        with state.lock:
            state.meet(dataset)
            session, names = state.session(), state.params.eval_metric
            if not names and not state.params.disable_default_eval_metric:
                names = (session.objective.default_metric(state.params),)
            scores = metrics.score(names, session.current(dataset), state.params)
        if feval is not None:
            own = feval(self.predict(data, output_margin=output_margin), data)
            for name, value in own if isinstance(own, list) else [own]:
                if name in dict(scores):
                    raise XGBoostError(f"Two metrics are named {name!r}; their names must differ.")
                scores.append((name, float(value)))
        return scores

    def eval_set(
        self,
        evals: Sequence[tuple[DMatrix, str]],
        iteration: int = 0,
        feval: CustomMetric | None = None,
        output_margin: bool = True,
    ) -> str:
        return f"[{iteration}]" + "".join(
            f"\t{name}-{metric}:{value!r}"
            for data, name in evals
            for metric, value in self.scores(data, feval, output_margin)
        )

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        return self.eval_set([(data, name)], iteration)

    # Prediction

    def _backend_for(self, data_device: str, work: int) -> Backend:
        """Every device gives the same bits, so this is only a matter of speed."""
        params, device = self._state.params, data_device
        if device == "cpu" and params.wanted_device != "cpu" and work >= GPU_WORTHY:
            present = int(params.wanted_device[5:] or 0) < count_gpus() and cuda_is_installed()
            device = params.wanted_device if present else "cpu"
        return open_backend(device, params.nthread)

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
        state, dataset = self._state, _dataset_of(data, "data")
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
                return _shaped(
                    prediction.download(session.current(dataset), objective), strict_shape
                )
        model = state.model()
        if training:
            model.forest = dart.without_dropped(model.forest, state.params)
            state.dropped_in = model.n_rounds
        forest = selection.in_range(model, iteration_range, state.params)
        work = dataset.n_rows * (len(forest.nodes) // 8 if explains else len(forest.sizes))
        backend = self._backend_for(dataset.device, work)
        reading = Reading(model.schema, model.feature_names if validate_features else None)
        with dataset.lock:
            dataset.make_room(backend, len(model.base_score))
            pages, ranges = dataset.pages(reading, forest, backend), dataset.ranges
        if pred_leaf:
            return prediction.predict_leaves(model, forest, pages, ranges, strict_shape, backend)
        if explains:
            explainer = Explainer(
                model, forest, backend, pairs=pred_interactions, approximate=approx_contribs
            )
            values = explainer.explain(pages, ranges, dataset.info.base_margin)
            values = values if pred_interactions else values[:, :, 0]
            return values if strict_shape or values.shape[1] > 1 else values[:, 0]
        parts = prediction.predict(
            model, forest, pages, ranges, dataset.info.base_margin, output_margin, backend
        )
        return _shaped(np.concatenate([backend.to_host(part) for part in parts]), strict_shape)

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
        server = state.server or state.serve()
        if server and base_margin is None and isinstance(missing, float | int):
            names = state.feature_names if validate_features else None
            options = tuple(iteration_range), missing if missing == missing else np.nan, as_margin
            if (values := server.predict(data, names, *options)) is not None:
                return _shaped(values, strict_shape)
        given, model = {"base_margin": base_margin}, self._state.model()
        table, _ = open_source(data, missing, given, Budget(), self._state.params.nthread)
        margin = given["base_margin"]
        margin = None if margin is None else info.check_margin(margin, table.n_rows)
        forest = selection.in_range(model, iteration_range, self._state.params)
        backend = self._backend_for(table.device, table.n_rows * len(forest.sizes))
        reading = Reading(model.schema, model.feature_names if validate_features else None)
        dataset = Dataset(table, 0)
        pages = dataset.pages(reading, forest, backend)
        parts = prediction.predict(model, forest, pages, dataset.ranges, margin, as_margin, backend)
        library = np if table.device == "cpu" else sys.modules["cupy"]
        parts = [backend.to_host(part) for part in parts] if library is np else parts
        return _shaped(parts[0] if len(parts) == 1 else library.concatenate(parts), strict_shape)

    # Files and copies

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        model = self._state.model_to_save()
        if shifted := [
            (model.feature_names or range(model.n_features))[f] for f in model.schema.origins
        ]:
            self._state.params.warn(
                f"The columns {shifted} need more digits than float32 has. tallyboost keeps them "
                "apart, but other readers of this model will see them more coarsely."
            )
        return write_model(model, raw_format)

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """JSON if the name ends in .json, else UBJSON. The file is replaced atomically."""
        replace_file(
            fname, self.save_raw("json" if Path(fname).suffix.lower() == ".json" else "ubj")
        )

    def load_model(self, fname: ModelFile) -> None:
        """From a path or from `save_raw` bytes. If it is refused, the booster is as it was."""
        if isinstance(fname, bytes | bytearray):
            content, origin = bytes(fname), "the given bytes"
        else:
            try:
                content, origin = Path(fname).expanduser().read_bytes(), os.fspath(fname)
            except OSError as error:
                raise XGBoostError(
                    f"Cannot load the model in {fname}: {error.strerror}."
                ) from error
        self._state.adopt(read_model(content, origin))

    def __getstate__(self) -> dict[str, Any]:
        """Plain data, which names none of this package's classes but `Booster`."""
        state = self._state
        return {
            "format": PICKLE_FORMAT,
            "model": bytes(write_model(state.model_to_save(), "ubj")) if state.has_model else None,
            "params": state.lasting,
            "shape": state.shape,
            "attributes": state.attributes,
            "feature_names": state.feature_names,
            "feature_types": state.feature_types,
        }

    def __setstate__(self, stored: dict[str, Any]) -> None:
        if stored.get("format") != PICKLE_FORMAT:
            raise XGBoostError("The pickle was made by a newer tallyboost; upgrade to load it.")
        state = self._state = State()
        if stored["model"] is not None:
            self.load_model(stored["model"])
        self.set_param(stored["params"])
        state.shape, state.attributes = stored["shape"], dict(stored["attributes"])
        state.feature_names, state.feature_types = stored["feature_names"], stored["feature_types"]

    def copy(self) -> "Booster":
        return Booster(model_file=self)

    __copy__ = copy

    def __deepcopy__(self, _: Any) -> "Booster":
        return self.copy()

    def __getitem__(self, val: int | np.integer[Any] | slice | EllipsisType) -> "Booster":
        """A booster with some of the rounds."""
        part, model = self.copy(), self._state.model_to_save()
        model.forest = selection.sliced(model, val)
        part._state.adopt(model)
        part.set_attr(best_iteration=None, best_score=None)
        return part

    def __iter__(self) -> Iterator["Booster"]:
        return (self[index] for index in range(self.num_boosted_rounds()))

    # Facts about the model

    def num_boosted_rounds(self) -> int:
        return self._state.n_rounds

    def num_features(self) -> int:
        return self._state.n_features

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        """The result can always be exported, so `export_to_arrow` need not be set."""
        return Categories(self._state.model().schema, self.feature_names)
