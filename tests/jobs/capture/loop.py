"""Trains until a file named `stop` appears. Usage: loop.py [STYLE [SECONDS_A_STEP]]"""

import itertools
import os
import sys
import time

import xprof_tags

STYLE = sys.argv[1] if sys.argv[1:] else "setup"
STEP_S = float(sys.argv[2]) if sys.argv[2:] else 0.005


def work():
    if os.path.exists("stop"):
        sys.exit()
    while os.path.exists(f"hang{os.environ.get('RANK', 0)}") and not os.path.exists("stop"):
        time.sleep(0.05)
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


{"setup": setup, "tags": tags, "epochs": epochs}[STYLE]()
