"""`train` and `cv`: the loops over rounds, evaluation and callbacks."""

from tallyboost.training.loop import train
from tallyboost.training.validation import CVPack, cv

__all__ = ["CVPack", "cv", "train"]
