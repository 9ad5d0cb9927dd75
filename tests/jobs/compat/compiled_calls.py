"""Compiles the ported calls, while the window opens and closes. Usage: torch|paddle"""

import sys

import xprof_tags
from xprof_tags.compat import monai, nvtx, torch_cuda
from xprof_tags.compat.fastspeech import Nvtx

prof = xprof_tags.Profiler(enabled=True, start_step=2, stop_step=4)
push, mark, pop = monai.RandRangePushd("a"), monai.RandMarkd("b"), monai.RandRangePopd()


@Nvtx("c")
def twice(x):
    return x * 2


@nvtx.annotate("d", color="rapids")
def halve(x):
    return x / 2


@torch_cuda.nvtx.range("e {}", 1)
def negate(x):
    return -x


def everything(x):
    with Nvtx("f"), Nvtx("g", enabled=False), nvtx.annotate("h", "green", "domain"):
        x = pop(mark(push(twice(x))))
        nvtx.push_range("i", domain="domain")
        nvtx.mark("j", payload=1)
        nvtx.end_range(nvtx.start_range("k"))
        x = halve(x)
        nvtx.pop_range("domain")
    with torch_cuda.profiler.profile(), torch_cuda.nvtx.range("l {}", 2):
        torch_cuda.profiler.start()
        torch_cuda.nvtx.range_push("m")
        torch_cuda.nvtx.mark("n")
        torch_cuda.nvtx.range_end(torch_cuda.nvtx.range_start("o"))
        x = negate(x)
        torch_cuda.nvtx.range_pop()
        torch_cuda.profiler.stop()
    return x


def run(functions, x):
    for step in range(6):
        prof.profile_setup(step)
        with prof.range("around"):
            for function in functions:
                assert float(function(x).sum()) == -2


if sys.argv[1] == "torch":
    import torch
    from torch._dynamo.testing import CompileCounter

    def with_its_own_break(x):
        with Nvtx("p"), nvtx.annotate("q"), torch_cuda.nvtx.range("r"):
            x = x * 2
            torch._dynamo.graph_break()
            return x / -2

    torch._dynamo.config.error_on_recompile = True
    whole, broken = CompileCounter(), CompileCounter()
    stacked = Nvtx("s")(Nvtx("t")(negate))
    compiled = [
        torch.compile(each, backend=whole, fullgraph=True) for each in (everything, stacked)
    ]
    run([*compiled, torch.compile(with_its_own_break, backend=broken)], torch.ones(2))
    assert (whole.frame_count, broken.frame_count) == (2, 2), broken.frame_count
else:
    import paddle

    run([paddle.jit.to_static(everything, full_graph=True)], paddle.ones([2]))
prof.close()
