#!/usr/bin/env python3
"""Times messages over UCX's TCP beside ucx_perftest, and encrypted allreduces beside plain ones.

Both have 2 ranks on this machine. Installs UCX with micromamba if it is absent.
"""

import argparse
import socket
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from contenders import UCX_OVER_TCP, install
from harness import (
    TARGET,
    Command,
    build_rankwise,
    format_size,
    in_turn,
    print_table,
    progress,
    run,
)
from report import format_us

# Each gives the time of a message or a call of so many bytes, in microseconds.
Timer = Callable[[int], float]


def ours(program: Path, benchmark: str, env: dict[str, str], size: int) -> float:
    flags = f"{benchmark} -n 2 --bytes {size} --json"
    return float(run([program, "bench", *flags.split()], env).records()[0]["time_us"])


def perftest(tools: Path, test: str, size: int) -> float:
    """With error handling, without which a dead peer is a hang."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    count = min(10_000, max(20, (256 << 20) // size))
    flags = f"-p {port} -t {test} -s {size} -n {count} -w {count // 5} -e -f -v"
    command: Command = ["stdbuf", "-oL", tools / "ucx_perftest", *flags.split()]
    server: Command = ["env", *map("=".join, UCX_OVER_TCP.items()), *command, "-c", "0"]
    with subprocess.Popen(server, stdout=subprocess.PIPE, text=True) as waiting:
        assert waiting.stdout
        next(line for line in waiting.stdout if "Waiting" in line)
        report = run([*command, "-c", "1", "127.0.0.1"], UCX_OVER_TCP).stdout
        waiting.communicate()
    return float(report.split()[-1].split(",")[3])


def compare(
    name: str, timers: list[Timer], sizes: list[int], launches: int
) -> list[list[str]]:
    progress(name)
    rows = []
    for size in sizes:
        times_us: dict[Timer, list[float]] = {timer: [] for timer in timers}
        for turn in range(launches):
            for timer in in_turn(timers, turn):
                times_us[timer].append(timer(size))
        first, second = map(median, times_us.values())
        ratio = f"{first / second:.2f}"
        rows.append(
            [name, format_size(size), format_us(first), format_us(second), ratio]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launches", type=int, default=7)
    parser.add_argument("--peers", type=Path, default=TARGET / "peers")
    parser.add_argument("--rankwise", type=Path, help="a binary, in place of a build")
    options = parser.parse_args()
    program, tools = (
        options.rankwise or build_rankwise(),
        install("openmpi", options.peers),
    )

    ucx = UCX_OVER_TCP | {
        "RANKWISE_TRANSPORT": "ucx",
        "LD_LIBRARY_PATH": str(tools.parent / "lib"),
    }
    sizes, rows = [8, 4 << 10, 64 << 10, 1 << 20, 16 << 20], []
    for benchmark, test in [("pingpong", "tag_lat"), ("bandwidth", "tag_bw")]:
        timers: list[Timer] = [
            partial(ours, program, benchmark, ucx),
            partial(perftest, tools, test),
        ]
        rows += compare(benchmark, timers, sizes, options.launches)
    print_table(["", "size", "rankwise (us)", "ucx_perftest (us)", "ratio"], rows)

    plain = {"RANKWISE_TRANSPORT": "tcp"}
    timers = [
        partial(ours, program, "allreduce", env)
        for env in (plain | {"RANKWISE_ENCRYPT": "1"}, plain)
    ]
    print()
    rows = compare("allreduce", timers, sizes, options.launches)
    print_table(["", "size", "encrypted (us)", "plain (us)", "ratio"], rows)


if __name__ == "__main__":
    main()
