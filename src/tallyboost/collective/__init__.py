"""How the ranks of one fit talk to each other. One machine is a communicator of one."""

from tallyboost.collective.communicator import Communicator, current, using
from tallyboost.collective.limits import Config
from tallyboost.collective.operations import (
    Op,
    allreduce,
    broadcast,
    communicator_print,
    get_processor_name,
    get_rank,
    get_world_size,
    is_distributed,
)

__all__ = [
    "Communicator",
    "Config",
    "Op",
    "allreduce",
    "broadcast",
    "communicator_print",
    "current",
    "get_processor_name",
    "get_rank",
    "get_world_size",
    "is_distributed",
    "using",
]
