"""How the ranks of one fit talk to each other. One machine is a communicator of one."""

from tallyboost.collective.communicator import Communicator, current, using

__all__ = ["Communicator", "current", "using"]
