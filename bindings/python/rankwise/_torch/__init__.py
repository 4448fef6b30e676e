"""The `torch.distributed` backend.

PyTorch imports this whenever it is imported itself, so the work is put off until a
program asks for the backend.
"""

from typing import Any


def register() -> None:
    import torch.distributed as dist

    if dist.is_available():
        devices = ["cpu", "cuda"]
        dist.Backend.register_backend("rankwise", _create, True, devices)


def _create(options: Any, _backend_options: object) -> Any:
    from .group import ProcessGroup

    return ProcessGroup(options)
