"""`testing.capture()`."""

import xprof_tags
from support import names, profiler_on, timeline, trace_events, trace_files
from xprof_tags import Profiler, colors
from xprof_tags.testing import capture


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
    with profiler_on() as prof, capture() as outer:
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


def test_a_profiler_made_in_one_capture_doesnt_turn_an_earlier_one_on_in_the_next():
    off = Profiler(enabled=False)
    with capture():
        Profiler()
    with capture() as records, off.range("off"):
        pass
    assert records == []
