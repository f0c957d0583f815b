"""Callbacks that show how training goes."""

import importlib.util
import multiprocessing
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from tallyboost import collective
from tallyboost.booster import Booster
from tallyboost.callback.base import EvalsLog, Model, TrainingCallback
from tallyboost.errors import XGBoostError

PATIENCE = 1.0  # seconds before a transient bar appears


def _format(score: Any, show_stdv: bool) -> str:
    if isinstance(score, tuple):
        return f"{score[0]:.5f}+{score[1]:.5f}" if show_stdv else f"{score[0]:.5f}"
    return f"{score:.5f}"


def _latest(evals_log: EvalsLog, show_stdv: bool = False) -> list[str]:
    return [
        f"{data}-{metric}:{_format(history[-1], show_stdv)}"
        for data, metrics in evals_log.items()
        for metric, history in metrics.items()
    ]


class EvaluationMonitor(TrainingCallback):
    """Prints the metrics every `period` rounds and after the last, on one rank."""

    def __init__(
        self,
        rank: int = 0,
        period: int = 1,
        show_stdv: bool = False,
        logger: Callable[[str], None] = collective.communicator_print,
    ) -> None:
        if period < 1:
            raise XGBoostError(f"period must be at least 1, not {period}.")
        self.printer_rank, self.period = rank, period
        self.show_stdv, self._logger = show_stdv, logger
        self._unprinted: str | None = None

    def before_training(self, model: Model) -> Model:
        self._unprinted = None
        return model

    def after_iteration(self, model: Model, epoch: int, evals_log: EvalsLog) -> bool:
        if evals_log and collective.current().rank == self.printer_rank:
            line = "\t".join([f"[{epoch}]", *_latest(evals_log, self.show_stdv)]) + "\n"
            self._unprinted = line if epoch % self.period else None
            if self._unprinted is None:
                self._logger(line)
        return False

    def after_training(self, model: Model) -> Model:
        if self._unprinted is not None:
            self._logger(self._unprinted)
            self._unprinted = None
        return model


def _in_notebook() -> bool:
    return type(sys.stdout).__module__.startswith("ipykernel")


def _is_watched() -> bool:
    """Whether output goes straight to a person, from the one thread that may draw on the screen."""
    on_terminal = all(getattr(out, "isatty", bool)() for out in (sys.stdout, sys.stderr))
    return (
        (on_terminal or _in_notebook())
        and threading.current_thread() is threading.main_thread()
        and multiprocessing.current_process().name == "MainProcess"
    )


class ProgressBar(TrainingCallback):
    """Shows progress towards `rounds` rounds and the latest metrics, on standard error.

    In a notebook with ipywidgets it is a widget. A `transient` bar appears only once training has
    taken a second, and is removed at the end.
    """

    def __init__(self, rounds: int, *, show_stdv: bool = False, transient: bool = False) -> None:
        self.rounds, self.show_stdv, self.transient = rounds, show_stdv, transient
        self._bar: Any = None

    def before_training(self, model: Model) -> Model:
        as_widget = _in_notebook() and importlib.util.find_spec("ipywidgets")
        if collective.current().rank == 0:
            self._bar = importlib.import_module("tqdm.notebook" if as_widget else "tqdm").tqdm(
                total=self.rounds,
                unit="round",
                leave=not self.transient,
                delay=PATIENCE * self.transient,
                bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}{postfix}]",
            )
        return model

    def after_iteration(self, model: Model, epoch: int, evals_log: EvalsLog) -> bool:
        if self._bar is not None:  # a narrow terminal cuts the line, so the last metric goes first
            metrics = reversed(_latest(evals_log, self.show_stdv))
            self._bar.set_postfix_str(" ".join(metrics), refresh=False)
            self._bar.update()
        return False

    def after_training(self, model: Model) -> Model:
        if self._bar is not None:
            self._bar.total = self._bar.n  # a widget would show stopping early as a failure
        self.close()
        return model

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


def default_display(
    verbose: bool | int | None,
    rounds: int,
    callbacks: Sequence[TrainingCallback],
    booster: Booster,
    show_stdv: bool = False,
) -> list[TrainingCallback]:
    """What `verbose_eval` asks for: a line every so many rounds, or nothing if it is False.

    Where a person is watching, True is a bar in place of the lines, and None a transient bar.
    """
    has_own = any(isinstance(each, ProgressBar | EvaluationMonitor) for each in callbacks)
    may_draw = not has_own and not booster._state.params.is_silent
    if (verbose is True or verbose is None) and may_draw and _is_watched():
        return [ProgressBar(rounds, show_stdv=show_stdv, transient=verbose is None)]
    return [EvaluationMonitor(period=int(verbose), show_stdv=show_stdv)] if verbose else []
