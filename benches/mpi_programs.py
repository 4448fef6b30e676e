#!/usr/bin/env python3
"""Times LAMMPS and PETSc on MPICH and on rankwise, and what our MPI layer adds to a call.

It takes the packages that bindings/mpi/tests/outside/run.sh has installed.
"""

import argparse
from pathlib import Path
from statistics import median

from contenders import KEEP_HEAP, build_bench, mpich_launcher
from harness import ROOT, TARGET, Command, build_rankwise, print_table, progress, run

PROGRAMS = ROOT / "bindings/mpi/tests/outside/programs"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def programs(packages: Path) -> dict[str, tuple[Path, Command]]:
    """Each with the folder of the MPICH that it came with. They are small, so that communication counts."""
    lammps, tools = packages / "lammps/bin", packages / "bin"
    lmp: Command = [lammps / "lmp", "-log", "none", "-in"]
    petsc: Command = [
        tools / "python",
        PROGRAMS / "poisson.py",
        "-ksp_type",
        "cg",
        "-pc_type",
    ]
    return {
        "LAMMPS, melt": (
            lammps,
            [*lmp, PROGRAMS / "melt.lmp", "-var", "steps", "2500"],
        ),
        "LAMMPS, PPPM": (lammps, [*lmp, PROGRAMS / "salt.lmp", "-var", "steps", "300"]),
        "PETSc, CG": (tools, [*petsc, "jacobi", "-solves", "200"]),
        "PETSc, hypre": (tools, [*petsc, "hypre", "-solves", "300"]),
    }


def compare_programs(ours: Path, packages: Path, ranks: int, launches: int) -> None:
    rows = []
    for name, (tools, program) in programs(packages).items():
        progress(name)
        launchers: list[tuple[Command, dict[str, str]]] = [
            mpich_launcher(tools, "shm", ranks),
            ([ours, "run", "-n", str(ranks), "--mpi"], KEEP_HEAP),
        ]
        times_s: list[list[float]] = [[], []]
        for turn in range(launches):
            for which in (turn % 2, 1 - turn % 2):
                launcher, env = launchers[which]
                times_s[which].append(
                    run([*launcher, *program], env | ONE_THREAD).wall_s
                )
        theirs_s, ours_s = map(median, times_s)
        rows.append(
            [name, f"{theirs_s:.2f} s", f"{ours_s:.2f} s", f"{ours_s / theirs_s:.2f}"]
        )
    print_table([f"{ranks} ranks", "MPICH", "rankwise", "ratio"], rows)


def compare_layers(ours: Path, packages: Path, launches: int) -> None:
    """At one rank a call is all software, so the difference is not lost in noise."""
    rows = []
    for ranks in (1, 2):
        commands: list[Command] = [
            [ours, "bench", "allreduce", "-n", str(ranks), "--bytes", "8", "--json"],
            [
                ours,
                "run",
                "-n",
                str(ranks),
                "--mpi",
                build_bench(packages / "bin"),
                "allreduce",
                "8",
            ],
        ]
        turns = [
            [1000 * run(one).records()[0]["time_us"] for one in commands]
            for _ in range(3 * launches)
        ]
        rust_ns, mpi_ns = (median(turn[which] for turn in turns) for which in (0, 1))
        rows.append(
            [
                str(ranks),
                f"{rust_ns:.0f} ns",
                f"{mpi_ns:.0f} ns",
                f"{mpi_ns - rust_ns:+.0f} ns",
            ]
        )
    print_table(["ranks", "8-byte allreduce in Rust", "through MPI", "added"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--packages", type=Path, default=TARGET / "mpi-packages")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--launches", type=int, default=7)
    options = parser.parse_args()
    ours = build_rankwise()
    compare_layers(ours, options.packages, options.launches)
    print()
    compare_programs(ours, options.packages, options.ranks, options.launches)


if __name__ == "__main__":
    main()
