"""Asks the simulator how long a collective takes."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

from ._errors import Error, InvalidArgumentError

# With -P, a file in the current folder cannot stand in for the package.
COMMAND = [sys.executable, "-P", "-m", "rankwise"]
BAD_USAGE = 2


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """What `simulate` has found."""

    algorithm: str
    seconds: float
    """Virtual time, until the last rank was done."""
    lower_bound_seconds: float
    """What no algorithm could beat on this topology."""
    messages: int


def simulate(
    collective: str,
    ranks: int,
    bytes: int | str,
    *,
    topology: str | os.PathLike[str] | None = None,
    algorithm: str | None = None,
    root: int = 0,
    latency: str | None = None,
    bandwidth: str | None = None,
    tuning: str | os.PathLike[str] | None = None,
) -> Simulation:
    """Times one call on a simulated cluster, as `rankwise sim --payload none` does.

    `bytes` is the largest buffer on one rank, like 4096 or "16MiB". `topology` is a
    preset or a file. `latency` is like "2us", and `bandwidth` like "100Gbps".

    >>> simulate("allreduce", 64, "1MiB", topology="fat-tree:8:2").seconds < 0.01
    True
    """
    options = {
        "ranks": ranks,
        "bytes": bytes,
        "topology": topology,
        "algorithm": algorithm,
        "root": root,
        "latency": latency,
        "bandwidth": bandwidth,
        "tuning": tuning,
    }
    flags = [f"--{key}={value}" for key, value in options.items() if value is not None]
    # A process of its own gives its memory back, and Ctrl-C ends it.
    finished = subprocess.run(
        [*COMMAND, "sim", "--json", "--payload=none", *flags, "--", collective],
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if finished.returncode:
        problem = finished.stderr.strip().removeprefix("rankwise: ")
        kind = InvalidArgumentError if finished.returncode == BAD_USAGE else Error
        raise kind(problem or f"the simulator ended with status {finished.returncode}")
    record = json.loads(finished.stdout)
    return Simulation(
        algorithm=record["algorithm"],
        seconds=record["time_us"] / 1e6,
        lower_bound_seconds=record["lower_bound_us"] / 1e6,
        messages=record["messages"],
    )
