"""A call in progress, as PyTorch wants it."""

import threading
import time
from collections.abc import Callable
from datetime import timedelta
from queue import SimpleQueue
from typing import Any

import torch
import torch.distributed as dist

from .._errors import Error, TimeoutError
from .._native import Request
from .tensors import Staging

GLANCE_SECONDS = 0.0005


class Work(dist.Work):
    def __init__(
        self,
        result: list[torch.Tensor],
        requests: list[Request],
        staging: Staging,
        translate: Callable[[Error], Error],
        watcher: "Watcher | None",
    ) -> None:
        super().__init__()
        self._result, self._requests, self._staging = result, requests, staging
        self._translate, self._watcher = translate, watcher
        self._finishing = threading.Lock()
        self._future: torch.futures.Future[Any] | None = None
        self._sender = -1

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            self._await(timeout)
        try:
            for request in self._requests:
                if envelope := request.wait():
                    self._sender = envelope[0]
        except Error as error:
            raise self._translate(error) from None
        with self._finishing:
            self._staging.finish()
        return True

    def is_completed(self) -> bool:
        has_ended = all(request.test() for request in self._requests)
        if has_ended:
            self.exception()
        return has_ended

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Error | None:
        try:
            if all(request.test() for request in self._requests):
                self.wait()
        except Error as error:
            return error
        return None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._result

    def _source_rank(self) -> int:
        return self._sender

    source_rank = _source_rank

    def get_future(self) -> torch.futures.Future[Any]:
        if self._future is None:
            promise: torch.futures.Future[Any] = torch.futures.Future()
            # C++ sees an error only if it is raised in a callback.
            self._future = promise.then(lambda done: done.wait())
            if not self._requests:
                self.fulfil(promise)
            elif self._watcher:
                self._watcher.watch(self, promise)
            else:
                _start_thread(lambda: self.fulfil(promise))
        return self._future

    def fulfil(self, promise: torch.futures.Future[Any]) -> None:
        try:
            result = self.result()
        except Exception as error:  # noqa: BLE001
            promise.set_exception(error)
        else:
            promise.set_result(result)

    def _await(self, timeout: timedelta) -> None:
        deadline = time.monotonic() + timeout.total_seconds()
        while not all(request.test() for request in self._requests):
            if time.monotonic() > deadline:
                raise TimeoutError(f"the call is still running after {timeout}")
            time.sleep(GLANCE_SECONDS)


class Watcher:
    """Completes the futures of one group's collectives, in order, on a thread."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[Work, torch.futures.Future[Any]] | None]
        self._queue = SimpleQueue()
        self._thread: threading.Thread | None = None

    def watch(self, work: Work, promise: torch.futures.Future[Any]) -> None:
        if threading.current_thread() is self._thread:
            # A callback has started it, and may wait for it before it returns.
            _start_thread(lambda: work.fulfil(promise))
            return
        self._queue.put((work, promise))
        self._thread = self._thread or _start_thread(self._run)

    def stop(self, seconds: float | None = None) -> bool:
        """Whether the thread has ended in time. An exit would abort it in PyTorch."""
        thread = self._thread
        if thread is None:
            return True
        self._queue.put(None)
        if thread is not threading.current_thread():
            thread.join(seconds)
        return not thread.is_alive()

    def _run(self) -> None:
        while job := self._queue.get():
            job[0].fulfil(job[1])
            del job


def _start_thread(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name="rankwise-futures", daemon=True)
    thread.start()
    return thread
