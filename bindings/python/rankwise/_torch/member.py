"""This process's part in one group, and how it makes a call there."""

import atexit
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from types import FrameType
from typing import Any, NoReturn, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from .._calls import Call, allreduce
from .._errors import Error, InvalidArgumentError
from .._native import Group, Request
from . import profiling
from .reductions import plain_op
from .tensors import Staging, plain_address
from .work import Work
from .worker import Worker

T = TypeVar("T")
Steps = Callable[[Callable[[Call], object]], None]
"""Makes blocking calls, each by the function that it is given."""

# How long an exit waits for calls that nobody has waited for.
EXIT_SECONDS = 1.0
NO_TIME = timedelta(0)
LIBRARY_FILES = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(__file__) + os.sep,
    threading.__file__,
)


class Job:
    """The ranks that have joined together: all, or a group beside another backend."""

    native: Group
    """A handle that keeps the job open for new groups, until it has none left."""

    def __init__(self, global_ranks: Sequence[int]) -> None:
        self._global_ranks = global_ranks
        self.groups = 0

    def translate(self, error: Error, where: str) -> Error:
        """Names the ranks at fault by their global numbers."""
        ranks = [self._global_ranks[rank] for rank in error.job_ranks]
        notes = [
            f"rank {in_job} of this group is global rank {rank}"
            for in_job, rank in zip(error.job_ranks, ranks, strict=True)
            if in_job != rank
        ]
        remarks = "; ".join(filter(None, [*notes, where]))
        return type(error)(f"{error} ({remarks})" if remarks else str(error), ranks)


class Member:
    def __init__(
        self, job: Job, native: Group, job_ranks: Sequence[int], timeout: timedelta
    ) -> None:
        self.job, self.job_ranks, self.timeout = job, job_ranks, timeout
        self.rank, self.size = native.rank, native.size
        self.calls_made, self.has_left = 0, False
        job.groups += 1
        self._worker = Worker()
        self._native = native
        # For each line of the program that makes calls, a handle that records that line.
        self._handles: dict[tuple[str, int], Group] = {}
        atexit.register(self._stop_worker_or_abort)

    def set_name(self, name: str, description: str) -> None:
        is_described = description not in ("", "undefined")
        self._native.set_name(f"{description} ({name})" if is_described else name)

    def set_timeout(self, timeout: timedelta) -> None:
        self._native = self._native.with_timeout(timeout_setting(timeout))
        self.timeout, self._handles = timeout, {}

    def call(
        self,
        title: str,
        opts: Any,
        inputs: Sequence[Tensor],
        result: list[Tensor],
        describe: Callable[[Staging], Iterable[Call]],
    ) -> Work:
        """Makes the collectives that `describe` gives, in the background if it may."""
        native, work = self._begin(opts, result, self._worker)
        staging = work.staging
        calls = self._checked(lambda: list(describe(staging)))
        work.profile(title, inputs)
        waits = not getattr(opts, "asyncOp", True)
        if staging.is_on_gpu and not waits:
            # It takes its place on this thread's stream, so it cannot be left to the worker.
            self._catch_up()

        def launch() -> list[Request]:
            _in_turn(native, staging.copy_in)
            return [r for call in calls if (r := native.collective(waits, call))]

        if waits:
            self._catch_up()
            work.start(launch).wait()
        elif self._worker.holds_calls() and not staging.is_on_gpu:
            self._worker.put(work.defer(launch), holds_calls=True)
        else:
            work.start(launch).raise_if_refused()
        if not waits and (staging.copies_out or work.is_profiled):
            # A later call may read what is copied.
            self._worker.put(work.end_quietly, holds_calls=bool(staging.copies_out))
        return work

    def try_allreduce(self, tensors: list[Tensor], opts: Any) -> Work | None:
        """The commonest `call`: it blocks, and has one tensor that needs no staging."""
        is_direct = len(tensors) == 1 and not getattr(opts, "asyncOp", True)
        if not is_direct or self._worker.holds_calls() or profiling.is_on():
            return None
        data, op = plain_address(tensors[0]), plain_op(opts)
        if data is None or op is None:
            return None
        native, work = self._begin(opts, tensors, self._worker)
        try:
            if not native.try_allreduce(data, op):
                native.collective(True, allreduce(data, op))
        except Error as error:
            work.fail(error)
        return work

    def call_in_steps(
        self,
        title: str,
        opts: Any,
        tensors: list[Tensor],
        prepare: Callable[[Staging], Steps],
    ) -> Work:
        """Like `call`, where each collective depends on the result of the one before."""
        native, work = self._begin(opts, tensors, self._worker)
        steps = self._checked(lambda: prepare(work.staging))
        work.profile(title, tensors)

        def launch() -> list[Request]:
            _in_turn(native, lambda: steps(partial(native.collective, True)))
            return []

        is_async = getattr(opts, "asyncOp", True) and not work.staging.is_on_gpu
        if is_async and not self._worker.is_current():
            self._worker.put(work.defer(launch), holds_calls=True)
            self._worker.put(work.end_quietly, holds_calls=False)
        else:
            self._catch_up()
            work.start(launch).wait()
        return work

    def post(
        self,
        title: str,
        tensors: list[Tensor],
        describe: Callable[[Staging], object],
        launch: Callable[[Group, object], Request],
    ) -> Work:
        """Starts a send or a receive. They end in any order, so the worker has no part."""
        native, work = self._begin(None, tensors, None)
        buffer = self._checked(lambda: describe(work.staging))
        self._checked(work.staging.copy_in)
        work.profile(title, tensors)
        work.start(lambda: [launch(native, buffer)]).raise_if_refused()
        return work

    def refuse(self, problem: str) -> NoReturn:
        """Raises `problem` here, and fails the peers' call."""

        def tell_peers() -> None:
            with suppress(Error):
                self._native.refuse(problem)

        if self._worker.holds_calls():
            self._worker.put(tell_peers, holds_calls=True)
        else:
            tell_peers()
        raise InvalidArgumentError(problem) from None

    def abort(self) -> None:
        self._native.abort()

    def leave(self) -> None:
        if self.has_left:
            return
        atexit.unregister(self._stop_worker_or_abort)
        self._worker.stop()
        self._handles.clear()
        self._native.close()
        self.has_left = True
        self.job.groups -= 1
        if not self.job.groups:
            self.job.native.close()

    def _catch_up(self) -> None:
        """Waits for the calls and copies that come before a blocking call."""
        try:
            self._worker.wait_until_released()
        except BaseException:
            # Otherwise this rank's next call would pair with the one that it skips.
            self.abort()
            raise

    def _begin(
        self, opts: Any, result: list[Tensor], worker: Worker | None
    ) -> tuple[Group, Work]:
        self.calls_made += 1
        file, line = site = _caller()
        native = self._handles.get(site)
        if native is None:
            native = self._handles[site] = self._native.at(f"{file}:{line}")
        timeout = getattr(opts, "timeout", None)
        if timeout is not None and timeout >= NO_TIME:
            native = native.with_timeout(f"{timeout.total_seconds() or 1e-6:.6f}s")
        job = self.job
        return native, Work(
            result, worker, lambda error: job.translate(error, f"at {file}:{line}")
        )

    def _checked(self, prepare: Callable[[], T]) -> T:
        try:
            return prepare()
        except Exception as error:  # noqa: BLE001
            self.refuse(str(error))

    def _stop_worker_or_abort(self) -> None:
        if not self._worker.stop(EXIT_SECONDS):
            self.abort()
            self._worker.stop()


def _in_turn(native: Group, task: Callable[[], None]) -> None:
    """If `task` fails, so does the peers' call: it must not pair with our next one."""
    try:
        task()
    except Exception as error:
        if isinstance(error, Error) and not isinstance(error, InvalidArgumentError):
            raise
        native.refuse(str(error))


def timeout_setting(timeout: timedelta) -> str:
    """RANKWISE_TIMEOUT replaces PyTorch's default, but no timeout that was asked for."""
    is_default = timeout == dist.constants.default_pg_timeout
    setting = os.environ.get("RANKWISE_TIMEOUT", "").strip() if is_default else ""
    return setting or f"{timeout.total_seconds():.6f}s"


def _caller() -> tuple[str, int]:
    """The innermost line on this thread's stack that is neither PyTorch's nor ours."""
    frame: FrameType = sys._getframe(3)
    while frame.f_back and frame.f_code.co_filename.startswith(LIBRARY_FILES):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
