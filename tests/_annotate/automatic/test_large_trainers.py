"""Jobs of several processes, and the libraries that shard them, unedited under `run --auto`."""

import socket
import sys
from importlib.util import find_spec

import pytest

from support import JOBS, OTHER_BACKEND, REQUIRED, counts, run
from xprof_tags import analysis


def report_of(*arguments):
    command = ["-m", "xprof_tags", "run", "--auto", "--tool", "builtin", "--", sys.executable]
    run(sys.executable, *command, *arguments)
    return analysis.load("xprof_out")


@pytest.mark.torch
@pytest.mark.parametrize(("package", "case"), [("megatron", "megatron"), ("deepspeed", "2")])
def test_megatron_and_zero(package, case):
    if "torch" not in REQUIRED and not find_spec(package):
        pytest.skip(f"{package} isn't installed")
    report = report_of(JOBS / "auto/large_trainers.py", case)
    assert (report["steps"]["count"], counts(report)["backward"]) == (6, 12)


@pytest.mark.paddle
def test_paddles_sharding():
    import paddle

    if paddle.is_compiled_with_cuda():
        pytest.skip(OTHER_BACKEND)  # Such a build gives each rank a GPU.
    with socket.create_server(("127.0.0.1", 0)) as server:
        master = f"127.0.0.1:{server.getsockname()[1]}"
    launch = ["-m", "paddle.distributed.launch", "--nproc_per_node", "2", "--master", master]
    report = report_of(*launch, JOBS / "auto/paddle_sharding.py")
    assert [rank["steps"]["count"] for rank in report["ranks"]] == [4, 4]
    assert counts(report, rank=0) == {"forward": 4, "backward": 4, "optimizer": 4}


@pytest.mark.torch
def test_an_evaluation_script_that_the_job_starts_adds_no_steps():
    report = report_of(JOBS / "auto/starts_evaluation.py")
    assert [rank["steps"]["count"] for rank in report["ranks"]] == [5]
    assert counts(report, worker=False) == {"forward": 5, "backward": 5, "optimizer": 5}
    assert counts(report, worker=True) == {"forward": 30}
