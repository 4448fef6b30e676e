"""The exceptions."""

from collections.abc import Iterable


class Error(RuntimeError):
    """A call has failed. Later calls on its group fail too, until that is shrunk."""

    ranks: list[int]
    """The members at fault, sorted. Empty if the fault is no other member's."""

    job_ranks: list[int]
    """The ranks at fault by their numbers in the whole job, members or not."""

    def __init__(self, message: str, ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.ranks = self.job_ranks = sorted(ranks)


class InvalidArgumentError(Error, ValueError):
    """An argument or a setting of this rank is wrong."""


class MismatchError(Error):
    """Ranks disagree about a call, or another rank's arguments were wrong."""


class PeerLostError(Error):
    """A rank died, or left while it was still needed."""


class TimeoutError(Error):
    """A rank stayed silent or absent for longer than the timeout."""


class ProtocolError(Error):
    """A peer sent what this version never sends, or it was corrupted on the way."""


class IoError(Error):
    """The system refused a socket, an address or memory."""


class AbortedError(Error):
    """A rank called `abort`, or was interrupted."""


class DeadlockError(Error):
    """Ranks wait for each other. Only a job that looks for deadlocks gives this."""


def of(kind: str, message: str, ranks: list[int], job_ranks: list[int]) -> Error:
    """The exception for a kind of error, as Rust names that."""
    error: Error = globals().get(f"{kind}Error", Error)(message, ranks)
    error.job_ranks = job_ranks
    return error


for _class in [Error, *Error.__subclasses__()]:
    _class.__module__ = "rankwise"
