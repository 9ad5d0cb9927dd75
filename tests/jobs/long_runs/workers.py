"""Epochs whose workers record ranges, with one slow sample. Usage: EPOCHS SAMPLES_IN_EACH"""

import multiprocessing
import sys
import time

from long_runs import shrink_limits
from xprof_tags import Profiler

shrink_limits(setattr)
epochs, samples = map(int, sys.argv[1:])
prof = Profiler(enabled=True)


def work(first, connection):
    for index in range(first, first + samples):
        connection.recv()
        for _ in range(8):
            with prof.range("decode"):
                pass
        if index == epochs * samples // 2:
            with prof.range("slow sample"):
                time.sleep(1)
        connection.send(index)


context, step = multiprocessing.get_context("fork"), 0
prof.start()
for _ in range(epochs):
    ours, theirs = context.Pipe()
    (worker := context.Process(target=work, args=(step, theirs))).start()
    for step in range(step, step + samples):  # noqa: B020
        prof.profile_setup(step)
        with prof.range("data"):
            ours.send(None)
            ours.recv()
    prof.end_step()
    worker.join()
    step += 1
