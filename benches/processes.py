#!/usr/bin/env python3
"""Times simulated processes: a halo exchange beside SimGrid SMPI, the checker, and recording.

It needs Debian's libsimgrid-dev.
"""

import argparse
import re
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from harness import TARGET, Command, build_c, build_rankwise, print_table, run
from versus_simgrid import BANDWIDTH_GBPS, PLATFORM, SETTINGS


def available_mib() -> float:
    found = re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())
    return int(found[0]) / 1024


def time_and_memory(command: Command) -> tuple[float, float]:
    """The memory is how much less the machine has to spare, at worst."""
    start, before = time.perf_counter(), available_mib()
    least = before
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            least = min(least, available_mib())
            time.sleep(0.05)
    assert child.returncode == 0
    return time.perf_counter() - start, before - least


def beside_smpi(ours: Command, ranks: int, launches: int) -> list[list[str]]:
    theirs = build_c(["smpicc"], "halo.c", "halo-smpi")
    with tempfile.TemporaryDirectory() as folder:
        platform, hosts = Path(folder, "platform.xml"), Path(folder, "hosts")
        shape = {"last": ranks - 1, "gbps": BANDWIDTH_GBPS, "half_us": 1, "shape": ""}
        platform.write_text(PLATFORM.format(**shape))
        hosts.write_text("".join(f"host{rank}\n" for rank in range(ranks)))
        # Like ours, each of its ranks then has the program's variables to itself.
        settings = [setting for setting in SETTINGS if "privatization" not in setting]
        where: Command = ["-platform", platform, "-hostfile", hosts]
        settings.append("--cfg=smpi/allreduce:rdb")
        smpi: Command = ["smpirun", "-np", str(ranks), *where, *settings, theirs]
        turns = [[run(one).wall_s for one in (ours, smpi)] for _ in range(launches)]
    ours_s, smpi_s = map(median, zip(*turns, strict=True))
    return [
        [f"a halo exchange of 20 steps, {ranks} processes", f"{ours_s:.2f} s"],
        ["the same in SMPI", f"{smpi_s:.2f} s"],
    ]


def recording_cost(rankwise: Path, program: Path, launches: int) -> float:
    """In nanoseconds. One rank has no noise from peers."""
    with tempfile.TemporaryDirectory() as folder:
        commands: list[Command] = [
            [rankwise, "run", "-n", "1", *flags, program, "time"]
            for flags in ([], ["--record", folder])
        ]
        turns = [[float(run(one).stdout) for one in commands] for _ in range(launches)]
    return median(recorded - plain for plain, recorded in turns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rankwise", type=Path, help="default: a release build")
    parser.add_argument("--launches", type=int, default=5)
    arguments = parser.parse_args()
    rankwise = arguments.rankwise or build_rankwise()
    run([rankwise, "install-mpi", TARGET / "benches/own-mpi"])
    halo, manager = (
        build_c([TARGET / "benches/own-mpi/bin/mpicc"], f"{name}.c", name)
        for name in ("halo", "manager")
    )

    def simulation(ranks: int) -> Command:
        return [rankwise, "sim", "-n", str(ranks), "--mpi", "--", halo]

    rows = beside_smpi(simulation(256), 256, arguments.launches)
    seconds, mib = time_and_memory(simulation(1024))
    rows.append(["the same, 1024 processes", f"{seconds:.1f} s and {mib:.0f} MiB"])
    verify: Command = [rankwise, "verify", "-n", "4", "--mpi", "--json", "--", manager]
    reports = [run(verify).records()[0] for _ in range(arguments.launches)]
    rate = median(report["runs"] / report["seconds"] for report in reports)
    rows.append(["`verify` of a manager and 3 workers", f"{rate:.0f} runs a second"])
    cost = recording_cost(rankwise, manager, arguments.launches)
    rows.append(["recording a blocking call", f"{cost:.0f} ns"])
    print_table(["", ""], rows)


if __name__ == "__main__":
    main()
