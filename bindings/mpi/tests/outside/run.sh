#!/usr/bin/env bash
# Installs other people's MPI programs, runs each on MPICH and on rankwise, and compares the results.
# It needs micromamba; and without `quick`, apt-get as root for ScaLAPACK, and pip for mpi4py's tests.
#
#     run.sh RANKWISE-COMMAND [quick]
set -euo pipefail
rankwise=${1:?usage: run.sh RANKWISE-COMMAND [quick]}
here=$(dirname "$(realpath "$0")")
prefix=$(realpath -m "${MPI_PACKAGES:-$here/../../../../target/mpi-packages}")

conda() { micromamba "$@" --yes --quiet --override-channels --channel conda-forge; }

install_lammps() {
    # The solver refuses the package for want of potentials that it does not link. So its libraries come first.
    conda create --prefix "$prefix/lammps" python=3.10 'mpich>=4.2.1,<5' {fftw=*,hdf5=1.14.3,libnetcdf=4.9.2}'=mpi_mpich*' \
        'libpnetcdf=1.13.0=mpi_mpich*' 'n2p2=2.2.0=nompi*' kim-api=2.3 lib{blas,cblas,lapack,jpeg-turbo,png,curl}
    conda install --prefix "$prefix/lammps" --no-deps --platform linux-64 "$(
        micromamba search --override-channels --channel conda-forge --json lammps=2024.02.07 |
            grep -om1 'https://[^"]*cpu[^"]*mpi_mpich[^"]*'
    )"
}

[[ -x $prefix/bin/mpifort ]] || conda create --prefix "$prefix" python=3.12 mpich=5.0 mpi4py=4.1 mpi4py-fft \
    'fftw=*=mpi_mpich*' 'petsc=3.25=real*' petsc4py gfortran_linux-64
if [[ ${2:-} == quick ]]; then
    exec "$prefix/bin/python" "$here/compare.py" "$rankwise" constants datatypes fortran mpi4py mpiexec mpi4py-fft petsc-{cg,hypre,mumps}
fi

[[ -x $prefix/lammps/bin/lmp ]] || install_lammps
dpkg --status scalapack-mpi-test mpich &>/dev/null || apt-get install -qq -y --no-install-recommends scalapack-mpi-test mpich
"$prefix/bin/python" "$here/compare.py" "$rankwise"

version=$("$prefix/bin/python" -c 'import mpi4py; print(mpi4py.__version__)')
if [[ ! -d $prefix/mpi4py-$version ]]; then
    "$prefix/bin/python" -m pip download --quiet --no-deps --no-binary mpi4py --dest "$prefix" "mpi4py==$version"
    tar -xzf "$prefix/mpi4py-$version.tar.gz" -C "$prefix"
fi
"$prefix/bin/python" "$here/mpi4py_suite.py" "$rankwise" "$prefix/mpi4py-$version/test"
