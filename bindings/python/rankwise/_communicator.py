"""One rank's handle on a group of ranks."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, cast

from . import _calls, _native
from ._calls import Array, Call, Op
from ._request import Request, Status

P = ParamSpec("P")


class Consensus(NamedTuple):
    """What `Communicator.agree` has settled. All ranks that get one get the same."""

    flag: bool
    """Whether every rank that took part passed True."""
    lost: list[int]
    """The ranks that are dead, or were silent for too long."""


def _blocking(
    describe: Callable[P, Call],
) -> Callable[Concatenate["Communicator", P], None]:
    def method(self: "Communicator", /, *args: P.args, **kwargs: P.kwargs) -> None:
        self._group.collective(True, describe(*args, **kwargs))

    _label(method, describe, describe.__name__, describe.__doc__, None)
    return method


def _non_blocking(
    describe: Callable[P, Call],
) -> Callable[Concatenate["Communicator", P], Request[None]]:
    def method(
        self: "Communicator", /, *args: P.args, **kwargs: P.kwargs
    ) -> Request[None]:
        return Request(self._group.collective(False, describe(*args, **kwargs)))

    name = describe.__name__
    _label(method, describe, f"i{name}", f"Starts `{name}`.", Request[None])
    return method


def _label(
    method: Any, describe: Callable[..., Call], name: str, doc: str | None, gives: Any
) -> None:
    """Has `help` and editors show the method as if it had been written out."""
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    parameters = [own, *inspect.signature(describe).parameters.values()]
    method.__signature__ = inspect.Signature(parameters, return_annotation=gives)
    method.__name__, method.__qualname__ = name, f"Communicator.{name}"
    method.__doc__ = doc


class Communicator:
    """One rank's handle on a group of ranks. `rankwise.init` makes the first.

    All ranks make the same collective calls in the same order. A call gives the right
    answer or raises `rankwise.Error`. Arrays are flat sequences of elements in C order,
    whatever their strides. Different threads may use different groups at once.
    """

    __slots__ = ("_group",)

    def __init__(self, group: _native.Group) -> None:
        self._group = group

    @property
    def rank(self) -> int:
        """This rank's number, from 0 to `size - 1`."""
        return self._group.rank

    @property
    def size(self) -> int:
        """How many ranks the group has."""
        return self._group.size

    def allreduce(self, data: Array, op: Op = "sum") -> None:
        """Replaces `data` with the reduction of all ranks'. All get the same bits."""
        if not self._group.try_allreduce(data, op):
            self._group.collective(True, _calls.allreduce(data, op))

    iallreduce = _non_blocking(_calls.allreduce)
    allreduce_into = _blocking(_calls.allreduce_into)
    iallreduce_into = _non_blocking(_calls.allreduce_into)
    reduce = _blocking(_calls.reduce)
    ireduce = _non_blocking(_calls.reduce)
    reduce_into = _blocking(_calls.reduce_into)
    ireduce_into = _non_blocking(_calls.reduce_into)
    scan = _blocking(_calls.scan)
    iscan = _non_blocking(_calls.scan)
    exscan = _blocking(_calls.exscan)
    iexscan = _non_blocking(_calls.exscan)
    reduce_scatter = _blocking(_calls.reduce_scatter)
    ireduce_scatter = _non_blocking(_calls.reduce_scatter)
    reduce_scatterv = _blocking(_calls.reduce_scatterv)
    ireduce_scatterv = _non_blocking(_calls.reduce_scatterv)
    broadcast = _blocking(_calls.broadcast)
    ibroadcast = _non_blocking(_calls.broadcast)
    allgather = _blocking(_calls.allgather)
    iallgather = _non_blocking(_calls.allgather)
    allgatherv = _blocking(_calls.allgatherv)
    iallgatherv = _non_blocking(_calls.allgatherv)
    gather = _blocking(_calls.gather)
    igather = _non_blocking(_calls.gather)
    gatherv = _blocking(_calls.gatherv)
    igatherv = _non_blocking(_calls.gatherv)
    scatter = _blocking(_calls.scatter)
    iscatter = _non_blocking(_calls.scatter)
    scatterv = _blocking(_calls.scatterv)
    iscatterv = _non_blocking(_calls.scatterv)
    alltoall = _blocking(_calls.alltoall)
    ialltoall = _non_blocking(_calls.alltoall)
    alltoallv = _blocking(_calls.alltoallv)
    ialltoallv = _non_blocking(_calls.alltoallv)
    barrier = _blocking(_calls.barrier)
    ibarrier = _non_blocking(_calls.barrier)

    def send(self, data: Array, peer: int, tag: int = 0) -> None:
        """Sends `data` to `peer`. It may wait until that receives it."""
        self._group.send(True, data, peer, tag)

    def isend(self, data: Array, peer: int, tag: int = 0) -> Request[None]:
        """Starts `send`."""
        return Request(self._group.send(False, data, peer, tag))

    def recv(
        self, data: Array, peer: int | None = None, tag: int | None = None
    ) -> Status:
        """Receives a message into the start of `data`. None matches any peer or tag.

        A message that is longer than `data`, or of another type, is an error.
        """
        return self.irecv(data, peer, tag).wait()

    def irecv(
        self, data: Array, peer: int | None = None, tag: int | None = None
    ) -> Request[Status]:
        """Starts `recv`."""
        return Request(self._group.receive(data, peer, tag))

    def probe(self, peer: int | None = None, tag: int | None = None) -> Status:
        """Waits for a message, and describes it without receiving it."""
        return Status(*cast(Status, self._group.probe(True, peer, tag)))

    def iprobe(self, peer: int | None = None, tag: int | None = None) -> Status | None:
        """Like `probe`, but returns None at once if no message has come."""
        envelope = self._group.probe(False, peer, tag)
        return None if envelope is None else Status(*envelope)

    def split(self, color: int, key: int = 0) -> "Communicator":
        """A group of the ranks with the same `color`, ordered by `key`. All call it."""
        return Communicator(self._group.split(color, key))

    def subgroup(self, ranks: Sequence[int]) -> "Communicator":
        """A group of `ranks`, in that order. Only they call it."""
        return Communicator(self._group.subgroup(ranks))

    def dup(self) -> "Communicator":
        """A group of the same ranks, whose traffic never mixes with this one's."""
        return Communicator(self._group.dup())

    def using(self, collective: str, algorithm: str) -> "Communicator":
        """Another handle on this group, whose `collective` uses `algorithm`."""
        return Communicator(self._group.using(collective, algorithm))

    def abort(self) -> None:
        """Fails all unfinished and later calls of this group, on every rank."""
        self._group.abort()

    def agree(self, flag: bool = True) -> Consensus:
        """Settles with all survivors on who is lost, and on whether all pass True."""
        try:
            vote = bool(flag)
        except Exception:
            # The peers are waiting for this rank's vote.
            self._group.agree(False)
            raise
        return Consensus(*self._group.agree(vote))

    def shrink(self) -> "Communicator":
        """After an error: a group of the survivors, in their old order. All call it."""
        return Communicator(self._group.shrink())

    def grow(self, count: int) -> "Communicator":
        """A group of the survivors and then `count` newcomers. All members call it.

        A newcomer is a process with RANKWISE_JOIN=1, whose `init` gives the same group.
        """
        return Communicator(self._group.grow(count))

    def is_newcomer(self) -> bool:
        """Whether this is the group in which this process was admitted by `grow`."""
        return self._group.is_newcomer

    def close(self) -> None:
        """Leaves the group now, rather than when this object is collected."""
        self._group.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Communicator(rank {self.rank} of {self.size})"
