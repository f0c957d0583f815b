"""The tables given to `fit`, and the matrices made of them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tallyboost.backends.devices import count_gpus
from tallyboost.errors import XGBoostError
from tallyboost.matrix import DMatrix, QuantileDMatrix
from tallyboost.params import Params
from tallyboost.tables.arrays import is_on_gpu
from tallyboost.training.loop import bins_suffice


class Part(NamedTuple):
    """The training set or an evaluation set, by the names of `DMatrix`'s arguments."""

    data: Any
    label: Any
    weight: Any = None
    base_margin: Any = None
    group: Any = None
    qid: Any = None


def list_parts(training: Part, eval_set: Any, **extras: Sequence[Any] | None) -> list[Part]:
    """The training set and then the evaluation sets, among which it may recur as the same object.

    `extras` hold a value for each evaluation set, and come in the order of `Part`'s fields.
    """
    if training.label is None:
        raise XGBoostError("fit requires y to be passed, but the target y is None.")
    pairs = [] if eval_set is None else list(eval_set)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise XGBoostError("eval_set must be a list of (X, y) pairs, such as [(X_valid, y_valid)].")
    for name, values in extras.items():
        if values is not None and len(values) != len(pairs):
            raise XGBoostError(f"{name} has {len(values)} items, but eval_set has {len(pairs)}.")
    parts = [training]
    for index, pair in enumerate(pairs):
        part = Part(*pair, *(None if own is None else own[index] for own in extras.values()))
        parts.append(training if list(map(id, part)) == list(map(id, training)) else part)
    return parts


def map_parts(parts: list[Part], first: Any, convert: Callable[[Part, int], Any]) -> list[Any]:
    """`first` for the training set wherever it is, and `convert(part, index)` for the others."""
    return [
        first if part is parts[0] else convert(part, index) for index, part in enumerate(parts, -1)
    ]


def build_matrices(
    parts: list[Part], params: Params, keep_values: bool, training: dict[str, Any], **options: Any
) -> list[DMatrix]:
    """Bins alone where those will do. `training` has the options of the training matrix only."""
    options["nthread"] = params.nthread
    if keep_values or not bins_suffice(params):
        first = DMatrix(**parts[0]._asdict(), **training, **options)
        return map_parts(parts, first, lambda part, _: DMatrix(**part._asdict(), **options))
    if params.wanted_device != "cpu" and count_gpus():
        options["device"] = params.wanted_device
    elif not is_on_gpu(parts[0].data):
        options["device"] = "cpu"
    first = QuantileDMatrix(**parts[0]._asdict(), max_bin=params.max_bin, **training, **options)
    return map_parts(
        parts, first, lambda part, _: QuantileDMatrix(**part._asdict(), ref=first, **options)
    )
