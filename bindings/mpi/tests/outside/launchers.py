"""Starts a program on MPICH or on rankwise. The running Python is that of the environment with the packages."""

import os
import subprocess
import sys
from pathlib import Path

PREFIX = Path(sys.prefix)
HERE = Path(__file__).resolve().parent
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def mpich(ranks, mpiexec=PREFIX / "bin/mpiexec"):
    settings = [
        "FI_PROVIDER=tcp",
        "FI_TCP_IFACE=lo",
        "UCX_TLS=tcp,sm,self",
        "UCX_NET_DEVICES=lo",
    ]
    settings += ["MPIR_CVAR_CH4_NETMOD=ofi"] if PREFIX in mpiexec.parents else []
    # Only at this level does it yield a core that it shares.
    crowded = ranks > len(os.sched_getaffinity(0))
    settings += (
        ["MPIR_CVAR_DEFAULT_THREAD_LEVEL=MPI_THREAD_MULTIPLE"] if crowded else []
    )
    flags = f"-launcher fork -hosts 127.0.0.1 -iface lo -n {ranks} -bind-to {'none' if crowded else 'core'}"
    return ["env", *settings, mpiexec, *flags.split()]


def rankwise(ranks, command):
    return [command, "run", "-n", str(ranks), "--mpi"]


def output(command, folder=None):
    """Its standard output. It must succeed."""
    env = {**os.environ, **ONE_THREAD, "PATH": f"{PREFIX / 'bin'}:{os.environ['PATH']}"}
    done = subprocess.run(
        command,
        check=False,
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=1800,
    )
    if done.returncode:
        sys.exit(
            f"{' '.join(map(str, command))} has failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
        )
    return done.stdout
