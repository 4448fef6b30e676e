"""Runs prebuilt programs on MPICH and on rankwise. They must print the same, to rounding.

compare.py RANKWISE-COMMAND [CASE]...
"""

import math
import re
import shutil
import sys
import tempfile
from pathlib import Path

from launchers import HERE, PREFIX, mpich, output, rankwise

RANKS = 4
PROGRAMS = HERE / "programs"
NUMBER = r"(-?\d+\.\d+(?:[eE][-+]?\d+)?)"


def results(launch, *command, keep="", folder=None):
    lines = [
        line
        for line in output([*launch, *command], folder).splitlines()
        if re.search(keep, line)
    ]
    assert lines, f"{command} has printed no results"
    return lines


def both(*command, ranks=RANKS, mpiexec=PREFIX / "bin/mpiexec", **options):
    return [
        results(launch, *command, **options)
        for launch in (mpich(ranks, mpiexec), rankwise(ranks, OURS))
    ]


def python(*arguments, **options):
    return both(sys.executable, PROGRAMS / arguments[0], *arguments[1:], **options)


def constants():
    """Each of ours has the value that MPICH's header gives it, but for the version."""
    table = re.sub("#.*", "", (HERE / "../../constants.txt").read_text())
    names = [
        name if name.startswith("MPI") else f"MPI_{name}"
        for name in re.findall(r"(\w+)=", table)
    ]
    prints = "".join(
        f'printf("{name} %ld\\n", (long){name});'
        for name in names
        if not name.endswith("VERSION")
    )
    sizes = "sizeof(MPI_Status) sizeof(MPI_Count) sizeof(MPI_Aint) offsetof(MPI_Status,MPI_SOURCE)"
    prints += "".join(f'printf("{size} %zu\\n", {size});' for size in sizes.split())
    headers = "".join(f"#include <{name}.h>\n" for name in ("mpi", "stddef", "stdio"))
    (FOLDER / "constants.c").write_text(f"{headers}int main(void) {{ {prints} }}")
    output([OURS, "install-mpi", FOLDER / "ours"])
    shutil.copytree(
        PREFIX / "include",
        FOLDER / "theirs/include",
        ignore=lambda _, names: [n for n in names if "mpi" not in n[:3]],
    )
    for name in ("theirs", "ours"):
        output(
            ["cc", f"-I{name}/include", "constants.c", "-o", f"{name}/constants"],
            FOLDER,
        )
        yield results([], FOLDER / name / "constants")


def fortran():
    output(["mpifort", PROGRAMS / "heat.f90", "-o", "heat"], FOLDER)
    return both(FOLDER / "heat")


def under_mpiexec():
    output([OURS, "install-mpi", FOLDER / "ours"])
    preloading = [*mpich(RANKS), "env", f"LD_PRELOAD={FOLDER}/ours/lib/libmpi.so.12"]
    version = "from mpi4py import MPI; print(MPI.Get_library_version())"
    versions = output([*preloading, sys.executable, "-c", version])
    assert versions.count("rankwise") == RANKS, versions
    return [
        results(launch, sys.executable, PROGRAMS / "objects.py")
        for launch in (mpich(RANKS), preloading)
    ]


def lammps(script):
    command = [PREFIX / "lammps/bin/lmp", "-log", "none", "-in", PROGRAMS / script]
    return both(
        *command,
        mpiexec=PREFIX / "lammps/bin/mpiexec",
        keep=r"^ +\d+( +[-+.e\d]+){4} *$",
    )


def scalapack():
    """Its report has times, so only the sizes and the verdicts are kept."""
    test = next(Path("/usr/lib").glob("*/scalapack/mpich-tests/xdlu"))
    for lines in both(
        test,
        mpiexec=Path("/usr/bin/mpiexec.mpich"),
        keep="^WALL|tests completed",
        folder=PROGRAMS,
    ):
        assert not any("FAILED" in line for line in lines), lines
        yield [re.sub(NUMBER, "", line) for line in lines]


CASES = {
    "constants": constants,
    "datatypes": lambda: python("datatypes.py", ranks=1),
    "fortran": fortran,
    "mpi4py": lambda: python("objects.py"),
    "mpiexec": under_mpiexec,
    "mpi4py-fft": lambda: python("fourier.py"),
    "petsc-cg": lambda: python("poisson.py", "-ksp_type", "cg", "-pc_type", "jacobi"),
    "petsc-hypre": lambda: python("poisson.py", "-ksp_type", "cg", "-pc_type", "hypre"),
    "petsc-mumps": lambda: python(
        "poisson.py", "-pc_type", "lu", "-pc_factor_mat_solver_type", "mumps"
    ),
    "lammps-melt": lambda: lammps("melt.lmp"),
    "lammps-pppm": lambda: lammps("salt.lmp"),
    "scalapack-lu": scalapack,
}


def agree(theirs, ours):
    words = [" ".join(re.split(NUMBER, line)).split() for line in (theirs, ours)]
    close = lambda a, b: (
        all(re.fullmatch(NUMBER, x) for x in (a, b))
        and math.isclose(float(a), float(b), rel_tol=1e-7)
    )
    return len(words[0]) == len(words[1]) and all(
        a == b or close(a, b) for a, b in zip(*words, strict=True)
    )


OURS = Path(shutil.which(sys.argv[1]) or sys.argv[1]).absolute()
with tempfile.TemporaryDirectory() as temporary:
    FOLDER = Path(temporary)
    for name in sys.argv[2:] or CASES:
        theirs, ours = CASES[name]()
        differences = [
            f"  MPICH:    {a}\n  rankwise: {b}"
            for a, b in zip(theirs, ours, strict=True)
            if not agree(a, b)
        ]
        if differences:
            sys.exit(
                "\n".join(
                    [
                        f"{name}: {len(differences)} of {len(ours)} lines differ",
                        *differences[:5],
                    ]
                )
            )
        print(f"{name}: all {len(ours)} lines agree with MPICH", flush=True)
