"""The facade's behaviour, which no backend changes."""

import asyncio
import contextlib
import copy
import enum
import gc
import inspect
import pickle
import time
import weakref

import numpy as np
import pytest

import xprof_tags
from support import counts, job, rows, timeline, trace_events, trace_files
from xprof_tags import Profiler, _sources, analysis, colors
from xprof_tags._router import ROUTER
from xprof_tags.testing import capture


def on(**settings):
    return Profiler(enabled=True, backend="nvtx", **settings)


def names(records):
    return [record.name for record in records]


def test_only_an_explicit_enabled_lets_the_script_stop():
    with capture():  # on, as under a tool
        prof = Profiler(stop_step=1)
        assert [prof.profile_setup(step) for step in (0, 1)] == [False, False]


def test_ranks_choose_who_records_but_not_who_stops(monkeypatch, said):
    for rank in (0, 1):
        monkeypatch.setenv("RANK", str(rank))
        with on(ranks="1", stop_step=1) as prof:
            assert [prof.profile_setup(step) for step in (0, 1)] == [False, True]
    assert [rank["rank"] for rank in analysis.load("xprof_out")["ranks"]] == [1]
    assert not said()


@pytest.mark.parametrize(
    ("settings", "steps", "cause"),
    [
        ({"start_step": 9}, [0, 1], "the run ended at step 1"),
        ({"start_step": 1, "stop_step": 2}, [5, 6], "starts at step 5, past its window"),
        ({"start_step": 1, "stop_step": 2}, [0, 6], "from step 0 to 6, over its window"),
        ({"start_step": 9}, [], "no step was reported"),
        ({"start_step": "manual"}, [0], "start() was never called"),
        ({"start_step": 2, "stop_step": 2}, [1, 2, 3], "holds no step"),
        ({}, [], "no annotation ran"),
    ],
)
def test_a_missed_window_is_explained_once(settings, steps, cause, said):
    for _ in range(2):
        with on(**settings) as prof:
            for step in steps:
                prof.profile_setup(step)
    assert len(said()) == len(said(cause)) == 1


def test_a_missed_window_is_explained_at_exit_even_with_warnings_as_errors():
    assert "never opened" in job("window/never_opened", PYTHONWARNINGS="error").stderr


def test_the_windows_life_is_logged(said, caplog):
    prof = on(start_step=1, stop_step=2, record="none")
    for step in range(3):
        prof.profile_setup(step)
    assert caplog.messages == [
        "Profiling is on, with a window from step 1 until before step 2.",
        "The window opens at step 1, with the nvtx backend.",
        "The window closes at step 2.",
    ]


def test_after_stop_the_window_stays_shut_until_a_new_pass():
    prof = on(start_step=1)
    prof.profile_setup(1)
    prof.stop()
    prof.profile_setup(2)
    assert not prof.active
    prof.profile_setup(1)
    assert prof.active


def test_a_window_opened_early_by_hand_records_tags_until_the_stop():
    with capture() as records:
        prof = Profiler(start_step=50, stop_step=52)
        prof.profile_setup(0)
        prof.start()
        for step in (1, 51, 52):
            prof.profile_setup(step)
            with prof.profile_tag(step, "work"):
                pass
    assert [record.step for record in records] == [1, 51]


def test_steps_count_on_across_epochs_and_the_empty_fetch_counts_nowhere():
    with on() as prof:
        assert [*prof.steps("ab"), *prof.steps("c")] == [(0, "a"), (1, "b"), (2, "c")]
        assert list(prof.steps("d", start=10)) == [(10, "d")]
        assert list(prof.steps([])) == []
    report = analysis.load("xprof_out")
    assert (report["steps"]["count"], counts(report)) == (4, {"data": 4})


def test_steps_never_end_the_loop_hide_an_error_or_keep_a_batch():
    prof = on(stop_step=1)
    assert len(list(prof.steps(range(5)))) == 5
    with pytest.raises(ZeroDivisionError):
        list(prof.steps(1 / n for n in (1, 0)))
    loop = prof.steps(set() for _ in range(2))
    batch = weakref.ref(next(loop)[1])
    assert batch() is None


@pytest.mark.parametrize("step", [None, "seven", 1.5, 10**30, float("nan"), object()])
def test_a_bad_step_warns_once(step, said):
    with on() as prof:
        assert prof.profile_setup(step) is False
        with prof.profile_tag(step, "work"):
            pass
    assert len(said("isn't a whole number")) == 1
    assert timeline(trace_events()) == ["<window>", f"Iter-{step}-work"]


def test_a_step_may_be_any_whole_number():
    with on() as prof:
        for step in (np.int64(1), 2.0):
            with prof.profile_tag(step, "a"):
                pass
    assert timeline(trace_events())[1:] == ["<step 1>", "Iter-1-a", "<step 2>", "Iter-2-a"]


def test_the_newest_profiler_that_is_on_is_current(said):
    first = on(output_dir="first")
    decorated = first.range("decorated")(lambda: None)
    decorated()
    second = on(output_dir="second")
    off = Profiler(enabled=False)
    for prof in (first, off, xprof_tags):
        prof.mark("mark")
    decorated()
    first.profile_setup(3)
    first.close()
    assert (first.active, second.active, off.active) == (False, True, False)
    second.close()
    assert timeline(trace_events("first")) == ["<window>", "decorated"]
    assert timeline(trace_events("second")) == ["<window>", "!mark", "!mark", "decorated"]
    assert len(said("replaced")) == 1


def test_the_implicit_profiler_is_made_at_first_use_not_at_decoration(monkeypatch):
    decorated = xprof_tags.range("late")(lambda: 7)
    monkeypatch.setenv("ENABLE_PROFILE", "1")
    assert decorated() == 7
    ROUTER.window.close()
    assert timeline(trace_events()) == ["<window>", "late"]


def test_liveness_is_decided_when_range_is_called():
    with on(start_step=1, stop_step=2) as prof:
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

    with on() as prof:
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

    with on() as prof:
        prof.start()
        asyncio.run(both())
    short, long = trace_events()[1:]
    assert short.start < long.start < short.end < long.end


def test_a_decorator_keeps_the_function():
    @xprof_tags.range()
    def add(a: int, b: int = 2) -> int:
        """Adds."""
        return a + b

    @xprof_tags.range
    def bare():
        raise KeyError

    with capture() as records:
        assert add(1) == 3
        with pytest.raises(KeyError):
            bare()
    assert str(inspect.signature(add)) == "(a: int, b: int = 2) -> int"
    assert add.__doc__ == "Adds."
    assert [record.path for record in records] == [(add.__qualname__,), (bare.__qualname__,)]


def test_a_generator_is_timed_without_its_consumer_and_keeps_its_protocol():
    @xprof_tags.range("generator")
    def echo():
        time.sleep(0.02)
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"
        return "result"

    with on() as prof:
        generator = echo()
        assert next(generator) == "first"
        with prof.range("consumer"):
            assert inspect.isgeneratorfunction(echo)
        assert (generator.send(5), generator.throw(KeyError())) == (5, "caught")
        with pytest.raises(StopIteration, match="result"):
            next(generator)
    report = analysis.load("xprof_out")
    assert counts(report) == {"generator": 4, "consumer": 1}
    assert rows(report)["generator"]["total_ns"] >= 20e6


def test_coroutines_and_async_generators_are_timed_truly():
    closed = []

    @xprof_tags.range("stream")
    async def stream():
        try:
            while True:
                await asyncio.sleep(0.01)
                yield 1
        finally:
            closed.append(True)

    @xprof_tags.range("coroutine")
    async def consume():
        async with contextlib.aclosing(stream()) as items:
            return await anext(items) + await anext(items)

    assert inspect.iscoroutinefunction(consume)
    assert inspect.isasyncgenfunction(stream)
    with on():
        assert asyncio.run(consume()) == 2
    assert closed
    tags = rows(analysis.load("xprof_out"))
    assert tags["coroutine"]["total_ns"] >= tags["stream"]["total_ns"] >= 19e6


class Phase(str, enum.Enum):
    FORWARD = "forward"


class Hostile:
    def __str__(self):
        raise RuntimeError

    __hash__ = __eq__ = __bool__ = __str__


def test_names_that_are_no_strings():
    with capture() as records:
        for name in (1, True, 1.0, [1], Phase.FORWARD, Hostile(), np.zeros(2)):
            with xprof_tags.range(name), xprof_tags.range(name, colors.RED):
                pass
    assert names(records[::2]) == ["1", "True", "1.0", "[1]", "forward", "<Hostile>", "[0. 0.]"]


@pytest.mark.parametrize("bad", ["pink", "#12345", "#+12345", -1, 2**32, True, 1.5, [], Hostile()])
def test_a_bad_colour_warns_once_and_is_dropped(bad, said):
    with capture() as records:
        for name in "ab":
            with xprof_tags.range(name, bad):
                pass
    assert [record.color for record in records] == [None, None]
    assert len(said("is not a colour")) == 1


def test_automatic_colours_are_the_same_in_every_process_and_step():
    elsewhere = job("palette/automatic_color", "Iter-3-conv{name=a}").stdout
    assert int(elsewhere) == colors.for_name("conv")
    assert len({colors.for_name(n) for n in range(200)}) == 11
    with capture() as records:
        prof = Profiler(auto_color=True)
        with prof.profile_tag(1, "conv"), prof.range("given", np.uint32(0x80123456)):
            pass
    assert [record.color for record in records] == [colors.for_name("conv"), 0x123456]


@pytest.mark.mxnet
def test_the_palette_is_mxnets():
    theirs = vars(pytest.importorskip("mxnet.cuda.nvtx", reason="MXNet 1 has no palette"))
    assert {name: theirs[name] for name in colors._PALETTE} == colors._PALETTE


@pytest.mark.parametrize("enabled", [False, True])
def test_caches_and_buffers_are_bounded(enabled):
    prof = Profiler(enabled=enabled, backend="nvtx")
    prof.profile_setup(0)
    before = len(gc.get_objects())
    for number in range(30_000):
        with prof.range(f"{number}"), prof.range(f"{number}", "red"):
            pass
    assert len(ROUTER.source.plain) <= _sources.CACHE_LIMIT
    assert len(gc.get_objects()) - before < 60_000


def test_capture_gives_names_paths_colours_and_steps_and_writes_nothing():
    prof = Profiler(start_step=1)  # off, until the capture
    with capture() as records:
        for step, _ in prof.steps("ab"):
            with prof.profile_tag(step, "forward"), xprof_tags.range("loss", "cyan"):
                pass
    assert records == [
        ("data", ("data",), None, 1),
        ("forward", ("forward",), None, 1),
        ("loss", ("forward", "loss"), colors.CYAN, 1),
    ]
    prof.profile_setup(5)
    assert not prof.active
    assert not trace_files()


def test_capture_listens_beside_a_trace_and_nests():
    with on() as prof, capture() as outer:
        with prof.range("a"), capture() as inner, prof.range("b"):
            pass
        prof.range_end(prof.range_start("c"))
    assert (names(outer), names(inner)) == (["a", "b", "c"], ["b"])
    assert timeline(trace_events()) == ["<window>", "a", "a/b", "~c"]


def test_capture_leaves_a_profiler_off_that_was_turned_off():
    before = Profiler(enabled=False)
    with capture() as records:
        for prof in (before, Profiler(enabled=False), xprof_tags):
            with prof.range("module" if prof is xprof_tags else "off"):
                pass
    assert names(records) == ["module"]


def test_copies_of_a_profiler_annotate_for_the_original():
    with on() as prof:
        copy.deepcopy(prof).mark("copied")
        pickle.loads(pickle.dumps(prof)).mark("unpickled")
    assert timeline(trace_events()) == ["<window>", "!copied", "!unpickled"]
