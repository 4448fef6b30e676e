#!/usr/bin/env python3
"""Times allreduce and a DDP step through `torch.distributed`, on rankwise and on Gloo.

Run it with a Python that has torch and the rankwise wheel. It starts itself under
torchrun, where every process is in a group of each backend and the two take turns.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from harness import format_size, print_table, run

BACKENDS = ["rankwise", "gloo"]
SIZES = [8, 64 << 10, 1 << 20, 16 << 20]
BATCH_SECONDS = 0.1
TURNS = 15

Step = Callable[[], object]


def seconds_each(step: Step, count: int) -> float:
    """Of back-to-back calls, on the slowest rank."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(count):
        step()
    seconds = torch.tensor((time.perf_counter() - start) / count)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def race(name: str, steps: list[Step]) -> list[str]:
    for step in steps:
        seconds_each(step, 3)
    counts = [max(3, int(BATCH_SECONDS / seconds_each(step, 10))) for step in steps]
    turns = [list(map(seconds_each, steps, counts)) for _ in range(TURNS)]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    return [name, f"{ours * 1e6:,.1f}", f"{theirs * 1e6:,.1f}", f"{theirs / ours:.1f}"]


def training_step(group: dist.ProcessGroup) -> Step:
    """Four layers of 1024 by 1024, so 16 MiB of gradients, and a batch of 32."""
    layers = [torch.nn.Linear(1024, 1024) for _ in range(4)]
    network = torch.nn.Sequential(*layers)
    model = torch.nn.parallel.DistributedDataParallel(network, process_group=group)
    optimiser, batch = torch.optim.SGD(model.parameters(), 1e-3), torch.randn(32, 1024)

    def step() -> None:
        optimiser.zero_grad()
        model(batch).square().mean().backward()
        optimiser.step()

    return step


def be_a_rank() -> None:
    dist.init_process_group("gloo")
    groups = [dist.new_group(backend=backend) for backend in BACKENDS]
    rows = []
    for size in SIZES:
        # The sums soon become infinite, which costs what a finite number does.
        data = torch.ones(size // 4)
        steps: list[Step] = [partial(dist.all_reduce, data, group=g) for g in groups]
        rows.append(race(f"allreduce, {format_size(size)}", steps))
    rows.append(race("DDP step", [training_step(group) for group in groups]))
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks, PyTorch {torch.__version__}\n")
        print_table(["", "rankwise (us)", "Gloo (us)", "Gloo / ours"], rows)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--port", default="29511", help="for torchrun's store")
    arguments = parser.parse_args()
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    place = ["--master-addr", "127.0.0.1", "--master-port", arguments.port]
    for ranks in arguments.ranks:
        command = [*torchrun, *place, f"--nproc-per-node={ranks}", __file__]
        print(run(command, {"GLOO_SOCKET_IFNAME": "lo"}).stdout)


if __name__ == "__main__":
    be_a_rank() if "TORCHELASTIC_RUN_ID" in os.environ else main()
