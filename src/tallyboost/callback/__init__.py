"""Hooks into the training loop."""

from tallyboost.callback.base import CallbackContainer, EvalsLog, TrainingCallback
from tallyboost.callback.display import EvaluationMonitor, ProgressBar
from tallyboost.callback.steering import EarlyStopping, LearningRateScheduler, TrainingCheckPoint

__all__ = [
    "CallbackContainer",
    "EarlyStopping",
    "EvalsLog",
    "EvaluationMonitor",
    "LearningRateScheduler",
    "ProgressBar",
    "TrainingCallback",
    "TrainingCheckPoint",
]
