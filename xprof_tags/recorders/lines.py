"""Starts the sampler of Python stacks for a window, and collects what it sends."""

from __future__ import annotations

import json
import linecache
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from xprof_tags._base import launch, names
from xprof_tags.backend import Backend, Unavailable
from xprof_tags.recorders.base import RecorderContext
from xprof_tags.recorders.known_code import describe_code
from xprof_tags.recorders.machine import child_pids
from xprof_tags.recorders.trace_file import LASTING, LateLine
from xprof_tags.recorders.watchers import Watcher

_FOLDER = os.path.dirname(__file__)
#: The path's first entry is the job's folder, whose files could hide the standard library's.
_PROGRAM = (
    f"import sys; sys.path[:] = *sys.path[1:], {_FOLDER!r}; import sampler.main as m; m.main()"
)
#: Nothing else is passed on, so that no tool injects itself into the sampler.
_VARIABLES = ("HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX")
_START_OF_SAMPLES = re.compile(r'"args":\{"start_ns":(\d+)')
_LONGEST_MESSAGE = 1 << 16
_LONGEST_WAIT_S, _IDLE_S = 0.25, 20

#: The socket of a sampler that has no window, and since when.
_idle: list[tuple[int, float]] = []


class LineWatcher(Watcher):
    subject = "lines of code"

    def __init__(self, context: RecorderContext) -> None:
        #: How often the sampler has yet to say that it is ready: after its start, and at the end.
        self._awaited = 0
        if (idle := _take_idle_sampler()) is not None:
            self._socket = idle
        else:
            # Its start takes a core for a moment, which would slow the window's first steps.
            self._socket = _start_sampler()
            try:
                self._wait_until_ready()
            except BaseException:
                self._socket.close()
                raise
        self._workers: set[int] = set()
        threads = [
            each for each in threading.enumerate() if each.native_id == context.training_thread
        ]
        self.set_backend(context.backend)
        self._follow(threads[0] if threads else threading.current_thread())

    def set_backend(self, backend: Backend) -> None:
        self._send({"code": describe_code(backend)})

    def follow_this_thread(self) -> None:
        self._follow(threading.current_thread())

    def _follow(self, thread: threading.Thread) -> None:
        self._send({"thread": [thread.ident, thread.native_id]})

    def _send(self, message: dict[str, object], file: int | None = None) -> None:
        rights = [] if file is None else [file.to_bytes(4, sys.byteorder)]
        control = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, each) for each in rights]
        with suppress(OSError):  # If the sampler has ended, the next `take` says why.
            self._socket.sendmsg([json.dumps(message).encode()], control, socket.MSG_NOSIGNAL)

    def take(self) -> list[LateLine]:
        self._pass_on_new_workers()
        return self._receive()

    def _pass_on_new_workers(self) -> None:
        """A process may read its children's memory, where the sampler may not."""
        known, self._workers = self._workers, child_pids()
        for pid in self._workers - known:
            with suppress(OSError), open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
                self._send({"worker": pid}, memory.fileno())

    def take_last(self) -> list[LateLine]:
        self._send({})
        lines = self._wait_until_ready()
        if not self._awaited:
            _idle.append((self._socket.detach(), time.monotonic()))
        return lines

    def _wait_until_ready(self) -> list[LateLine]:
        self._awaited += 1
        self._socket.settimeout(_LONGEST_WAIT_S)
        try:
            return self._receive(until_ready=True)
        finally:
            self._socket.setblocking(False)

    def _receive(self, *, until_ready: bool = False) -> list[LateLine]:
        lines: list[LateLine] = []
        while self._awaited or not until_ready:
            try:
                message = self._socket.recv(_LONGEST_MESSAGE).decode()
            except ConnectionResetError:  # It left messages unread. Its own can still be read.
                continue
            except (BlockingIOError, TimeoutError):
                break
            if message == "{}":
                self._awaited -= 1
            elif message.startswith('{"failure"'):
                raise Unavailable(json.loads(message)["failure"])
            elif samples := _START_OF_SAMPLES.search(message):
                lines.append((int(samples[1]), message + ",\n"))
            elif message:
                lines.append((LASTING, _with_notebook_source(message) + ",\n"))
            elif lines:
                break
            else:
                raise Unavailable("the process that samples them has ended")
        return lines

    def release(self) -> None:
        self._socket.close()


def _take_idle_sampler() -> socket.socket | None:
    """A script may open a window in each epoch, so a sampler waits a while for the next."""
    if not _idle:
        return None
    file, idle_since = _idle.pop()
    connection = socket.socket(fileno=file)
    connection.setblocking(False)
    with suppress(OSError):
        try:
            connection.recv(1)  # It has nothing to say unless it has ended.
        except BlockingIOError:
            if time.monotonic() - idle_since < _IDLE_S / 2:
                return connection
    connection.close()
    return None


def forget_idle_sampler() -> None:
    """It then ends, unless this is a forked child and the parent still has it."""
    while _idle:
        with suppress(OSError):
            os.close(_idle.pop()[0])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget_idle_sampler)


def _start_sampler() -> socket.socket:
    if getattr(sys, "frozen", False) or not sys.executable:
        raise Unavailable("this program has no Python executable to run the sampler with")
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs, open("/proc/self/mem", "rb", buffering=0) as memory:
        files = {"socket": theirs.fileno(), "memory": memory.fileno()}
        options = {
            **files,
            "pid": os.getpid(),
            "idle_s": _IDLE_S,
            "address_of_type": id(type),
            "started_at": launch.STARTED_AT,
            "names": {"line": names.LINE, "samples": names.SAMPLES},
        }
        command = [sys.executable, "-S", "-B", "-c", _PROGRAM, json.dumps(options)]
        # The shell leaves it running alone. As a child, it would hold up a job's `os.wait()`.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=tuple(files.values()),
            env={name: os.environ[name] for name in _VARIABLES if name in os.environ},
            start_new_session=True,
            check=False,
        )
    ours.setblocking(False)
    return ours


def _with_notebook_source(message: str) -> str:
    """A notebook's cells are in no file, so only this process has their text."""
    if '"source":null' not in message:
        return message
    from xprof_tags.recorders.sampler.source_text import without_strings

    event = json.loads(message)
    for place in filter(None, (event["args"], event["args"]["caller"])):
        entry: Any = linecache.cache.get(place["file"], ())
        if len(entry) == 4 and entry[1] is None:  # With no file, it has no time of change.
            lines = without_strings(entry[2])[place["line"] - 1 :]
            place["source"] = lines[0] if lines else None
    return json.dumps(event, separators=(",", ":"))
