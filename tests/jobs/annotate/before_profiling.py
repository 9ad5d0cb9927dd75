"""Annotates an object before there is a profiler. Its argument says how profiling is turned on."""

import copy
import multiprocessing
import sys

import xprof_tags


class Flip:
    def __call__(self, row):
        return row[::-1]


class Joiner:
    def collate(self, rows):
        return "".join(rows)


def work():
    return flip(collate(["a", "b"]))


joiner = xprof_tags.annotate(Joiner(), methods="collate")
collate = joiner.collate
plain_call = Flip.__call__
flip = copy.deepcopy(xprof_tags.annotate(Flip()))
if sys.argv[1] == "in the environment":
    work()
    sys.exit()

assert Flip.__call__ is plain_call
with multiprocessing.get_context("fork").Pool(1) as pool:
    with xprof_tags.Profiler(enabled=True) as prof:
        prof.profile_setup(0)
        assert (pool.apply(work) if sys.argv[1] == "after a fork" else work()) == "ba"
    pool.close()
    pool.join()
