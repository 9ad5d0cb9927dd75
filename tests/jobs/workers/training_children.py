"""Starts two children that each run a training loop as one rank. Usage: START_METHOD"""

import multiprocessing
import os
import sys

import numpy

import xprof_tags


@xprof_tags.range("decode")
def decode(index):
    return numpy.full(2, index, "float32")


def train(rank):
    os.environ["RANK"] = str(rank)
    prof = xprof_tags.Profiler(enabled=True, start_step=1)
    for _, item in prof.steps(range(4)):
        decode(item)


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    children = [context.Process(target=train, args=(rank,)) for rank in (0, 1)]
    for child in children:
        child.start()
    for child in children:
        child.join()
