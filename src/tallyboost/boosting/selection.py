"""Some of a model's rounds, as `iteration_range` or an index names them."""

import operator
from typing import Any, cast

from tallyboost.errors import XGBoostError
from tallyboost.model.ensemble import Ensemble
from tallyboost.model.forest import Forest
from tallyboost.params import Params


def in_range(model: Ensemble, iteration_range: tuple[int, int], params: Params) -> Forest:
    start, stop = map(int, iteration_range)
    stop = stop or model.n_rounds
    if not 0 <= start <= stop <= model.n_rounds:
        raise XGBoostError(
            f"iteration_range is {iteration_range}, but the model has {model.n_rounds} rounds."
        )
    if model.linear is None:
        if stop - start == model.n_rounds:
            return model.forest
        last = model.forest.layouts.get("part")  # an early-stopped model asks for one every time
        if last is None or last[0] != (start, stop):
            last = (start, stop), model.forest.select(range(start, stop))
        model.forest.layouts["part"] = last
        return cast(Forest, last[1])
    if start > 0:
        raise XGBoostError("iteration_range must start at 0: gblinear keeps no separate rounds.")
    if stop < model.n_rounds:
        params.warn("iteration_range is not used: gblinear keeps only its last weights.")
    return model.forest


def sliced(model: Ensemble, index: Any) -> Forest:
    """As in XGBoost, `...` is an open end, and so is a stop of zero."""
    if model.linear is not None:
        raise XGBoostError("A gblinear model cannot be sliced: it keeps no separate rounds.")
    if isinstance(index, tuple):
        raise XGBoostError(f"A booster has one dimension, its rounds, but the index is {index}.")
    rounds = range(model.n_rounds)
    if not isinstance(index, slice) and index is not ...:
        only = rounds[operator.index(index)]
        return model.forest.select(range(only, only + 1))
    ends = (None, None, None) if index is ... else (index.start, index.stop, index.step)
    start, stop, step = (None if end is ... else end for end in ends)
    if (start or 0) >= len(rounds) or (stop or 0) > len(rounds):
        raise IndexError(f"{index} goes past the model's {len(rounds)} rounds.")
    chosen = rounds[start : stop if start else stop or None : step]
    if not chosen or chosen.step < 0:
        raise XGBoostError(f"{index} is not an ascending part of {len(rounds)} rounds.")
    return model.forest.select(chosen)
