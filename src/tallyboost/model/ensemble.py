"""Everything that a model file holds."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyboost.model.forest import EMPTY, Forest
from tallyboost.model.schema import Schema


class Linear(NamedTuple):
    weights: NDArray[np.float32]  # [feature + 1, target]; the last row is the bias
    n_rounds: int


@dataclasses.dataclass
class Ensemble:
    objective: str
    objective_options: dict[str, Any]  # XGBoost's sections of parameters, and any arrays of state
    base_score: NDArray[np.float32]  # [target], before the objective turns it into a margin
    schema: Schema
    n_classes: int  # zero unless the objective is multi-class
    forest: Forest = EMPTY
    linear: Linear | None = None  # a `gblinear` model has this and no trees
    n_parallel_trees: int = 1
    feature_names: list[str] | None = None
    feature_types: list[str] | None = None
    attributes: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def n_features(self) -> int:
        return self.schema.n_features

    @property
    def n_rounds(self) -> int:
        return len(self.forest.rounds) if self.linear is None else self.linear.n_rounds
