"""The garbage collector may finalise a generator on any thread, in the middle of anything."""

import logging
import sys
import threading

import pytest

from support import counts, profiler_on
from xprof_tags import analysis


def run_together(*actions):
    threads = [threading.Thread(target=action, daemon=True) for action in actions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(30)
    assert not any(thread.is_alive() for thread in threads)


def test_an_abandoned_loop_is_finalised_on_a_flushing_thread_while_a_step_begins():
    prof = profiler_on()
    loops = [prof.steps(range(9))]
    next(loops[0])
    is_flushing, has_stepped = threading.Event(), threading.Event()

    def finalise_in_flush(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "_write" and loops:
            is_flushing.set()
            has_stepped.wait(0.3)  # By now the other thread waits for a lock.
            loops.clear()

    def flush():
        sys.setprofile(finalise_in_flush)
        for _ in range(2000):
            with prof.range("work"):
                pass

    def step():
        is_flushing.wait(30)
        prof.profile_setup(1)
        has_stepped.set()

    run_together(flush, step)
    prof.close()
    report = analysis.load("xprof_out")
    assert (loops, counts(report)["work"], report["steps"]["count"]) == ([], 2000, 2)


@pytest.mark.usefixtures("said")
def test_a_finaliser_that_holds_a_log_handlers_lock_doesnt_wait_for_good():
    prof = profiler_on(start_step="manual")
    loops = [prof.steps(range(9))]
    next(loops[0])
    is_logging, handler_is_held = threading.Event(), threading.Event()
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: is_logging.set() or True)

    def finalise_while_logging():
        with handler.lock:
            handler_is_held.set()
            is_logging.wait(30)
            loops.clear()

    logging.getLogger("xprof_tags").addHandler(handler)
    try:
        run_together(finalise_while_logging, lambda: handler_is_held.wait(30) and prof.start())
    finally:
        logging.getLogger("xprof_tags").removeHandler(handler)
    assert (loops, prof.active) == ([], True)


def test_a_loop_that_is_finalised_late_ends_no_later_step_of_the_same_number():
    with profiler_on() as prof:
        abandoned = prof.steps("ab")
        next(abandoned)
        prof.end_step()
        for _ in prof.steps("a", start=0):
            del abandoned
            with prof.range("work"):
                pass
    assert [tag["step_share"] > 0 for tag in analysis.load("xprof_out")["tags"]] == [True, True]
