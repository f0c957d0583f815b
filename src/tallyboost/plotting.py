"""Plots of importances, trees and learning curves. matplotlib and graphviz load on first use."""

import dataclasses
import io
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost.booster import Booster
from tallyboost.callback.steering import higher_is_better
from tallyboost.errors import XGBoostError, type_of
from tallyboost.extras import require
from tallyboost.model import dumps
from tallyboost.model.description import FilePath

MOST_INCHES = 120  # of a figure's side, however much there is to show
DOT_DPI = 96


def _library(name: str) -> Any:
    return require(name, "This plot", "plotting")


def _new_axes(width: float = 0, height: float = 0) -> Any:
    """In a figure of the usual size, or of these inches where they are more."""
    pyplot = _library("matplotlib.pyplot")
    size = np.maximum(pyplot.rcParams["figure.figsize"], np.minimum([width, height], MOST_INCHES))
    return pyplot.subplots(figsize=tuple(size))[1]


def _booster_of(model: Any) -> Booster:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not isinstance(booster, Booster):
        raise TypeError(f"booster must be a Booster or an estimator, not {type_of(model)}.")
    return booster


def _bars(scores: Mapping[Any, Any], most: int | None) -> list[tuple[str, float]]:
    """The largest scores, ascending. A linear model has one for each output."""
    if not scores:
        raise XGBoostError("There are no importances to plot: the model has no splits.")
    if most is not None and most <= 0:
        raise XGBoostError(f"max_num_features is {most}; it must be positive.")
    bars = []
    for name, score in scores.items():
        if np.ndim(score):
            bars += [(f"{name} (output {k})", own) for k, own in enumerate(score)]
        else:
            bars.append((str(name), score))
    bars = sorted(bars, key=lambda bar: abs(bar[1]))[-(most or len(bars)) :]
    return sorted(bars, key=lambda bar: bar[1])


def _short(value: float) -> float:
    """To four digits, or to one decimal."""
    if not value or not math.isfinite(value):
        return value
    return round(value, max(1, 3 - math.floor(math.log10(abs(value)))))


def plot_importance(
    booster: Any,
    ax: Any = None,
    height: float = 0.2,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Importance score",
    ylabel: str | None = "Features",
    fmap: FilePath = "",
    importance_type: str = "weight",
    max_num_features: int | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str = "{v}",
    **kwargs: Any,
) -> Any:
    """Bars for a booster, an estimator or a dictionary of scores; returns the axes.

    `kwargs` go to matplotlib's `barh`.
    """
    for name, limits in (("xlim", xlim), ("ylim", ylim)):
        if limits is not None and np.shape(limits) != (2,):
            raise XGBoostError(f"{name} is {limits!r}; it must be a pair.")
    if not isinstance(booster, Mapping):
        booster = _booster_of(booster).get_score(fmap, importance_type)
    names, values = zip(*_bars(booster, max_num_features), strict=True)
    labels = [dumps.wrapped(name, 40) for name in names]
    if is_new := ax is None:
        lines = [label.split("\n") for label in labels]
        longest, tallest = max(len(line) for own in lines for line in own), max(map(len, lines))
        ax = _new_axes(5 + 0.08 * longest, 1.2 + len(lines) * (0.04 + 0.17 * min(tallest, 3)))
    bars = ax.barh(range(len(values)), values, height=height, **kwargs)
    if show_values:
        shown = map(_short, values) if values_format == "{v}" else values
        ax.bar_label(bars, [values_format.format(v=value) for value in shown], padding=3)
    ax.set_yticks(range(len(values)), labels, parse_math=False)
    low, high = min(0, values[0]), max(0, values[-1])
    room = 0.18 * (high - low) or 1
    ax.set_xlim((low and low - room, high + room) if xlim is None else xlim)
    ax.set_ylim((-1, len(values)) if ylim is None else ylim)
    texts = {"title": title, "xlabel": xlabel, "ylabel": ylabel}
    ax.set(axisbelow=True, **{key: text for key, text in texts.items() if text is not None})
    ax.grid(grid, **{"alpha": 0.3} if grid else {})
    if is_new:
        ax.figure.tight_layout()
    return ax


def to_graphviz(
    booster: Any,
    fmap: FilePath = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_node_params: dict[str, Any] | None = None,
    leaf_node_params: dict[str, Any] | None = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """One tree as a `graphviz.Source`. `kwargs` are attributes of the graph.

    As in XGBoost, `yes_color` is that of the edges which missing values follow.
    """
    graphviz = _library("graphviz")
    if num_trees is not None:
        if tree_idx not in (0, num_trees):
            raise XGBoostError(f"num_trees={num_trees} and tree_idx={tree_idx} disagree.")
        tree_idx = num_trees
    model, features = _booster_of(booster)._described(fmap)
    if model.linear is not None:
        raise XGBoostError("A gblinear model has no trees to draw.")
    if not -(count := len(model.forest.sizes)) <= tree_idx < count:
        raise IndexError(f"tree_idx is {tree_idx}, but the model has {count} trees.")
    tree = model.forest.take(np.array([tree_idx % count]), np.ones(1, np.int64))
    colors = {"yes_color": yes_color, "no_color": no_color}
    style = dumps.Style(
        graph_attrs=kwargs | ({"rankdir": rankdir} if rankdir else {}),
        edge={edge: color for edge, color in colors.items() if color is not None},
        condition_node_params=condition_node_params or {},
        leaf_node_params=leaf_node_params or {},
    )
    model = dataclasses.replace(model, forest=tree)
    return graphviz.Source(dumps.draw(model, features, with_stats, style))


def plot_tree(
    booster: Any,
    fmap: FilePath = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    ax: Any = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """`to_graphviz` as an image; returns the axes. A new figure is large enough to read it."""
    images = _library("matplotlib.image")
    kwargs.setdefault("size", MOST_INCHES)
    graph = to_graphviz(
        booster,
        fmap=fmap,
        num_trees=num_trees,
        rankdir=rankdir,
        with_stats=with_stats,
        tree_idx=tree_idx,
        **kwargs,
    )
    image = images.imread(io.BytesIO(graph.pipe(format="png")))
    if ax is None:
        ax = _new_axes(image.shape[1] / DOT_DPI, image.shape[0] / DOT_DPI)
        ax.figure.subplots_adjust(0, 0, 1, 1 - 0.4 / ax.figure.get_figheight())  # room for a title
    ax.imshow(image)
    ax.axis("off")
    return ax


def _curves(history: Any) -> dict[str, dict[str, NDArray[np.float64]]]:
    """By metric and set: [round], or from `cv` [round, (mean, deviation)]."""
    if not hasattr(history, "items"):
        raise TypeError(
            "history must be an evals_result, a fitted estimator or cv's result, not "
            f"{type(history).__name__}."
        )
    curves: dict[str, dict[str, NDArray[np.float64]]] = {}
    for key, part in history.items():
        if isinstance(part, Mapping):
            for metric, values in part.items():
                curves.setdefault(metric, {})[key] = np.array(values, float)
        elif found := re.fullmatch(r"(train|test)-(.+)-mean", str(key)):
            deviations = history[key.removesuffix("mean") + "std"]
            curves.setdefault(found[2], {})[found[1]] = np.column_stack([part, deviations])
    if not curves or not all(len(curve) for own in curves.values() for curve in own.values()):
        raise XGBoostError("There are no scores to plot: train with an evaluation set.")
    return curves


def plot_learning_curve(
    history: Any,
    *,
    metric: str | None = None,
    maximize: bool | None = None,
    ax: Any = None,
    title: str | None = "Learning curve",
    grid: bool = True,
    **kwargs: Any,
) -> Any:
    """A metric by round on each set, with the last set's best round marked; returns the axes.

    `history` is an `evals_result`, a fitted estimator, or the result of `cv`, whose deviations
    are shaded. `metric` is the last by default, and its name decides `maximize`, as in early
    stopping. `kwargs` go to matplotlib's `plot`.
    """
    stop: Mapping[str, str] = {}
    if hasattr(history, "evals_result"):
        stop, history = _booster_of(history).attributes(), history.evals_result()
    curves = _curves(history)
    metric = list(curves)[-1] if metric is None else metric
    if metric not in curves:
        raise XGBoostError(f"metric is {metric!r}, but the scores are of {', '.join(curves)}.")
    means = {name: curve.reshape(len(curve), -1)[:, 0] for name, curve in curves[metric].items()}
    last, first = list(means.values())[-1], 0
    stopped_at = np.flatnonzero(last == float(stop.get("best_score", "nan")))
    if len(stopped_at) and maximize is None:  # a continued fit's rounds do not start at zero
        best = int(stopped_at[0])
        first = int(stop["best_iteration"]) - best
    else:
        maximize = higher_is_better(metric) if maximize is None else maximize
        best = int(np.nan_to_num(-last if maximize else last, nan=np.inf).argmin())

    if is_new := ax is None:
        ax = _new_axes()
    lines = []
    for name, mean in means.items():
        rounds = first + np.arange(len(mean))
        lines += ax.plot(rounds, mean, **{"label": name} | kwargs)
        if curves[metric][name].ndim == 2:
            spread, color = curves[metric][name][:, 1], lines[-1].get_color()
            ax.fill_between(rounds, mean - spread, mean + spread, color=color, alpha=0.2, lw=0)
    label = f"best: {last[best]:.5g} at round {first + best}"
    ax.axvline(first + best, color="grey", linestyle=":")
    lines += ax.plot(first + best, last[best], "o", color=lines[-1].get_color(), label=label)
    # Named afterwards, since a legend drops the names that start with an underscore.
    for text, line in zip(ax.legend(lines, ["-"] * len(lines)).texts, lines, strict=True):
        text.set(text=line.get_label(), parse_math=False)
    ax.set(xlabel="Round", **{} if title is None else {"title": title})
    ax.set_ylabel(metric, parse_math=False)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.grid(grid, **{"alpha": 0.3} if grid else {})
    if is_new:
        ax.figure.tight_layout()
    return ax
