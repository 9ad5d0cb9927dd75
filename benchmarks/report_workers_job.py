"""Starts eight new workers in each epoch, as a data loader does, for `report.py`.

Usage: WORKERS one|each, for one Profiler in all, or a new one in each epoch.
"""

import multiprocessing
import sys

import xprof_tags

WORKERS_PER_EPOCH = 8


def load():
    for _ in range(4):
        with xprof_tags.range("load"), xprof_tags.range("decode"):
            pass


context = multiprocessing.get_context("fork")
prof = None
for epoch in range(int(sys.argv[1]) // WORKERS_PER_EPOCH):
    if prof is None or sys.argv[2] == "each":
        prof = xprof_tags.Profiler()
    prof.profile_setup(epoch)
    with prof.range("data"):
        workers = [context.Process(target=load) for _ in range(WORKERS_PER_EPOCH)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    with prof.range("forward"):
        pass
    if sys.argv[2] == "each":
        prof.close()
