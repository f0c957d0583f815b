import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import tallyboost
from tallyboost.cli import fitting, inputs, main, predicting
from tallyboost.storage.budget import Budget

ROWS = 120
SIZE = np.arange(ROWS) % 12
CITY = np.array(["Oslo", "Lima", "007", "Pune", "Rome"])[np.arange(ROWS) % 5]
TRAIN = "train data.csv --label y --out model.json --rounds 20"
PREDICT = "predict model.json data.csv --out out.csv"
LIMIT = "--memory-limit 16MB"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    """Runs a command line and returns what it said. A failure must be one last line."""

    def run(line, *, fails=False):
        try:
            main(line.split())
            status = 0
        except SystemExit as stop:
            status = stop.code
        said = capsys.readouterr().err
        assert bool(status) == fails, said
        if fails:
            assert said.startswith("Error: ") and said.count("\n") == 1, said
        return said

    return run


@pytest.fixture
def small_batches(monkeypatch):
    """Under a limit, a batch is a few rows."""
    monkeypatch.setattr(Budget, "batch_bytes", property(lambda own: 2000 if own.limit else 2**26))


def save(name="data.csv", /, **columns):
    write = pq.write_table if name.endswith(".parquet") else pyarrow.csv.write_csv
    write(pa.table(columns), name)


def predicted(name="out.csv"):
    read = pq.read_table if name.endswith(".parquet") else pyarrow.csv.read_csv
    return read(name).to_pydict()


@pytest.mark.parametrize(
    ("classes", "objective"),
    [
        (["no", "yes"], "binary:logistic"),
        ([False, True], "binary:logistic"),
        ([-1, 1], "binary:logistic"),
        ([0, 1], "binary:logistic"),
        (["only"], "binary:logistic"),
        ([10, 20, 30], "multi:softprob"),
        (["a", "b, c", "é"], "multi:softprob"),
    ],
)
def test_classes_choose_the_objective_and_come_back_as_they_were(run, classes, objective):
    label = [classes[size % len(classes)] for size in SIZE]
    save(size=SIZE, y=label)
    said = run(TRAIN)
    assert f"Objective: {objective}" in said and "20/20" in said
    run(PREDICT)
    result = predicted()
    assert result["prediction"] == label
    assert list(result)[1:] == [f"probability_{str(value).lower()}" for value in classes]


def test_amounts_are_regressed_as_by_the_library(run):
    save("data.parquet", size=SIZE, y=SIZE / 8)
    assert "reg:squarederror" in run(f"{TRAIN} --param max_depth=2".replace("csv", "parquet"))
    assert run(f"{PREDICT} --quiet".replace("csv", "parquet")) == ""
    matrix = tallyboost.DMatrix(SIZE[:, None], SIZE / 8)
    expected = tallyboost.train({"max_depth": 2}, matrix, 20).predict(matrix)
    assert predicted("out.parquet") == {"prediction": expected.tolist()}


def test_a_given_objective_wins(run):
    save(size=SIZE, y=SIZE % 3 * 10)
    run(f"{TRAIN} --param objective=multi:softmax")
    run(PREDICT)
    assert predicted() == {"prediction": (SIZE % 3 * 10).tolist()}
    run(f"{TRAIN} --param objective=reg:squarederror")
    run(PREDICT)
    np.testing.assert_allclose(predicted()["prediction"], SIZE % 3 * 10, atol=0.5)


@pytest.mark.parametrize(
    ("params", "columns"),
    [
        ({"objective": "count:poisson"}, ["prediction"]),
        ({"objective": "reg:normal"}, ["mean", "log_variance"]),
        (
            {"objective": "reg:quantileerror", "quantile_alpha": "0.1,0.9"},
            ["quantile_0.1", "quantile_0.9"],
        ),
    ],
)
def test_each_output_of_an_objective_gets_a_named_column(run, params, columns):
    label = SIZE + np.arange(ROWS) % 5
    save(size=SIZE, y=label)
    run(TRAIN + "".join(f" --param {name}={value}" for name, value in params.items()))
    run(PREDICT)
    matrix, result = tallyboost.DMatrix(SIZE[:, None], label), predicted()
    expected = tallyboost.train(params, matrix, 20).predict(matrix, strict_shape=True)
    assert list(result) == columns
    np.testing.assert_allclose(list(result.values()), expected.T, rtol=1e-6)


@pytest.mark.parametrize(("objective", "more"), [("hinge", []), ("logitraw", ["margin"])])
def test_classifiers_without_probabilities_give_the_labels_back(run, objective, more):
    label = np.where(SIZE > 4, "yes", "no").tolist()
    save(size=SIZE, y=label)
    run(f"{TRAIN} --param objective=binary:{objective}")
    run(PREDICT)
    assert predicted()["prediction"] == label and list(predicted())[1:] == more


def test_an_upper_bound_means_survival_and_an_empty_one_is_infinite(run):
    lower = SIZE + 1.0
    upper = np.where(np.arange(ROWS) % 5 == 0, np.inf, lower)
    save(size=SIZE, y=lower, end=pa.array(upper, mask=np.isinf(upper)))
    assert "valid-aft-nloglik" in run(f"{TRAIN} --upper end --valid data.csv")
    run(PREDICT)
    matrix = tallyboost.DMatrix(SIZE[:, None], label_lower_bound=lower, label_upper_bound=upper)
    expected = tallyboost.train({"objective": "survival:aft"}, matrix, 20).predict(matrix)
    np.testing.assert_allclose(predicted()["prediction"], expected, rtol=1e-6)


def test_a_column_of_queries_means_ranking(run):
    label = SIZE // 4
    save(size=SIZE, city=CITY, y=label)
    assert "valid-ndcg" in run(f"{TRAIN} --qid city --valid data.csv")
    run(PREDICT)
    matrix = tallyboost.DMatrix(SIZE[:, None], label, qid=CITY)
    expected = tallyboost.train({"objective": "rank:ndcg"}, matrix, 20).predict(matrix)
    np.testing.assert_allclose(predicted()["prediction"], expected, rtol=1e-6)


def test_libsvm_has_its_own_queries(run):
    lines = [f"{size // 4} qid:{row // 8} 0:{size + 1}" for row, size in enumerate(SIZE)]
    Path("data.libsvm").write_text("\n".join(lines))
    said = run("train data.libsvm --out model.json --rounds 5 --param objective=rank:pairwise")
    assert "train-ndcg@32 1." in said


def test_prediction_takes_columns_by_name_and_reads_categories_as_text(run):
    save(size=SIZE, city=CITY, y=(CITY == "007"))
    assert "Categorical: city." in run(TRAIN)
    Path("data.csv").write_text("note;CITY;size\n1;007;3\noops;007;4\n")
    assert "Warning" not in run(PREDICT)
    assert predicted()["prediction"] == [True, True]
    Path("data.csv").write_text("city,sizes\nOslo,3\n")
    assert "no column 'size'" in run(PREDICT, fails=True)


def test_columns_can_be_weights_ignored_or_categorical(run):
    ticket = [*map(str, range(ROWS - 1)), "lost"]
    label = np.where(np.arange(ROWS) < 60, SIZE % 2, 1 - SIZE % 2)
    save(ticket=ticket, size=SIZE, w=np.arange(ROWS) // 60, y=label)
    assert "'lost' in data row 120" in run(TRAIN, fails=True)
    run(f"{TRAIN} --ignore ticket --categorical size --weight w")
    booster = tallyboost.Booster(model_file="model.json")
    assert (booster.feature_names, booster.feature_types) == (["size"], ["c"])
    save("new.parquet", size=[2, 3])
    run("predict model.json new.parquet --out out.csv")
    assert predicted()["prediction"] == [1, 0]


def test_a_date_column_must_stay_dates(run):
    save(day=np.datetime64("2024-01-01") + SIZE, y=SIZE > 5)
    run(TRAIN)
    Path("data.csv").write_text("day\n06.01.2024\n07.01.2024\n")
    run(PREDICT)
    assert predicted()["prediction"] == [False, True]
    save(day=[45297])
    assert "held dates" in run(PREDICT, fails=True)


def test_early_stopping_keeps_the_best_round(run):
    save(size=SIZE, y=np.where(SIZE > 5, "a", "b"))
    save("valid.csv", y=np.where(SIZE > 5, "b", "a"), size=SIZE)
    assert "valid-logloss" in run(f"{TRAIN} --valid valid.csv --early-stopping 3")
    assert tallyboost.Booster(model_file="model.json").num_boosted_rounds() == 1
    save("valid.csv", y=["a", "c"], size=[1, 2])
    assert "'c' in data row 2" in run(f"{TRAIN} --valid valid.csv", fails=True)


def test_libsvm_has_its_own_labels_and_is_padded(run):
    Path("data.svm").write_text("+1 1:1 5:2\n-1 1:3\n" * 20)
    Path("new.svm").write_text("0 1:3\n")
    run("train data.svm --out model.ubj --rounds 5")
    run("predict model.ubj new.svm --out out.csv")
    assert predicted()["prediction"] == [-1]
    Path("new.svm").write_text("0 9:3\n")
    assert "index 9" in run("predict model.ubj new.svm --out out.csv", fails=True)


def test_a_model_without_names_takes_columns_in_order(run):
    booster = tallyboost.train({}, tallyboost.DMatrix(SIZE[:, None], SIZE), 3)
    booster.save_model("model.json")
    save(size=SIZE)
    run(PREDICT)
    np.testing.assert_allclose(predicted()["prediction"], booster.inplace_predict(SIZE[:, None]))
    save(size=SIZE, y=SIZE)
    assert "no names" in run(PREDICT, fails=True)


def test_a_label_cannot_become_a_formula(run):
    save(size=SIZE, y=np.array(["=1+1", "@x", "-a", "plain"])[SIZE % 4])
    run(TRAIN)
    run(PREDICT)
    assert predicted()["prediction"][:4] == ["'=1+1", "'@x", "'-a", "plain"]
    run("predict model.json data.csv --out out.parquet")
    assert predicted("out.parquet")["prediction"][0] == "=1+1"


def test_a_warning_is_one_line(run):
    save(city=["Oslo", "OSLO"] * 20, y=[0, 1] * 20)
    [line] = run(f"{TRAIN} --quiet").splitlines()
    assert line.startswith("Warning: Column 'city'")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train data.csv --label y", "--out"),
        ("train data.csv --out model.json", "--label must name"),
        ("train absent.csv --label y --out model.json", "absent.csv"),
        (f"{TRAIN} --label sise", "Did you mean 'size'?"),
        (f"{TRAIN} --label holes", "missing in data row 2"),
        (f"{TRAIN} --label name", "objective=multi:softprob"),
        (f"{TRAIN} --label name --param objective=reg:squarederror", "must be numbers"),
        (f"{TRAIN} --param objective=binary:logistic", "takes two"),
        (f"{TRAIN} --quiet --param objective=reg:gamma", "must be positive"),
        (f"{TRAIN} --quiet --param objective=reg:quantileerror", "needs quantile_alpha"),
        (f"{TRAIN} --param objective=survival:aft", "needs --upper"),
        (f"{TRAIN} --upper size --param objective=reg:gamma", "is for survival:aft"),
        (f"{TRAIN} --param objective=rank:map", "needs --qid"),
        (f"{TRAIN} --upper name", "must hold numbers"),
        (f"{TRAIN} --param max_dept=3", "Did you mean 'max_depth'?"),
        (f"{TRAIN} --param max_depth", "NAME=VALUE"),
        (f"{TRAIN} --param num_class=2", "num_class=2"),
        (f"{TRAIN} --early-stopping 3", "--valid"),
        (f"{TRAIN} --memory-limit lots", "--memory-limit is 'lots'"),
        (f"{TRAIN} --cache-dir absent", "no such folder"),
        (f"{TRAIN} --out absent/model.json", "no folder"),
        (f"{TRAIN} --out .", "is a folder"),
        (f"{TRAIN} --out link.csv", "overwrite the input"),
        ("predict absent.json data.csv --out out.csv", "absent.json"),
        ("predict data.csv data.csv --out out.csv", "data.csv"),
        ("predict model.json *.csv --out data.csv", "overwrite the input"),
        ("predict model.json data.csv --out out.xlsx", ".csv or .parquet"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(run, small_batches, line, message):
    save(size=SIZE, holes=[1, None] * 60, name=[f"n{row}" for row in range(ROWS)], y=SIZE % 3)
    os.symlink("data.csv", "link.csv")
    assert message in (said := run(line, fails=True))
    if "--memory-limit" not in line:
        assert run(f"{line} {LIMIT}", fails=True) == said
    assert sorted(os.listdir()) == ["data.csv", "link.csv"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("data.csv", "--label city --valid data.csv --weight w"),
        ("data.csv", "--label y --categorical size --param max_bin=8 --param subsample=0.5"),
        ("data.csv", "--label size --qid city --valid data.csv"),
        ("data.csv", "--label w --upper end"),
        ("data.parquet", "--label y --param tree_method=approx --valid data.parquet"),
        ("data.parquet", "--label y --ignore city --ignore late --param booster=gblinear"),
        ("data.svm", "--valid data.svm"),
    ],
)
def test_a_memory_limit_changes_neither_model_nor_predictions(run, small_batches, name, options):
    y, rows = np.random.default_rng(0).normal(SIZE), np.arange(ROWS)
    late = pa.array(CITY[::-1], mask=rows < 90)
    save(name, size=SIZE, x=y + rows % 7, city=CITY, late=late, w=1 + rows % 3, end=3 + SIZE, y=y)
    Path("data.svm").write_text("".join(f"{y[r]} 0:{SIZE[r]} {1 + r // 50}:1\n" for r in rows))
    results = []
    for limit in ("", LIMIT):
        said = run(f"train {name} --out model.ubj --rounds 4 {options} {limit}").splitlines()
        run(f"predict model.ubj {name} --out out.csv {limit}")
        run(f"predict model.ubj {name} --out out.parquet {limit}")
        outputs = Path("out.csv").read_text(), predicted("out.parquet")
        results.append((Path("model.ubj").read_bytes(), said[:2], said[-1], outputs))
    assert results[0] == results[1]


def test_a_table_too_large_for_free_memory_streams_unasked(run, monkeypatch):
    save(size=SIZE, city=CITY, y=SIZE / 8)
    run(TRAIN)
    expected = Path("model.json").read_bytes()
    monkeypatch.setattr(Budget, "holds", lambda *_: False)
    monkeypatch.delattr(inputs, "read_table")
    run(TRAIN)
    assert Path("model.json").read_bytes() == expected


def test_unseen_categories_in_many_batches_are_one_warning(run, small_batches):
    save(city=CITY, y=SIZE / 8)
    run(TRAIN)
    save(city=[f"town {row}" for row in range(1000)])
    [line] = run(f"{PREDICT} {LIMIT} --quiet").splitlines()
    assert "never saw" in line


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_predictions_that_are_interrupted_leave_the_old_file(run, monkeypatch, out):
    def interrupted(*_):
        yield pa.table({"prediction": [1.0]})
        raise KeyboardInterrupt

    save(size=SIZE, y=SIZE / 8)
    run(TRAIN)
    Path(out).write_text("old")
    monkeypatch.setattr(predicting, "_predictions", interrupted)
    run(f"{PREDICT} --out {out}", fails=True)
    assert Path(out).read_text() == "old" and len(os.listdir()) == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_training_leaves_no_cache(monkeypatch, number):
    def signalled(*_, **__):
        assert os.listdir("cache")
        assert callable(signal.getsignal(number))
        signal.raise_signal(number)

    save(size=SIZE, y=SIZE / 8)
    os.mkdir("cache")
    monkeypatch.setattr(fitting, "train", signalled)
    with pytest.raises(SystemExit) as stop:
        main(f"{TRAIN} {LIMIT} --cache-dir cache --param tree_method=approx".split())
    assert stop.value.code == 128 + number
    assert os.listdir("cache") == [] and not Path("model.json").exists()


@pytest.mark.parametrize("line", [TRAIN, PREDICT])
def test_a_missing_pyarrow_names_the_extra(run, monkeypatch, line):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "needs pyarrow, from the `files` extra (pip install" in run(line, fails=True)


def test_help_imports_no_reader():
    command = [sys.executable, "-X", "importtime", "-m", "tallyboost", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "predict" in done.stdout
    assert "pyarrow" not in done.stderr and "duckdb" not in done.stderr
