"""A short run for `verdicts.py`. Usage: computing|waiting FACTOR FOLDER"""

import sys
import time

import numpy

import xprof_tags

matrix, factor = numpy.ones((150, 150)), float(sys.argv[2])
work = {
    "computing": lambda amount: [numpy.sin(matrix) for _ in range(round(amount * 20))],
    "waiting": lambda amount: time.sleep(amount * 0.005),
}[sys.argv[1]]
prof = xprof_tags.Profiler(enabled=True, start_step=5, output_dir=sys.argv[3])
for _ in prof.steps(range(45)):
    for name, amount in (("forward", factor), ("backward", 1), ("optimizer", 0.5)):
        with prof.range(name):
            work(amount)
