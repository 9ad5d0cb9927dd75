"""Moves the window from several threads, with the framework's profiler on. Usage: FRAMEWORK CASE"""

import queue
import sys
import threading

from their_profilers import PROFILERS

import xprof_tags
from kits import KITS

backend, case = sys.argv[1:]
kit = KITS[backend]()
net = kit.net()


def make_profiler(**settings):
    return xprof_tags.Profiler(enabled=True, record="framework,cprofile", **settings)


def forward():
    with xprof_tags.range("forward"):
        kit.array(net(kit.tensor()))


def train(prof, steps):
    for _ in prof.steps(range(steps)):
        forward()


def on_another_thread(action, *arguments):
    thread = threading.Thread(target=action, args=arguments)
    thread.start()
    thread.join()


def prefetcher_opens():
    prof, batches = make_profiler(stop_step=3), queue.Queue()

    def prefetch():
        with prof.range("load"):
            batches.put(1)

    on_another_thread(prefetch)
    train(prof, 5)


def controller_opens_and_closes():
    prof = make_profiler(start_step="manual")
    for step, _ in prof.steps(range(6)):
        forward()
        if step in (0, 3):
            on_another_thread(prof.stop if step else prof.start)


def another_closes_and_trainer_exits():
    prof = make_profiler()
    train(prof, 3)
    on_another_thread(prof.close)


def another_closes_inside_a_range():
    prof = make_profiler()
    train(prof, 3)
    with prof.range("clipped"):
        on_another_thread(prof.stop)


def trainer_thread_ends_first():
    on_another_thread(train, make_profiler(), 3)


def trainer_never_comes():
    make_profiler()
    on_another_thread(forward)


def theirs_starts_on_another_thread():
    """The training thread runs on meanwhile, and so can stop ours."""
    prof = make_profiler()
    train(prof, 1)
    theirs = threading.Thread(target=run_their_profiler)
    theirs.start()
    while theirs.is_alive():
        with prof.range("waiting"):
            theirs.join(0.01)


def theirs_runs_while_the_trainer_waits():
    train(make_profiler(), 1)
    on_another_thread(run_their_profiler)


def run_their_profiler():
    with PROFILERS[backend](sys.modules[backend]):
        pass


globals()[case]()
