"""Runs mpi4py's own tests on rankwise at 1, 2 and 4 ranks, and on MPICH at 2.

mpi4py_suite.py RANKWISE-COMMAND TEST-FOLDER
"""

import importlib
import re
import runpy
import sys
from types import ModuleType
from unittest import mock

from launchers import mpich, output, rankwise

# Patterns of tests, and modules that cannot even be imported, by the reason for which they are left out.
EXCLUDED = {
    "one-sided calls": "test_rma* test_win.* test_util_sync.* *Win.* *WinNull.* *MessageRMA.*",
    "files": "test_file test_io *File.* *testSafeFreeCreated",
    "spawning": "test_spawn.* test_dynproc.* test_util_pool.*",
    "sessions": "test_session *Session.* *SessionNull.*",
    "partitioned messages": "test_p2p_buf_part",
    "it starts MPI_Iallreduce and MPI_Barrier in another order on one rank": "*ULFMWorld.testIAgree",
}


def as_rank(folder):
    from mpi4py import MPI

    def missing(*_arguments, **_options):
        raise NotImplementedError

    # While they are imported, these try a session or a file, and expect this error if there are none.
    sys.path.insert(0, folder)
    session = type("Session", (MPI.Session,), {"Init": missing})
    file = type("File", (MPI.File,), {"Open": missing})
    with mock.patch.multiple(MPI, Session=session, File=file):
        for name in ("test_exceptions", "test_subclass"):
            importlib.import_module(name)
    main = runpy.run_path(f"{folder}/main.py")["main"]
    sys.stderr = sys.stdout if MPI.COMM_WORLD.rank == 0 else sys.stderr
    patterns = " ".join(EXCLUDED.values()).split()
    sys.modules.update({one: ModuleType(one) for one in patterns if one.isidentifier()})
    main(
        module=None,
        argv=[
            "main.py",
            "--no-builddir",
            *(word for one in patterns for word in ("-x", one)),
        ],
    )


if sys.argv[1] == "--as-rank":
    as_rank(sys.argv[2])
else:
    jobs = [
        ("rankwise", ranks, rankwise(ranks, sys.argv[1])) for ranks in (1, 2, 4)
    ] + [("MPICH", 2, mpich(2))]
    for name, ranks, launch in jobs:
        report = output([*launch, sys.executable, __file__, "--as-rank", sys.argv[2]])
        print(
            f"mpi4py's tests on {name} at {ranks} ranks:",
            *re.findall(r"^(?:Ran|OK).*", report, re.MULTILINE),
            flush=True,
        )
