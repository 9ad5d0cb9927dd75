"""Trains until a file named `stop` appears. Usage: loop.py setup|tags|epochs [SECONDS_A_STEP]"""

import itertools
import os
import sys
import time

import xprof_tags
from xprof_tags._runtime.capture import protocol

STEP_S = float(sys.argv[2]) if sys.argv[2:] else 0.005
protocol.LOOK_INTERVAL_S = float(os.environ.get("LOOK_INTERVAL_S", protocol.LOOK_INTERVAL_S))


def work():
    if os.path.exists("stop"):
        sys.exit()
    if STEP_S:
        time.sleep(STEP_S)


def setup():
    prof = xprof_tags.Profiler()
    for step in itertools.count(5000):
        assert not prof.profile_setup(step)
        with prof.range("forward"):
            work()


def tags():
    prof = xprof_tags.Profiler()
    for step in itertools.count(0, 10):
        with prof.profile_tag(step, "forward"):
            work()


def epochs():
    while True:
        with xprof_tags.Profiler() as prof:
            for _ in prof.steps(range(7)):
                with prof.range("forward"):
                    work()


{"setup": setup, "tags": tags, "epochs": epochs}[sys.argv[1]]()
