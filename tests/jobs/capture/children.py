"""Trains with a pool, and forks a child that reports steps. Usage: children.py START_METHOD"""

import multiprocessing
import os
import sys
import time

import xprof_tags
from xprof_tags._runtime.capture import protocol


def decode(step):
    with xprof_tags.Profiler().profile_tag(step, "decode"):
        time.sleep(0.002)


if __name__ == "__main__":
    protocol.LOOK_INTERVAL_S = 0.1
    prof = xprof_tags.Profiler()
    prof.profile_setup(0)
    if os.fork() == 0:
        prof.profile_setup(1)
        sys.exit()
    os.wait()
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        for step, _ in prof.steps(iter(lambda: os.path.exists("stop"), True)):
            with prof.range("wait"):
                pool.map(decode, [step] * 4)
