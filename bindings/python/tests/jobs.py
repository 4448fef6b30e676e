"""Runs ranks, as threads and as processes."""

import json
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import rankwise

PROGRAMS = Path(__file__).parent / "programs"
# Tells a hang from a busy machine; it is no measure of speed.
PATIENCE = 240
UNUSED_PORTS = iter(range(21000, 29000))


class Store(dict):
    set = dict.__setitem__


def threads(size, program, **settings):
    """Each rank's result, or its error. It would hang if a wait held the GIL."""
    store = Store()
    settings = {"timeout": PATIENCE, **settings}

    def be_rank(rank):
        with rankwise.init(rank=rank, size=size, store=store, **settings) as comm:
            try:
                return program(comm)
            except rankwise.Error as error:
                return error

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(be_rank, range(size)))


def finish(*command, status=0, **options):
    words = [str(word) for word in command]
    done = subprocess.run(
        words, capture_output=True, text=True, timeout=PATIENCE, check=False, **options
    )
    assert status in (None, done.returncode), done.stdout + done.stderr
    return done


def processes(size, program, *arguments):
    """What the ranks have printed, as JSON. Some of them may fail."""
    launcher = [sys.executable, "-m", "rankwise", "run", "--survive", "-n", size]
    done = finish(*launcher, sys.executable, PROGRAMS / program, *arguments)
    return by_rank(done)


def torchrun(size, program, *arguments, status=0):
    launcher = [sys.executable, "-m", "torch.distributed.run"]
    flags = ["--nproc-per-node", size]
    flags += ["--master-addr", "127.0.0.1", "--master-port", *free_ports(1)]
    done = finish(*launcher, *flags, PROGRAMS / program, *arguments, status=status)
    return by_rank(done)


def by_rank(done):
    print(done.stderr, file=sys.stderr)
    lines = [line for line in done.stdout.splitlines() if re.match(r"\[\d", line)]
    return dict(sorted(map(json.loads, lines), key=lambda pair: pair[0]))


def free_ports(count):
    """They lie below Linux's ephemeral ones, which any other test's socket may take."""
    return list(islice(filter(is_free, UNUSED_PORTS), count))


def is_free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
