"""Keeps `run` alive through the signals meant for the job, and gets each to the job once.

A signal sent to the process group, as Ctrl-C is, reaches the job by itself. One sent to the pid of
`run` must be passed on. A process can't tell the two apart, so a second process in the group,
`programs/forward_signals.py`, does: only a signal sent to the group reaches it too.
"""

from __future__ import annotations

import os
import signal
import subprocess
from contextlib import ExitStack

from xprof_tags.cli.run import programs

#: These keep their default action in `run`.
_NOT_FORWARDED = {
    *("SIGKILL", "SIGSTOP"),  # No process can catch them.
    *("SIGTSTP", "SIGTTIN", "SIGTTOU", "SIGCONT"),  # The shell must see `run` stop with the job.
    *(
        "SIGCHLD",
        "SIGSEGV",
        "SIGBUS",
        "SIGFPE",
        "SIGILL",
        "SIGTRAP",
        "SIGSYS",
    ),  # about `run` itself
}


class SignalForwarder(ExitStack):
    """Enter it before the job starts, so that no signal is lost, and then call `start`."""

    def __enter__(self) -> SignalForwarder:
        self._read_end, write_end = os.pipe()
        self.callback(os.close, self._read_end)
        self.callback(os.close, write_end)
        if os.name == "posix":
            # Python writes the number of each signal that has a handler to this pipe.
            os.set_blocking(write_end, False)
            self.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(write_end))
        uncaught = {getattr(signal, name, None) for name in _NOT_FORWARDED}
        for number in signal.valid_signals() - uncaught:
            # A signal that is ignored, as under nohup, must stay ignored for the job.
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self.callback(signal.signal, number, signal.signal(number, lambda *_: None))
        return self

    def start(self, job_pid: int) -> None:
        if os.name != "posix":  # Windows sends Ctrl-C to every process on the console.
            return
        # The forwarder inherits this mask, so no signal can end it, even while it starts up.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            command = [*programs.command("forward_signals"), str(job_pid)]
            forwarder = subprocess.Popen(command, stdin=self._read_end, stdout=subprocess.DEVNULL)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.callback(forwarder.wait)
        self.callback(forwarder.kill)
