#!/usr/bin/env python3
"""Times a small allreduce from Python at 2 ranks: ours beside mpi4py's on MPICH, and through PyTorch.

Run it with a Python that has torch and the rankwise wheel. It takes mpi4py from the packages that
bindings/mpi/tests/outside/run.sh has installed.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from contenders import mpich_launcher
from harness import TARGET, Command, in_turn, print_table, run

CALLS = 20_000


def time_us(call: Callable[[], object]) -> float:
    for _ in range(2):
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
    return (time.perf_counter() - start) / CALLS * 1e6


def with_rankwise() -> float:
    import numpy
    import rankwise

    comm, data = rankwise.init(), numpy.ones(2, numpy.float32)
    return time_us(lambda: comm.allreduce(data))


def with_mpi4py() -> float:
    import numpy
    from mpi4py import MPI

    comm, in_place, data = MPI.COMM_WORLD, MPI.IN_PLACE, numpy.ones(2, numpy.float32)
    return time_us(lambda: comm.Allreduce(in_place, data))


def with_torch(communicates: bool) -> float:
    import torch
    import torch.distributed as dist
    from rankwise._torch.backend import Backend

    if not communicates:
        setattr(Backend, "allreduce", lambda *_: None)  # noqa: B010
    dist.init_process_group("rankwise")
    data = torch.ones(2)
    result = time_us(lambda: dist.all_reduce(data))
    dist.destroy_process_group()
    return result


CASES: dict[str, Callable[[], float]] = {
    "rankwise": with_rankwise,
    "mpi4py on MPICH": with_mpi4py,
    "PyTorch": lambda: with_torch(True),
    "PyTorch, to a backend that does nothing": lambda: with_torch(False),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--packages", type=Path, default=TARGET / "mpi-packages")
    parser.add_argument("--launches", type=int, default=7)
    parser.add_argument("--case", choices=CASES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        return print(f'{{"time_us": {CASES[options.case]()}}}\n', end="")
    tools = options.packages / "bin"
    mpiexec, env = mpich_launcher(tools, "shm", 2)
    ours: Command = [sys.executable, "-m", "rankwise", "run", "-n", "2", sys.executable]
    times_us: dict[str, list[float]] = {name: [] for name in CASES}
    for turn in range(options.launches):
        for name in in_turn(list(CASES), turn):
            launcher = [*mpiexec, tools / "python"] if "mpi4py" in name else ours
            records = run([*launcher, __file__, "--case", name], env).records()
            times_us[name].append(max(record["time_us"] for record in records))
    print_table(
        ["8 B", "us"], [[name, f"{median(own):.2f}"] for name, own in times_us.items()]
    )


if __name__ == "__main__":
    main()
