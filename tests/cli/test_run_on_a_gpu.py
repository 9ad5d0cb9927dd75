"""From a job on the GPU, real or simulated, to what the report says of it."""

import json
import sys

import pytest

from support import JOBS, TESTS, rows, run
from xprof_tags import Profiler, analysis


@pytest.fixture
def profile(gpu):
    """Runs a job under `run`. Gives the finished process, and the report."""
    gpu.require("torch")

    def run_job(name, folder, *arguments, options=(), code=0):
        command = [sys.executable, "-m", "xprof_tags", "run", "--tool", "builtin", "-o", folder]
        job = [sys.executable, JOBS / f"gpu/{name}.py", *arguments]
        return gpu.run(*command, *options, "--", *job, code=code), analysis.load(folder)

    return run_job


def findings(report):
    return {finding["id"]: finding["evidence"] for finding in report["findings"]}


def device_ms(report):
    return {name: tag["device_ns"] / tag["count"] / 1e6 for name, tag in rows(report).items()}


def test_a_loop_that_the_gpu_limits_isnt_blamed_on_its_loader(profile, cli):
    steps = ["--steps", "2:12"]
    _, report = profile("gpu_bound", "fast", 0, 20, options=steps)
    times = device_ms(report)
    assert times["data"] < 18 < times["forward"] < 36 < times["backward"]
    assert rows(report)["data"]["step_share"] > 0.5  # On the host, it absorbs the wait.
    assert "data-bound" not in findings(report)

    profile("gpu_bound", "slow", 0, 40, options=steps)
    tags = json.loads(cli("diff", "fast", "slow", "--format", "json")[1])["tags"]
    assert [tag["name"] for tag in tags if tag["verdict"] == "slower"] == ["forward"]


def test_a_loader_that_starves_the_gpu_is(profile):
    _, report = profile("gpu_bound", "out", 0.1, 20, options=["--steps", "2:12"])
    assert device_ms(report)["data"] > 30
    assert "data-bound" in findings(report)


def test_the_tag_that_leaks_and_the_one_that_runs_out_of_memory_are_named(gpu, profile):
    gpu.require_simulated()
    done, report = profile("leaking", "out", 99, 400, options=["--memory"], code=1)
    assert '"log"' in findings(report)["memory-growth"]
    (error,) = report["errors"]
    assert (error["type"], error["step"] > 8) == ("OutOfMemoryError", True)
    assert error["path"] in (["log"], ["forward", "attention"])
    assert f"OutOfMemoryError ended rank 0 in step {error['step']}" in done.stdout


@pytest.mark.mxnet
@pytest.mark.parametrize("sync", [False, True])
def test_mxnet_without_device_time_is_reported_as_asynchronous_unless_sync_is_on(sync):
    import mxnet

    matrix = mxnet.nd.ones((600, 600))
    with Profiler(enabled=True, backend="mxnet", sync=sync, device_time=False) as prof:
        for step in range(10):
            prof.profile_setup(step)
            with prof.range("forward"):
                product = mxnet.nd.dot(matrix, matrix)
            with prof.range("data"):
                product.wait_to_read()
    report = analysis.load("xprof_out")
    assert report["ranks"][0]["host_times_only"] is not sync
    assert "data-bound" not in findings(report)


@pytest.mark.torch
def test_record_framework_shows_top_operators_with_either_tool(tool):
    command = [sys.executable, "-m", "xprof_tags", "run", "--tool", tool, "--record", "framework"]
    job = [sys.executable, TESTS.parent / "examples/train_torch.py"]
    assert "Top operators" in run(*command, "--steps", "2:5", "--", *job).stdout
