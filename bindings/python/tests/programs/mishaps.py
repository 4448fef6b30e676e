import os
import signal
import sys
import threading
import time

import numpy as np
import rankwise
from reporting import failure_of, report


def soon(number):
    threading.Timer(0.3, os.kill, [os.getpid(), number]).start()


def killed(comm):
    if comm.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    failure = failure_of(lambda: comm.allreduce(np.ones(1 << 20)))
    return failure[:2], comm.shrink().size


def interrupted(comm):
    waits = {
        "call": lambda: comm.allreduce(np.ones(1 << 20)),
        "request": comm.ibarrier if comm.rank else lambda: comm.ibarrier().wait(),
        "shrink": comm.shrink,
    }
    if comm.rank:
        return failure_of(lambda: comm.recv(np.ones(1), 0))[:2]
    soon(signal.SIGINT)
    return failure_of(waits[sys.argv[2]])[:2]


def signalled(comm):
    """Rank 1 comes only once rank 0's handler has run, in the middle of its call."""
    twin = comm.dup()
    if comm.rank == 0:
        signal.signal(signal.SIGUSR1, lambda *_: twin.barrier())
        soon(signal.SIGUSR1)
    else:
        twin.barrier()
    return failure_of(comm.barrier)


def reentered(comm):
    twin, found = comm.dup(), []
    if comm.rank == 1:
        twin.barrier()
        return comm.barrier()
    request = comm.ibarrier()

    def handler(*_):
        found.extend(failure_of(call)[0] for call in [request.wait, request.cancel])
        twin.barrier()

    signal.signal(signal.SIGUSR1, handler)
    soon(signal.SIGUSR1)
    request.wait()
    return found


def forked(comm):
    twin = comm.dup()
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return status, failure_of(twin.barrier), failure_of(comm.barrier)
    failure = failure_of(comm.barrier)
    twin.close()
    comm.close()
    sys.exit(7 if "forked child" in failure[2] else 1)


signal.signal(signal.SIGINT, signal.default_int_handler)
if sys.argv[1] == "alone":
    if os.environ["RANK"] == "0":
        soon(signal.SIGINT)
        report(0, failure_of(rankwise.init)[0])
    time.sleep(0.1)
else:
    world = rankwise.init()
    world.barrier()
    report(world.rank, globals()[sys.argv[1]](world))
