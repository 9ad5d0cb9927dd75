"""Runs the job as if nothing stood between it and the terminal."""

from __future__ import annotations

import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from xprof_tags import ConfigError
from xprof_tags._base import nsys_program, run_journal
from xprof_tags.cli.run.plan import Run

_RELAYED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_FROM_KEYS = ("SIGINT", "SIGQUIT")


def execute(run: Run) -> tuple[int, run_journal.Entries]:
    """The job's exit code, as a shell would give it, and what its profilers noted."""
    if shutil.which(run.command[0]) is None:
        raise ConfigError(f"{run.command[0]}: there is no such program, or it isn't executable.")
    try:
        os.makedirs(run.folder)
    except OSError as error:
        raise ConfigError(f"{run.folder}: the folder can't be made ({error.strerror}).") from None
    # A socket's path may have about 100 bytes.
    short = None if len(tempfile.gettempdir()) < 60 else "/tmp"
    with tempfile.TemporaryDirectory(prefix="xprof_tags-", dir=short) as scratch:
        journal = os.path.join(scratch, "journal")
        environment = {**os.environ, **run.environment, run_journal.VARIABLE: journal}
        try:
            code = (_under_nsys if run.nsys else _directly)(run, environment, scratch)
        except OSError as error:
            raise ConfigError(f"{run.command[0]}: it can't be run ({error.strerror}).") from None
        finally:
            with suppress(OSError):
                os.rmdir(run.folder)  # if it is empty
        return code if code >= 0 else 128 - code, run_journal.read(journal)


@contextmanager
def _handling(names: tuple[str, ...], handler: Callable[[int], None]) -> Iterator[None]:
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays so for the job.
    numbers = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = [signal.signal(number, lambda which, _: handler(which)) for number in numbers]
    try:
        yield
    finally:
        for number, previous in zip(numbers, before, strict=True):
            signal.signal(number, previous)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _directly(run: Run, environment: dict[str, str], scratch: str) -> int:
    job = subprocess.Popen(run.command, env=environment, close_fds=False)

    def relay(number: int) -> None:
        # The terminal has sent its keys' signals to the job as well.
        if signal.Signals(number).name not in _FROM_KEYS or not _in_foreground():
            job.send_signal(number)

    with _handling(_RELAYED, relay):
        return job.wait()


def _under_nsys(run: Run, environment: dict[str, str], scratch: str) -> int:
    """nsys pipes the job's output, gives it a session of its own, and takes Ctrl-C for itself.

    So it runs `relay.py`, which gets this process's streams through a socket and starts the job.
    """
    address, log = os.path.join(scratch, "socket"), Path(scratch, "log")
    relay = [sys.executable, "-IS", str(Path(__file__).with_name("relay.py")), address]
    with socket.socket(socket.AF_UNIX) as server, log.open("wb") as output:
        server.bind(address)
        server.listen()
        nsys = subprocess.Popen(
            run.nsys + relay + run.command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            while not select.select([server], [], [], 0.05)[0]:
                if nsys.poll() is not None:
                    said = nsys_program.last_words(log.read_bytes())
                    raise ConfigError(
                        f"nsys didn't start the job ({said}). --tool builtin needs no nsys."
                    )
        except KeyboardInterrupt:
            nsys.terminate()
            raise
        with server.accept()[0] as link, link.makefile() as answers:
            socket.send_fds(link, [b"."], [0, 1, 2])
            job = int(answers.readline())
            with _handling((*_RELAYED, "SIGWINCH", "SIGTSTP"), lambda n: _signal_session(job, n)):
                code = answers.readline()
                failed = nsys.wait()
    if failed and code:
        run.failure = nsys_program.last_words(log.read_bytes())
    return int(code or failed)


def _signal_session(job: int, number: int) -> None:
    with suppress(ProcessLookupError):
        if number == signal.SIGTSTP:
            os.killpg(job, signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGSTOP)
            os.killpg(job, signal.SIGCONT)
        elif signal.Signals(number).name in (*_FROM_KEYS, "SIGWINCH"):
            os.killpg(job, number)  # as a terminal would
        else:
            os.kill(job, number)
