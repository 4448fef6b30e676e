#!/usr/bin/env python3
"""Checks what a calibrated simulator predicts against real, rate-limited links.

Joins four network namespaces of its own by a bridge, limits each link both ways with
`tc tbf`, runs `rankwise calibrate`, and prints a Markdown table of `rankwise sim`
against `rankwise bench --isolated`. Fails if the median error is over 5% or the worst
over 15%. With --lammps it predicts that program instead. It needs iproute2, and root or user namespaces, and takes under two minutes.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import (
    ROOT,
    Command,
    Finished,
    build_rankwise,
    fail,
    format_size,
    print_table,
    progress,
    run,
)

HOSTS = 4
COLLECTIVES = ["allreduce", "broadcast", "allgather"]
SIZES = [1 << power for power in range(20, 27)]
MOST_MEDIAN_ERROR = 0.05
MOST_ERROR = 0.15

QUEUE = "4mb"
# The MTU, and what a link may send at once after a pause, which no wire could. The
# limiter costs time for each packet, and the cores must not be the limit.
FOR_LONG_CALLS = (9000, "20kb")
# Here the burst must be far less than what a link carries while a step is computed.
FOR_LAMMPS = (1500, "2kb")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rankwise", type=Path, help="default: a release build")
    parser.add_argument(
        "--mbps",
        type=int,
        nargs="+",
        default=[200],
        help="the links' rate, or one for each host; the cores must keep up with it",
    )
    parser.add_argument(
        "--congestion",
        default="reno",
        help="TCP's congestion control; the default keeps a link full, as in the model",
    )
    parser.add_argument("--lammps", type=Path, help="an `lmp` built against MPICH")
    parser.add_argument("--is-isolated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if len(arguments.mbps) not in (1, HOSTS) or min(arguments.mbps) < 1:
        parser.error(f"--mbps takes 1 or {HOSTS} rates above 0")
    return arguments


def isolate(rankwise: Path) -> None:
    """Starts again in a network of its own, whose links and processes end with it."""
    for program in ["ip", "tc", "unshare"]:
        if not shutil.which(program):
            fail(f"this needs {program}, from iproute2 or util-linux")
    as_root = ["--map-root-user"] if os.geteuid() else []
    alone = ["--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
    again = [sys.executable, *sys.argv, "--is-isolated", "--rankwise", str(rankwise)]
    os.execvp("unshare", ["unshare", *as_root, *alone, *again])


def wire(rates_mbps: list[int], congestion: str, mtu_bytes: int, burst: str) -> None:
    mtu = f"mtu {mtu_bytes}"
    commands = ["mount -t tmpfs none /run", "ip link add switch up type bridge"]
    for host, rate in enumerate(rates_mbps):
        limit = f"root tbf rate {rate}mbit burst {burst} limit {QUEUE}"
        commands += [
            f"ip netns add h{host}",
            f"ip link add port{host} {mtu} type veth peer uplink {mtu} netns h{host}",
            f"ip link set port{host} master switch up",
            f"ip -n h{host} address add 10.1.0.{host + 1}/24 dev uplink",
            f"ip -n h{host} link set uplink up",
            f"ip -n h{host} link set lo up",
            f"ip -n h{host} route replace 10.1.0.0/24 dev uplink congctl {congestion}",
            f"tc qdisc add dev port{host} {limit}",
            f"tc -n h{host} qdisc add dev uplink {limit}",
        ]
    for command in commands:
        run(command.split())


def spread(command: Command, hosts: int = HOSTS) -> Finished:
    """Runs one rank on each host, and returns what rank 0 has printed."""

    def be_rank(rank: int) -> Finished:
        settings = {
            "RANK": str(rank),
            "WORLD_SIZE": str(hosts),
            "MASTER_ADDR": "10.1.0.1",
            "MASTER_PORT": "29500",
            "RANKWISE_TIMEOUT": "30s",
        }
        return run(["ip", "netns", "exec", f"h{rank}", *command], settings)

    with ThreadPoolExecutor(HOSTS) as pool:
        first, *_ = pool.map(be_rank, range(hosts))
    return first


def compare(rankwise: Path, topology: Path) -> list[float]:
    """Prints the table, and returns the errors."""
    rows, errors = [], []
    for collective in COLLECTIVES:
        progress(f"measuring {collective}")
        sizes = ",".join(map(str, SIZES))
        bench = f"bench {collective} --bytes {sizes} --isolated --json"
        for real in spread([rankwise, *bench.split()]).records():
            size, algorithm = real["bytes"], real["algorithm"]
            sim = f"sim {collective} -n {HOSTS} --bytes {size} --payload none --json"
            [model] = run([rankwise, *sim.split(), "--topology", topology]).records()
            if model["algorithm"] != algorithm:
                fail(f"the job used {algorithm}, the simulator {model['algorithm']}")
            errors.append(model["time_us"] / real["time_us"] - 1)
            times = [f"{record['time_us'] / 1000:.1f}" for record in (real, model)]
            error = f"{errors[-1]:+.1%}"
            rows.append([collective, format_size(size), algorithm, *times, error])
    header = ["collective", "size", "algorithm", "real (ms)", "predicted (ms)", "error"]
    print_table(header, rows)
    return errors


def compare_lammps(rankwise: Path, topology: Path, lmp: Path) -> None:
    """With a rank for each core, as the simulator has. Start-up is left out by a difference."""
    ranks, library = min(HOSTS, len(os.sched_getaffinity(0))), topology.parent / "lib"
    run([rankwise, "install-mpi", topology.parent])
    os.environ["OMP_NUM_THREADS"] = "1"
    sim = f"sim -n {ranks} --mpi --json --compute measured --topology"
    rows = []
    for side, steps in [(7, 1500), (14, 400)]:
        script = ROOT / "bindings/mpi/tests/outside/programs/melt.lmp"
        program: Command = [
            lmp,
            "-log",
            "none",
            "-in",
            script,
            "-var",
            "side",
            str(side),
        ]

        def times_s(count: int, program: Command = program) -> tuple[float, float]:
            whole: Command = [*program, "-var", "steps", str(count)]
            real = spread(["env", f"LD_PRELOAD={library}/libmpi.so.12", *whole], ranks)
            [model] = run([rankwise, *sim.split(), topology, "--", *whole]).records()
            loop = real.stdout.split("Loop time of ")[1].split()[0]
            return float(loop), model["time_us"] / 1e6

        turns = [times_s(steps) for _ in range(3)]
        real_s, model_s = map(statistics.median, zip(*turns, strict=True))
        model_s -= times_s(0)[1]
        figures = [f"{real_s:.2f}", f"{model_s:.2f}", f"{model_s / real_s - 1:+.1%}"]
        rows.append([str(4 * side**3), str(steps), *figures])
    print_table(["atoms", "steps", "real (s)", "predicted (s)", "error"], rows)


def main() -> None:
    arguments = parse_arguments()
    rankwise = (arguments.rankwise or build_rankwise()).resolve()
    if not arguments.is_isolated:
        isolate(rankwise)
    packets = FOR_LAMMPS if arguments.lammps else FOR_LONG_CALLS
    wire((arguments.mbps * HOSTS)[:HOSTS], arguments.congestion, *packets)
    with tempfile.TemporaryDirectory() as folder:
        topology = Path(folder) / "topology.toml"
        progress(spread([rankwise, "calibrate", "--output", topology]).stdout)
        progress(topology.read_text())
        if arguments.lammps:
            return compare_lammps(rankwise, topology, arguments.lammps)
        errors = [abs(error) for error in compare(rankwise, topology)]
    median, worst = statistics.median(errors), max(errors)
    print(f"\nThe median error is {median:.1%}, and the worst {worst:.1%}.")
    if median > MOST_MEDIAN_ERROR or worst > MOST_ERROR:
        fail(f"the limits are {MOST_MEDIAN_ERROR:.0%} and {MOST_ERROR:.0%}")


if __name__ == "__main__":
    main()
