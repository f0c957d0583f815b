"""`Booster`: a model that can be trained, evaluated, asked for predictions, saved and loaded."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import EllipsisType
from typing import Any, TypedDict

import msgspec
import numpy as np
from numpy.typing import NDArray

from tallyboost import params as parameters
from tallyboost.boosting import metrics, prediction, selection
from tallyboost.boosting.attributes import Attributes
from tallyboost.boosting.custom import as_pairs
from tallyboost.boosting.state import State
from tallyboost.categories import Categories
from tallyboost.errors import XGBoostError, type_of
from tallyboost.files import replace_file
from tallyboost.inspection import Inspection
from tallyboost.matrix import DMatrix
from tallyboost.model.checks import check_texts
from tallyboost.model.reading import read_model
from tallyboost.model.writing import write_model
from tallyboost.predicting import Predicting, dataset_of, shaped

PICKLE_FORMAT = 1

Parameters = Mapping[str, Any] | Iterable[tuple[str, Any]]
ModelFile = str | os.PathLike[str] | bytes | bytearray
CustomObjective = Callable[[NDArray[np.float32], DMatrix], tuple[Any, Any]]
CustomMetric = Callable[[NDArray[np.float32], DMatrix], Any]


class _Pickled(TypedDict):
    model: bytes | None
    params: dict[str, Any]
    shape: tuple[int, int] | None
    attributes: dict[str, str]
    feature_names: list[str] | None
    feature_types: list[str] | None


class Booster(Attributes, Inspection, Predicting):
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
            self._state.meet(dataset_of(matrix, "Each item of cache"))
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
        dataset = dataset_of(dtrain, "dtrain")
        if fobj is None:
            self._state.boost(dataset)
            return
        state = self._state
        with state.lock:
            session = state.begin(dataset, estimate=False)
            margin = prediction.download(session.current(dataset, state.params))
            state.dropped_in = session.n_rounds
        gradient, hessian = fobj(shaped(margin), dtrain)
        self.boost(dtrain, iteration, grad=gradient, hess=hessian)

    def boost(self, dtrain: DMatrix, iteration: int, grad: Any, hess: Any) -> None:
        """Adds a round from gradients and hessians, each [row, target], on the host or a GPU."""
        dataset = dataset_of(dtrain, "dtrain")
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
        state, dataset = self._state, dataset_of(data, "An evaluation set")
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
        elif not isinstance(fname, str | os.PathLike):
            raise TypeError(
                f"A model is a path, bytes or a tallyboost Booster, not {type_of(fname)}. "
                "For one of XGBoost's, pass its file or its save_raw()."
            )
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
        try:
            own = msgspec.convert(stored, _Pickled, builtin_types=[bytes])
            check_texts(own["attributes"], own["feature_names"], own["feature_types"])
        except (msgspec.ValidationError, UnicodeError) as error:
            raise XGBoostError(f"The pickled booster is damaged: {error}.") from None
        state = self._state = State()
        if own["model"] is not None:
            self.load_model(own["model"])
        self.set_param(own["params"])
        state.shape, state.attributes = own["shape"], own["attributes"]
        state.feature_names, state.feature_types = own["feature_names"], own["feature_types"]
        for listed in filter(None, (state.feature_names, state.feature_types)):
            if state.has_model and len(listed) != state.n_features:
                raise XGBoostError("The pickled booster's feature names or types are miscounted.")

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
