"""Runs the job as if nothing stood between it and its launcher.

The job is an ordinary child of `run`, with or without nsys. So it shares the open files, the
terminal and the process group of `run`, and the kernel does nearly all of the work.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import NamedTuple

from xprof_tags import ConfigError
from xprof_tags._base import launch, run_journal
from xprof_tags.cli.run import deepspeed, early_report
from xprof_tags.cli.run.nsys_session import NsysSession
from xprof_tags.cli.run.plan import Plan
from xprof_tags.cli.run.signals import SignalForwarder


class Outcome(NamedTuple):
    #: As a shell gives it: 128 plus the signal, if one ended the job.
    exit_code: int
    journal: run_journal.Journal
    #: What nsys said, if it failed after the job had started.
    nsys_error: str | None


def execute(plan: Plan, on_window_closed: Callable[[], None]) -> Outcome:
    """Run the job to its end. Raises ConfigError if it can't be started."""
    program = plan.command[0]
    if shutil.which(program) is None:
        raise ConfigError(f"{program}: there is no such program, or it isn't executable.")
    try:
        os.makedirs(plan.folder)
    except OSError as error:
        raise ConfigError(f"{plan.folder}: the folder can't be made ({error.strerror}).") from None
    settings = {**plan.environment, launch.VARIABLE: launch.run_id()}
    with ExitStack() as stack:
        journal = stack.enter_context(tempfile.NamedTemporaryFile(prefix="xprof_tags-journal-"))
        environment = {**os.environ, **settings, run_journal.VARIABLE: journal.name}
        environment |= stack.enter_context(deepspeed.passing_on(plan.command, settings))
        if plan.has_stop:
            stack.enter_context(early_report.watching(journal.name, on_window_closed))
        try:
            status, nsys_error = _run(plan, environment)
        except OSError as error:
            raise ConfigError(f"{program}: it can't be run ({error.strerror}).") from None
        finally:
            _remove_if_empty_and_alone(plan.folder)
        exit_code = status if status >= 0 else 128 - status
        return Outcome(exit_code, run_journal.read(journal.name), nsys_error)


def _remove_if_empty_and_alone(folder: str) -> None:
    """Beside other runs an empty folder stays, so that a report doesn't take an older one."""
    with suppress(OSError):
        if len(os.listdir(os.path.dirname(folder))) == 1:
            os.rmdir(folder)


def _run(plan: Plan, environment: dict[str, str]) -> tuple[int, str | None]:
    if plan.nsys is None:
        return _run_as_child(plan.command, environment), None
    with NsysSession(plan.nsys, environment) as session:
        if plan.nsys.must_start_job:
            status = session.run_inside(plan.command)
        else:
            status = _run_as_child(plan.command, session.environment)
    return status, session.error


def _run_as_child(
    command: list[str], environment: Mapping[str, str] | Mapping[bytes, bytes]
) -> int:
    with SignalForwarder() as forwarder:
        # Launchers pass descriptors down, such as MPI's PMI_FD.
        job = subprocess.Popen(command, env=environment, close_fds=False)
        forwarder.start(job.pid)
        return job.wait()
