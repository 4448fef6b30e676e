"""How each library is installed and launched, with the settings that suit it best."""

import os
import shutil
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from harness import Command, build_c, fail, progress, run
from results import OURS, Job

# Otherwise glibc unmaps the peers' scratch buffers after every large call, and the
# page faults make them up to three times slower.
KEEP_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
# rankwise asks for such segments by itself, which halve the time of a large message.
UCX_OVER_TCP = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo", "UCX_TCP_TX_SEG_SIZE": "64k"}


@dataclass(frozen=True)
class Contender:
    """A command that prints a JSON line for each size, in order."""

    name: str
    command: Command
    env: dict[str, str] = field(default_factory=dict)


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
        run(
            [
                *create,
                "--channel",
                "conda-forge",
                "--prefix",
                prefix,
                f"{package}=5",
                "ucx",
            ]
        )
    return prefix / "bin"


@cache
def build_bench(tools: Path) -> Path:
    """Uses the system's gcc, since the packages do not bring conda's compiler."""
    prefix = tools.parent
    compiler: Command = [tools / "mpicc", f"-Wl,-rpath,{prefix / 'lib'}"]
    env = {"OMPI_CC": "gcc", "MPICH_CC": "gcc"}
    return build_c(compiler, "mpi_bench.c", prefix.name, env)


def rankwise(
    program: Path, peers: Path, job: Job, sizes: list[int], name: str = OURS
) -> Contender:
    """It runs the very binary that MPICH does, and so finds the UCX beside that."""
    bench = build_bench(install("mpich", peers))
    launcher: Command = [program, "run", "-n", str(job.ranks), "--mpi"]
    env = {"RANKWISE_TRANSPORT": job.transport}
    if job.transport == "ucx":
        env |= UCX_OVER_TCP
    return Contender(name, [*launcher, bench, job.benchmark, *map(str, sizes)], env)


def open_mpi(peers: Path, job: Job, sizes: list[int]) -> Contender:
    tools = install("openmpi", peers)
    bind_to = binding(job.ranks)
    flags = f"-n {job.ranks} --bind-to {bind_to} --allow-run-as-root "
    flags += {
        "shm": "--mca pml ob1 --mca btl sm,self",
        "tcp": "--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo",
        "ucx": "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any",
    }[job.transport]
    if bind_to == "hwthread":
        flags += " --use-hwthread-cpus"
    elif bind_to == "none":
        flags += " --oversubscribe --mca mpi_yield_when_idle 1"
    bench: Command = [build_bench(tools), job.benchmark, *map(str, sizes)]
    env = KEEP_HEAP | UCX_OVER_TCP | {"UCX_TLS": "tcp,self"}
    return Contender("Open MPI", [tools / "mpirun", *flags.split(), *bench], env)


def mpich_launcher(
    tools: Path, transport: str, ranks: int
) -> tuple[Command, dict[str, str]]:
    bind_to = binding(ranks)
    flags = f"-n {ranks} -bind-to {bind_to}"
    flags += " -launcher fork -hosts 127.0.0.1 -iface lo"
    env = KEEP_HEAP | {
        "MPIR_CVAR_CH4_NETMOD": "ofi",
        "FI_PROVIDER": "tcp",
        "FI_TCP_IFACE": "lo",
    }
    if transport == "tcp":
        env["MPIR_CVAR_NOLOCAL"] = "1"  # No shared memory between ranks on one host.
    if bind_to == "none":
        # At lower thread levels a waiting rank never yields its core.
        env["MPIR_CVAR_DEFAULT_THREAD_LEVEL"] = "MPI_THREAD_MULTIPLE"
    return [tools / "mpiexec", *flags.split()], env


def mpich(peers: Path, job: Job, sizes: list[int]) -> Contender:
    tools = install("mpich", peers)
    launcher, env = mpich_launcher(tools, job.transport, job.ranks)
    bench: Command = [build_bench(tools), job.benchmark, *map(str, sizes)]
    return Contender("MPICH", [*launcher, *bench], env)


def floors(sizes: list[int]) -> list[Contender]:
    program = build_c(["gcc"], "floors.c", "floors")
    kinds = ["memcpy", "socket"]
    return [Contender(kind, [program, kind, *map(str, sizes)]) for kind in kinds]
