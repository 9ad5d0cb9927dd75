"""Runs the framework's profiler beside record=framework. Usage: FRAMEWORK theirs|ours (first)"""

# ruff: noqa: E402
import contextlib
import importlib
import sys

name, first = sys.argv[1:]
framework = importlib.import_module(name)  # The framework comes first, as in most scripts.

import xprof_tags


@contextlib.contextmanager
def torch_profiler(torch):
    profiler = torch.profiler.profile()
    profiler.start()
    yield
    torch.ones(2) + 1
    profiler.stop()
    profiler.export_chrome_trace("theirs.json")


@contextlib.contextmanager
def paddle_profiler(paddle):
    profiler = paddle.profiler.Profiler(on_trace_ready=lambda done: done.export("theirs.json"))
    profiler.start()
    yield
    paddle.ones([2]) + 1
    profiler.stop()


@contextlib.contextmanager
def mxnet_profiler(mxnet):
    profiler = mxnet.profiler
    profiler.set_config(filename="theirs.json", profile_imperative=True, continuous_dump=False)
    profiler.set_state("run")
    yield
    (mxnet.nd.ones(2) + 1).asnumpy()
    profiler.set_state("stop")
    profiler.dump()


#: Each records one addition, after the block's body, and writes `theirs.json`.
PROFILERS = {"torch": torch_profiler, "paddle": paddle_profiler, "mxnet": mxnet_profiler}

prof = xprof_tags.Profiler(enabled=True, record="framework,trace", stop_step=1)
if first == "ours":
    prof.profile_setup(0)
with PROFILERS[name](framework):
    if first == "theirs":
        prof.profile_setup(0)
    with prof.range("x"):
        prof.profile_setup(1)
