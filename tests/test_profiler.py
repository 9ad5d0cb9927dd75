"""The Profiler's steps and copies, and which Profiler is current. No backend changes these."""

import copy
import multiprocessing
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest

import xprof_tags
from support import counts, profiler_on, timeline, trace_events
from xprof_tags import Profiler, analysis
from xprof_tags._runtime.windows import WINDOWS


def test_steps_count_on_across_epochs_and_the_empty_fetch_counts_nowhere():
    with profiler_on() as prof:
        assert [*prof.steps("ab"), *prof.steps("c")] == [(0, "a"), (1, "b"), (2, "c")]
        assert list(prof.steps("d", start=10)) == [(10, "d")]
        assert list(prof.steps([])) == []
    report = analysis.load("xprof_out")
    assert (report["steps"]["count"], counts(report)) == (4, {"data": 4})


def test_steps_never_end_the_loop_hide_an_error_or_keep_a_batch():
    prof = profiler_on(stop_step=1)
    assert len(list(prof.steps(range(5)))) == 5
    with pytest.raises(ZeroDivisionError):
        list(prof.steps(1 / n for n in (1, 0)))
    loop = prof.steps(set() for _ in range(2))
    batch = weakref.ref(next(loop)[1])
    assert batch() is None


@pytest.mark.parametrize("step", [None, "seven", 1.5, 10**30, float("nan"), object()])
def test_a_bad_step_warns_once(step, said):
    with profiler_on() as prof:
        assert prof.profile_setup(step) is False
        with prof.profile_tag(step, "work"):
            pass
    assert len(said("isn't a whole number")) == 1
    assert timeline(trace_events()) == ["<window>", f"Iter-{step}-work"]


def test_a_step_may_be_any_whole_number():
    with profiler_on() as prof:
        for step in (np.int64(1), 2.0):
            with prof.profile_tag(step, "a"):
                pass
    assert timeline(trace_events())[1:] == ["<step 1>", "Iter-1-a", "<step 2>", "Iter-2-a"]


def test_the_newest_profiler_that_is_on_is_current(said):
    first = profiler_on(output_dir="first")
    decorated = first.range("decorated")(lambda: None)
    decorated()
    second = profiler_on(output_dir="second")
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
    WINDOWS.close(WINDOWS.current)
    assert timeline(trace_events()) == ["<window>", "late"]


def test_copies_of_a_profiler_annotate_for_the_original():
    with profiler_on() as prof:
        copy.deepcopy(prof).mark("copied")
        pickle.loads(pickle.dumps(prof)).mark("unpickled")
    assert timeline(trace_events()) == ["<window>", "!copied", "!unpickled"]


def test_files_lists_what_this_profiler_wrote_and_is_current_mid_run():
    with profiler_on() as earlier, earlier.range("earlier"):
        pass
    prof = profiler_on(record="trace,cprofile")
    assert prof.files == []
    for name in ("first", "second"):
        with prof.range(name):
            pass
    assert counts(analysis.load(prof.files)) == {"first": 1, "second": 1}
    prof.close()
    assert [Path(file).suffix for file in prof.files] == [".json", ".prof"]
    assert sorted(earlier.files + prof.files) == sorted(map(str, Path.cwd().glob("xprof_out/*")))


def work_in_a_child():
    with xprof_tags.range("decode"):
        pass


def test_files_includes_its_own_workers_only():
    for _ in range(2):
        with profiler_on() as prof, prof.range("data"):
            worker = multiprocessing.get_context("fork").Process(target=work_in_a_child)
            worker.start()
            worker.join()
    assert counts(analysis.load(prof.files)) == {"data": 1, "decode": 1}
