"""What a user with no extras can do, and is told. `make check-install` runs this."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import tallyboost as tb

assert Path(tb.__file__).is_relative_to(sys.prefix)
data = np.random.default_rng(0).normal(size=(1000, 5))
label = data[:, 0] > data[:, 1]
matrix = tb.DMatrix(data, label)
booster = tb.train({"objective": "binary:logistic"}, matrix, 20)
booster.save_model("model.json")
chances = tb.Booster(model_file="model.json").inplace_predict(data)
assert np.array_equal(chances, booster.predict(matrix)) and np.mean((chances > 0.5) == label) > 0.98

Path("data.csv").write_text("x,y\n1,2\n")
NEEDS = [
    ("scikit-learn", lambda: tb.XGBClassifier),
    ("scikit-learn", lambda: tb.cv({}, matrix, stratified=True)),
    ("dask", lambda: tb.dask),
    ("files", lambda: tb.DMatrix("data.csv?format=csv")),
    ("files", lambda: booster.get_categories(export_to_arrow=True).to_arrow()),
    ("plotting", lambda: tb.plot_importance(booster)),
    ("plotting", lambda: tb.to_graphviz(booster)),
    ("pandas", booster.trees_to_dataframe),
    ("cuda13", lambda: tb.DMatrix(type("OnGpu", (), {"__cuda_array_interface__": {}})())),
]
for extra, action in NEEDS:
    try:
        action()
    except ImportError as error:
        print(error)
        assert f"`{extra}` extra (pip install" in str(error)
    else:
        raise AssertionError(f"{extra} seems to be installed")

command = [sys.executable, "-m", "tallyboost", "train", "data.csv", "--out", "model.json"]
said = subprocess.run(command, capture_output=True, text=True).stderr
assert 'the `files` extra (pip install "duckdb' in said, said
