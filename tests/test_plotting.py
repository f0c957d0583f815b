import io
import shutil
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xgboost
from matplotlib import pyplot
from peers import both
from support import fit, make_table

import tallyboost as tb

matplotlib.use("Agg")
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz's dot")
NAMES = ['say "hi"', "back\\N\\", "two\nlines", "a<b [c]", "$x_$ &lt;"]
HISTORY = {
    "_train": {"auc": [0.6, 0.8, 0.9], "rmse": [3, 2, 1]},
    "$held_$": {"auc": [0.5, 0.6, 0.7], "rmse": [4, 2.5, 3]},
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def texts(artists):
    return [artist.get_text() for artist in artists]


def shown_by(graph):
    """The lines of text that Graphviz really draws."""
    picture = ElementTree.fromstring(graph.pipe(format="svg"))
    return [element.text for element in picture.findall(".//{*}text")]


def test_importance_has_xgboosts_bars_and_labels():
    ours, theirs = both("plain")
    options = {"max_num_features": 4, "title": "T", "xlabel": None, "xlim": (0, 99), "color": "r"}
    found, expected = (
        tb.plot_importance(ours, **options),
        xgboost.plot_importance(theirs, **options),
    )
    for part in (
        lambda ax: [(bar.get_bbox().bounds, bar.get_facecolor()) for bar in ax.patches],
        lambda ax: texts([*ax.get_yticklabels(), *ax.texts, ax.title, ax.xaxis.label]),
        lambda ax: ax.axis(),
    ):
        assert part(found) == part(expected)


def test_any_name_is_drawn_as_text_and_many_long_ones_do_not_collide():
    names = [*NAMES, *(f"a_rather_long_name_{k}_" * 3 for k in range(25))]
    ax = tb.plot_importance({name: k + 1 / 3 for k, name in enumerate(names)})
    ax.figure.savefig(io.BytesIO())
    labels = ax.get_yticklabels()
    assert texts(labels)[: len(NAMES)] == NAMES and ax.texts[1].get_text() == "1.333"
    boxes = [label.get_window_extent() for label in labels]
    assert all(box.x0 >= 0 and box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_linear_models_largest_weights_are_shown_whatever_their_sign():
    booster = both("linear classes")[0]
    weights = np.ravel(list(booster.get_score().values()))
    ax = tb.plot_importance(booster, max_num_features=2, ax=pyplot.subplots()[1])
    assert [bar.get_width() for bar in ax.patches] == [weights.min(), weights.max()]
    assert ax.get_xlim()[0] < weights.min() < 0


def test_a_numeric_tree_has_xgboosts_graph():
    ours, theirs = both("classes")
    options = {"tree_idx": -2, "rankdir": "LR", "with_stats": True, "yes_color": "green"}
    options |= {"leaf_node_params": {"shape": "box"}, "bgcolor": "grey"}
    assert tb.to_graphviz(ours, **options).source == xgboost.to_graphviz(theirs, **options).source
    assert tb.to_graphviz(ours, num_trees=2).source == tb.to_graphviz(ours, tree_idx=2).source


@needs_dot
@pytest.mark.parametrize("name", NAMES)
def test_graphviz_draws_any_name_as_it_is(name):
    import graphviz

    values = np.arange(40.0)
    booster = fit(values[:, None], values > 19, rounds=1, feature_names=[name])
    graph = tb.to_graphviz(booster, label='a "title"')
    assert 'a "title"' in shown_by(graph)
    for own in (graph, graphviz.Source(booster.get_dump(dump_format="dot")[0])):
        assert name + "<20" in "\n".join(shown_by(own)).replace("\n<", "<")


def test_a_picture_names_categories_and_sends_true_along_yes():
    frame = pd.DataFrame({"town": ["Bern", "Zug", "Sion"] * 20, "flag": [False, True] * 30})
    source = tb.to_graphviz(fit(frame, frame["town"] == "Zug", rounds=1)).source
    assert '"town:{Zug}"' in source and '0 -> 2 [label="yes' in source
    booster = fit(frame, frame["flag"], rounds=1)
    assert booster.trees_to_dataframe()["Gain"][2] > 0
    assert '0 -> 2 [label="yes' in tb.to_graphviz(booster).source


@needs_dot
def test_a_tree_gets_a_figure_as_large_as_its_picture_or_the_given_axes():
    booster, given = both("vector")[0], pyplot.subplots()[1]
    ax = tb.plot_tree(booster)
    assert ax.figure.get_figwidth() * 96 == pytest.approx(ax.images[0].get_array().shape[1])
    assert tb.plot_tree(booster, ax=given, rankdir="LR") is given and len(given.images) == 1


@pytest.mark.parametrize(
    ("options", "best"),
    [({}, (1, 2.5)), ({"metric": "auc"}, (2, 0.7)), ({"maximize": True}, (0, 4))],
)
def test_a_learning_curve_marks_the_last_sets_best_round(options, best):
    ax = tb.plot_learning_curve(HISTORY, **options)
    ax.figure.savefig(io.BytesIO())
    assert ax.lines[0].get_ydata().tolist() == HISTORY["_train"][ax.get_ylabel()]
    assert tuple(ax.lines[-1].get_xydata()[0]) == best
    assert texts(ax.get_legend().texts) == [*HISTORY, f"best: {best[1]} at round {best[0]}"]


@pytest.mark.parametrize("as_pandas", [True, False])
def test_a_learning_curve_shades_the_deviation_over_folds(as_pandas):
    result = tb.cv({}, tb.DMatrix(*make_table()), 4, as_pandas=as_pandas)
    ax = tb.plot_learning_curve(result)
    assert ax.lines[1].get_ydata().tolist() == list(result["test-rmse-mean"])
    top = np.add(result["test-rmse-mean"], result["test-rmse-std"]).max()
    assert ax.collections[1].get_paths()[0].vertices[:, 1].max() == top


def test_an_estimator_is_plotted_with_the_round_at_which_it_stopped():
    (data, label), held = make_table(), [make_table(seed=1)]
    start = tb.XGBRegressor(n_estimators=2).fit(data, label)
    model = tb.XGBRegressor(early_stopping_rounds=2)
    model.fit(data, label, eval_set=held, verbose=False, xgb_model=start.get_booster())
    marked = tuple(tb.plot_learning_curve(model).lines[-1].get_xydata()[0])
    assert marked == (model.best_iteration, model.best_score)
    assert len(tb.plot_importance(model).patches) == 6
    assert tb.to_graphviz(model).source == tb.to_graphviz(model.get_booster()).source


@pytest.mark.parametrize(
    ("plot", "error", "complaint"),
    [
        (lambda: tb.plot_importance(both("stumps")[0]), tb.XGBoostError, "no splits"),
        (lambda: tb.plot_importance({"a": 1}, max_num_features=0), tb.XGBoostError, "positive"),
        (lambda: tb.plot_importance({"a": 1}, xlim=3), tb.XGBoostError, "xlim"),
        (lambda: tb.plot_importance([1]), TypeError, "not list"),
        (lambda: tb.plot_tree(both("linear")[0]), tb.XGBoostError, "no trees"),
        (lambda: tb.plot_tree(both("plain")[0], tree_idx=3), IndexError, "has 3 trees"),
        (lambda: tb.plot_learning_curve({}), tb.XGBoostError, "evaluation set"),
        (lambda: tb.plot_learning_curve(HISTORY, metric="mae"), tb.XGBoostError, "auc, rmse"),
        (lambda: tb.plot_learning_curve(both("plain")[0]), TypeError, "evals_result"),
    ],
)
def test_what_cannot_be_plotted_is_refused_and_opens_no_figure(plot, error, complaint):
    with pytest.raises(error, match=complaint):
        plot()
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    ("module", "plot"), [("graphviz", "plot_tree"), ("matplotlib.pyplot", "plot_importance")]
)
def test_a_missing_library_is_named_with_its_extra(monkeypatch, module, plot):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"{module[:8]}.*`plotting` extra"):
        getattr(tb, plot)(both("plain")[0])
