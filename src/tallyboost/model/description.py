"""A model in its user's terms: features by name, real thresholds, importance, a table of nodes."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError
from tallyboost.formulas.primitives import FLOAT_MAX
from tallyboost.model.ensemble import Ensemble
from tallyboost.model.forest import Forest
from tallyboost.model.schema import FEATURE_TYPES
from tallyboost.model.schema_format import shifted_splits

FilePath = str | os.PathLike[str]
IMPORTANCE_TYPES = "weight", "gain", "cover", "total_gain", "total_cover"


class Features(NamedTuple):
    """By number. Those that the model says nothing about may be left out."""

    names: dict[int, str]
    kinds: dict[int, str]


def features_of(model: Ensemble, fmap: FilePath) -> Features:
    """From the model, or from a feature map: a file of lines "number name type"."""
    if not fmap:
        nodes = model.forest.nodes
        used = {*nodes["feature"][nodes["left"] >= 0].tolist(), *model.schema.categories}
        is_listed = model.feature_names or model.feature_types or model.linear
        listed = range(model.n_features) if is_listed else used
        return Features(
            {f: model.feature_names[f] if model.feature_names else f"f{f}" for f in listed},
            {f: model.feature_types[f] if model.feature_types else "q" for f in listed},
        )
    try:
        text = Path(fmap).expanduser().read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise XGBoostError(f"Cannot read the feature map {fmap}: {error}.") from None
    names, kinds = [], []
    for number, line in enumerate(filter(str.strip, text.split("\n"))):
        words = line.split()
        if len(words) < 3 or words[0] != str(number) or words[-1] not in FEATURE_TYPES:
            raise XGBoostError(
                f"The feature map {fmap} has the line {line!r} where it needs {number}, a name, "
                f"and one of {', '.join(FEATURE_TYPES)}."
            )
        names.append(line.split(None, 1)[1].rsplit(None, 1)[0])
        kinds.append(words[-1])
    if len(names) != model.n_features:
        raise XGBoostError(
            f"The feature map {fmap} has {len(names)} features, and the model {model.n_features}."
        )
    return Features(dict(enumerate(names)), dict(enumerate(kinds)))


def depths_of(forest: Forest) -> NDArray[np.int64]:
    """[node]; -1 for the nodes that pruning has cut off."""
    nodes, depths = forest.nodes, np.full(len(forest.nodes), -1)
    front, roots, depth = forest.roots, forest.roots, 0
    while len(front):
        depths[front], depth = depth, depth + 1
        splits = nodes["left"][front] >= 0
        front, roots = front[splits], np.tile(roots[splits], 2)
        front = roots + np.concatenate([nodes["left"][front], nodes["right"][front]])
    return depths


def kinds_of(forest: Forest, features: Features) -> NDArray[np.str_]:
    """[node]: "leaf", "c" for a split by categories, else "i", "int" or "q"."""
    nodes, is_leaf = forest.nodes, forest.nodes["left"] < 0
    kinds = np.full(len(nodes), "q", "U3")
    for kind in ("i", "int"):
        kinds[
            np.isin(nodes["feature"], [f for f, own in features.kinds.items() if own == kind])
        ] = kind
    return np.where(is_leaf, "leaf", np.where(nodes["n_members"] > 0, "c", kinds))


def members_of(forest: Forest) -> dict[int, list[int]]:
    """The categories that go right at each categorical split."""
    splits = np.flatnonzero(forest.nodes["n_members"])
    ends, members = np.cumsum(forest.nodes["n_members"][splits]).tolist(), forest.members.tolist()
    return {n: members[a:b] for n, a, b in zip(splits.tolist(), [0, *ends], ends, strict=False)}


def thresholds_of(model: Ensemble) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """[node]: its value, with its feature's origin added back, and whether there was one."""
    values = model.forest.nodes["value"].astype(np.float64)
    splits, origins = shifted_splits(model.forest, model.schema)
    moved = np.zeros(len(values), bool)
    moved[splits] = abs(values[splits]) < FLOAT_MAX
    values[splits] += np.where(moved[splits], origins, 0)
    return values, moved


def importance(model: Ensemble, features: Features, kind: str) -> dict[str, float | list[float]]:
    if model.linear is not None:
        if kind != "weight":
            raise XGBoostError(f"importance_type is {kind!r}, but gblinear has only 'weight'.")
        weights = model.linear.weights[:-1]
        scores = weights if weights.shape[1] > 1 else weights[:, 0]
        return dict(zip(features.names.values(), scores.tolist(), strict=True))
    if kind not in IMPORTANCE_TYPES:
        raise XGBoostError(f"importance_type is {kind!r}; it can be one of {IMPORTANCE_TYPES}.")
    nodes = model.forest.nodes
    is_split = nodes["left"] >= 0
    used, places, counts = np.unique(
        nodes["feature"][is_split], return_inverse=True, return_counts=True
    )
    totals: NDArray[Any] = counts
    if kind != "weight":
        totals = np.bincount(places, nodes[kind.removeprefix("total_")][is_split])
    scores = (totals / counts if kind in ("gain", "cover") else totals).astype(np.float32)
    return {features.names[f]: s for f, s in zip(used.tolist(), scores.tolist(), strict=True)}


def split_values(model: Ensemble, features: Features, name: str) -> NDArray[np.float64]:
    """The thresholds on one feature, but for those that only part missing from present values."""
    feature = next((f for f, own in features.names.items() if own == name), None)
    if feature is None:
        return np.empty(0)
    kind, forest = features.kinds[feature], model.forest
    if kind == "c" or feature in model.schema.categories:
        raise XGBoostError(f"{name!r} is categorical, so its splits have no values.")
    values, moved = thresholds_of(model)
    chosen = forest.has_threshold & (forest.nodes["feature"] == feature) & (abs(values) < FLOAT_MAX)
    values = values[chosen & (kind != "i")]
    if kind == "int":
        return np.ceil(values)
    return values if moved[chosen].any() else np.char.mod("%.9g", values).astype(np.float64)


def _decimals(values: NDArray[Any]) -> NDArray[np.float64]:
    """Each float32 as the float64 of its shortest digits: 0.3, not 0.30000001192."""
    exact = shortest = values.astype(np.float64)
    with np.errstate(all="ignore"):  # zeros and infinities stay as they are
        exponents = np.floor(np.log10(abs(exact)))
        for digits in (9, 8, 7, 6):
            places = digits - 1 - exponents
            up, down = 10 ** places.clip(0), 10 ** (-places).clip(0)
            rounded = np.rint(exact * up / down) * down / up
            shortest = np.where(rounded.astype(np.float32) == exact, rounded, shortest)
    return shortest


def node_table(model: Ensemble, features: Features) -> Any:
    """A pandas frame with a row for each node, and for each target of a vector leaf."""
    import pandas as pd

    forest, kinds = model.forest, kinds_of(model.forest, features)
    in_vector = forest.has_vector & (kinds == "leaf")
    counts = np.where(in_vector, len(model.base_score), 1) * (depths_of(forest) >= 0)
    rows = np.repeat(np.arange(len(counts)), counts)
    tree_of = np.repeat(np.arange(len(forest.sizes)), forest.sizes)
    number_of = np.arange(len(counts)) - forest.roots[tree_of]
    nodes, kinds, trees, spread = forest.nodes[rows], kinds[rows], tree_of[rows], in_vector[rows]
    is_leaf, targets = kinds == "leaf", forest.targets[trees].astype(np.int64)
    targets[spread] = np.arange(spread.sum()) % len(model.base_score)
    gains = np.where(is_leaf, nodes["value"], nodes["gain"])
    gains[spread] = forest.node_vectors[(in_vector & (counts > 0))[forest.has_vector], 0].ravel()

    values, moved = thresholds_of(model)
    values, moved = values[rows], moved[rows]
    numeric = np.isin(kinds, ("q", "int"))
    values[numeric & ~moved] = _decimals(values[numeric & ~moved])
    left, right = (forest.roots[trees] + nodes[side] for side in ("left", "right"))
    missing = np.where(nodes["missing_left"], left, right)
    no = np.where(kinds == "c", left, np.where(kinds == "i", missing, right))
    pairs = zip(tree_of.tolist(), number_of.tolist(), strict=True)
    ids = pd.array([f"{tree}-{node}" for tree, node in pairs], "string")
    used, places = np.unique(np.where(is_leaf, -1, nodes["feature"]), return_inverse=True)
    names = pd.array([features.names.get(feature, "Leaf") for feature in used.tolist()], "string")
    members = members_of(forest)

    def child(children: NDArray[np.int64]) -> Any:
        return ids.take(np.where(is_leaf, -1, children), allow_fill=True)

    columns = {
        "Tree": pd.array(trees, "Int64"),
        "Target": pd.arrays.IntegerArray(targets, targets < 0),
        "Node": pd.array(number_of[rows], "Int64"),
        "ID": ids.take(rows),
        "Feature": names.take(places),
        "Split": pd.arrays.FloatingArray(
            np.where(kinds == "int", np.ceil(values), values), ~numeric
        ),
        "Yes": child(left + right - no),
        "No": child(no),
        "Missing": child(missing),
        "Gain": pd.array(_decimals(gains), "Float64"),
        "Cover": pd.array(_decimals(nodes["cover"]), "Float64"),
        "Category": pd.Series([members.get(row) for row in rows.tolist()], dtype=object),
    }
    return pd.DataFrame(columns)
