"""Simulates, hunts and checks a function, of which each rank is a process."""

import os
import pickle
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from . import _command
from ._communicator import Communicator
from ._errors import DeadlockError, Error, PeerLostError

Function = Callable[[Communicator], Any]
Topology = str | os.PathLike[str] | None


class Finding(AssertionError):
    """A run in which a function goes wrong."""

    __module__ = "rankwise"

    problem: str
    replay: str | None
    """Pass it as `replay` to make only that run. None if it takes a whole search."""

    def __init__(self, problem: str, replay: str | None) -> None:
        super().__init__(problem, replay)
        self.problem, self.replay = problem, replay

    def __str__(self) -> str:
        return f"{self.problem}\nreplay it with replay={self.replay!r}"


@dataclass(frozen=True, kw_only=True)
class Report:
    """What has happened in the simulation of a function."""

    results: list[Any]
    """What each rank has returned, or the `rankwise.Error` that has ended it."""
    seconds: float
    """Virtual time, until the last rank was done."""
    messages: int
    digest: str
    """The same for the same seed."""


@dataclass(frozen=True, kw_only=True)
class Hunted:
    """What a hunt has done that found nothing."""

    seeds: int
    with_errors: int
    """In how many of those some call has failed, and rightly."""


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What a search has done that found nothing."""

    is_proved: bool
    """False if the budget has run out first."""
    runs: int

    def __bool__(self) -> bool:
        return self.is_proved


def simulate(function: Function, options: dict[str, object]) -> Report:
    with _program(function) as (words, folder):
        report = _command.run("sim", options, words)
        if report["outcome"] == "deadlock":
            raise DeadlockError(report["problem"])
        endings = [_ending(folder, rank) for rank in range(report["ranks"])]
    raised = [value for has_returned, value in endings if not has_returned]
    for error in raised:
        if not isinstance(error, Error):
            raise error
    if raised and not options["fault"]:
        raise min(raised, key=lambda error: isinstance(error, PeerLostError))
    return Report(
        results=[value for _, value in endings],
        seconds=report["time_us"] / 1e6,
        messages=report["messages"],
        digest=report["digest"],
    )


def hunt(
    function: Function,
    ranks: int,
    *,
    seeds: int = 100,
    topology: Topology = None,
    without: Sequence[str] = (),
    replay: str | None = None,
) -> Hunted:
    """Simulates `function(comm)` under many seeds, each with a random mix of faults.

    It raises a `Finding` for an exception or a deadlock that no fault explains. `without`
    names kinds of fault to leave out, like "crash".
    """
    options = {
        "ranks": ranks,
        "seeds": seeds,
        "topology": topology,
        "without": as_list(without),
        "replay": replay,
    }
    report = _search("hunt", function, options)
    return Hunted(seeds=report["seeds"], with_errors=report["with_errors"])


def verify(
    function: Function,
    ranks: int,
    *,
    crashes: int = 0,
    budget: int | None = None,
    replay: str | None = None,
) -> Verdict:
    """Runs `function(comm)` with every outcome of every race, in at most `budget` runs.

    It raises a `Finding` for an exception, a deadlock or a message that is left over.
    Up to `crashes` ranks crash, before or in any call.
    """
    options = {"ranks": ranks, "crashes": crashes, "budget": budget, "replay": replay}
    report = _search("verify", function, options)
    return Verdict(is_proved=report["verdict"] == "proved", runs=report["runs"])


def as_list(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _search(name: str, function: Function, options: dict[str, Any]) -> dict[str, Any]:
    with _program(function) as (words, _):
        report = _command.run(name, options, words)
    if "replay" in report:
        words = shlex.split(report["replay"])
        run = words[words.index("--replay") + 1] if "--replay" in words else None
        run = options["replay"] or run
        raise Finding(report["problem"], run)
    return report


@contextmanager
def _program(function: Function) -> Iterator[tuple[list[str], Path]]:
    """The words that start a rank, and the folder to which that writes how it ends."""
    # It takes long to import, and most programs never come here.
    from . import _pickling

    with TemporaryDirectory(prefix="rankwise-") as name:
        contents = pickle.dumps((sys.path, _pickling.dumps(function)))
        Path(name, "function").write_bytes(contents)
        yield ["--", sys.executable, "-P", "-m", "rankwise._rank", name], Path(name)


def _ending(folder: Path, rank: int) -> tuple[bool, Any]:
    path = folder / str(rank)
    if not path.exists():
        return False, PeerLostError(f"rank {rank} has crashed", [rank])
    ending: tuple[bool, Any] = pickle.loads(path.read_bytes())
    return ending
