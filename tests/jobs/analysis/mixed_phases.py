"""Phases that compute, one that waits, and a worker. It made tests/fixtures/mixed_phases."""

import multiprocessing
import time

import xprof_tags


@xprof_tags.annotate
def make(_):
    return sum(range(60000))


prof = xprof_tags.Profiler()
with multiprocessing.get_context("fork").Pool(1) as pool:
    for _ in prof.steps(pool.imap(make, range(30))):
        with prof.range("forward"):
            sum(range(100000))
        with prof.range("wait"):
            time.sleep(0.002)
