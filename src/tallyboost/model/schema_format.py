"""A schema in a model file: categories in XGBoost's own section, the rest in one attribute."""

import dataclasses
import itertools
import warnings
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from tallyboost import config
from tallyboost.formulas.binning import MAX_CODE
from tallyboost.formulas.primitives import FLOAT_MAX
from tallyboost.model.checks import numbers, require
from tallyboost.model.forest import Forest
from tallyboost.model.schema import Blanks, Categories, Schema

ATTRIBUTE = "tallyboost_schema"
_INTEGERS = dict(enumerate(map(np.dtype, ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]), 9))
"""XGBoost's numbers for the types of integer categories."""


class _Record(msgspec.Struct, omit_defaults=True):
    """Bytes are base64 in JSON; flags are packed eight to a byte."""

    format: Literal[1]
    seen: dict[int, bytes] = {}
    origins: dict[int, Annotated[float, msgspec.Meta(gt=-1e300, lt=1e300)]] = {}
    thresholds: bytes = b""  # little-endian float32, of the splits on features with an origin
    blanks: tuple[bool, bytes, bytes] | None = None


def _unpack(flags: bytes, count: int | None = None) -> NDArray[np.bool_]:
    return np.unpackbits(np.frombuffer(flags, np.uint8), count=count).view(bool)


def shifted_splits(forest: Forest, schema: Schema) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The numeric splits on features with an origin, and that origin for each."""
    nodes = forest.nodes
    splits = np.flatnonzero(forest.has_threshold & np.isin(nodes["feature"], list(schema.origins)))
    return splits, np.array([schema.origins[f] for f in nodes["feature"][splits].tolist()])


def _with_values(forest: Forest, splits: NDArray[np.int64], values: NDArray[Any]) -> Forest:
    nodes = forest.nodes.copy() if len(splits) else forest.nodes
    nodes["value"][splits] = values
    return dataclasses.replace(forest, nodes=nodes)


def _plus(thresholds: NDArray[np.float32], origins: NDArray[np.float64]) -> NDArray[np.float32]:
    """The thresholds that send everything one way stay as they are."""
    moved = (thresholds + origins).clip(-FLOAT_MAX, FLOAT_MAX).astype(np.float32)
    return np.where(abs(thresholds) < FLOAT_MAX, moved, thresholds)


def write_schema(schema: Schema, forest: Forest) -> tuple[dict[str, str], Forest]:
    """The attribute, if there is anything to say, and the forest as other readers must see it."""
    splits, origins = shifted_splits(forest, schema)
    thresholds, record = forest.nodes["value"][splits], _Record(1, origins=schema.origins)
    record.thresholds = thresholds.astype("<f4").tobytes()
    for feature, (_, seen) in schema.categories.items():
        if seen is not None:
            flags = np.zeros(seen.max(initial=-1) + 1, bool)
            flags[seen] = True
            record.seen[feature] = np.packbits(flags).tobytes()
    if (blanks := schema.blanks) is not None:
        record.blanks = blanks.sparse, *(np.packbits(flags).tobytes() for flags in blanks[1:])  # type: ignore[assignment]
    text = msgspec.json.encode(record).decode()
    attributes = {} if record == _Record(1) else {ATTRIBUTE: text}
    return attributes, _with_values(forest, splits, _plus(thresholds, origins))


def write_categories(schema: Schema) -> dict[str, Any]:
    known = {f: own.values for f, own in schema.categories.items() if own.values is not None}
    columns: list[dict[str, Any]] = []
    orders = [np.empty(0, np.int32)]
    for feature in range(schema.n_features if known else 0):
        values = known.get(feature, np.empty(0, object))
        orders.append(np.argsort(values, kind="stable").astype(np.int32))
        if values.dtype == object:
            texts = [value.encode() for value in values]
            offsets = np.cumsum([0, *map(len, texts)] if texts else [], dtype=np.int32)
            columns.append({"offsets": offsets, "utf8_bytes": np.frombuffer(b"".join(texts), "u1")})
        else:
            values = values.astype(values.dtype.newbyteorder("="))
            code = next(code for code, dtype in _INTEGERS.items() if dtype == values.dtype)
            signed = values if values.itemsize == 1 else values.view(f"i{values.itemsize}")
            columns.append({"type": code, "values": signed})
    segments = np.cumsum([len(order) for order in orders] if known else [], dtype=np.int32)
    return {"enc": columns, "feature_segments": segments, "sorted_idx": np.concatenate(orders)}


def _read_values(feature: int, column: dict[str, Any], version: tuple[int, ...]) -> NDArray[Any]:
    if "offsets" in column:
        key = "utf8_bytes" if "utf8_bytes" in column else "values"
        text = numbers(column, key, np.int16).astype("u1").tobytes()  # signed in some files
        if version < (3, 4) and not text.isascii():  # pandas' characters were counted as bytes
            if config.current.get().verbosity:
                warnings.warn(
                    f"XGBoost before 3.4 may have garbled the categories of feature {feature}, "
                    "which are not all ASCII, so they are matched by code. Give that column the "
                    "categories it had in training, in the same order.",
                    UserWarning,
                    stacklevel=2,
                )
            return np.empty(0, object)
        edges = numbers(column, "offsets", np.int32)
        steps = np.diff(edges, prepend=0, append=len(text))
        require((steps >= 0).all(), "the offsets of its categories are out of order")
        return np.array([text[a:b].decode() for a, b in itertools.pairwise(edges.tolist())], object)
    require(column["type"] in _INTEGERS, "it has categories that are neither integers nor text")
    return numbers(column, "values", np.int64).astype(_INTEGERS[column["type"]])


def read_categories(columns: list[Any], version: tuple[int, ...]) -> list[NDArray[Any]]:
    """Each feature's values by code, if it has any."""
    return [_read_values(feature, column, version) for feature, column in enumerate(columns)]


def read_schema(
    n_features: int, kinds: list[str], columns: list[Any], text: str | None, forest: Forest
) -> tuple[Schema, Forest]:
    """From the feature types, XGBoost's categories and the attribute."""
    record = _Record(1) if text is None else msgspec.json.decode(text, type=_Record)
    named = *record.seen, *record.origins
    require(
        len(columns) in (0, n_features) and all(0 <= feature < n_features for feature in named),
        "its categories or origins do not match its features",
    )
    values = {f: own for f, own in enumerate(columns) if len(own)}
    split_on = forest.nodes["feature"][forest.nodes["n_members"] > 0].tolist()
    declared = [feature for feature, kind in enumerate(kinds) if kind == "c"]
    categories = {}
    for feature in sorted({*values, *split_on, *declared, *record.seen}):
        seen = None
        if feature in record.seen:
            flags = _unpack(record.seen[feature])
            n_codes = len(values[feature]) if feature in values else MAX_CODE
            require(not flags[n_codes:].any(), f"feature {feature} has stray category codes")
            seen = np.flatnonzero(flags).astype(np.int32)
        categories[feature] = Categories(values.get(feature), seen)
    blanks = None
    if record.blanks is not None:
        sparse, zeros, missing = record.blanks
        fits = len(zeros) == len(missing) == -(-n_features // 8)
        require(fits, "its record of zeros does not match its features")
        blanks = Blanks(sparse, _unpack(zeros, n_features), _unpack(missing, n_features))
    schema = Schema(n_features, categories, record.origins, blanks)

    splits, origins = shifted_splits(forest, schema)
    coarse, exact = forest.nodes["value"][splits], np.frombuffer(record.thresholds, "<f4")
    if len(exact) != len(coarse) or not np.array_equal(_plus(exact, origins), coarse):
        # Another library has changed the trees, and they mean what they mean to it.
        return dataclasses.replace(schema, origins={}), forest
    return schema, _with_values(forest, splits, exact)
