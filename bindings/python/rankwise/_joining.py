"""Joins a job."""

import os
import sys
from datetime import timedelta
from typing import Literal, Protocol

from . import _native
from ._communicator import Communicator
from ._errors import InvalidArgumentError


class Store(Protocol):
    """A key-value store that all ranks can reach, through which they meet."""

    def set(self, key: str, value: bytes, /) -> object:
        """Gives `key` this value, in place of any that it had."""

    def get(self, key: str, /) -> bytes | None:
        """The value of `key`, or None if it has none yet. It should not wait."""


def init(
    *,
    rank: int | None = None,
    size: int | None = None,
    master_addr: str | None = None,
    master_port: int | None = None,
    store: Store | None = None,
    newcomer: bool | None = None,
    timeout: float | timedelta | str | None = None,
    transport: Literal["auto", "shm", "tcp", "ucx"] | None = None,
    algorithm: str | None = None,
    reproducible: bool | None = None,
    tuning: str | os.PathLike[str] | None = None,
    job: str | None = None,
    token: str | None = None,
    encrypt: bool | None = None,
    interface: str | None = None,
    ports: str | None = None,
    checksum: bool | None = None,
    shm_bytes: int | None = None,
    flight_dir: str | os.PathLike[str] | None = None,
) -> Communicator:
    """Joins the job that the environment describes, once all its ranks have come.

    Under no launcher that is a world of one. An argument overrides its variable:
    `rank` is RANK, `size` WORLD_SIZE, `timeout` (in seconds) RANKWISE_TIMEOUT, and
    so on. With a `store`, ranks meet there and need no `master_addr`. A `newcomer`
    (RANKWISE_JOIN) waits until the members of a running job admit it by `grow`.

    On Linux, a child of a rank never joins as that rank. While a `multiprocessing`
    worker imports the script again, this gives it a world of one. Otherwise it is an
    error, unless `rank` or `store` is given.
    """
    if _is_importing_worker() and _native.is_child_of_rank():
        if store is not None:
            raise InvalidArgumentError(
                "a multiprocessing worker, importing the script again, would join as "
                "the rank that it has inherited; join under "
                '`if __name__ == "__main__":`'
            )
        rank, size, newcomer = 0, 1, False
    if isinstance(timeout, timedelta):
        timeout = timeout.total_seconds()
    is_number = timeout is not None and not isinstance(timeout, str)
    settings = {
        "RANK": rank,
        "WORLD_SIZE": size,
        "MASTER_ADDR": master_addr,
        "MASTER_PORT": master_port,
        "RANKWISE_JOIN": newcomer,
        "RANKWISE_TIMEOUT": f"{timeout:.6f}s" if is_number else timeout,
        "RANKWISE_TRANSPORT": transport,
        "RANKWISE_ALGORITHM": algorithm,
        "RANKWISE_REPRODUCIBLE": reproducible,
        "RANKWISE_TUNING": tuning,
        "RANKWISE_JOB": job,
        "RANKWISE_TOKEN": token,
        "RANKWISE_ENCRYPT": encrypt,
        "RANKWISE_INTERFACE": interface,
        "RANKWISE_PORTS": ports,
        "RANKWISE_CHECKSUM": checksum,
        "RANKWISE_SHM_BYTES": shm_bytes,
        "RANKWISE_FLIGHT_DIR": flight_dir,
    }
    given = [
        (name, _text(value)) for name, value in settings.items() if value is not None
    ]
    return Communicator(_native.join(given, store))


def _is_importing_worker() -> bool:
    """Whether `multiprocessing` is importing a worker's modules."""
    # Every worker has imported it, and other processes need not.
    process = sys.modules.get("multiprocessing.process")
    return bool(process and getattr(process.current_process(), "_inheriting", False))


def _text(value: object) -> str:
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    return str(int(value) if isinstance(value, bool) else value)
