"""Files in each stored format's first version, made from `make_frame`, must keep opening whole."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tallyboost as tb

FOLDER = Path(__file__).parent / "stored"
pytestmark = pytest.mark.filterwarnings("ignore:The columns")


def make_frame():
    count = np.arange(60)
    columns = {"size": np.where(count % 9, count % 7, np.nan), "day": 20240100 + count % 5}
    frame = pd.DataFrame(columns | {"town": np.array(["Ely", "Åre", "Pau"])[count % 3]})
    return frame, count % 7 + count % 5 * 2.0 + (count % 3 == 1)


@pytest.mark.parametrize("name", ["model.json", "model.ubj", "booster.pickle"])
def test_a_model_predicts_and_resumes_as_it_did(name):
    content, (frame, label) = (FOLDER / name).read_bytes(), make_frame()
    booster = pickle.loads(content) if name.endswith("pickle") else tb.Booster(model_file=content)
    saved, resumed = json.loads((FOLDER / "predictions.json").read_text())
    assert booster.inplace_predict(frame).tolist() == saved
    assert booster.attr("note") == "kept"
    further = tb.train({}, tb.DMatrix(frame, label), 1, xgb_model=booster)
    assert further.inplace_predict(frame).tolist() == resumed


def test_a_saved_matrix_has_all_that_it_had():
    matrix, (frame, label) = tb.DMatrix(FOLDER / "matrix.buffer"), make_frame()
    assert matrix.feature_names == list(frame)
    np.testing.assert_array_equal(matrix.get_label(), label)
    np.testing.assert_array_equal(matrix.get_weight(), label + 1)
    assert matrix.get_group().tolist() == [20, 20, 20]
    booster = tb.Booster(model_file=FOLDER / "model.json")
    np.testing.assert_array_equal(booster.predict(matrix), booster.inplace_predict(frame))
