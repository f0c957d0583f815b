"""What a booster is: parameters, a model, and the working state that keeps them in step."""

import copy
import dataclasses
import threading
from typing import Any

from tallyboost.boosting import objectives, settings
from tallyboost.boosting.methods import choice
from tallyboost.boosting.metrics import find_metric
from tallyboost.boosting.serving import Server
from tallyboost.boosting.session import Session
from tallyboost.errors import XGBoostError
from tallyboost.formulas.primitives import Array
from tallyboost.model.ensemble import Ensemble
from tallyboost.model.forest import EMPTY, Forest
from tallyboost.model.schema import Schema
from tallyboost.pages.dataset import Dataset, QuantileDataset
from tallyboost.params import OF_THE_MODEL, Params
from tallyboost.tables.recoding import Reading

_FREE_TO_CHANGE = {"learning_rate", "eval_metric", "disable_default_eval_metric", "verbosity"}
_OF_THE_METHOD = {"booster", "tree_method", "process_type", "updater", "rate_drop", "one_drop"}
_OF_THE_SESSION = {"device", "nthread", *_OF_THE_METHOD, *OF_THE_MODEL}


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
        self.dropped_in: int | None = None  # the last round whose dropped margins were handed out
        self._unchecked: frozenset[str] = frozenset()  # names given since the last round
        self._to_revise: Forest | None = None  # the trees as they were before an update
        self._model: Ensemble | None = None
        self._session: Session | None = None
        self.server: Server | None = None  # dropped by whatever may change a prediction

    def set_params(self, values: dict[str, Any], *, adds_metrics: bool = True) -> None:
        """Nothing changes if a value is refused."""
        with self.lock:
            values = self._implied(values, adds_metrics)
            params = choice.make_params(self.stored | self.given | values)
            changed = {name for name in values if values[name] != getattr(self.params, name)}
            if changed & {"objective", "eval_metric"}:
                objectives.find_objective(params.objective)
                for name in params.eval_metric:
                    find_metric(name)
            if changed & _OF_THE_SESSION:
                self.release()
                self._model = self._model and settings.with_params(self._model, params)
            elif changed - _FREE_TO_CHANGE and self._session is not None:
                self._session.drop_method()
            if "process_type" in changed:
                self._to_revise = None
            self._unchecked |= changed
            self.given, self.params, self.server = self.given | values, params, None

    def _implied(self, values: dict[str, Any], adds_metrics: bool) -> dict[str, Any]:
        """With what XGBoost reads into them: metrics add up, and classes alone mean softmax."""
        values = dict(values)
        if "eval_metric" in values and adds_metrics:
            values["eval_metric"] = tuple(
                dict.fromkeys(self.params.eval_metric + values["eval_metric"])
            )
        if values.get("num_class", 0) > 1 and "objective" not in self.stored | self.given | values:
            values["objective"] = "multi:softmax"
        if "device" in values and self.params.tree_method == "gpu_hist":
            values.setdefault("tree_method", "hist")
        return values

    @property
    def lasting(self) -> dict[str, Any]:
        """The given parameters that a copy inherits: an update of the trees is not among them."""
        ending = ("process_type", "updater") if self.params.process_type == "update" else ()
        return {name: value for name, value in self.given.items() if name not in ending}

    def adopt(self, model: Ensemble) -> None:
        """Takes over a loaded model, whose kind, objective and intercept replace those given."""
        stored = settings.stored_params(model)
        given = {k: v for k, v in self.given.items() if k not in (*OF_THE_MODEL, "booster")}
        params = choice.make_params(stored | given)
        model = settings.with_params(model, params)
        with self.lock:
            self.stored, self.given, self.params = stored, given, params
            self._model, self._session, self._to_revise, self.server = model, None, None, None
            self.attributes = {k: v for k, v in model.attributes.items() if k != settings.ATTRIBUTE}
            self.feature_names, self.feature_types = model.feature_names, model.feature_types

    def copy(self) -> "State":
        with self.lock:
            twin = copy.copy(self)
            twin._model = self.model() if self.has_model else None
        twin.lock, twin._session, twin._to_revise, twin.server = threading.RLock(), None, None, None
        twin.given = self.lasting
        twin.params = choice.make_params(twin.stored | twin.given)
        return twin

    def release(self) -> None:
        """Frees everything but the model."""
        with self.lock:
            if self._session is not None:
                self._session.collect()
            self._session = self.server = None

    @property
    def has_model(self) -> bool:
        return self._model is not None

    @property
    def n_rounds(self) -> int:
        if self._session is not None:
            return self._session.n_rounds
        return 0 if self._model is None else self._model.n_rounds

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

    def serve(self) -> Server:
        """Without a model yet, a passing one."""
        with self.lock:
            server = self.server or Server(self.model(), self.params)
            self.server = server if self.has_model else None
            return server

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

    def _allow_codes(self, dataset: Dataset) -> None:
        if self._model is not None and any(
            c.seen is None for c in self._model.schema.categories.values()
        ):
            self.release()
            self._model.schema = settings.with_seen_codes(
                self._model, lambda: dataset.reading().schema
            )

    def begin_update(self, dataset: Dataset) -> None:
        """Under process_type="update" the rounds leave the model, and come back one by one."""
        if choice.kind_of(self.params) == "update" and self._to_revise is None and self._model:
            choice.check(self.params, self._model, dataset)
            self._allow_codes(dataset)
            self.release()
            self._to_revise = self._model.forest
            self._model = dataclasses.replace(self._model, forest=EMPTY)

    def begin(self, dataset: Dataset, *, estimate: bool) -> Session:
        """Fixes the model for training on `dataset`, with an estimated intercept if it has none."""
        self.server = None
        self.meet(dataset)
        if self.feature_names is None and dataset.n_columns == self.n_features:
            self.feature_names = dataset.info.feature_names
        max_bin = dataset.max_bin if isinstance(dataset, QuantileDataset) else self.params.max_bin
        if max_bin != self.params.max_bin and "max_bin" not in self.given:
            self.stored = self.stored | {"max_bin": max_bin}
            self.set_params({})
        self._allow_codes(dataset)
        if self._model is None:
            self._fix_model(dataset, estimate)
        elif self._session is None or self._unchecked:
            choice.check(self.params, self._model, dataset)
        self.begin_update(dataset)
        names, self._unchecked = self._unchecked, frozenset()
        if names and self.params.validate_parameters:
            given = {name: value for name, value in self.given.items() if name in names}
            unused = choice.complaints(self.params, given)
            for complaint in unused + objectives.complaints(self.params, given):
                self.params.warn(complaint)
        return self.session()

    def _fix_model(self, dataset: Dataset, estimate: bool) -> None:
        if choice.kind_of(self.params) == "update":
            raise XGBoostError("process_type='update' needs a trained model, such as xgb_model.")
        if self.params.base_score is not None and self.given.get("boost_from_average"):
            self.params.warn("base_score is not used, since boost_from_average is set.")
            self.set_params({"base_score": None})
        session = self.session()
        model, params = session.model, self.params
        dataset.plan(Reading(model.schema, None))  # refuses another number of columns
        model.schema, names = dataset.reading()
        if model.linear is not None:  # a weight must multiply the same value for every reader
            model.schema = dataclasses.replace(model.schema, origins={})
        choice.check(params, model, dataset)
        model.feature_names = self.feature_names = names or self.feature_names
        if model.schema.categories:
            kinds = dataset.info.feature_types or ["q"] * dataset.n_columns
            self.feature_types = [
                "c" if f in model.schema.categories else k for f, k in enumerate(kinds)
            ]
        if model.linear is not None and params.base_score and len(set(model.base_score)) > 1:
            params.warn("gblinear starts every output from the first value of base_score.")
        if estimate and params.base_score is None and params.boost_from_average:
            session.estimate_intercept(dataset, params)
        self._model, self._session = model, session

    def boost(self, dataset: Dataset, pairs: Array | None = None) -> None:
        """Given pairs count as found without DART's trees only if such margins were handed out."""
        with self.lock:
            session = self.begin(dataset, estimate=pairs is None)
            drops = pairs is None or self.dropped_in == session.n_rounds
            session.boost(dataset, self.params, pairs, drops, self._to_revise)
