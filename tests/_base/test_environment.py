"""Finding the rank from launchers' variables."""

import pytest

from xprof_tags._base import environment

SIZES = ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "SLURM_NTASKS", "SLURM_NNODES", "PMI_SIZE")


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ("", 0),
        ("LOCAL_RANK=3", 3),
        ("RANK=5 SLURM_PROCID=1 LOCAL_RANK=1", 5),
        # One task that has started a process for each GPU
        ("SLURM_PROCID=0 LOCAL_RANK=2", 2),
        ("OMPI_COMM_WORLD_RANK=0 LOCAL_RANK=2", 2),
        ("SLURM_PROCID=0 SLURM_NTASKS=4 WORLD_SIZE=4 LOCAL_RANK=2", 2),
        # The same on each of two nodes
        ("SLURM_PROCID=1 SLURM_NTASKS=2 WORLD_SIZE=8 LOCAL_RANK=0", 4),
        ("PMI_RANK=1 PMI_SIZE=2 WORLD_SIZE=8 LOCAL_RANK=3", 7),
        ("SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_NNODES=2 LOCAL_WORLD_SIZE=4 LOCAL_RANK=2", 6),
        # A task for each GPU, on two nodes
        ("SLURM_PROCID=6 LOCAL_RANK=2", 6),
        ("SLURM_PROCID=4 SLURM_NTASKS=8 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4 LOCAL_RANK=0", 4),
        ("SLURM_PROCID=6 SLURM_NTASKS=8 SLURM_NNODES=2 LOCAL_WORLD_SIZE=4 LOCAL_RANK=2", 6),
        ("SLURM_PROCID=2 LOCAL_RANK=-1", 2),
    ],
)
def test_each_process_gets_its_own_rank(variables, rank, monkeypatch):
    for name in SIZES:
        monkeypatch.delenv(name, raising=False)
    for assignment in variables.split():
        monkeypatch.setenv(*assignment.split("="))
    assert environment.rank() == rank
