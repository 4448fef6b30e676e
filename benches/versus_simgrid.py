#!/usr/bin/env python3
"""Simulates allreduce with rankwise and with SimGrid SMPI, on two networks.

The textbook network has 1024 hosts with one full-duplex 100 Gb/s port each, 2 us apart.
The fat tree has 128 such hosts, and messages meet on the links to its spines. Nothing
else costs time. Prints Markdown tables of what the cost formula and each simulator
predict, and of what simulating took. SimGrid's ring takes about a minute.
"""

import argparse
import math
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import (
    Finished,
    build_c,
    build_rankwise,
    fail,
    format_size,
    print_table,
    progress,
    run,
)

RANKS = 1024
LATENCY_US = 2
BANDWIDTH_GBPS = 100

HOSTS_PER_LEAF = 16
LEAVES = 8

# A route crosses the sender's link and the receiver's, so each has half the latency.
PLATFORM = """<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
  <cluster id="all" prefix="host" suffix="" radical="0-{last}" speed="1Gf"
           bw="{gbps}Gbps" lat="{half_us}us" sharing_policy="SPLITDUPLEX" {shape}/>
</platform>
"""

SETTINGS = [
    "--cfg=smpi/simulate-computation:no",
    "--cfg=smpi/privatization:no",  # One copy of the program serves every rank.
    "--cfg=smpi/wtime:0",  # Reading the clock takes no virtual time.
    "--cfg=network/model:CM02",  # Latency + bytes / bandwidth, with no TCP factors.
    "--cfg=network/crosstraffic:0",  # Acknowledgements use no bandwidth.
]


@dataclass(frozen=True)
class Network:
    ranks: int
    preset: str
    simgrid_shape: str


TEXTBOOK = Network(RANKS, "switch", "")


def fat_tree(oversubscription: int) -> Network:
    levels = f"2;{HOSTS_PER_LEAF},{LEAVES};1,{HOSTS_PER_LEAF // oversubscription};1,1"
    return Network(
        HOSTS_PER_LEAF * LEAVES,
        f"fat-tree:{HOSTS_PER_LEAF}:{oversubscription}",
        f'topology="FAT_TREE" topo_parameters="{levels}"',
    )


@dataclass(frozen=True)
class Case:
    """An algorithm that takes `rounds` steps and sends `buffers` times `size` bytes."""

    algorithm: str
    simgrid_name: str
    size: int
    rounds: float = 0
    buffers: float = 0
    network: Network = TEXTBOOK

    def formula_us(self) -> float:
        bits = self.buffers * self.size * 8
        return self.rounds * LATENCY_US + bits / (BANDWIDTH_GBPS * 1e3)


LEVELS = math.log2(RANKS)
SHARE = (RANKS - 1) / RANKS
CASES = [
    Case("recursive-doubling", "rdb", 8, rounds=LEVELS, buffers=LEVELS),
    Case("rabenseifner", "rab_rdb", 1 << 20, rounds=2 * LEVELS, buffers=2 * SHARE),
    Case("ring", "lr", 1 << 20, rounds=2 * (RANKS - 1), buffers=2 * SHARE),
]
CONTENDED = [
    Case(case.algorithm, case.simgrid_name, 16 << 20, network=fat_tree(ratio))
    for case in CASES
    for ratio in [1, 4, 16]
]


def run_rankwise(program: Path, case: Case) -> Finished:
    flags = (
        f"--ranks {case.network.ranks} --topology {case.network.preset} "
        f"--bytes {case.size} --algorithm {case.algorithm} "
        f"--latency {LATENCY_US}us --bandwidth {BANDWIDTH_GBPS}Gbps "
        "--payload none --json"
    )
    return run([program, "sim", "allreduce", *flags.split()])


def run_simgrid(program: Path, case: Case) -> Finished:
    with tempfile.TemporaryDirectory() as folder:
        platform, hosts = Path(folder, "platform.xml"), Path(folder, "hosts")
        ranks, shape = case.network.ranks, case.network.simgrid_shape
        links = {"gbps": BANDWIDTH_GBPS, "half_us": LATENCY_US / 2}
        platform.write_text(PLATFORM.format(last=ranks - 1, shape=shape, **links))
        hosts.write_text("".join(f"host{rank}\n" for rank in range(ranks)))
        flags = ["-np", str(ranks), "-platform", str(platform), "-hostfile", str(hosts)]
        flags += [*SETTINGS, f"--cfg=smpi/allreduce:{case.simgrid_name}"]
        return run(["smpirun", *flags, program, str(case.size)])


def simulated_us(name: str, finished: Finished, lines: int) -> float:
    """The latest of the times printed, which SimGrid gives one a rank."""
    times: list[float] = [record["time_us"] for record in finished.records()]
    if len(times) != lines:
        fail(f"{name} printed {len(times)} times, not {lines}")
    return max(times)


def compare(case: Case, rankwise: Path, simgrid: Path) -> dict[str, str]:
    progress(f"simulating {case.algorithm}")
    # Ours are short enough for the machine's mood to matter, so they go before and after.
    runs = [run_rankwise(rankwise, case) for _ in range(4)]
    theirs = run_simgrid(simgrid, case)
    runs += [run_rankwise(rankwise, case) for _ in range(3)]
    ours = sorted(runs, key=lambda finished: finished.wall_s)[len(runs) // 2]
    return {
        "algorithm": case.algorithm,
        "size": format_size(case.size),
        "formula (us)": f"{case.formula_us():,.1f}",
        "rankwise (us)": f"{simulated_us('rankwise', ours, 1):,.1f}",
        "SimGrid (us)": f"{simulated_us('SimGrid', theirs, RANKS):,.1f}",
        "rankwise wall (s)": f"{ours.wall_s:.3f}",
        "SimGrid wall (s)": f"{theirs.wall_s:.3f}",
        "rankwise peak (MiB)": f"{ours.peak_mib:,.0f}",
        "SimGrid peak (MiB)": f"{theirs.peak_mib:,.0f}",
        "SimGrid wall / ours": f"{theirs.wall_s / ours.wall_s:,.1f}",
    }


def cross_check(case: Case, rankwise: Path, simgrid: Path) -> list[str]:
    progress(f"simulating {case.algorithm} on {case.network.preset}")
    ours = simulated_us("rankwise", run_rankwise(rankwise, case), 1)
    theirs = simulated_us("SimGrid", run_simgrid(simgrid, case), case.network.ranks)
    figures = [f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs - 1:+.1%}"]
    return [case.algorithm, case.network.preset, *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rankwise", type=Path, help="default: a release build")
    arguments = parser.parse_args()
    if not (shutil.which("smpirun") and shutil.which("smpicc")):
        fail("SimGrid is missing; on Debian, run `sudo apt-get install libsimgrid-dev`")
    rankwise = arguments.rankwise or build_rankwise()
    simgrid = build_c(["smpicc"], "smpi_allreduce.c", "simgrid")
    rows = [compare(case, rankwise, simgrid) for case in CASES]
    print(f"Allreduce on {RANKS} ranks, {BANDWIDTH_GBPS} Gb/s, {LATENCY_US} us.\n")
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    print(
        "\nPeaks are resident set sizes. SimGrid's counts the ranks' shared buffers "
        "once for each rank (2 GiB at 1 MiB), though they take almost no real memory."
    )
    print(f"\nAllreduce of 16 MiB on {HOSTS_PER_LEAF * LEAVES} ranks.\n")
    header = ["algorithm", "topology", "rankwise (us)", "SimGrid (us)", "difference"]
    print_table(header, [cross_check(case, rankwise, simgrid) for case in CONTENDED])


if __name__ == "__main__":
    main()
