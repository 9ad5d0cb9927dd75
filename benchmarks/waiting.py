"""What a job pays while it waits for `xprof-tags capture`, as ratios to a profiler that is off.

    python benchmarks/waiting.py [FOLDER]

The files go to a temporary folder in FOLDER, so name one on a shared disk to measure a look there.
A process has one current profiler, so each round makes the profilers anew, outside the timing.
"""

import itertools
import logging
import statistics
import sys
import tempfile
import timeit

from xprof_tags import Profiler
from xprof_tags._runtime.capture import protocol

ROUNDS, CALLS = 41, 2000
RANGES = {
    "range": 'with prof.range("x"): pass',
    "range_push and pop": 'prof.range_push("x"); prof.range_pop()',
    "profile_tag": 'with prof.profile_tag(0, "x"): pass',
}
STEPS = {
    "profile_setup": "prof.profile_setup(next(numbers))",
    "steps()": "next(loop)",
}


def time_ns(statement, calls, **settings):
    with Profiler(**settings) as prof:
        prof.profile_setup(0)
        scope = {"prof": prof, "numbers": itertools.count(1), "loop": prof.steps(itertools.count())}
        return timeit.timeit(statement, globals=scope, number=calls) / calls * 1e9


def report(title, statements, folder, calls=CALLS):
    cases = [
        {"enabled": False},
        {"enabled": True, "start_step": 10**9},
        {"start_step": "request", "output_dir": folder},
    ]
    print(f"\n{title:<22}{'off':>10}{'before a window':>18}{'waiting':>12}{'ratio to off':>14}")
    for name, statement in statements.items():
        rounds = [[time_ns(statement, calls, **case) for case in cases] for _ in range(ROUNDS)]
        off, before, waiting = map(statistics.median, zip(*rounds, strict=True))
        ratio = statistics.median(times[2] / times[0] for times in rounds)
        print(f"  {name:<20}{off:7.0f} ns{before:15.0f} ns{waiting:9.0f} ns{ratio:14.2f}")


logging.getLogger("xprof_tags").setLevel(logging.ERROR)  # The window that never opens would warn.
with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as scratch:
    report("A range", RANGES, scratch)
    report("A step", STEPS, scratch, calls=200)
    protocol.LOOK_INTERVAL_S = 0  # In a job, this happens at most once a second.
    report(
        "A step that looks", {"profile_setup": STEPS["profile_setup"]}, scratch + "/looks", calls=20
    )
