"""What only a CUDA device can show, whether a real one or the simulated one."""

import json
import sqlite3
from contextlib import closing

import pytest

from support import JOBS, rows, timeline, trace_events, under_nsys
from xprof_tags import analysis

BACKWARD_PASS = [
    "Sequential.backward",
    "Sequential.backward/1.backward",
    "Sequential.backward/1.backward/1.2.backward",
    "Sequential.backward/1.backward/1.1.backward",
    "Sequential.backward/1.backward/1.0.backward",
    "Sequential.backward/0.backward",
]


@pytest.mark.nsys
def test_the_cuda_profiler_really_starts_and_stops(gpu, tmp_path):
    gpu.require_real()
    program, kernels = JOBS / "gpu/kernels_in_window.py", []
    for name, stop in (("two", 4), ("one", 3)):
        (tmp_path / name).mkdir()
        flags = ["-t", "cuda,nvtx", "--capture-range=cudaProfilerApi", "--capture-range-end=stop"]
        path, _ = under_nsys(tmp_path / name, program, stop, flags=flags, **gpu.env)
        with closing(sqlite3.connect(path)) as db:
            kernels += db.execute("SELECT count(*) FROM CUPTI_ACTIVITY_KIND_KERNEL").fetchone()
    assert kernels[0] == 2 * kernels[1] > 0


def test_a_window_starts_the_cuda_profiler_once_and_then_stops_it_once(gpu):
    gpu.require_simulated()
    calls = json.loads(gpu.job("gpu/profiler_calls").stdout)
    assert calls == [[0, 0]] * 2 + [[1, 0]] * 2 + [[1, 1]] * 3


def test_sync_gives_true_times(gpu):
    ms = 1000  # Long enough that a loaded machine can't change the order of the times.
    gpu.job("gpu/sync_times", ms)
    tags = {name: tag["total_ns"] / 1e6 for name, tag in rows(analysis.load("xprof_out")).items()}
    assert tags["work, sync=True"] >= (ms if gpu.is_simulated else 0.8 * ms)
    assert tags["work, sync=False"] < tags["work, sync=True"] * 0.75
    assert tags["nothing, sync=True"] < tags["work, sync=True"] * 0.75


def run_backward_passes(gpu, *arguments):
    """Returns what the job printed, and the ranges on autograd's thread and on the training one."""
    gpu.require("torch")
    seen = json.loads(gpu.job("gpu/backward_ranges", *arguments).stdout)
    assert seen["autograd"] != seen["training"]
    ranges = [event for event in trace_events() if event.kind == "range"]
    on_autograd = [event for event in ranges if event.thread == seen["autograd"]]
    on_training = [event for event in ranges if event.thread == seen["training"]]
    return seen, on_autograd, on_training


def test_backward_ranges_are_well_nested_on_autograds_device_thread(gpu):
    seen, on_autograd, on_training = run_backward_passes(gpu)
    assert timeline(on_autograd) == BACKWARD_PASS * 3
    assert seen["left_open"] == [0, 0, 0]
    assert not [event for event in on_training if event.name.endswith(".backward")]
    calls = [event for event in on_training if event.name == "backward"]
    for index, event in enumerate(on_autograd):
        call = calls[index // len(BACKWARD_PASS)]
        assert call.start <= event.start <= event.end <= call.end


def test_the_next_pass_closes_the_ranges_of_a_failed_one_on_the_device_thread(gpu):
    seen, on_autograd, _ = run_backward_passes(gpu, "fail")
    assert timeline(on_autograd) == BACKWARD_PASS + BACKWARD_PASS[:3] + BACKWARD_PASS
    assert seen["left_open"][-1] == 0


def test_the_simulated_gpu_follows_cudas_rules(gpu):
    gpu.require("torch")
    gpu.require_simulated()
    passed = gpu.job("gpu/simulator_checks").stdout.split()
    assert passed == ["contexts", "waits", "events", "failures", "graphs", "memory", "streams"]
