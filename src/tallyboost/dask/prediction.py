"""Lazy predictions, a partition at a time, with the partitions, index and device of the input."""

import functools
import sys
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from distributed import Future

from tallyboost.booster import Booster
from tallyboost.config import config_context, get_config
from tallyboost.dask.matrix import DaskDMatrix
from tallyboost.dask.partitions import by_rows, check_order, find_client, is_frame, outline_of
from tallyboost.dask.shares import on_host
from tallyboost.errors import XGBoostError
from tallyboost.matrix import DMatrix
from tallyboost.tables.arrays import is_on_gpu, to_numpy

Method = Callable[[Any, Any, Any], Any]  # of a model, a table and its base margin


def _placed(values: Any, part: Any, as_frame: bool) -> Any:
    """On the device of `part`, and with its index if `as_frame`."""
    library = type(part).__module__.partition(".")[0]
    if as_frame:
        frames = sys.modules["cudf" if library == "cudf" else "pandas"]
        if values.ndim == 1:
            return frames.Series(values, index=part.index, name="prediction")
        return frames.DataFrame(values, index=part.index)
    if (library == "cudf" or is_on_gpu(part)) and values.dtype.kind in "biuf":
        return sys.modules["cupy"].asarray(values)
    return values


def _predict_part(
    part: Any, model: Any, margin: Any = None, *, method: Method, empty: Any, as_frame: bool,
    config: dict[str, Any],
) -> Any:  # fmt: skip
    if margin is not None and margin.shape[0] != part.shape[0]:
        raise XGBoostError(
            f"A partition of base_margin has {margin.shape[0]} rows where that of the data has "
            f"{part.shape[0]}. Partition them alike."
        )
    if margin is not None:
        check_order("base_margin", outline_of(margin), outline_of(part))
    with config_context(**config):
        return _placed(method(model, part, margin) if part.shape[0] else empty, part, as_frame)


def _to_array(work: Any, name: str, meta: Any, data: Any, shared: Any, *margins: Any) -> Any:
    """A block for each partition. `map_blocks` would turn frames into arrays first."""
    tables = [own.optimize() if is_frame(own) else own for own in (data, *margins)]
    keys = zip(*(flatten(own.__dask_keys__()) for own in tables), strict=True)
    layer = {
        (name, number, *[0] * (meta.ndim - 1)): (work, part, shared.key, *margin)
        for number, (part, *margin) in enumerate(keys)
    }
    graph = HighLevelGraph.from_collections(name, layer, dependencies=[shared, *tables])
    lengths = (np.nan,) * len(layer) if is_frame(data) else data.chunks[0]
    return da.Array(graph, name, (lengths, *((size,) for size in meta.shape[1:])), meta=meta)


def _aligned(margin: Any, data: Any) -> Any:
    margin = by_rows(margin, "base_margin")
    if not (is_frame(margin) or is_frame(data)) and margin.shape[0] == data.shape[0]:
        margin = margin.rechunk({0: data.chunks[0]})
    if margin.npartitions != data.npartitions:
        raise XGBoostError(
            f"base_margin has {margin.npartitions} partitions, but the data has "
            f"{data.npartitions}. Partition them alike."
        )
    return margin


def map_model(
    model: Any, method: Method, example: Any, data: Any, margin: Any = None, as_array: bool = False
) -> Any:
    """`example` is a result for some rows. The model is one task, which Dask can run again."""
    data, empty = by_rows(data, "data"), to_numpy(example)[:0]
    margins = [] if margin is None else [_aligned(margin, data)]
    as_frame = is_frame(data) and empty.ndim <= 2 and not as_array
    work = functools.partial(
        _predict_part, method=method, empty=empty, as_frame=as_frame, config=get_config()
    )
    meta, token = _placed(empty, data._meta, as_frame), uuid.uuid4().hex
    shared = dask.delayed(model, name=f"model-{token}", traverse=False)
    if as_frame:
        margins = [own if is_frame(own) else dd.from_dask_array(own) for own in margins]
        return dd.map_partitions(
            work, data, shared, *margins, meta=meta, align_dataframes=False, enforce_metadata=False
        )
    return _to_array(work, f"predict-{token}", meta, data, shared, *margins)


def _tables_of(matrix: DaskDMatrix) -> tuple[Any, Any]:
    """Its data and base margin: the very partitions that it holds, if it does.

    Those of the data are the blocks of an array in name only, since they may be frames.
    """
    data = matrix._collections["data"]
    if (futures := matrix._futures) is None:
        return data, matrix._collections.get("base_margin")

    def array(name: str, blocks: list[Any], meta: Any) -> Any:
        shapes, key = [part.shape for part in matrix._outlines[name]], f"{name}-{uuid.uuid4().hex}"
        chunks = tuple(shape[0] for shape in shapes), *((size,) for size in shapes[0][1:])
        graph = {(key, n, *[0] * (len(chunks) - 1)): block for n, block in enumerate(blocks)}
        return da.Array(graph, key, chunks, meta=meta)

    meta, margins = np.empty(0), [(on_host, part) for part in futures.get("base_margin", ())]
    margin = array("base_margin", margins, meta) if margins else None
    return array("data", futures["data"], _placed(meta, data._meta, False)), margin


def blank_row(booster: Booster) -> Any:
    """A table that any model can read, to learn the shape of its results."""
    return np.full((1, booster.num_features()), np.nan, np.float32)


def _with_booster(client: Any, model: Any, build: Callable[[Booster], Any]) -> Any:
    async def run() -> Any:
        found = await model if isinstance(model, Future) else model
        booster = found.get("booster") if isinstance(found, Mapping) else found
        if not isinstance(booster, Booster):
            raise TypeError(
                "model must be a Booster, the result of `train`, or a future of either, not "
                f"{type(found).__name__}."
            )
        return build(booster.copy())

    return find_client(client).sync(run)


def _by_matrix(booster: Booster, part: Any, margin: Any, reading: Any, **options: Any) -> Any:
    return booster.predict(DMatrix(part, base_margin=margin, **reading), **options)


def _in_place(booster: Booster, part: Any, margin: Any, **options: Any) -> Any:
    return booster.inplace_predict(part, base_margin=margin, **options)


def predict(
    client: Any,
    model: Any,
    data: Any,
    output_margin: bool = False,
    missing: float = np.nan,
    pred_leaf: bool = False,
    pred_contribs: bool = False,
    approx_contribs: bool = False,
    pred_interactions: bool = False,
    validate_features: bool = True,
    iteration_range: tuple[int, int] = (0, 0),
    strict_shape: bool = False,
) -> Any:
    """As `Booster.predict`. `model` is a booster, the result of `train`, or a future of either.

    A frame gives a series or a frame, unless the result has more than two dimensions. An array or a
    `DaskDMatrix`, which has its own `missing` and base margin, gives an array.
    """
    options = {k: v for k, v in locals().items() if k not in ("client", "model", "data", "missing")}
    reading, margin, is_matrix = {"missing": missing}, None, isinstance(data, DaskDMatrix)
    if is_matrix:
        if missing == missing and missing != data._options["missing"]:
            raise XGBoostError("Give `missing` to the DaskDMatrix, and not to predict.")
        reading = data._options | {"feature_weights": None}
        data, margin = _tables_of(data)

    def build(booster: Booster) -> Any:
        loose = options | {"validate_features": False}
        example = _by_matrix(booster, blank_row(booster), None, {}, **loose)
        method = functools.partial(_by_matrix, reading=reading, **options)
        return map_model(booster, method, example, data, margin, as_array=is_matrix)

    return _with_booster(client, model, build)


def inplace_predict(
    client: Any,
    model: Any,
    data: Any,
    iteration_range: tuple[int, int] = (0, 0),
    predict_type: str = "value",
    missing: float = np.nan,
    validate_features: bool = True,
    base_margin: Any = None,
    strict_shape: bool = False,
) -> Any:
    """As `Booster.inplace_predict`, with the `model` and results of `predict`."""
    others = "client", "model", "data", "base_margin", "others"
    options = {name: value for name, value in locals().items() if name not in others}

    def build(booster: Booster) -> Any:
        loose = options | {"validate_features": False}
        example = _in_place(booster, blank_row(booster), None, **loose)
        method = functools.partial(_in_place, **options)
        return map_model(booster, method, example, data, base_margin)

    return _with_booster(client, model, build)
