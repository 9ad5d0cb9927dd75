"""Tells jobs and processes apart, without asking them."""

from __future__ import annotations

import os
import zlib
from functools import lru_cache

#: The innermost launcher comes first. SLURM_NTASKS isn't here, because a batch script has it even
#: when it starts a single process.
_WORLD_SIZES = (
    "WORLD_SIZE",
    "PADDLE_TRAINERS_NUM",
    "HOROVOD_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "SLURM_STEP_NUM_TASKS",
)
#: Each has one value on all the hosts of a launch, and usually another in the next launch.
_LAUNCH_MARKS = ("MASTER_PORT", "PADDLE_TRAINER_ENDPOINTS", "PMIX_NAMESPACE", "SLURM_JOB_ID")


def world_size() -> int | None:
    """How many ranks the launcher has started, if it says so."""
    for variable in _WORLD_SIZES:
        value = os.environ.get(variable, "").strip()
        if value.isdecimal() and len(value) <= 6 and int(value):
            return int(value)
    return None


def job_id() -> str:
    """An id that the ranks of one launch share."""
    mark = next(filter(None, map(os.environ.get, _LAUNCH_MARKS)), None)
    launch = ascii((mark, os.environ.get("TORCHELASTIC_RUN_ID"), world_size()))
    return f"{zlib.crc32(launch.encode()):08x}"


@lru_cache(maxsize=1)
def pid_namespace() -> str | None:
    """An id for the processes that see the same pids. Containers may share a host name."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return f"{file.read(36)}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return None


def is_known_dead(pid: int, namespace: str | None) -> bool:
    """Whether a process has certainly ended. That can't be known of one on another host."""
    if namespace is None or namespace != pid_namespace():
        return False
    try:
        os.getpgid(pid)  # Unlike /proc, this also finds other users' processes where it hides them.
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[:1] == [b"Z"]
    except OSError as error:
        return isinstance(error, ProcessLookupError)
