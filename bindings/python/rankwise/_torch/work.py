"""A call in progress, as PyTorch wants it."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from queue import Queue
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
        has_ended = self._has_ended()
        if has_ended:
            self.end_quietly()
        return has_ended

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Error | None:
        try:
            if self._has_ended():
                self.wait()
        except Error as error:
            return error
        return None

    def end_quietly(self) -> None:
        """Whoever waits for it later still gets its error."""
        with suppress(Error):
            self.wait()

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
                self._watcher.watch(lambda: self.fulfil(promise))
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

    def _has_ended(self) -> bool:
        return all(request.test() for request in self._requests)

    def _await(self, timeout: timedelta) -> None:
        deadline = time.monotonic() + timeout.total_seconds()
        while not self._has_ended():
            if time.monotonic() > deadline:
                raise TimeoutError(f"the call is still running after {timeout}")
            time.sleep(GLANCE_SECONDS)


class Watcher:
    """Ends those of a group's calls that nobody may wait for, in order, on a thread."""

    def __init__(self) -> None:
        self._queue: Queue[Callable[[], object] | None] = Queue()
        self._thread: threading.Thread | None = None

    def watch(self, ending: Callable[[], object]) -> None:
        self._queue.put(ending)
        self._thread = self._thread or _start_thread(self._run)

    def catch_up(self) -> bool:
        """Lets callbacks make their calls first, and says whether this is one.

        Otherwise theirs would race with the next, and ranks could pair them wrongly.
        """
        if self._thread is None:
            return False
        if self._thread is threading.current_thread():
            return True
        self._queue.join()
        return False

    def stop(self, seconds: float | None = None) -> bool:
        """Whether the thread has ended in time. An exit would abort it in PyTorch."""
        thread = self._thread
        if thread is None or thread is threading.current_thread():
            return True
        self._queue.put(None)
        thread.join(seconds)
        if not thread.is_alive():
            self._queue, self._thread = Queue(), None
        return not thread.is_alive()

    def _run(self) -> None:
        while ending := self._queue.get():
            try:
                ending()
            finally:
                del ending
                self._queue.task_done()


def _start_thread(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name="rankwise-futures", daemon=True)
    thread.start()
    return thread
