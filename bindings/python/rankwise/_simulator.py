"""Asks the simulator how long a collective takes, or what a function does."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, overload

from . import _command, _functions, _native
from ._errors import Error
from ._functions import Function, Report, Topology


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """What `simulate` has found."""

    algorithm: str
    seconds: float
    """Virtual time, until the last rank was done."""
    lower_bound_seconds: float
    """What no algorithm could beat on this topology."""
    messages: int


@overload
def simulate(
    collective: str,
    ranks: int,
    bytes: int | str,
    *,
    topology: Topology = None,
    algorithm: str | None = None,
    root: int = 0,
    latency: str | None = None,
    bandwidth: str | None = None,
    tuning: str | os.PathLike[str] | None = None,
) -> Simulation: ...
@overload
def simulate(
    function: Function,
    /,
    ranks: int,
    *,
    topology: Topology = None,
    faults: Sequence[str] = (),
    seed: int = 0,
    compute: Literal["none", "measured"] = "none",
    latency: str | None = None,
    bandwidth: str | None = None,
    tuning: str | os.PathLike[str] | None = None,
) -> Report: ...
def simulate(*arguments: Any, **options: Any) -> Simulation | Report:
    """Times one collective on a simulated cluster, or runs `function(comm)` on one.

    `bytes` is the largest buffer on one rank, like 4096 or "16MiB". `topology` is a
    preset or a file. `latency` is like "2us", `bandwidth` like "100Gbps", and each of
    `faults` like "crash:3@10us".

    >>> simulate("allreduce", 64, "1MiB", topology="fat-tree:8:2").seconds < 0.01
    True
    >>> simulate(lambda comm: comm.rank, ranks=2).results
    [0, 1]

    A rank's exception is raised here, and a deadlock as a `DeadlockError`. Only with
    `faults` is a `rankwise.Error` a result.
    """
    if arguments and callable(arguments[0]):
        return _simulate_function(*arguments, **options)
    return _simulate_collective(*arguments, **options)


def _simulate_collective(
    collective: str,
    ranks: int,
    bytes: int | str,
    *,
    topology: Topology = None,
    algorithm: str | None = None,
    root: int = 0,
    latency: str | None = None,
    bandwidth: str | None = None,
    tuning: str | os.PathLike[str] | None = None,
) -> Simulation:
    options = {
        "payload": "none",
        "ranks": ranks,
        "bytes": bytes,
        "topology": topology,
        "algorithm": algorithm,
        "root": root,
        "latency": latency,
        "bandwidth": bandwidth,
        "tuning": tuning,
    }
    report = _command.run("sim", options, [collective])
    if report["problem"]:
        raise Error(report["problem"])
    return Simulation(
        algorithm=report["algorithm"],
        seconds=report["time_us"] / 1e6,
        lower_bound_seconds=report["lower_bound_us"] / 1e6,
        messages=report["messages"],
    )


def _simulate_function(
    function: Function, ranks: int, *, faults: Sequence[str] = (), **options: object
) -> Report:
    own = {"ranks": ranks, "fault": _functions.as_list(faults)}
    return _functions.simulate(function, {**options, **own})


def compute(seconds: float) -> None:
    """Spends virtual time, as if this simulated rank computed. For real it does nothing."""
    _native.compute(seconds)


def now() -> float | None:
    """The virtual time in seconds, or None outside a simulation."""
    return _native.now()
