"""The methods of `Booster` for what is stored beside its model: attributes and feature names."""

from collections.abc import Sequence
from typing import Any

from tallyboost.boosting import settings
from tallyboost.boosting.state import State
from tallyboost.errors import XGBoostError
from tallyboost.model import schema_format
from tallyboost.tables import info


class Attributes:
    _state: State

    def attr(self, key: str) -> str | None:
        return self._state.attributes.get(key)

    def attributes(self) -> dict[str, str]:
        return dict(self._state.attributes)

    def set_attr(self, **kwargs: Any) -> None:
        """Stores each value as text with the model; None removes it."""
        if reserved := kwargs.keys() & {settings.ATTRIBUTE, schema_format.ATTRIBUTE}:
            raise XGBoostError(f"The attribute {reserved.pop()!r} is tallyboost's own.")
        merged = self._state.attributes | kwargs
        self._state.attributes = {
            key: str(text) for key, text in merged.items() if text is not None
        }

    def _from_early_stopping(self, key: str) -> str:
        if (text := self.attr(key)) is None:
            raise AttributeError(f"{key} exists only after early stopping.")
        return text

    @property
    def best_iteration(self) -> int:
        return int(self._from_early_stopping("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        return float(self._from_early_stopping("best_score"))

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)

    @property
    def feature_names(self) -> list[str] | None:
        return self._state.feature_names and list(self._state.feature_names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._state.feature_names = info.check_names(names, self._state.n_features or None)

    @property
    def feature_types(self) -> list[str] | None:
        return self._state.feature_types and list(self._state.feature_types)

    @feature_types.setter
    def feature_types(self, kinds: Sequence[str] | None) -> None:
        self._state.feature_types = info.check_types(kinds, self._state.n_features or None)
