"""Samples a job's windows, until the job ends or has had none for a while.

The job sends messages of JSON: `{"code": arguments}` for a `Chooser`, `{"thread": [ident, native
id]}` for its training thread, `{"worker": pid}` with that worker's open memory, and `{}` when the
window closes. It gets back lines for its trace, `{}` whenever the sampler is ready for a window,
or `{"failure": reason}`.
"""

from __future__ import annotations

import itertools
import json
import os
import random
import select
import socket
import sys
import time
from collections import deque
from contextlib import suppress
from typing import Any

from . import scheduling, source_text
from .layout import Layout, UnknownLayout, stop_a_thread
from .stacks import TORN_READ, Addresses, Process, shift_of
from .user_lines import Choice, Chooser, Place

#: Samples are this far apart on average, or further if they would take more of one core than this.
_INTERVAL_S, _MOST_OF_A_CORE = 0.002, 0.025
#: A sample that costs more has read new code or a source file, which the later ones needn't.
_HIGHEST_COST_S, _SAMPLES_IN_MEAN = 0.0003, 200
_LOOK_EVERY_S, _SEND_EVERY_NS = 0.1, 200_000_000
#: A job that is stuck reads nothing. Sampling pauses once so many messages wait.
_MOST_UNSENT = 4096
_MOST_LINES, _MOST_STACKS = 50_000, 2000
#: A stack may change while it is read. Giving up at once would drop the samples of short calls.
_ATTEMPTS = 4
#: If reading took longer, the sampler was interrupted, and the stack may be of another time.
_LONGEST_READ_NS = 1_000_000
_NO_LINE = -1


class _Sampler:
    """Samples one window."""

    def __init__(self, job: socket.socket, layout: Layout, options: dict[str, Any]) -> None:
        self._job, self._options = job, options
        self._layout = layout
        self._shift = options["address_of_type"] - id(type)
        self._main = Process(layout, options["memory"], self._shift)
        if not self._main.runs_this_python():
            raise UnknownLayout
        self._chooser = Chooser([], [], [])
        self._thread_id, self._native_id, self._thread = 0, 0, 0
        #: By pid, each worker's memory, and the worker once it has loaded Python.
        self._workers: dict[int, tuple[int, Process | None]] = {}
        #: The workers and the other threads, which take turns. A worker goes by its pid.
        self._others: list[tuple[int, Process, int]] = []
        self._turns = itertools.count()
        self._thread_numbers: dict[int, int] = {}
        self._next_look_at = 0.0
        #: The id of the line for each stack that has been seen.
        self._known: dict[tuple[int, Addresses, bool], int] = {}
        #: Those of the others that have been seen to make a batch. Only they are recorded.
        self._loaders: set[int] = set()
        self._line_ids: dict[object, int] = {}
        self._samples: list[int] = []
        self._start_ns = 0
        self._unsent: deque[bytes] = deque()

    def run(self) -> None:
        due, cpu_s, cost_s = time.monotonic(), time.process_time(), 0.0
        quick_until = due + 1
        while self._wait_until(due):
            if due >= self._next_look_at:
                if self._main.has_ended():
                    raise EOFError
                self._look_around()
                # A short window needs a quick pace at first, but only a spare core makes that free.
                if due < quick_until and not scheduling.has_a_core_to_itself():
                    cost_s = max(cost_s, _HIGHEST_COST_S / 2)
                self._send(time.monotonic_ns() - self._start_ns >= _SEND_EVERY_NS)
            if len(self._unsent) < _MOST_UNSENT:
                self._sample()
            # The mean changes slowly, as the pace must not depend on what was just sampled.
            before_s, cpu_s = cpu_s, time.process_time()
            cost_s += (min(cpu_s - before_s, _HIGHEST_COST_S) - cost_s) / _SAMPLES_IN_MEAN
            interval_s = max(_INTERVAL_S, cost_s / _MOST_OF_A_CORE)
            due = time.monotonic() + interval_s * random.uniform(0.5, 1.5)  # in step with no loop
        self._job.settimeout(1)
        self._send(with_samples=True)
        self._job.setblocking(False)
        for memory, _ in self._workers.values():
            os.close(memory)

    def _wait_until(self, due: float) -> bool:
        """Act on the job's messages meanwhile. Returns False once the window has closed."""
        while select.select([self._job], [], [], max(due - time.monotonic(), 0))[0]:
            data, files, _, _ = socket.recv_fds(self._job, 4096, 1)
            if not data:
                raise EOFError
            if not (message := json.loads(data)):
                return False
            if "thread" in message:
                self._send(with_samples=True)
                self._thread_id, self._native_id = message["thread"]
            elif "code" in message:
                self._chooser = Chooser(*message["code"])
            elif files:
                self._workers[message["worker"]] = files[0], None
            self._next_look_at = 0
            self._known.clear()
        return True

    def _sample(self) -> None:
        """Sample the training thread, one of the loader's workers, and at times one of the rest."""
        turn = next(self._turns)
        if self._thread:
            self._take(0, self._main, self._thread)
        workers = [each for each in self._others if each[0] in self._loaders]
        if workers:
            self._take(*workers[turn % len(workers)])
        if turn % 2 and (rest := [each for each in self._others if each[0] not in self._loaders]):
            self._take(*rest[turn // 2 % len(rest)])

    def _look_around(self) -> None:
        """Find the threads and the workers."""
        self._next_look_at, self._thread, self._others = time.monotonic() + _LOOK_EVERY_S, 0, []
        with suppress(*TORN_READ):
            threads = self._main.threads()
            self._thread = threads.pop(self._thread_id, 0)
            for ident, thread in threads.items():
                number = self._thread_numbers.setdefault(ident, -1 - len(self._thread_numbers))
                self._others.append((number, self._main, thread))
        for pid, (memory, worker) in list(self._workers.items()):
            if Process(self._layout, memory, 0).has_ended():
                os.close(self._workers.pop(pid)[0])
                continue
            with suppress(*TORN_READ, IndexError):
                if worker := worker or self._open_worker(pid, memory):
                    self._workers[pid] = memory, worker
                    self._others.append((pid, worker, list(worker.threads().values())[-1]))

    def _open_worker(self, pid: int, memory: int) -> Process | None:
        if (forked := Process(self._layout, memory, self._shift)).runs_this_python():
            return forked
        shift = shift_of(pid)
        return None if shift is None else Process(self._layout, memory, shift)

    def _take(self, source: int, process: Process, thread: int) -> None:
        for _ in range(_ATTEMPTS):
            try:
                now, addresses = time.monotonic_ns(), process.addresses(thread)
                if time.monotonic_ns() - now < _LONGEST_READ_NS:
                    # A loader's thread that holds the GIL keeps the training thread from running.
                    holds_gil = source < 0 and process.holds_gil(thread)
                    self._add(now, source, self._line_of(source, process, addresses, holds_gil))
                    return
            except TORN_READ:
                continue

    def _line_of(self, source: int, process: Process, addresses: Addresses, holds_gil: bool) -> int:
        if (line := self._known.get(key := (source, addresses, holds_gil))) is None:
            if len(self._known) >= _MOST_STACKS:
                self._known.clear()
            choice = self._chooser.choose(process.stack(addresses), only_loader=source != 0)
            line = self._known[key] = self._id_of(choice, holds_gil) if choice else _NO_LINE
        return line

    def _add(self, time_ns: int, source: int, line: int) -> None:
        if source == 0 or line != _NO_LINE or source in self._loaders:
            self._loaders.add(source)
            if not self._samples:
                self._start_ns = time_ns
            self._samples += ((time_ns - self._start_ns) // 1000, source, line)

    def _id_of(self, choice: Choice, holds_gil: bool) -> int:
        (code, line), call, caller, in_loader = choice
        key = code.file, line, call, caller and (caller[0].file, caller[1]), in_loader, holds_gil
        if key not in self._line_ids and len(self._line_ids) < _MOST_LINES:
            self._line_ids[key] = number = len(self._line_ids)
            facts = {
                "call": call,
                "caller": caller and self._describe(caller),
                "loader": in_loader,
                "gil": holds_gil,
            }
            self._queue("line", {"id": number, **self._describe((code, line)), **facts})
        return self._line_ids.get(key, _NO_LINE)

    def _describe(self, place: Place) -> dict[str, object]:
        code, line = place
        return {
            "file": self._chooser.file_of(code),
            "line": line,
            "function": self._chooser.name_of(code),
            "source": source_text.of_file(code.file, line, self._options["started_at"]),
        }

    def _queue(self, kind: str, args: dict[str, object]) -> None:
        ids = {"pid": self._options["pid"], "tid": self._native_id}
        event = {"ph": "M", "name": self._options["names"][kind], **ids, "args": args}
        self._unsent.append(json.dumps(event, separators=(",", ":")).encode())

    def _send(self, with_samples: bool) -> None:
        if with_samples and self._samples:
            self._queue("samples", {"start_ns": self._start_ns, "samples": self._samples})
            self._samples = []
        with suppress(BlockingIOError):
            while self._unsent:
                self._job.send(self._unsent[0])
                self._unsent.popleft()


def _checked_layout() -> Layout:
    """Read a stack of this process that is known, before trusting any of the job's."""
    memory = os.open("/proc/self/mem", os.O_RDONLY)
    stopped = stop_a_thread(memory)
    own = Process(layout := Layout(memory, stopped), memory, 0)
    code, offset = own.stack(own.addresses(own.threads()[stopped.ident]))[0]
    if (code.file, code.line_at(offset)) != (
        stopped.frame.f_code.co_filename,
        stopped.frame.f_lineno,
    ):
        raise UnknownLayout
    return layout


def main() -> None:
    options = json.loads(sys.argv[1])
    job = socket.socket(fileno=options["socket"])
    job.setblocking(False)
    try:
        layout = _checked_layout()
        scheduling.ask_for_short_slices()
        while True:
            sampler = _Sampler(job, layout, options)
            select.select([], [job], [], 1)
            job.send(b"{}")
            if not select.select([job], [], [], options["idle_s"])[0]:
                break
            sampler.run()
    except EOFError:
        pass
    except Exception as error:
        is_unknown = isinstance(error, UnknownLayout)
        reason = "this build of Python can't be read" if is_unknown else repr(error)
        with suppress(OSError):
            job.send(json.dumps({"failure": reason}).encode())
