"""Forks a pool and uses it before any Profiler exists, then profiles 240 more tasks."""

import multiprocessing

import numpy

import xprof_tags


@xprof_tags.range("decode")
def decode(index):
    return numpy.full(2, index, "float32")


with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(decode, range(80))
    with xprof_tags.Profiler(enabled=True) as prof:
        prof.profile_setup(0)
        pool.map(decode, range(240))
