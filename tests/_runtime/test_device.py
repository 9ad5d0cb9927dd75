"""The library creates no CUDA context, and waits only as a window closes."""

import json

import pytest

from support import measured, trace_files, trace_notes

pytestmark = pytest.mark.gpu


@pytest.fixture
def counters(gpu):
    gpu.require_simulated()

    def run_case(case, **env):
        return json.loads(gpu.job("gpu/leave_alone", case, **env).stdout.splitlines()[-1])

    return run_case


def test_a_cpu_job_never_initialises_cuda(counters):
    seen = counters("cpu_job")
    assert (seen["contexts"], seen["profiler_starts"]) == ([0, 0], 0)


def test_a_range_before_set_device_gives_gpu_0_no_context(gpu, counters):
    gpu.require("torch")
    seen = counters("range_before_set_device")
    assert (seen["contexts"], seen["profiler_starts"], seen["profiler_stops"]) == ([0, 1], 1, 1)


def test_sync_and_bench_wait_for_the_device_in_use(gpu, counters):
    seen = counters("no_set_device")
    assert (seen["contexts"], seen["waits"][0], seen["waits"][1] > 8) == ([0, 1], 0, True)
    if gpu.backend == "torch":
        assert len(measured("device_ns")["load"]) == 2


def test_a_window_waits_once_as_it_closes(gpu, counters):
    gpu.require("torch")
    counters("one_wait_at_the_end")
    assert len(measured("device_ns")["work"]) == 5


@pytest.mark.parametrize("case", ["exit_with_a_stuck_device", "closed_by_another_thread"])
def test_a_wait_that_could_hang_or_break_the_job_is_left_out(gpu, counters, case):
    gpu.require("torch")
    counters(case)
    assert json.loads(trace_files()[0].read_text())[-1]["name"] == "window"


@pytest.mark.parametrize(("case", "starts"), [("ranges_under_a_tool", 0), ("step_under_a_tool", 1)])
def test_under_a_tool_a_step_starts_the_cuda_profiler_and_a_range_doesnt(counters, case, starts):
    assert counters(case, NVTX_INJECTION64_PATH="a tool")["profiler_starts"] == starts


@pytest.mark.parametrize("tool", ["", "a tool"])
def test_the_profilers_start_and_stop_on_the_device_in_use(gpu, counters, tool):
    gpu.require("torch")
    counted = counters("profilers_with_no_set_device", NVTX_INJECTION64_PATH=tool)
    assert counted["contexts"] == [0, 1]


@pytest.mark.parametrize("case", ["sync", "opens_the_window", "racing"])
def test_ranges_on_another_thread_leave_a_graph_capture_whole(gpu, case):
    gpu.require("torch")
    assert gpu.job("gpu/capture_beside_ranges", case).stderr == ""
    assert trace_notes()["sync"]
