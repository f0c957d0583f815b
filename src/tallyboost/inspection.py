"""The methods of `Booster` that describe its model."""

from tallyboost.boosting.state import State


class Inspection:
    _state: State
