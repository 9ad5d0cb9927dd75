"""Memory readings, and the exception that ends a run."""

import sys

import numpy as np
import pytest

from support import job, measured, profiler_on, trace_metadata, trace_notes

MB = 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_without_a_gpu_it_is_the_resident_memory():
    with profiler_on(memory=True) as prof:
        for _ in prof.steps(range(2)):
            with prof.range("allocate"):
                array = np.ones(64 * MB, np.uint8)
            with prof.range("free"):
                del array
    net = measured("memory_net_bytes")
    assert all(60 * MB < size < 70 * MB for size in net["allocate"] + [-n for n in net["free"]])
    assert trace_notes() == {"memory": "resident"}
    assert len(trace_metadata("xprof_tags step measurement")) == 3


def test_memory_says_so_if_the_trace_is_left_out(said):
    with profiler_on(memory=True, record="cprofile") as prof:
        prof.start()
    assert len(said("Add trace to `record`")) == 1


@pytest.mark.gpu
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
    error = {"type": "MemoryError", "message": 'no room for "x"', **place}
    assert trace_metadata("xprof_tags error") == [error]


def test_an_exception_that_is_handled_is_not():
    job("recorders/failing_run", "handled")
    assert trace_metadata("xprof_tags error") == []
