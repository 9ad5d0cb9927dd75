"""Memory readings, and the exception that ends a run."""

import contextlib
import mmap
import sys

import numpy as np
import pytest

from support import job, measured, profiler_on, trace_files, trace_metadata, trace_notes

MB = 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_without_a_gpu_it_is_the_resident_memory():
    with profiler_on(memory=True) as prof:
        for _ in prof.steps(range(2)):
            with prof.range("allocate"):
                # malloc might reuse memory that an earlier test has left resident.
                array = np.frombuffer(mmap.mmap(-1, 64 * MB, mmap.MAP_PRIVATE), np.uint8)
                array[:] = 1
            with prof.range("free"):
                del array
    net = measured("memory_net_bytes")
    assert all(60 * MB < size < 70 * MB for size in net["allocate"] + [-n for n in net["free"]])
    assert trace_notes() == {"memory": "resident"}
    assert (
        sum("memory_bytes" in each for each in trace_metadata("xprof_tags step measurement")) == 3
    )


def test_memory_says_so_if_the_trace_is_left_out(said):
    with profiler_on(memory=True, record="cprofile") as prof:
        prof.start()
    assert len(said("Add trace to `record`")) == 1


def test_on_a_gpu_it_is_the_allocator_and_its_peak_is_not_reset(gpu):
    gpu.require("torch")
    done = gpu.job("gpu/leaking", 3, ENABLE_PROFILE=1, XPROF_TAGS_MEMORY=1)
    net, peaks = measured("memory_net_bytes"), measured("memory_peak_bytes")
    assert (net["forward"], net["backward"], net["log"]) == (
        [100 * MB] * 3,
        [-100 * MB] * 3,
        [20 * MB] * 3,
    )
    assert list(peaks) == ["attention", "forward"]
    assert peaks["attention"] == peaks["forward"] == [100 * MB, 120 * MB, 140 * MB]
    assert (done.stdout.split(), trace_notes()["memory"]) == (["140"], "allocator")


@pytest.mark.parametrize("case", ["uncaught", "with", "chained", "pushed"])
def test_the_exception_that_ends_a_run_is_placed(case):
    job("recorders/failing_run", case, code=1)
    place = {"step": 2, "path": ["forward", "attention"]}
    error = {"type": "MemoryError", **place}
    assert trace_metadata("xprof_tags error") == [error]


def test_an_exception_that_is_handled_is_not():
    job("recorders/failing_run", "handled")
    assert trace_metadata("xprof_tags error") == []


def test_an_exception_outside_any_tag_has_its_step_and_not_an_earlier_ones_tag():
    with pytest.raises(KeyError), profiler_on() as prof:  # noqa: PT012
        for step, _ in prof.steps(range(4)):
            with contextlib.suppress(KeyError), prof.range("handled"):
                raise KeyError
            if step == 2:
                raise KeyError
    assert [(e["step"], e["path"]) for e in trace_metadata("xprof_tags error")] == [(2, [])]


def test_an_exception_after_a_break_has_no_step():
    with pytest.raises(KeyError), profiler_on() as prof:  # noqa: PT012
        for _ in prof.steps(range(4)):
            break
        raise KeyError
    assert [error["step"] for error in trace_metadata("xprof_tags error")] == [None]


def test_a_retry_inside_an_except_block_ends_without_an_error():
    try:
        raise MemoryError
    except MemoryError:
        with profiler_on() as prof:
            prof.start()
        prof = profiler_on()
        prof.start()
        prof.close()
    assert (len(trace_files()), trace_metadata("xprof_tags error")) == (2, [])
