"""This process's part in one group: how it joins, and how it makes a call."""

import atexit
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch import Tensor

from .._calls import Call
from .._errors import Error, InvalidArgumentError
from .._joining import init
from .._native import Request
from .tensors import Staging
from .work import Watcher, Work

# How long an exit waits for futures that nobody has waited for.
EXIT_SECONDS = 1.0


class TorchStore:
    def __init__(self, store: dist.Store) -> None:
        self._store = store

    def set(self, key: str, value: bytes) -> None:
        self._store.set(key, value.decode())

    def get(self, key: str) -> bytes | None:
        return self._store.get(key) if self._store.check([key]) else None


class Member:
    """Each group is a job of its own, with its own timeout, beside any other backend."""

    def __init__(self, options: Any) -> None:
        self._global_ranks: list[int] = list(options.global_ranks_in_group)
        self._watcher = Watcher()
        is_default = options.timeout == dist.constants.default_pg_timeout
        is_set = bool(os.environ.get("RANKWISE_TIMEOUT"))
        folder = os.environ.get("RANKWISE_FLIGHT_DIR") if self._global_ranks else None
        try:
            self.native = init(
                rank=options.group_rank,
                size=options.group_size,
                store=TorchStore(options.store),
                timeout=None if is_default and is_set else options.timeout,
                flight_dir=Path(folder, f"group-{options.group_id}")
                if folder
                else None,
            )._group
        except Error as error:
            raise self.translate(error) from None
        atexit.register(self._settle)

    def call(
        self,
        options: Any,
        result: list[Tensor],
        describe: Callable[[Staging], Iterable[Call]],
    ) -> Work:
        """Makes the collectives that `describe` gives, in the background if it may."""
        staging, requests = Staging(), []
        is_callback = self._watcher.catch_up()
        try:
            calls = self._checked(lambda: list(describe(staging)))
            is_async = getattr(options, "asyncOp", True)
            waits = staging.is_on_gpu or is_callback or not is_async
            for call in calls:
                if request := self.native.collective(waits, call):
                    requests.append(request)
        except Error as error:
            raise self.translate(error) from None
        work = Work(result, requests, staging, self.translate, self._watcher)
        if waits:
            staging.finish()
        elif staging.copies:
            self._watcher.watch(work.end_quietly)
        return work

    def post(self, tensors: list[Tensor], start: Callable[[Staging], Request]) -> Work:
        """Starts a send or a receive. They end in any order, so no watcher serves."""
        staging = Staging()
        try:
            request = self._checked(lambda: start(staging))
        except Error as error:
            raise self.translate(error) from None
        return Work(tensors, [request], staging, self.translate, None)

    def translate(self, error: Error) -> Error:
        """Names the ranks at fault by their numbers in the whole job."""
        ranks = [self._global_ranks[r] for r in error.ranks if self._global_ranks]
        if not ranks or ranks == error.ranks:
            return error
        names = ", ".join(
            f"rank {local} of this group is global rank {whole}"
            for local, whole in zip(error.ranks, ranks, strict=True)
        )
        return type(error)(f"{error} ({names})", ranks)

    def leave(self) -> None:
        atexit.unregister(self._settle)
        self._watcher.stop()
        self.native.close()

    def _settle(self) -> None:
        if not self._watcher.stop(EXIT_SECONDS):
            self.native.abort()
            self._watcher.stop()

    def _checked(self, prepare: Callable[[], Any]) -> Any:
        try:
            return prepare()
        except InvalidArgumentError as error:
            self.native.refuse(str(error))
