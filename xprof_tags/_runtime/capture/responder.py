"""Answers `xprof-tags capture` for one process, and decides which of its steps are recorded."""

from __future__ import annotations

import os
import stat
from collections import deque
from contextlib import suppress
from time import monotonic

from xprof_tags._base import log
from xprof_tags._runtime.capture import identity, protocol, status_file
from xprof_tags._runtime.capture.protocol import DamagedFileError, Request, Stage, Status
from xprof_tags._runtime.capture.step_counter import StepCounter
from xprof_tags._runtime.window import Capture, Step, Window
from xprof_tags.recorders import files

_REQUESTS_REMEMBERED = 64
_UNFINISHED = (Stage.SCHEDULED, Stage.RECORDING)


class _Task:
    """One request, and how far this process has got with it."""

    def __init__(self, request: Request, stage: Stage, start: int) -> None:
        self.request = request
        self.stage = stage
        #: The position of the first step to record.
        self.start = start
        self.recorded = 0
        self.first_recorded: int | None = None
        self.last_recorded: int | None = None
        self.problem = ""


class Responder:
    """It outlives a Profiler, since a script may make one for each epoch. It never moves a window.

    As each step begins, the router calls `count_step`. If that returns True, it calls `update`,
    gives `capture` to the window, and calls `write_status`. All this is done with its lock held.

    Attributes:
        capture: What to record now, or None.
        running_step: The step that began last, which the router sets.
    """

    def __init__(self, window: Window) -> None:
        self.folder = window.settings.output_dir
        self.capture: Capture | None = None
        self.running_step: Step | None = None
        self._id = os.urandom(6).hex()
        self._rank = max(window.backend.rank(), 0)
        self._records = window.rank_is_wanted()
        self._host = files.host().encode("ascii", "replace").decode()[:64]
        self._steps: StepCounter | None = None
        self._task: _Task | None = None
        self._last_counted: Step | None = None
        self._seen_ids: deque[str] = deque(maxlen=_REQUESTS_REMEMBERED)
        self._started_at = self._next_look_at = self._renewed_at = monotonic()
        #: The request's time stamp. It is only compared with itself, as clocks may differ.
        self._request_stamp = 0.0
        status_file.remove_earlier(self.folder, self._rank)

    def count_step(self, number: int) -> bool:
        """A step is about to begin. Returns whether `update` has anything to do."""
        steps, previous, task = self._steps, self.running_step, self._task
        if steps is None:
            self._steps = StepCounter(number)
            return True
        steps.advance(number, previous_was_discarded=previous is not None and previous.discarded)
        if task is not None:
            self._count_recorded_step(task)
            if _is_due_to_start(task, steps) or _is_due_to_finish(task):
                return True
        return monotonic() >= self._next_look_at

    def is_busy(self) -> bool:
        """Whether it is time to look for a request, or one has yet to be carried out."""
        has_task = self._task is not None and self._task.stage in _UNFINISHED
        return has_task or monotonic() >= self._next_look_at

    def update(self) -> None:
        """Look for a request if it is time to, and start or finish a capture that is due."""
        assert self._steps is not None
        self._finish_if_due()
        if (now := monotonic()) >= self._next_look_at:
            self._steps.measure(now)
            self._look(self._steps)
            self._next_look_at = monotonic() + protocol.LOOK_INTERVAL_S
        if self._task is not None and _is_due_to_start(self._task, self._steps):
            self._start(self._task)

    def profiler_closed(self, *, is_last: bool) -> None:
        """A capture goes on in the next Profiler, but there may be none: say how far it has got."""
        was_recording = self.capture is not None
        if self._task is not None:
            self._count_recorded_step(self._task)
            self._finish_if_due()
        # A folder that the program has removed on its way out isn't made again.
        if (was_recording or is_last) and os.path.isdir(self.folder):
            self.write_status(has_ended=is_last)

    def write_status(self, *, has_ended: bool = False) -> None:
        steps, task = self._steps, self._task
        if steps is None:
            return
        status = Status(
            process_id=self._id,
            host=self._host,
            pid=os.getpid(),
            pid_namespace=identity.pid_namespace(),
            job_id=identity.job_id(),
            rank=self._rank,
            world_size=identity.world_size(),
            records=self._records,
            uptime_s=monotonic() - self._started_at,
            has_ended=has_ended,
            step=steps.number,
            position=steps.position,
            restarts=steps.restarts,
            stride=steps.stride,
            step_s=steps.step_s,
            request_id=task.request.id if task else None,
            stage=task.stage if task else Stage.IDLE,
            recorded=task.recorded if task else 0,
            first_recorded=task.first_recorded if task else None,
            last_recorded=task.last_recorded if task else None,
            problem=task.problem if task else "",
        )
        status_file.write(self.folder, status)

    # Reading the request

    def _look(self, steps: StepCounter) -> None:
        try:
            request, stamp = protocol.read_request(self.folder)
        except (FileNotFoundError, NotADirectoryError):
            self._withdraw()
        except (OSError, DamagedFileError) as error:
            # A shared disk may fail for a moment, so a capture goes on until its lease runs out.
            why = error.strerror if isinstance(error, OSError) else error
            path = os.path.join(self.folder, protocol.REQUEST_NAME)
            log.warn_once(
                "capture request",
                f"The capture request {path} is ignored ({why}), and the run goes on.",
            )
        else:
            if identity.is_known_dead(request.pid, request.pid_namespace):
                self._withdraw()
            elif request.id not in self._seen_ids:
                self._accept(request, steps)
            elif self._task is not None and request.id != self._task.request.id:
                self._withdraw()
            if stamp != self._request_stamp:
                self._request_stamp, self._renewed_at = stamp, monotonic()
        if monotonic() - self._renewed_at > protocol.LEASE_S:
            self._withdraw()

    def _accept(self, request: Request, steps: StepCounter) -> None:
        self._seen_ids.append(request.id)
        start = request.starts.get(self._id)
        if self._id not in request.starts or not self._records:
            stage = Stage.IDLE
        elif start is not None and steps.previous_position >= start:
            stage = Stage.MISSED
        else:
            stage = Stage.SCHEDULED
        self._task = _Task(request, stage, steps.position if start is None else start)
        self.capture, self._renewed_at = None, monotonic()

    def _withdraw(self) -> None:
        if self._task is not None and self._task.stage in _UNFINISHED:
            self._task.stage, self.capture = Stage.WITHDRAWN, None

    # Recording

    def _start(self, task: _Task) -> None:
        folder, record = protocol.capture_folder(self.folder, task.request.id), task.request.record
        if problem := _make_folder(folder):
            task.stage, task.problem = Stage.FAILED, problem
            log.warn_once(
                "capture folder",
                f"{folder} can't be made ({problem}), so nothing is captured. The run goes on.",
            )
            return
        task.stage, self._last_counted = Stage.RECORDING, self.running_step
        self.capture = Capture(folder, None if record is None else tuple(record))

    def _count_recorded_step(self, task: _Task) -> None:
        """The running step is over."""
        step = self.running_step
        if task.stage is not Stage.RECORDING or step is None or step is self._last_counted:
            return
        self._last_counted = step
        if not step.discarded:
            task.recorded, task.last_recorded = task.recorded + 1, step.number
            if task.first_recorded is None:
                task.first_recorded = step.number

    def _finish_if_due(self) -> None:
        if self._task is not None and _is_due_to_finish(self._task):
            self._task.stage, self.capture = Stage.DONE, None


def _is_due_to_start(task: _Task, steps: StepCounter) -> bool:
    return task.stage is Stage.SCHEDULED and steps.position >= task.start


def _is_due_to_finish(task: _Task) -> bool:
    return task.stage is Stage.RECORDING and task.recorded >= task.request.step_count


def _make_folder(path: str) -> str | None:
    """Returns what went wrong, if anything. A link would let a request send the files elsewhere."""
    try:
        with suppress(FileExistsError):  # Another rank was first.
            os.mkdir(path)
        return None if stat.S_ISDIR(os.lstat(path).st_mode) else "something else has that name"
    except OSError as error:
        return str(error.strerror)[:64]
