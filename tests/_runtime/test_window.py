"""When the window opens and closes, and what is logged about it."""

import pytest

from support import job, profiler_on
from xprof_tags import Profiler, analysis
from xprof_tags.testing import capture


def test_only_an_explicit_enabled_lets_the_script_stop():
    with capture():  # on, as under a tool
        prof = Profiler(stop_step=1)
        assert [prof.profile_setup(step) for step in (0, 1)] == [False, False]


def test_ranks_choose_who_records_but_not_who_stops(monkeypatch, said):
    for rank in (0, 1):
        monkeypatch.setenv("RANK", str(rank))
        with profiler_on(ranks="1", stop_step=1) as prof:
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
        with profiler_on(**settings) as prof:
            for step in steps:
                prof.profile_setup(step)
    assert len(said()) == len(said(cause)) == 1


def test_a_missed_window_is_explained_at_exit_even_with_warnings_as_errors():
    assert "never opened" in job("window/never_opened", PYTHONWARNINGS="error").stderr


def test_the_windows_life_is_logged(said, caplog):
    prof = profiler_on(start_step=1, stop_step=2, record="none")
    for step in range(3):
        prof.profile_setup(step)
    assert caplog.messages == [
        "Profiling is on, with a window from step 1 until before step 2.",
        "The window opens at step 1, with the nvtx backend.",
        "The window closes at step 2.",
    ]


def test_after_stop_the_window_stays_shut_until_a_new_pass():
    prof = profiler_on(start_step=1)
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
