"""Each framework's profiler, as a program would run it itself."""

import contextlib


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
