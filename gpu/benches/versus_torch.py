#!/usr/bin/env python3
"""Times an f32 allreduce between processes on one GPU: rankwise, Gloo and NCCL.

Usage: versus_torch.py PATH_TO_RANKWISE. Prints a Markdown table of medians in ms.
"""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from statistics import median

SIZES = [16 << 20, 256 << 20]
LAUNCHES = 3
OURS = {
    "rankwise": ["--device", "cuda"],
    "rankwise, pool": ["--device", "cuda-pool"],
    "rankwise, TCP": ["--device", "cuda", "--transport", "tcp"],
}
PEERS = {"Gloo": "gloo", "NCCL, sockets": "nccl"}


def be_a_peer_rank(backend: str) -> None:
    """Times the calls as `rankwise bench` does."""
    # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    os.environ["NCCL_HOSTID"] = f"host-{os.environ['RANK']}"
    os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    import torch
    import torch.distributed as dist

    dist.init_process_group(backend)

    def seconds_a_call(data: torch.Tensor, calls: int) -> float:
        dist.all_reduce(torch.ones(1, device="cuda"))
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            dist.all_reduce(data)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    for size in SIZES:
        data = torch.ones(size // 4, device="cuda")
        dist.all_reduce(data)
        wrong = int((data != dist.get_world_size()).sum())
        seconds_a_call(data, 2)
        seconds = seconds_a_call(data, max(5, (256 << 20) // size))
        slowest = torch.tensor([seconds], device="cuda")
        dist.all_reduce(slowest, op=dist.ReduceOp.MAX)
        if dist.get_rank() == 0:
            micros = float(slowest) * 1e6
            print(json.dumps({"bytes": size, "time_us": micros, "wrong": wrong}))
    dist.destroy_process_group()


def main(rankwise: str) -> None:
    times: dict[tuple[int, int, str], list[float]] = defaultdict(list)
    for ranks in [2, 4] * LAUNCHES:
        sizes = ",".join(map(str, SIZES))
        bench = ["bench", "allreduce", "-n", str(ranks), "--bytes", sizes, "--json"]
        peer = ["run", "-n", str(ranks), sys.executable, __file__, "--peer"]
        commands = {name: [*bench, *flags] for name, flags in OURS.items()}
        commands |= {name: [*peer, backend] for name, backend in PEERS.items()}
        for name, arguments in commands.items():
            output = subprocess.check_output([rankwise, *arguments], text=True)
            lines = (line for line in output.splitlines() if line.startswith("{"))
            for row in map(json.loads, lines):
                if row["wrong"]:
                    sys.exit(f"{name} gave wrong sums: {row}")
                times[ranks, row["bytes"], name].append(row["time_us"] / 1000)

    names = [*OURS, *PEERS]
    print("| ranks | MiB |", " | ".join(names), "|")
    print("|--:" * (2 + len(names)) + "|")
    for ranks, size in sorted({(ranks, size) for ranks, size, _ in times}):
        cells = (f"{median(times[ranks, size, name]):.2f}" for name in names)
        print(f"| {ranks} | {size >> 20} |", " | ".join(cells), "|")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--peer", backend]:
            be_a_peer_rank(backend)
        case [rankwise]:
            main(rankwise)
        case _:
            sys.exit(__doc__)
