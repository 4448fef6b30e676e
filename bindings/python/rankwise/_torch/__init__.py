"""The `torch.distributed` backend.

PyTorch imports this whenever it is imported itself, so the work is put off until a
program asks for the backend.

A call enters through `backend`, or `process_group` on older versions. `collectives`
describes it, `tensors` finds its buffers, and `member` starts it and returns a `work`.
"""

from typing import Any

from .._native import offer_forks


def register() -> None:
    import torch.distributed as dist

    if dist.is_available():
        devices = ["cpu", "cuda"]
        dist.Backend.register_backend("rankwise", _create, True, devices)
        # All runs of a hunt can share the import, but not the store that comes later.
        offer_forks()


def _create(options: Any, _backend_options: object) -> Any:
    from . import backend, futures, joining, process_group

    futures.install()
    member = joining.member_of(options)
    if backend.is_available():
        return backend.Backend(member)
    return process_group.ProcessGroup(member)
