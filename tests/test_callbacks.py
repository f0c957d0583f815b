import contextlib
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import make_table

import tallyboost as tb
from tallyboost.callback import (
    CallbackContainer,
    EarlyStopping,
    EvaluationMonitor,
    ProgressBar,
    TrainingCallback,
    display,
)
from tallyboost.collective.threads import run_ranks

DATA, LABEL = make_table()


def train(params=(), rounds=3, **options):
    matrix = tb.DMatrix(DATA, LABEL)
    return tb.train(dict(params), matrix, rounds, **{"evals": [(matrix, "own")]} | options)


def on_terminal(action):
    """What a pseudo-terminal shows of it."""
    termios, (screen, device) = pytest.importorskip("termios"), os.openpty()
    termios.tcsetwinsize(device, (24, 100))
    with (
        open(device, "w") as terminal,
        contextlib.redirect_stdout(terminal),
        contextlib.redirect_stderr(terminal),
    ):
        action()
        print("the end", flush=True)
        shown = b""
        while b"the end" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    return shown.decode().partition("the end")[0]


def test_a_terminal_gets_a_bar_with_the_metric_in_place_of_lines():
    def fit():
        tb.XGBRegressor(n_estimators=3).fit(DATA, LABEL, eval_set=[(DATA, LABEL)])

    def cv():
        tb.cv({}, tb.DMatrix(DATA, LABEL), 3, verbose_eval=True)

    for action, metric in ((train, "own-rmse:"), (fit, "validation_0-rmse:"), (cv, "test-rmse:")):
        shown = on_terminal(action)
        assert "3/3" in shown and metric in shown and "[0]" not in shown


def test_a_terminal_gets_lines_if_they_are_asked_for_or_a_bar_is_out_of_place():
    for action in (
        lambda: train(verbose_eval=1),
        lambda: train({"verbosity": 0}),
        lambda: train(verbose_eval=False, callbacks=[EvaluationMonitor()]),
        lambda: ThreadPoolExecutor(1).submit(train).result(),
    ):
        assert [line[:4] for line in on_terminal(action).splitlines()] == [
            "[0]\t",
            "[1]\t",
            "[2]\t",
        ]
    assert on_terminal(lambda: train(verbose_eval=False)) == ""


def test_a_fit_that_prints_nothing_elsewhere_shows_a_bar_only_while_it_is_slow(monkeypatch, capsys):
    def fit():
        tb.XGBRegressor(n_estimators=3).fit(DATA, LABEL)

    monkeypatch.setattr(display, "PATIENCE", 1e9)
    assert on_terminal(fit) == ""
    monkeypatch.setattr(display, "PATIENCE", 0)
    for action in (fit, lambda: train(evals=None), lambda: tb.cv({}, tb.DMatrix(DATA, LABEL), 3)):
        shown = on_terminal(action)
        assert "0/3" in shown and shown.endswith(" \r")
        action()
    assert capsys.readouterr() == ("", "")


def test_a_bar_is_closed_when_training_fails():
    bar = ProgressBar(3)
    with pytest.raises(ZeroDivisionError):
        train(callbacks=[bar], custom_metric=lambda *_: 1 / 0)
    assert pickle.loads(pickle.dumps(bar)).rounds == 3


def test_a_container_drives_a_loop_of_ones_own():
    matrix, lines, expected = tb.DMatrix(DATA, LABEL), [], {}
    monitor, evals = EvaluationMonitor(logger=lines.append), [(matrix, "own")]
    hooks = CallbackContainer([monitor, monitor])
    booster = hooks.before_training(tb.Booster({}, [matrix]))
    for epoch in range(3):
        assert not hooks.before_iteration(booster, epoch, matrix, evals)
        booster.update(matrix, epoch)
        assert not hooks.after_iteration(booster, epoch, matrix, evals)
    train(evals_result=expected)
    assert hooks.after_training(booster) is booster
    assert hooks.history == expected and len(lines) == 3


def test_a_hook_that_forgets_to_return_the_model_is_named():
    class Forgetful(TrainingCallback):
        def before_training(self, model):
            pass

    with pytest.raises(TypeError, match=r"Forgetful\.before_training must return the model"):
        train(callbacks=[Forgetful()])


@pytest.mark.parametrize(
    ("name", "best"),
    [("ndcg@3-", 2), ("map-", 2), ("aucpr", 2), ("mape", 0), ("f1_score", 2), ("crps_score", 0)],
)
def test_early_stopping_knows_which_way_a_metric_improves(name, best):
    pytest.importorskip("sklearn.metrics")
    values, stopper = iter([1, 2, 3]), EarlyStopping(rounds=5)
    booster = train(callbacks=[stopper], custom_metric=lambda *_: (name, next(values)))
    assert booster.best_iteration == best
    assert stopper.stopping_history == {"own": {name: [1, 2, 3]}}
    assert stopper.best_scores["own"][name][-1] == booster.best_score


def test_a_custom_metric_is_averaged_over_ranks():
    def run(rank):
        history = {}
        train(rounds=1, custom_metric=lambda *_: ("rank", rank), evals_result=history)
        return history["own"]["rank"]

    assert run_ranks(2, run) == [[0.5], [0.5]]
