"""Device time from events, on a real GPU or on the simulated one."""

import signal
import sys

import pytest

from support import measured, trace_metadata, trace_notes
from xprof_tags import Profiler

MS = 1e6


@pytest.fixture
def timed(gpu):
    """Runs a case of `timed_ranges`. Gives each name's device times in ms, and what was said."""
    gpu.require("torch")

    def run_case(case, **options):
        errors = gpu.job("gpu/timed_ranges", case, **options).stderr
        return {
            name: [ns / MS for ns in all_ns] for name, all_ns in measured("device_ns").items()
        }, errors

    return run_case


def test_a_range_is_timed_on_the_stream_that_was_current_at_its_start(timed):
    times, errors = timed("side_stream")
    assert len(times["main"]) == len(times["side"]) == 3
    assert 9 < min(times["side"]) < 25 < min(times["main"])
    steps = [step for step in trace_metadata("xprof_tags step measurement") if "device_ns" in step]
    assert [step["device_ns"] > 25 * MS for step in steps[:3]] == [True] * 3
    assert (trace_notes(), "xprof_tags" in errors) == ({"device_time": True}, False)


def test_timing_begins_once_the_framework_has_a_device(timed):
    times, _ = timed("no_steps_and_a_late_device")
    assert (list(times), times["work"][0] > 9) == (["work"], True)


def test_no_thread_uses_an_event_during_a_graph_capture(timed):
    times, _ = timed("graph_capture")
    assert {name: len(each) for name, each in times.items()} == {
        "data": 4,
        "before": 3,
        "around": 1,
    }


@pytest.mark.parametrize(
    ("case", "name", "count"),
    [("refused_capture", "work", 3), ("no_steps_on_another_thread", "many", 2000)],
)
def test_timing_goes_on(timed, case, name, count):
    assert len(timed(case)[0][name]) == count


def test_events_are_bounded_reused_and_released(gpu, timed):
    gpu.require_simulated()
    times, errors = timed("device_far_behind")
    assert 60 < len(times["many"]) < 70
    assert errors.count("are waiting for the device") == 1


def test_after_a_failure_host_times_go_on(gpu, timed):
    gpu.require_simulated()
    times, errors = timed("failing_events")
    assert (len(times["work"]), errors.count("Timing ranges on the device failed")) == (2, 1)
    assert trace_notes()["asynchronous"]


def test_a_killed_job_keeps_what_was_resolved(timed):
    assert len(timed("killed", code=-signal.SIGKILL)[0]["work"]) == 4


@pytest.mark.parametrize(("case", "name"), [("forked_worker", "work"), ("compiled", "call")])
def test_workers_and_compiled_code_use_no_events(gpu, timed, case, name):
    gpu.require_simulated()
    assert set(timed(case)[0]) == {"data", name}


@pytest.mark.parametrize(
    "settings",
    [
        {"XPROF_TAGS_DEVICE_TIME": 0},
        {"NVTX_INJECTION64_PATH": "a tool", "XPROF_TAGS_RECORD": "trace"},
    ],
)
def test_without_device_time_the_trace_says_that_work_was_asynchronous(timed, settings):
    assert timed("side_stream", **settings)[0] == {}
    assert trace_notes() == {"asynchronous": True}


def test_with_no_steps_a_framework_that_is_imported_late_is_timed(gpu):
    gpu.require("torch")
    gpu.job("gpu/late_import")
    assert list(measured("device_ns")) == ["work"]


@pytest.mark.parametrize("sync", [False, True])
def test_on_a_cpu_only_mxnet_is_asynchronous(backend, sync):
    with Profiler(enabled=True, backend=backend, sync=sync) as prof:
        assert len(list(prof.steps("ab"))) == 2
    notes = trace_notes()
    assert (notes.get("asynchronous", False), notes.get("sync", False)) == (
        backend == "mxnet",
        sync,
    )


def test_the_doctor_checks_the_timer_against_a_known_wait(gpu):
    out = gpu.run(sys.executable, "-m", "xprof_tags", "doctor").stdout
    verdict = "live (a wait of" if gpu.backend == "torch" else "not available"
    assert f"  device time: {verdict}" in out
