"""Ranges, their names and the thread's stack."""

import asyncio
import contextlib
import enum
import gc

import numpy as np
import pytest

import xprof_tags
from support import (
    Hostile,
    depth,
    names,
    profiler_on,
    timeline,
    trace_events,
)
from xprof_tags import Profiler, colors
from xprof_tags._runtime.fast_paths import CACHE_LIMIT
from xprof_tags._runtime.windows import WINDOWS
from xprof_tags.testing import capture


def test_liveness_is_decided_when_range_is_called():
    with profiler_on(start_step=1, stop_step=2) as prof:
        early = prof.range("early")
        prof.profile_setup(1)
        late = prof.range("late")
        with early:
            prof.profile_setup(2)
        with late:
            pass
    assert timeline(trace_events()) == ["<window>", "<step 1>"]


def test_a_stray_pop_warns_once_and_closes_nothing(said):
    with capture() as records, xprof_tags.range("block"):
        xprof_tags.range_pop()
        xprof_tags.range_pop()
        xprof_tags.range_end("no handle")
        with xprof_tags.range("inside"):
            pass
    assert records[-1].path == ("block", "inside")
    assert len(said("isn't open on this thread")) == len(said("range_end() takes")) == 1


def test_blocks_that_close_out_of_order_warn_once_and_keep_their_true_times(said):
    def held(name):
        with prof.range(name):
            yield

    with profiler_on() as prof:
        for _ in range(2):
            first, second = held("first"), held("second")
            for generator in (first, second, first, second):
                next(generator, None)
    assert len(said()) == len(said("closed before")) == 1
    first, second = trace_events()[1:3]
    assert first.start < second.start < first.end < second.end


def test_tasks_may_share_one_name():
    async def task(seconds):
        async with prof.range("shared"):
            await asyncio.sleep(seconds)

    async def both():
        await asyncio.gather(task(0.01), task(0.1))

    with profiler_on() as prof:
        prof.start()
        asyncio.run(both())
    short, long = trace_events()[1:]
    assert short.start < long.start < short.end < long.end


class Phase(str, enum.Enum):
    FORWARD = "forward"


def test_names_that_are_no_strings():
    with capture() as records:
        for name in (1, True, 1.0, [1], Phase.FORWARD, Hostile(), np.zeros(2)):
            with xprof_tags.range(name), xprof_tags.range(name, colors.RED):
                pass
    assert names(records[::2]) == ["1", "True", "1.0", "[1]", "forward", "<Hostile>", "[0. 0.]"]


@pytest.mark.parametrize("enabled", [False, True])
def test_caches_and_buffers_are_bounded(enabled):
    prof = Profiler(enabled=enabled, backend="nvtx")
    prof.profile_setup(0)
    before = len(gc.get_objects())
    for number in range(30_000):
        with prof.range(f"{number}"), prof.range(f"{number}", "red"):
            pass
    assert len(WINDOWS.paths.ready_ranges | WINDOWS.paths.idle_ranges) <= CACHE_LIMIT
    assert len(gc.get_objects()) - before < 60_000


@pytest.mark.parametrize("state", ["off", "waiting", "ready", "open"])
def test_a_range_works_wherever_a_context_manager_does(state):
    async def enter_async():
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(prof.range("async"))

    prof = Profiler(enabled=state != "off", backend="nvtx", start_step=int(state == "waiting"))
    if state == "open":
        prof.start()
    for _ in range(3):
        with pytest.raises(KeyError), contextlib.ExitStack() as stack:  # noqa: PT012
            assert stack.enter_context(prof.range("outer")) is None
            assert stack.enter_context(prof.profile_tag(0, "inner")) is None
            raise KeyError
    asyncio.run(enter_async())
    prof.close()
    recorded = [event.name for event in trace_events() if event.kind != "own"]
    expected = ["outer", "Iter-0-inner"] * 3 + ["async"]
    assert (recorded, depth()) == (expected if state in ("ready", "open") else [], 0)


def test_a_name_that_is_a_tuple_isnt_taken_for_a_name_and_a_colour():
    with capture() as records:
        for _ in range(2):
            with xprof_tags.range("layer", 3), xprof_tags.range(("layer", 3)):
                pass
    assert names(records) == ["layer", "('layer', 3)"] * 2
