"""Keeps nsys recording for as long as the job runs.

nsys pipes the output of the program that it starts, and moves it to a new session, away from the
terminal and from its launcher's signals. But it records any process that has the environment
variables which it sets. So nsys starts `programs/placeholder.py`, which only hands those back.
"""

from __future__ import annotations

import os
import pickle
import select
import signal
import socket
import stat
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from typing import Any

from xprof_tags import ConfigError
from xprof_tags._base import nsys_program
from xprof_tags.cli.run import programs
from xprof_tags.cli.run.nsys_command import NsysCommand
from xprof_tags.cli.run.signals import SignalForwarder


class NsysSession(ExitStack):
    """Starts nsys on entry. On exit, waits until nsys has written its capture."""

    def __init__(self, command: NsysCommand, environment: dict[str, str]) -> None:
        super().__init__()
        self._command = command
        self._initial_environment = environment
        #: A process that is started with this environment is recorded.
        self.environment: dict[bytes, bytes] = {}
        #: After the exit: what nsys said, if it failed.
        self.error: str | None = None

    def __enter__(self) -> NsysSession:
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def _start(self) -> None:
        for_nsys = self._initial_environment | _own_temporary_folder(self._command)
        self._log = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._socket, placeholders_end = socket.socketpair()
        self.enter_context(self._socket)
        with placeholders_end:
            placeholders_end.set_inheritable(True)
            descriptor = placeholders_end.fileno()
            # nsys gets its own session: Ctrl-C would end its capture early, and SIGKILL would
            # leave its agent process behind for good. However `run` ends, the socket closes, the
            # placeholder exits, and nsys finishes in good order.
            self._nsys = subprocess.Popen(
                [*self._command.arguments, *programs.command("placeholder"), str(descriptor)],
                env=for_nsys,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                close_fds=False,
                start_new_session=True,
            )
        self._replies = self.enter_context(self._socket.makefile("rb"))
        self.callback(self._finish)
        # If nsys fails, its agent may keep the socket open, so watch the process too.
        while not (ready := select.select([self._socket], [], [], 0.05)[0]):
            if self._nsys.poll() is not None:
                break
        self.environment = self._receive(default={}) if ready else {}
        if not self.environment:
            self._nsys.wait()
            advice = "Use --tool builtin to run without nsys."
            if passed_on := " ".join(self._command.user_flags):
                advice = f"Check `{passed_on}`, which `run` doesn't know and so passed on to nsys."
            raise ConfigError(f"nsys could not start the job ({self._last_words()}). {advice}")
        self.environment.pop(b"TMPDIR", None)
        if (jobs_own := self._initial_environment.get("TMPDIR")) is not None:
            self.environment[b"TMPDIR"] = os.fsencode(jobs_own)

    def _finish(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        # A code above 128 is the placeholder's: with --duration, nsys ends it by a signal.
        if (code := self._nsys.wait()) and code <= 128:
            self.error = self._last_words()

    def _receive(self, default: object) -> Any:
        """The placeholder's next message, or `default` if it has gone."""
        try:
            return pickle.load(self._replies)
        except (EOFError, ConnectionError):
            return default

    def _last_words(self) -> str:
        self._log.seek(0)
        return nsys_program.last_words(self._log.read())

    def run_inside(self, command: list[str]) -> int:
        """Have the placeholder run the job, and return its status as `Popen.wait` would.

        CPU sampling follows only the descendants of nsys, so it needs this. The job keeps our
        standard streams, but it is outside our process group and has no controlling terminal.
        """
        words = [os.fsencode(word) for word in command]
        ignored = [int(n) for n in signal.valid_signals() if signal.getsignal(n) == signal.SIG_IGN]
        with SignalForwarder() as forwarder:
            socket.send_fds(self._socket, [b"."], [0, 1, 2])
            self._socket.sendall(pickle.dumps((words, self.environment, ignored)))
            pid = self._receive(default=OSError(0, "nsys ended before it could start"))
            if isinstance(pid, OSError):
                raise pid
            forwarder.start(pid)
            previous = signal.signal(signal.SIGTSTP, lambda *_: _suspend_with(pid))
            try:
                return int(self._receive(default=-signal.SIGKILL))
            finally:
                signal.signal(signal.SIGTSTP, previous)


def _own_temporary_folder(command: NsysCommand) -> dict[str, str]:
    """A TMPDIR for this release of nsys alone, unless someone else has taken its name.

    When a release's last session ends, it deletes the files of every session in its TMPDIR, also
    those of other releases. A folder for each run won't do: sessions of 2022.4 that start together
    hang unless they share a lock.
    """
    year, release = command.version
    folder = os.path.join(tempfile.gettempdir(), f"xprof_tags-{os.getuid()}-nsys-{year}.{release}")
    with suppress(OSError):
        os.makedirs(folder, mode=0o700, exist_ok=True)
        status = os.lstat(folder)
        is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
        if is_ours and "--run-as" not in command.flags:
            return {"TMPDIR": folder}
    return {}


def _suspend_with(job_pid: int) -> None:
    """Do what Ctrl-Z and `fg` would do if the job were in our process group."""
    with suppress(ProcessLookupError):
        group = os.getpgid(job_pid)
        os.killpg(group, signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        os.killpg(group, signal.SIGCONT)
