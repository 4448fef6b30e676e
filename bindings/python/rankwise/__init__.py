"""Collective communication: allreduce, broadcast and the rest, on arrays in place.

>>> import array, rankwise
>>> comm = rankwise.init()  # alone, a world of one
>>> data = array.array("f", [1, 2])
>>> comm.allreduce(data)
>>> data.tolist()
[1.0, 2.0]
"""

from ._communicator import Communicator, Consensus
from ._cuda import StreamOrdered
from ._errors import (
    AbortedError,
    DeadlockError,
    Error,
    InvalidArgumentError,
    IoError,
    MismatchError,
    PeerLostError,
    ProtocolError,
    TimeoutError,
)
from ._functions import Finding, Hunted, Report, Verdict, hunt, verify
from ._joining import Store, init
from ._native import VERSION as __version__
from ._request import Request, Status, wait_all, wait_any
from ._simulator import Simulation, compute, now, simulate

__all__ = [
    "AbortedError",
    "Communicator",
    "Consensus",
    "DeadlockError",
    "Error",
    "Finding",
    "Hunted",
    "InvalidArgumentError",
    "IoError",
    "MismatchError",
    "PeerLostError",
    "ProtocolError",
    "Report",
    "Request",
    "Simulation",
    "Status",
    "Store",
    "StreamOrdered",
    "TimeoutError",
    "Verdict",
    "__version__",
    "compute",
    "hunt",
    "init",
    "now",
    "simulate",
    "verify",
    "wait_all",
    "wait_any",
]
