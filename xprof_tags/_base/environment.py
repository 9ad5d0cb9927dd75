"""What launchers and profiling tools tell a process through its environment."""

from __future__ import annotations

import os

# The innermost launcher comes first: torchrun under srun has both RANK and SLURM_PROCID.
RANK_VARIABLES = (
    "RANK",
    "PADDLE_TRAINER_ID",
    "HOROVOD_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "SLURM_PROCID",
    "LOCAL_RANK",
)


def tool_attached() -> bool:
    """Whether an NVTX tool, such as nsys, is listening."""
    return bool(os.environ.get("NVTX_INJECTION64_PATH"))


def rank() -> int:
    for variable in RANK_VARIABLES:
        value = os.environ.get(variable, "").strip()
        if value.isdecimal():
            return int(value)
    return 0
