#!/usr/bin/env python3
"""Times an f32 allreduce over loopback TCP: rankwise, Open MPI 5 and MPICH 5.

Builds rankwise, installs the peers with micromamba if they are absent, and prints
a Markdown table of medians. Needs Linux, cargo and gcc.
"""

import argparse
import os
import re
import shutil
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

from harness import (
    TARGET,
    UNITS,
    Command,
    build_c,
    build_rankwise,
    fail,
    format_size,
    print_table,
    progress,
    run,
)

OURS = "rankwise"

# Otherwise glibc unmaps the peers' scratch buffers after every large call, and the
# page faults make them up to three times slower.
KEEP_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}


@dataclass(frozen=True)
class Contender:
    name: str
    command: Command
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Sample:
    time_us: float
    algorithm: str


# One sample a launch, by contender's name and size in bytes.
Samples = dict[tuple[str, int], list[Sample]]


def binding(ranks: int) -> str:
    """What each rank gets to itself, in the words of both launchers."""
    cpus = os.sched_getaffinity(0)
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = {Path(siblings.format(cpu)).read_text() for cpu in cpus}
    if ranks <= len(cores):
        return "core"
    return "hwthread" if ranks <= len(cpus) else "none"


def install(package: str, peers: Path) -> Path:
    """Returns the folder of the package's programs, installing it if need be."""
    prefix = peers.resolve() / package
    if not (prefix / "bin" / "mpicc").exists():
        if not shutil.which("micromamba"):
            fail(f"no {package} in {prefix}; put micromamba on PATH to install it")
        progress(f"installing {package} into {prefix}")
        create = ["micromamba", "create", "--yes", "--override-channels"]
        run([*create, "--channel", "conda-forge", "--prefix", prefix, f"{package}=5"])
    return prefix / "bin"


def build_bench(tools: Path) -> Path:
    """Uses the system's gcc, since the packages do not bring conda's compiler."""
    prefix = tools.parent
    compiler: Command = [tools / "mpicc", f"-Wl,-rpath,{prefix / 'lib'}"]
    env = {"OMPI_CC": "gcc", "MPICH_CC": "gcc"}
    return build_c(compiler, "mpi_bench.c", prefix.name, env)


def rankwise(ranks: int, sizes: list[int]) -> Contender:
    flags = f"-n {ranks} --bytes {','.join(map(str, sizes))} --transport tcp --json"
    return Contender(OURS, [build_rankwise(), "bench", "allreduce", *flags.split()])


def open_mpi(peers: Path, ranks: int, sizes: list[int]) -> Contender:
    tools = install("openmpi", peers)
    program = build_bench(tools)
    bind_to = binding(ranks)
    flags = f"-n {ranks} --bind-to {bind_to} --allow-run-as-root"
    flags += " --mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo"
    if bind_to == "hwthread":
        flags += " --use-hwthread-cpus"
    elif bind_to == "none":
        flags += " --oversubscribe --mca mpi_yield_when_idle 1"
    job: Command = [program, "allreduce", *map(str, sizes)]
    return Contender("Open MPI", [tools / "mpirun", *flags.split(), *job], KEEP_HEAP)


def mpich(peers: Path, ranks: int, sizes: list[int]) -> Contender:
    tools = install("mpich", peers)
    program = build_bench(tools)
    bind_to = binding(ranks)
    flags = f"-n {ranks} -bind-to {bind_to} -launcher fork -hosts 127.0.0.1 -iface lo"
    env = KEEP_HEAP | {
        "MPIR_CVAR_CH4_NETMOD": "ofi",
        "FI_PROVIDER": "tcp",
        "FI_TCP_IFACE": "lo",
        "MPIR_CVAR_NOLOCAL": "1",  # No shared memory between ranks on one host.
    }
    if bind_to == "none":
        # At lower thread levels a waiting rank never yields its core.
        env["MPIR_CVAR_DEFAULT_THREAD_LEVEL"] = "MPI_THREAD_MULTIPLE"
    job: Command = [program, "allreduce", *map(str, sizes)]
    return Contender("MPICH", [tools / "mpiexec", *flags.split(), *job], env)


def launch(contender: Contender, sizes: list[int]) -> dict[int, Sample]:
    records = run(contender.command, contender.env).records()
    reported = [record["bytes"] for record in records]
    if sorted(reported) != sizes:
        fail(f"{contender.name} reported sizes {reported}, not {sizes}")
    for record in records:
        if record["wrong"]:
            size = format_size(record["bytes"])
            fail(f"{contender.name} got {record['wrong']} elements wrong at {size}")
    return {r["bytes"]: Sample(r["time_us"], r.get("algorithm", "")) for r in records}


def measure(contenders: list[Contender], sizes: list[int], launches: int) -> Samples:
    """Takes turns in a rotating order, so that a noisy spell hits everyone alike."""
    samples: Samples = defaultdict(list)
    for turn in range(launches):
        progress(f"launch {turn + 1} of {launches}")
        first = turn % len(contenders)
        for contender in contenders[first:] + contenders[:first]:
            for size, sample in launch(contender, sizes).items():
                samples[contender.name, size].append(sample)
    return samples


def report(samples: Samples, names: list[str], sizes: list[int]) -> None:
    rows, ratios = [], {}
    for size in sizes:
        times = {name: median(s.time_us for s in samples[name, size]) for name in names}
        ratios[size] = times[OURS] / min(times[name] for name in names if name != OURS)
        cells = [f"{time_us:,.1f}" for time_us in times.values()]
        algorithm = samples[OURS, size][0].algorithm
        rows.append([format_size(size), algorithm, *cells, f"{ratios[size]:.2f}"])
    columns = [f"{name} (us)" for name in names]
    print_table(["size", "our algorithm", *columns, "ours / faster peer"], rows)
    worst = max(sizes, key=lambda size: ratios[size])
    print(
        f"\nGeometric mean {geometric_mean(ratios.values()):.2f}; "
        f"worst {ratios[worst]:.2f}, at {format_size(worst)}."
    )


def parse_sizes(text: str) -> list[int]:
    scales = {"": 1} | UNITS | {unit[0]: scale for unit, scale in UNITS.items()}
    sizes = set()
    for word in text.split(","):
        match = re.fullmatch(r"(\d+)(\w*)", word)
        size = int(match[1]) * scales.get(match[2], 0) if match else 0
        if size == 0 or size % 4:
            raise argparse.ArgumentTypeError(
                f"{word!r} is not a positive multiple of 4 bytes, like 8, 64KiB or 16M"
            )
        sizes.add(size)
    return sorted(sizes)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    sizes = "8,4KiB,64KiB,1MiB,16MiB,128MiB"
    add("--ranks", type=int, default=2, help="processes in each job")
    add("--bytes", type=parse_sizes, default=sizes, help="buffer sizes")
    add("--launches", type=int, default=7, help="launches of each library")
    add("--peers", type=Path, default=TARGET / "peers", help="where the MPIs live")
    options = parser.parse_args()
    if options.ranks < 2 or options.launches < 1:
        parser.error("--ranks must be at least 2, and --launches at least 1")
    return options


def main() -> None:
    options = parse_options()
    ranks, sizes = options.ranks, options.bytes
    contenders = [
        rankwise(ranks, sizes),
        open_mpi(options.peers, ranks, sizes),
        mpich(options.peers, ranks, sizes),
    ]
    samples = measure(contenders, sizes, options.launches)
    print(
        f"f32 allreduce over loopback TCP, {ranks} ranks, median of "
        f"{options.launches} launches (peers' binding: {binding(ranks)}).\n"
    )
    report(samples, [contender.name for contender in contenders], sizes)


if __name__ == "__main__":
    main()
