"""XGBoost's dumps of a model: text, JSON and Graphviz's dot."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tallyboost.errors import XGBoostError
from tallyboost.model import description
from tallyboost.model.description import Features
from tallyboost.model.ensemble import Ensemble, Linear

LINE, MOST_NAMED = 28, 12  # in a picture: the characters of a line, the categories of a split
MAX_INDENT = 4096  # levels; the text grows with the square of a tree's depth


class Node(NamedTuple):
    number: int
    depth: int
    kind: str  # see `description.kinds_of`
    feature: int
    left: int
    right: int
    missing: int
    value: Any  # text; for a vector leaf or a set of categories, a list of it
    gain: float
    cover: float

    @property
    def answers(self) -> tuple[int, int]:
        """The children for yes and no. An indicator asks whether its value is present."""
        no = self.left if self.kind == "c" else self.missing if self.kind == "i" else self.right
        return self.left + self.right - no, no


class Style(msgspec.Struct, forbid_unknown_fields=True):
    """The options of the dot format."""

    graph_attrs: dict[str, Any] = {}
    edge: dict[str, str] = {}
    condition_node_params: dict[str, Any] = {}
    leaf_node_params: dict[str, Any] = {}


def _values(model: Ensemble, kinds: Any) -> list[Any]:
    forest, (thresholds, moved) = model.forest, description.thresholds_of(model)
    values: list[Any] = [f"{value:.9g}" for value in thresholds.tolist()]
    for node in np.flatnonzero(moved).tolist():
        values[node] = repr(float(thresholds[node])).removesuffix(".0")
    for node in np.flatnonzero((kinds == "int") & (abs(thresholds) < 2.0**63)).tolist():
        values[node] = str(math.ceil(thresholds[node]))
    for node, members in description.members_of(forest).items():
        values[node] = list(map(str, members))
    leaves = np.flatnonzero(forest.has_vector & (kinds == "leaf")).tolist()
    vectors = forest.node_vectors[kinds[forest.has_vector] == "leaf", 0].tolist()
    for node, vector in zip(leaves, vectors, strict=True):
        values[node] = [f"{value:.9g}" for value in vector]
    return values


def _trees(model: Ensemble, features: Features) -> Iterator[list[Node]]:
    """Each tree's nodes, every split followed by its left and then its right subtree."""
    forest, kinds = model.forest, description.kinds_of(model.forest, features)
    nodes = forest.nodes
    columns = [
        np.arange(len(nodes)) - np.repeat(forest.roots, forest.sizes),
        description.depths_of(forest),
        kinds,
        *(nodes[field] for field in ("feature", "left", "right")),
        np.where(nodes["missing_left"], nodes["left"], nodes["right"]),
        np.fromiter(_values(model, kinds), object, len(nodes)),
        nodes["gain"],
        nodes["cover"],
    ]
    for root, size in zip(forest.roots.tolist(), forest.sizes.tolist(), strict=True):
        tree = list(map(Node, *(column[root : root + size].tolist() for column in columns)))
        ordered, pending = [], [0]
        while pending:
            ordered.append(node := tree[pending.pop()])
            if node.left >= 0:
                pending += node.right, node.left
        yield ordered


def _leaf(value: str | list[str], joint: str = ", ") -> str:
    """A long vector loses its middle."""
    if isinstance(value, str):
        return value
    return f"[{joint.join([*value[:2], '...', value[-1]] if len(value) > 3 else value)}]"


def _question(node: Node, name: str) -> str:
    if node.kind == "c":
        return f"{name}:{{{','.join(node.value)}}}"
    return name if node.kind == "i" else f"{name}<{node.value}"


def _as_text(tree: list[Node], names: dict[int, str], with_stats: bool) -> str:
    lines = []
    for node in tree:
        start = "\t" * node.depth + f"{node.number}:"
        if node.kind == "leaf":
            line = f"{start}leaf={_leaf(node.value)}"
        else:
            yes, no = node.answers
            line = f"{start}[{_question(node, names[node.feature])}] yes={yes},no={no}"
            line = line.lstrip() if node.kind == "i" else f"{line},missing={node.missing}"
            line += f",gain={node.gain:.9g}" if with_stats else ""
        lines.append(f"{line},cover={node.cover:.9g}\n" if with_stats else f"{line}\n")
    return "".join(lines)


def _json_value(value: str | list[str]) -> str:
    text = value if isinstance(value, str) else f"[{', '.join(value)}]"
    return text.replace("inf", "Infinity").replace("nan", "NaN")


def _as_json(tree: list[Node], names: dict[int, str], with_stats: bool) -> str:
    parts = []
    for node, next_depth in zip(tree, [*(node.depth for node in tree[1:]), 0], strict=True):
        parts.append("  " * node.depth + f'  {{ "nodeid": {node.number}, ')
        cover = ', "cover": ' + _json_value(f"{node.cover:.9g}") if with_stats else ""
        if node.kind == "leaf":
            parts.append(f'"leaf": {_json_value(node.value)} {cover and cover + " "}}}')
            parts += ["\n" + "  " * depth + "]}" for depth in range(node.depth, next_depth, -1)]
            parts.append(", \n" if next_depth else "")
            continue
        answers = '"yes": {}, "no": {}'.format(*node.answers)
        if node.kind != "i":
            condition = _json_value(node.value)
            answers = f'"split_condition": {condition}, {answers}, "missing": {node.missing}'
        gain = ', "gain": ' + _json_value(f"{node.gain:.9g}") if with_stats else ""
        parts.append(
            f'"depth": {node.depth}, "split": "{names[node.feature]}", {answers} {gain}{cover}, '
            '"children": [\n'
        )
    return "".join(parts)


def _visible(text: str) -> str:
    """With control codes spelt out, but for the newline."""
    return re.sub(r"[\x00-\t\x0b-\x1f]", lambda found: json.dumps(found[0])[1:-1], text)


def _dot_text(text: str) -> str:
    """In a label, Graphviz reads backslashes and HTML's entities."""
    text = _visible(text)
    return re.sub(r"&(?=#?\w+;)", "&amp;", json.dumps(text, ensure_ascii=False)[1:-1])


def _attributes(given: Mapping[str, Any]) -> list[str]:
    """Values are Graphviz's own language, so only what would end one early is escaped."""
    if odd := [key for key in given if not key.isidentifier()]:
        raise XGBoostError(f"{odd[0]!r} is not the name of a Graphviz attribute.")
    return [
        '{}="{}"'.format(key, re.sub(r'(\\.)|["\\]', lambda m: m[1] or "\\" + m[0], str(value)))
        for key, value in sorted(given.items())
    ]


def _as_dot(tree: list[Node], labels: list[str], with_stats: bool, style: Style) -> str:
    colors = [style.edge.get("no_color", "#FF0000"), style.edge.get("yes_color", "#0000FF")]
    colors = [_attributes({"color": color})[0] for color in colors]
    of_split, of_leaf = (
        "".join(f"{attribute} " for attribute in _attributes(given))
        for given in (style.condition_node_params, style.leaf_node_params)
    )
    parts = []
    for node, label in zip(tree, labels, strict=True):
        is_leaf = node.kind == "leaf"
        if with_stats:
            label += ("" if is_leaf else f"\ngain={node.gain:.9g}") + f"\ncover={node.cover:.9g}"
        part = f'    {node.number} [ label="{label}" {of_leaf if is_leaf else of_split}]\n'
        for child in () if is_leaf else (node.left, node.right):
            answer = "yes" if (child == node.right) == (node.kind == "c") else "no"
            answer += ", missing" if child == node.missing else ""
            color = colors[child == node.missing]
            part += f'    {node.number} -> {child} [label="{answer}" {color}]\n'
        parts.append(part)
    graph = "".join(f"    graph [ {attribute} ]\n" for attribute in _attributes(style.graph_attrs))
    return "digraph {\n    graph [ rankdir=TB ]\n" + graph + "\n" + "\n".join(parts) + "}"


def _read_style(text: str) -> Style:
    try:
        return msgspec.json.decode(text if '"' in text else text.replace("'", '"'), type=Style)
    except msgspec.DecodeError as error:
        raise XGBoostError(f"The options of the dot format are wrong: {error}.") from None


def _dump_linear(linear: Linear, dump_format: str) -> str:
    bias, weights = (
        [f"{weight:.6g}" for weight in part.ravel().tolist()]
        for part in (linear.weights[-1], linear.weights[:-1])
    )
    if dump_format == "text":
        return "\n".join(["bias:", *bias, "weight:", *weights, ""])
    if dump_format != "json":
        raise XGBoostError(f"dump_format is {dump_format!r}; gblinear has 'text' and 'json'.")
    lists = (",\n".join(f"      {_json_value(text)}" for text in part) for part in (bias, weights))
    return '  {{ "bias": [\n{}\n    ],\n    "weight": [\n{}\n    ]\n  }}'.format(*lists)


def dump(model: Ensemble, features: Features, with_stats: bool, dump_format: str) -> list[str]:
    """A text for each tree. After "dot", a colon and a `Style` in JSON may follow."""
    if model.linear is not None:
        return [_dump_linear(model.linear, dump_format)]
    kind, _, options = dump_format.partition(":")
    if kind in ("text", "json") and not options:
        if (depth := description.depths_of(model.forest).max(initial=0)) > MAX_INDENT:
            raise XGBoostError(
                f"A tree is {depth} levels deep, and a {kind} dump indents {MAX_INDENT} at most. "
                "Use dump_format='dot' or trees_to_dataframe."
            )
        names = {f: json.dumps(own, ensure_ascii=False)[1:-1] for f, own in features.names.items()}
        write = _as_text if kind == "text" else _as_json
        return [write(tree, names, with_stats) for tree in _trees(model, features)]
    if kind != "dot":
        raise XGBoostError(f"dump_format is {dump_format!r}; it can be 'text', 'json' or 'dot'.")
    names = {feature: _dot_text(name) for feature, name in features.names.items()}
    style = _read_style(options or "{}")

    def label(node: Node) -> str:
        is_leaf = node.kind == "leaf"
        return f"leaf={_leaf(node.value)}" if is_leaf else _question(node, names[node.feature])

    unrounded = {feature: own for feature, own in features.kinds.items() if own != "int"}
    trees = _trees(model, features._replace(kinds=unrounded))
    return [_as_dot(tree, list(map(label, tree)), with_stats, style) for tree in trees]


def wrapped(text: str, width: int = LINE) -> str:
    """On short lines, broken at spaces and underscores where there are any."""
    lines = []
    for line in _visible(text).split("\n"):
        while len(line) > width:
            end = 1 + max(line.rfind(mark, width // 2, width) for mark in " _-") or width
            lines.append(line[:end])
            line = line[end:]
        lines.append(line)
    return "\n".join(lines)


def _caption(model: Ensemble, node: Node, names: dict[int, str]) -> str:
    if node.kind == "leaf":
        return "leaf=" + _leaf(node.value, ",\n")
    name = wrapped(names[node.feature])
    if node.kind != "c":
        return _question(node, name + "\n" * ("\n" in name and node.kind != "i"))
    known, shown = model.schema.categories[node.feature].values, node.value[:MOST_NAMED]
    if known is not None:
        shown = [str(known[int(code)]) if int(code) < len(known) else code for code in shown]
    if len(node.value) > MOST_NAMED:
        shown.append(f"and {len(node.value) - MOST_NAMED} more")
    members = wrapped(f"{{{', '.join(shown)}}}")
    return name + (":\n" if len(name + members) > LINE else ":") + members


def draw(model: Ensemble, features: Features, with_stats: bool, style: Style) -> str:
    """The first tree in dot, for people: categories by value, and long labels on several lines."""
    tree = next(_trees(model, features))
    labels = [_dot_text(_caption(model, node, features.names)) for node in tree]
    # True goes right unless the threshold is above it, and yes to a set of categories does too.
    tree = [n._replace(kind="c") if n.kind == "i" and float(n.value) <= 1 else n for n in tree]
    return _as_dot(tree, labels, with_stats, style)
