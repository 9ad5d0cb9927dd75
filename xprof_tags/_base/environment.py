"""What launchers and profiling tools tell a process through its environment."""

from __future__ import annotations

import os

#: Set by training launchers, which know every process's global rank.
_GLOBAL_RANKS = ("RANK", "PADDLE_TRAINER_ID", "HOROVOD_RANK")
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
        if (global_rank := _number(variable)) is not None:
            return global_rank
    local_rank = _number("LOCAL_RANK") or 0
    for variable, count_variable in _TASKS.items():
        if (task := _number(variable)) is not None:
            processes = _processes_per_task(_number(count_variable))
            if processes > 1:
                return task * processes + local_rank % processes
            # Task 0 has a LOCAL_RANK above 0 only in the processes that it has started itself.
            return task or local_rank
    return local_rank


def _processes_per_task(tasks: int | None) -> int:
    """How many training processes each of the cluster launcher's `tasks` has started."""
    world_size = _number("WORLD_SIZE")
    if tasks and world_size:
        return world_size // tasks
    one_task_per_node = tasks is None or tasks == _number("SLURM_NNODES")
    return (_number("LOCAL_WORLD_SIZE") or 1) if one_task_per_node else 1


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "").strip()
    return int(value) if value.isdecimal() else None
