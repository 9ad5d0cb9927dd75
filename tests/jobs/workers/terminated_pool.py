"""Profiles 3 of 5 steps of a pool, then terminates it. Usage: START_METHOD persistent|replaced"""

import multiprocessing
import sys

import numpy

import xprof_tags


@xprof_tags.range("decode")
def decode(index):
    return numpy.full(2, index, "float32")


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    tasks = {"persistent": None, "replaced": 3}[sys.argv[2]]
    prof = xprof_tags.Profiler(enabled=True, start_step=1, stop_step=4)
    with context.Pool(2, maxtasksperchild=tasks) as pool:
        for step in range(5):
            prof.profile_setup(step)
            with prof.range("wait"):
                pool.map(decode, range(80), 10)
