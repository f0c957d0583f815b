"""Objectives and metrics at the ends of their ranges, and what they refuse."""

import json

import numpy as np
import pytest
import xgboost
from objective_cases import make_case
from scipy import special
from support import fit, make_table

import tallyboost as tb
from tallyboost.boosting import objectives, tallies
from tallyboost.collective.threads import run_ranks
from tallyboost.params import Params

DATA = np.arange(4.0)[:, None]
QUANTILE, AFT = {"objective": "reg:quantileerror"}, {"objective": "survival:aft"}


def intercept(booster):
    stored = json.loads(booster.save_raw("json"))["learner"]["learner_model_param"]["base_score"]
    return np.array(json.loads(stored), np.float32)


def score(library, params, margin, **info):
    """Of a model whose margins are `margin`."""
    matrix = library.DMatrix(np.zeros((len(margin), 1)), base_margin=margin, **info)
    booster = library.train(params | {"eta": 0, "min_child_weight": 0}, matrix, 1)
    return float(booster.eval(matrix).split(":")[1])


@pytest.mark.parametrize("weighted", [False, True])
def test_quantile_intercepts_are_exact_on_any_ranks(device, weighted, monkeypatch):
    monkeypatch.setattr(tallies, "SHARE_ROWS", 100)
    rng = np.random.default_rng(0)
    label = np.r_[rng.normal(size=900) * 10.0 ** rng.integers(-40, 9, 900), [0, 3] * 62]
    label, alphas = rng.permutation(label).astype("f4"), [0, 1 / 64, 0.25, 0.5, 0.875, 1]
    weight = rng.choice([0, 2**-20, 1, 2**9], len(label)) if weighted else np.ones(len(label))
    kept = weight > 0
    expected = np.quantile(label[kept], alphas, weights=weight[kept], method="inverted_cdf")
    params = QUANTILE | {"quantile_alpha": alphas, "device": device, "verbosity": 0}

    def estimate(rows):
        info = {"weight": weight[rows]} if weighted else {}
        return intercept(fit(label[rows, None], label[rows], params, 1, **info)).tolist()

    shares = slice(700), slice(0), slice(700, None)
    assert [estimate(slice(None)), *run_ranks(3, lambda r: estimate(shares[r]))] == [
        expected.tolist()
    ] * 4


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("absoluteerror", 2),
        ("quantileerror", 2),
        ("expectileerror", 2),
        ("squaredlog1perror", 2),
        ("gamma", 2),
        ("tweedie", 0),
        ("count:poisson", 0),
        ("binary:hinge", 1),
    ],
)
def test_a_constant_label_is_predicted(device, name, value):
    data, _, params = make_case(name, 50)
    booster = fit(data, np.full(50, value), params | {"device": device, "verbosity": 0})
    np.testing.assert_allclose(booster.inplace_predict(data), value, atol=1e-5)


@pytest.mark.parametrize("name", ["absoluteerror", "quantileerror"])
def test_scaling_the_label_scales_a_fit_of_quantiles(name):
    data, info, params = make_case(name, weighted=False)
    plain, small = (fit(data, info["label"] * size, params) for size in (1, 2**-20))
    assert (plain.inplace_predict(data) == small.inplace_predict(data) * 2**20).all()


def test_quantiles_never_cross_though_their_margins_do(device):
    data, info, params = make_case("quantileerror", 100)
    matrix = tb.DMatrix(data, **info)
    booster = tb.train(params | {"device": device, "eta": 1}, matrix, 4)
    margin = booster.predict(matrix, output_margin=True)
    assert (np.diff(margin) < 0).any() and (booster.predict(matrix) == np.sort(margin)).all()


def test_a_hundred_classes_are_as_xgboosts_and_ties_go_to_the_first(device):
    rng = np.random.default_rng(0)
    margin, label = rng.integers(-30, 30, (700, 100)) * 1.0, rng.integers(99, size=700)
    for objective, metric in (("multi:softprob", "mlogloss"), ("multi:softmax", "merror")):
        params = {"objective": objective, "num_class": 100, "eval_metric": metric}
        results = []
        for library, where in ((tb, device), (xgboost, "cpu")):
            matrix = library.DMatrix(np.zeros((700, 1)), label, base_margin=margin)
            booster = library.train(params | {"eta": 0, "max_depth": 1, "device": where}, matrix, 1)
            loss = float(booster.eval(matrix).split(":")[1])
            results.append([loss, *intercept(booster), *booster.predict(matrix).ravel()])
        np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("size", [1e-3, 1, 30, 1e6])
def test_poisson_likelihood_keeps_its_digits_for_any_count(device, size):
    rng = np.random.default_rng(0)
    mean = rng.uniform(size, 2 * size, 300).astype("f4")
    label = rng.poisson(mean) + rng.choice([0, 0.5], 300)
    expected = np.mean(mean - label * np.log(mean, dtype=float) + special.gammaln(label + 1))
    params = {"eval_metric": "poisson-nloglik", "device": device}
    assert score(tb, params, mean, label=label) == pytest.approx(expected, rel=5e-5)


@pytest.mark.parametrize(
    ("metric", "prediction", "label"),
    [
        ("mape", 1, 0),
        ("rmsle", -2, 1),
        ("rmsle", -1, 1),
        ("gamma-deviance", -1, 1),
        ("gamma-nloglik", -1, 1),
        ("poisson-nloglik", -1, 2),
        ("tweedie-nloglik@1.5", -1, 2),
        ("tweedie-nloglik@1", 0, 0),
        ("mphe", 1e25, 0),
    ],
)
def test_a_metric_outside_its_domain_is_as_xgboosts_unless_the_row_has_no_weight(
    metric, prediction, label
):
    margin, params = np.array([1.5, prediction], "f4"), {"eval_metric": metric}
    for weight in ([1, 1e-9], [1, 0]):
        ours, theirs = (
            score(library, params, margin, label=[1, label], weight=weight)
            for library in (tb, xgboost)
        )
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def bounds(lower, upper):
    return {"label_lower_bound": lower, "label_upper_bound": upper}


@pytest.mark.parametrize(
    ("params", "info", "message"),
    [
        ({"objective": "reg:gamma"}, {}, "be positive.*row 0 has 0"),
        ({"objective": "count:poisson"}, {"label": [1, -1, 0, 0]}, "not be negative.*row 1"),
        ({"objective": "reg:squaredlog1perror"}, {"label": [0, 0, -1, 0]}, "above -1.*row 2"),
        ({"objective": "binary:hinge"}, {"label": [0, 1, 1, 0.5]}, "0 or 1.*row 3"),
        ({"objective": "reg:gamma", "base_score": 0}, {}, "above 0"),
        ({"objective": "reg:squaredlog1perror", "base_score": -1}, {}, "above -1"),
        ({"objective": "reg:pseudohubererror", "huber_slope": 1e-60}, {}, "huber_slope"),
        ({"objective": "reg:normal"}, {"label": np.ones((4, 2))}, "one label column"),
        ({"objective": "reg:normal", "num_target": 3}, {}, "leave out num_class and num_target"),
        ({"objective": "reg:normal"}, {"label": [0, 0, 1e30, 0]}, "too large for float32"),
        ({"objective": "reg:expectileerror"}, {}, "needs expectile_alpha"),
        (QUANTILE | {"quantile_alpha": [0.9, 0.1]}, {}, "ascending"),
        (QUANTILE | {"quantile_alpha": [0.1, 0.9], "eval_metric": "mae"}, {}, "compares 2"),
        (AFT, {}, "needs a matrix with label_lower_bound"),
        (AFT, bounds([1, 3, 1, 1], [2] * 4), "at most label_upper_bound.*row 1"),
        (AFT, bounds([0] * 4, [1, 1, 0, 1]), "be positive.*row 2"),
        ({"eval_metric": "aft-nloglik"}, {}, "'aft-nloglik' needs a matrix with label_lower"),
        ({"eval_metric": "quantile"}, {}, "needs quantile_alpha"),
        ({"eval_metric": "quantile", "quantile_alpha": [0.1, 0.9]}, {}, "do not match 1 outputs"),
        ({"eval_metric": "normal-nloglik"}, {}, "two outputs"),
        ({"eval_metric": "tweedie-nloglik"}, {}, r"power in \[1, 2\)"),
        ({"eval_metric": "tweedie-nloglik@2"}, {}, r"power in \[1, 2\)"),
        ({"eval_metric": "error@x"}, {}, "is not one of"),
    ],
)
def test_what_does_not_suit_is_refused(params, info, message):
    matrix = tb.DMatrix(DATA, **{"label": [0, 1, 2, 3]} | info)
    with pytest.raises(tb.XGBoostError, match=message):
        tb.train(params, matrix, 1, evals=[(matrix, "own")], verbose_eval=False)


def test_a_parameter_counts_as_used_if_the_objective_or_a_metric_reads_it():
    given = {"huber_slope": 2, "quantile_alpha": (0.5,), "tweedie_variance_power": 1.2}
    params = Params(objective="reg:tweedie", eval_metric=("mphe",), **given)
    assert objectives.complaints(params, given) == ["quantile_alpha is not used by reg:tweedie."]


@pytest.mark.parametrize(
    ("name", "section"),
    [
        ("count:poisson", {"poisson_regression_param": {"max_delta_step": "0.699999988"}}),
        ("gamma", {"reg_loss_param": {"scale_pos_weight": "1"}}),
        ("pseudohubererror", {}),
        ("quantileerror", {"quantile_loss_param": {"quantile_alpha": "(0.1, 0.5, 0.52, 0.9)"}}),
    ],
)
def test_the_sections_of_older_files_load(name, section):
    data, info, params = make_case(name)
    booster = tb.train(params, tb.DMatrix(data, **info), 2)
    document = json.loads(booster.save_raw("json"))
    document["learner"]["objective"] = {"name": params["objective"], **section}
    loaded = tb.Booster(model_file=json.dumps(document).encode())
    assert (loaded.inplace_predict(data) == booster.inplace_predict(data)).all()


@pytest.mark.parametrize("own_objective", [False, True])
@pytest.mark.parametrize(
    "name", ["multi:softmax", "multi:softprob", "quantileerror", "normal", "count:poisson"]
)
def test_custom_functions_are_handed_what_xgboost_hands_them(name, own_objective):
    data, info, params = make_case(name)
    target = make_table(len(data), 4, levels=7)[1]

    def watch(library):
        seen, history = [], {}

        def objective(margin, _):
            seen.append(margin.copy())
            return np.asfortranarray((margin.T - target).T, float), np.ones_like(margin)[::-1]

        def metric(prediction, _):
            seen.append(prediction.copy())
            return [("lowest", prediction.min()), ("highest", prediction.max())]

        matrix = library.DMatrix(data, **info)
        library.train(
            params, matrix, 2, obj=objective if own_objective else None, custom_metric=metric,
            evals=[(matrix, "own")], evals_result=history, verbose_eval=False,
        )  # fmt: skip
        return list(history["own"]), [*seen, np.array(list(history["own"].values()))]

    (names, ours), (their_names, theirs) = watch(tb), watch(xgboost)
    assert names == their_names
    for own, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(own, expected, rtol=1e-5, atol=1e-5, strict=True)


def test_the_gradients_of_several_classes_may_come_as_one_column():
    data, label = make_table(task="classes")
    matrix, wanted = tb.DMatrix(data, label), np.eye(4)[label.astype(int)]

    def fit(shape, hessian=1.0):
        def objective(margin, _):
            return (margin - wanted).reshape(shape), np.full(wanted.shape, hessian).reshape(shape)

        return tb.train({"num_class": 4}, matrix, 2, obj=objective).save_raw()

    assert fit((-1, 1)) == fit((-1, 4))
    with pytest.raises(tb.XGBoostError, match=r"hess.*row 0"):
        fit((-1, 1), np.nan)
