"""What a booster is: parameters, a model, and the working state that keeps them in step."""

import copy
import dataclasses
import threading
from typing import Any

from tallyboost.boosting import settings
from tallyboost.boosting.metrics import find_metric
from tallyboost.boosting.objectives import find_objective
from tallyboost.boosting.session import Session
from tallyboost.errors import XGBoostError
from tallyboost.model.ensemble import Ensemble
from tallyboost.model.schema import Schema
from tallyboost.pages.dataset import Dataset, QuantileDataset
from tallyboost.params import OF_THE_MODEL, Params
from tallyboost.tables.info import Floats
from tallyboost.tables.recoding import Reading

_FREE_TO_CHANGE = {"learning_rate", "eval_metric", "disable_default_eval_metric", "verbosity"}
_OF_THE_SESSION = {"device", "tree_method", "nthread", *OF_THE_MODEL}


class State:
    """Until the first round or a loaded file fixes the model, it follows the parameters.

    The dictionaries and lists are replaced and never changed, so copies can share them.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.given: dict[str, Any] = {}  # these override the stored ones
        self.stored: dict[str, Any] = {}
        self.params = Params()
        self.shape: tuple[int, int] | None = None  # features and label columns
        self.attributes: dict[str, str] = {}
        self.feature_names: list[str] | None = None
        self.feature_types: list[str] | None = None
        self._model: Ensemble | None = None
        self._session: Session | None = None

    def set_params(self, values: dict[str, Any]) -> None:
        """Nothing changes if a value is refused."""
        with self.lock:
            values = self._implied(values)
            params = Params(**self.stored | self.given | values)
            changed = {name for name in values if values[name] != getattr(self.params, name)}
            if changed & {"objective", "eval_metric"}:
                find_objective(params.objective)
                for name in params.eval_metric:
                    find_metric(name)
            if changed & _OF_THE_SESSION:
                self.release()
                self._model = self._model and settings.with_params(self._model, params)
            elif changed - _FREE_TO_CHANGE and self._session is not None:
                self._session.drop_trainer()
            self.given, self.params = self.given | values, params

    def _implied(self, values: dict[str, Any]) -> dict[str, Any]:
        """With what XGBoost reads into them: metrics add up, and classes alone mean softmax."""
        values = dict(values)
        if "eval_metric" in values:
            values["eval_metric"] = tuple(
                dict.fromkeys(self.params.eval_metric + values["eval_metric"])
            )
        if values.get("num_class", 0) > 1 and "objective" not in self.stored | self.given | values:
            values["objective"] = "multi:softmax"
        if "device" in values and self.params.tree_method == "gpu_hist":
            values.setdefault("tree_method", "hist")
        return values

    def adopt(self, model: Ensemble) -> None:
        """Takes over a loaded model, whose objective and intercept replace any given so far."""
        stored = settings.stored_params(model)
        given = {k: v for k, v in self.given.items() if k not in OF_THE_MODEL}
        params = Params(**stored | given)
        model = settings.with_params(model, params)
        with self.lock:
            self.stored, self.given, self.params = stored, given, params
            self._model, self._session = model, None
            self.attributes = {k: v for k, v in model.attributes.items() if k != settings.ATTRIBUTE}
            self.feature_names, self.feature_types = model.feature_names, model.feature_types

    def copy(self) -> "State":
        with self.lock:
            twin = copy.copy(self)
            twin._model = self.model() if self.has_model else None
        twin.lock, twin._session = threading.RLock(), None
        return twin

    def release(self) -> None:
        """Frees everything but the model."""
        with self.lock:
            if self._session is not None:
                self._session.collect()
            self._session = None

    @property
    def has_model(self) -> bool:
        return self._model is not None

    @property
    def n_rounds(self) -> int:
        if self._session is not None:
            return self._session.n_rounds
        return 0 if self._model is None else len(self._model.forest.rounds)

    @property
    def n_features(self) -> int:
        return self._model.n_features if self._model else self.shape[0] if self.shape else 0

    def model(self) -> Ensemble:
        """A snapshot with every finished round."""
        with self.lock:
            if self._session is not None:
                self._session.collect()
            if self._model is not None:
                return dataclasses.replace(self._model, feature_names=self.feature_names)
            if self.shape is None:
                raise XGBoostError("The booster has no model yet: train it, or load one.")
            model = settings.new_model(self.params, Schema(self.shape[0]), self.shape[1])
            return dataclasses.replace(model, feature_names=self.feature_names)

    def model_to_save(self) -> Ensemble:
        model = self.model()
        model.attributes = self.attributes | {
            settings.ATTRIBUTE: settings.to_attribute(self.params)
        }
        model.feature_types = self.feature_types
        return model

    def meet(self, dataset: Dataset) -> None:
        """The first dataset gives a new booster its shape and names."""
        info = dataset.info
        if self._model is None and self.shape is None:
            self.shape = dataset.n_columns, 1 if info.label is None else len(info.label.values)
        if self._model is None and dataset.n_columns == self.n_features:
            self.feature_names = self.feature_names or info.feature_names
            self.feature_types = self.feature_types or info.feature_types

    def session(self) -> Session:
        """Without a model yet, a passing one."""
        if self._model is None:
            return Session(self.params, self.model())
        if self._session is None:
            self._session = Session(self.params, self._model)
        self._model.feature_names = self.feature_names
        return self._session

    def session_following(self, dataset: Dataset) -> Session | None:
        return self._session if self._session and self._session.follows(dataset) else None

    def begin(self, dataset: Dataset, *, estimate: bool) -> Session:
        """Fixes the model for training on `dataset`, with an estimated intercept if it has none."""
        self.meet(dataset)
        max_bin = dataset.max_bin if isinstance(dataset, QuantileDataset) else self.params.max_bin
        if max_bin != self.params.max_bin and "max_bin" not in self.given:
            self.stored = self.stored | {"max_bin": max_bin}
            self.set_params({})
        if self._model is not None and any(
            c.seen is None for c in self._model.schema.categories.values()
        ):
            self.release()
            self._model.schema = settings.with_seen_codes(
                self._model, lambda: dataset.reading().schema
            )
        session = self.session()
        if self._model is None:
            dataset.plan(Reading(session.model.schema, None))  # refuses another number of columns
            session.model.schema, names = dataset.reading()
            session.model.feature_names = self.feature_names = names or self.feature_names
            if session.model.schema.categories:
                kinds = dataset.info.feature_types or ["q"] * dataset.n_columns
                self.feature_types = [
                    "c" if f in session.model.schema.categories else k for f, k in enumerate(kinds)
                ]
            if self.params.scale_pos_weight != 1 and not session.objective.weighs_positives:
                self.params.warn(f"scale_pos_weight is not used by {session.objective.name}.")
            if estimate and self.params.base_score is None:
                session.estimate_intercept(dataset, self.params)
            self._model, self._session = session.model, session
        return session

    def boost(self, dataset: Dataset, pairs: Floats | None = None) -> None:
        with self.lock:
            self.begin(dataset, estimate=pairs is None).boost(dataset, self.params, pairs)
