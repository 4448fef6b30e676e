"""A call in progress, as PyTorch wants it."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor

from .._errors import Error, InvalidArgumentError, TimeoutError
from .._native import Request
from . import futures, profiling
from .tensors import Staging
from .untraced import untraced
from .worker import Worker, background_thread

GLANCE_SECONDS = 0.0005

Launch = Callable[[], list[Request]]


@untraced
class Work(dist.Work):
    def __init__(
        self,
        result: list[Tensor],
        worker: Worker | None,
        translate: Callable[[Error], Error],
    ) -> None:
        dist.Work.__init__(self)
        self.staging, self.worker = Staging(), worker
        self._result, self._translate = result, translate
        self._requests: Sequence[Request] = ()
        self._error: Exception | None = None
        # Only if it has been deferred.
        self._has_started: threading.Event | None = None
        self._finishing = threading.Lock()
        self._event: profiling.Event | None = None
        self._promise: torch.futures.Future[Any] | None = None
        self._future: torch.futures.Future[Any] | None = None
        self._sender = -1

    @property
    def is_profiled(self) -> bool:
        return self._event is not None

    def profile(self, title: str, inputs: Sequence[Tensor]) -> None:
        if profiling.is_on():
            self._event = profiling.Event(title, inputs)

    def start(self, launch: Launch) -> Self:
        try:
            self._requests = launch()
        except Exception as error:  # noqa: BLE001
            self._error = error
        return self

    def defer(self, launch: Launch) -> Callable[[], None]:
        """Returns a task that starts it."""
        has_started = self._has_started = threading.Event()

        def task() -> None:
            self.start(launch)
            has_started.set()

        return task

    def fail(self, error: Error) -> None:
        self._error = error
        self.wait()

    def raise_if_refused(self) -> None:
        if self._error is not None:
            self.wait()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            self._await(timeout)
        if self._has_started and not self._has_started.is_set():
            if self.worker and self.worker.is_current():
                raise InvalidArgumentError(
                    "a callback cannot wait for a call that was made after it was added"
                )
            self._has_started.wait()
        for request in self._requests:
            try:
                if envelope := request.wait():
                    self._sender = envelope[0]
            except Error as error:
                self._error = self._error or error
        if self.staging.copies_out or self._event:
            self._finish()
        if isinstance(self._error, Error):
            raise self._translate(self._error) from None
        if self._error is not None:
            raise self._error
        return True

    def end_quietly(self) -> None:
        """Whoever waits for it later still gets its error."""
        with suppress(Exception):
            self.wait()

    def is_completed(self) -> bool:
        futures.note_reached(self)
        has_ended = self._has_ended()
        if has_ended:
            self.end_quietly()
        return has_ended

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        try:
            if self._has_ended():
                self.wait()
        except Exception as error:  # noqa: BLE001
            return error
        return None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._result

    def _source_rank(self) -> int:
        return self._sender

    source_rank = _source_rank

    def get_future(self) -> torch.futures.Future[Any]:
        futures.note_reached(self)
        if self._future is None:
            # With its devices, a future orders callbacks and waiters across streams.
            gpus: list[Any] = list({t.device for t in self._result if t.is_cuda})
            self._promise = torch.futures.Future(devices=gpus)
            # C++ sees an error only if it is raised in a callback.
            self._future = self._promise.then(lambda done: done.wait())
            if self.worker is None:
                background_thread(self.fulfil).start()
            elif self.worker.is_current() or not (self._requests or self._has_started):
                self.fulfil()
            else:
                self.worker.put(self.fulfil, holds_calls=False)
            futures.keep_in_order(self._future, self.worker, self)
        return self._future

    def fulfil(self) -> None:
        """Waits for the call and completes its future, unless that has been done."""
        promise, self._promise = self._promise, None
        if promise is None:
            return
        try:
            result = self.result()
        except Exception as error:  # noqa: BLE001
            promise.set_exception(error)
        else:
            promise.set_result(result)

    def _finish(self) -> None:
        with self._finishing:
            try:
                if self._error is None:
                    self.staging.copy_out()
            except RuntimeError as error:
                self._error = error
            if self._event:
                self._event.end()
                self._event = None

    def _has_ended(self) -> bool:
        has_started = self._has_started is None or self._has_started.is_set()
        return has_started and all(request.test() for request in self._requests)

    def _await(self, timeout: timedelta) -> None:
        deadline = time.monotonic() + timeout.total_seconds()
        while not self._has_ended():
            if time.monotonic() > deadline:
                raise TimeoutError(f"the call is still running after {timeout}")
            time.sleep(GLANCE_SECONDS)
