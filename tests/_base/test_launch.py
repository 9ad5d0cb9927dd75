"""The run's id and the number of ranks in a trace's header."""

import sys

import pytest

from support import JOBS, job, run
from xprof_tags import analysis
from xprof_tags._base import environment
from xprof_tags.analysis import read


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, 1),
        ({"RANK": 1, "WORLD_SIZE": 8}, 8),
        ({"RANK": 1}, None),
        ({"PADDLE_TRAINER_ID": 0, "PADDLE_TRAINERS_NUM": 4}, 4),
        ({"OMPI_COMM_WORLD_RANK": 2, "OMPI_COMM_WORLD_SIZE": 3}, 3),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 8}, None),  # a batch script, and not `srun`
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 8, "SLURM_STEP_NUM_TASKS": 8}, 8),
    ],
)
def test_the_number_of_ranks(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert environment.world_size() == expected


@pytest.mark.torch
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_the_ranks_of_one_launch_share_an_id_that_the_next_launch_lacks():
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    facts = []
    for name in ("older", "newer"):
        run(*launcher, JOBS / "analysis/one_tag.py", name, ENABLE_PROFILE=1)
        processes = read.read(["xprof_out"]).processes
        assert sorted(each.rank for each in processes) == [0, 1]
        facts += {(each.run.id, each.run.world_size) for each in processes}
    assert ([size for _, size in facts], len(set(facts))) == ([2, 2], 2)
    assert {tag["name"] for tag in analysis.load("xprof_out")["tags"]} & {"older", "newer"} == {
        "newer"
    }


@pytest.mark.torch
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_workers_cpu_time_is_recorded_even_if_it_has_exited():
    job("analysis/gate_loader", 30, XPROF_TAGS_ENABLED=1, XPROF_TAGS_AUTO_TAG=1)
    (process,) = (each for each in read.read(["xprof_out"]).processes if not each.worker)
    assert process.machine.worker_cores_used + process.machine.worker_cores_queued > 0.3
