import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import fit, make_table

import tallyboost as tb
from tallyboost.backends.devices import count_gpus
from tallyboost.params import Params, check, parse

DATA, LABEL = make_table(task="classes")


@pytest.mark.parametrize(
    ("params", "complaint"),
    [
        ({"eta": -1}, "eta=-1.*>= 0"),
        ({"eta": float("nan")}, "eta=nan"),
        ({"max_depth": 2.5}, "max_depth=2.5"),
        ({"subsample": 0}, "subsample=0.*> 0 and <= 1"),
        ({"max_bin": 1}, "max_bin=1"),
        ({"grow_policy": "best"}, "one of 'depthwise', 'lossguide'"),
        ({"device": "tpu"}, "cpu, cuda or cuda:N"),
        ({"objective": "binary"}, "'binary' is not one of.*binary:logistic"),
        ({"eval_metric": "r2"}, "'r2' is not one of"),
        ({"eta": 0.1, "learning_rate": 0.2}, "eta=0.1 and learning_rate=0.2"),
        ({"monotone_constraints": (1,) * 7}, "7 monotone_constraints for 6"),
        ({"objective": "multi:softmax"}, "needs num_class"),
        ({"objective": "multi:softmax", "num_class": 2}, r"below num_class=2.*row \d+ has 2"),
        ({"objective": "binary:logistic"}, r"in \[0, 1\].*row \d+ has 2"),
        ({"objective": "binary:logistic", "base_score": 2}, "base_score must be in"),
        ({"num_class": 3, "objective": "reg:squarederror"}, "multi:softprob"),
    ],
)
def test_a_bad_parameter_is_refused_by_name(params, complaint):
    with pytest.raises(tb.XGBoostError, match=complaint):
        fit(DATA, LABEL, params)


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.warns(UserWarning, match="'max_dept' is not used. Did you mean 'max_depth'"):
        fit(DATA, LABEL, {"max_dept": 3})


def test_a_parameter_that_the_objective_ignores_gets_a_warning():
    with pytest.warns(UserWarning, match="scale_pos_weight.*not used by reg:squarederror"):
        fit(DATA, LABEL, {"scale_pos_weight": 3})


def test_aliases_text_and_numpy_scalars_mean_the_same():
    plain = {"learning_rate": 0.5, "reg_lambda": 2, "max_depth": 3, "seed": 4}
    spelt = {"eta": "0.5", "lambda": np.float32(2), "max_depth": 3.0, "random_state": np.int64(4)}
    spelt |= {"booster": "gbtree", "tree_method": "hist", "gamma": None}
    assert fit(DATA, LABEL, spelt).save_raw() == fit(DATA, LABEL, plain).save_raw()


def test_gpu_hist_means_cuda():
    assert Params(tree_method="gpu_hist").wanted_device == "cuda"
    assert Params(tree_method="gpu_hist", device="gpu:1").wanted_device == "cuda:1"


def test_without_a_gpu_the_cpu_stands_in_with_a_warning():
    if count_gpus():
        pytest.skip("needs a machine without a GPU")
    with pytest.warns(UserWarning, match="no GPU is visible"):
        booster = fit(DATA, LABEL, {"device": "cuda"})
    assert booster.save_raw() == fit(DATA, LABEL).save_raw()


def test_num_class_alone_means_softmax_and_metrics_add_up():
    matrix = tb.DMatrix(*make_table(task="classes"))
    booster = tb.train({"num_class": 3, "eval_metric": "merror"}, matrix, 1)
    booster.set_param("eval_metric", "mlogloss")
    assert set(booster.predict(matrix)) == {0, 1, 2}
    assert re.findall(r"eval-(\w+)", booster.eval(matrix)) == ["merror", "mlogloss"]


def test_the_reference_page_lists_the_parameters_as_declared():
    docs = Path(__file__).parents[1] / "docs"
    table = runpy.run_path(str(docs / "parameter_table.py"))["parameter_table"]()
    assert table in (docs / "parameters.md").read_text(encoding="utf-8")


def test_nthread_wins_over_n_jobs():
    for given in ([("nthread", 4), ("n_jobs", -1)], [("n_jobs", -1), ("nthread", 4)]):
        assert parse(given) == ({"nthread": 4}, [])


def test_monotone_constraints_in_a_series_go_by_its_names_if_it_has_any():
    named = pd.Series({"c": -1, "a": 1})
    for given in (named, dict(named)):
        assert check("monotone_constraints", given) == {"c": -1, "a": 1}
    assert check("monotone_constraints", pd.Series([-1, 1])) == (-1, 1)
