"""Tells which launch of a job this process is a part of, so that its files can say so."""

from __future__ import annotations

import os
import sys
import time
import zlib
from contextlib import suppress

from xprof_tags._base import environment

#: `xprof-tags run` passes its id down in this variable.
VARIABLE = "_XPROF_TAGS_RUN_ID"
#: Containers can repeat a host's name and a pid. A forked process shares this with its parent.
PROCESS_TOKEN = os.urandom(4).hex()
#: A source file that has changed since then may differ from the code that is running.
STARTED_AT = time.time()
_main_pid_at_fork: int | None = None


def run_id() -> str:
    """The same for all the processes of one launch, with no message between them.

    A launcher that runs once on each host, as torchrun does, gives each host an id of its own.
    """
    return os.environ.get(VARIABLE) or short_id(_scheduler_step() or _first_process())


def short_id(text: str) -> str:
    data = os.fsencode(text)
    return f"{zlib.crc32(data):08x}{zlib.crc32(data[::-1]):08x}"


def _scheduler_step() -> str | None:
    """What Slurm or MPI calls a launch of several tasks, on any number of hosts."""
    if environment.number("SLURM_STEP_NUM_TASKS") not in (None, 1):
        names = ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT")
        return " ".join(os.environ.get(name, "") for name in names)
    is_one_of_several = environment.number("OMPI_COMM_WORLD_SIZE") not in (None, 1)
    return os.environ.get("PMIX_NAMESPACE") if is_one_of_several else None


def _main_pid() -> int:
    """The process that this one was forked from, else its parent in `multiprocessing`, else it."""
    parent = (module := sys.modules.get("multiprocessing")) and module.parent_process()
    return _main_pid_at_fork or getattr(parent, "pid", os.getpid())


def _remember_main_pid() -> None:
    global _main_pid_at_fork
    _main_pid_at_fork = _main_pid()


def _first_process() -> str:
    """Identify the launcher or, if there is none, the job's first process."""
    pid = _main_pid()
    try:
        if environment.world_size() != 1:
            pid = _launcher_above(pid)
        boot_id = _read("/proc/sys/kernel/random/boot_id")
        return f"{boot_id} {os.readlink('/proc/self/ns/pid')} {pid} {_status(pid)[19]}"
    except (OSError, IndexError, ValueError):  # This isn't Linux, or a sandbox hides these files.
        return f"{PROCESS_TOKEN} {pid}"


def _launcher_above(pid: int) -> int:
    """A launcher gives ranks to the processes that it starts, and was given none itself."""
    variables = [f"\0{name}=" for name in environment.RANK_VARIABLES if name in os.environ]
    with suppress(PermissionError):  # A process of another user, such as Slurm's, is a launcher.
        while variables and pid > 1:
            its_environment = "\0" + _read(f"/proc/{pid}/environ")
            if not any(variable in its_environment for variable in variables):
                break
            pid = int(_status(pid)[1])
    return pid


def _read(path: str) -> str:
    with open(path, errors="replace") as file:
        return file.read()


def _status(pid: int) -> list[str]:
    """The fields that follow the program's name. Index 1 is the parent, and 19 the start time."""
    return _read(f"/proc/{pid}/stat").rpartition(")")[2].split()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_remember_main_pid)
