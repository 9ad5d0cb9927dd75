"""What launchers and profiling tools tell a process through its environment."""

from __future__ import annotations

import os
import sys

#: Set by training launchers: the variables with a process's global rank, and the number of ranks.
_GLOBAL_RANKS = {
    "RANK": "WORLD_SIZE",
    "PADDLE_TRAINER_ID": "PADDLE_TRAINERS_NUM",
    "HOROVOD_RANK": "HOROVOD_SIZE",
}
#: For each cluster launcher, the variables with its task's number and with the number of tasks.
#: A task may go on to start several processes, which all inherit these.
_TASKS = {
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "SLURM_PROCID": "SLURM_NTASKS",
}
RANK_VARIABLES = (*_GLOBAL_RANKS, *_TASKS, "LOCAL_RANK")


def tool_attached() -> bool:
    """Whether an NVTX tool, such as nsys, is listening."""
    return bool(os.environ.get("NVTX_INJECTION64_PATH"))


def rank() -> int:
    """This process's global rank. The innermost launcher wins, as with torchrun under srun."""
    for variable in _GLOBAL_RANKS:
        if (global_rank := number(variable)) is not None:
            return global_rank
    local_rank = number("LOCAL_RANK") or 0
    for variable, count_variable in _TASKS.items():
        if (task := number(variable)) is not None:
            processes = _processes_per_task(number(count_variable))
            if processes > 1:
                return task * processes + local_rank % processes
            # Task 0 has a LOCAL_RANK above 0 only in the processes that it has started itself.
            return task or local_rank
    return local_rank


def world_size() -> int | None:
    """The number of ranks, or None if a launcher has given this process a rank and no number."""
    # A batch script has Slurm's number of tasks too, but only `srun` starts that many.
    counts = {**_GLOBAL_RANKS, **_TASKS, "SLURM_PROCID": "SLURM_STEP_NUM_TASKS"}
    for variable, count_variable in (*counts.items(), ("LOCAL_RANK", "WORLD_SIZE")):
        if number(variable) is not None:
            count = number(count_variable)
            if count and variable in _TASKS:
                return count * max(_processes_per_task(count), 1)
            return count
    return 1


def _processes_per_task(tasks: int | None) -> int:
    """How many training processes each of the cluster launcher's `tasks` has started."""
    ranks = number("WORLD_SIZE")
    if tasks and ranks:
        return ranks // tasks
    one_task_per_node = tasks is None or tasks == number("SLURM_NNODES")
    return (number("LOCAL_WORLD_SIZE") or 1) if one_task_per_node else 1


def number(variable: str) -> int | None:
    value = os.environ.get(variable, "").strip()
    return int(value) if value.isdecimal() else None


def script_starts_cuda_profiler() -> bool:
    """Whether the script has imported a replacement for `cudaProfilerStart`."""
    return "xprof_tags.compat._capture" in sys.modules
