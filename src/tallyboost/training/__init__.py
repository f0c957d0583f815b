"""`train` and `cv`: the loops over rounds, evaluation and callbacks."""

from tallyboost.training.loop import train

__all__ = ["train"]
