"""Forks while the framework's profiler runs, and prints whether it does in each process."""

import os
import sys

import xprof_tags
from kits import KITS

backend = sys.argv[1]
kit = KITS[backend]()
framework = sys.modules[backend]


def is_profiling():
    if backend == "torch":
        return framework.autograd._profiler_enabled()
    if backend == "paddle":
        return framework.profiler.utils.in_profiler_mode()
    return sys.modules["xprof_tags_mxnet.profilers"]._is_known_to_be_running()


net = kit.net()
with xprof_tags.Profiler(enabled=True, record="framework,cprofile") as prof:
    prof.profile_setup(0)
    with prof.range("forward"):
        kit.array(net(kit.tensor()))
        is_child = os.fork() == 0
    if not is_child:
        assert os.wait()[1] == 0
    print(is_profiling(), sys.getprofile() is not None or sys.version_info >= (3, 12), flush=True)
    if is_child:
        os._exit(0)
