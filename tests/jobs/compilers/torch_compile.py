"""Compiles every kind of annotation, with no break or recompile. Usage: on|off MODULE..."""

# ruff: noqa: E402
import importlib
import sys

# The compile guard depends on the order of imports, so the test chooses it.
for module in sys.argv[2:]:
    importlib.import_module(module)

import torch
from torch._dynamo.testing import CompileCounter

import xprof_tags
from xprof_tags.compat import monai

torch._dynamo.config.error_on_recompile = True
# An older Dynamo breaks the graph at a ported range, and compiles again for any new int argument.
IS_OLD = torch.__version__ < "2.9"
prof = xprof_tags.Profiler(enabled=sys.argv[1] == "on", start_step=2, stop_step=4)


def make(number):
    def add(x):
        return x + number

    return prof.range(f"add {number}")(add)


def named(x):
    return x * 2


class Scale:
    def __call__(self, x):
        return x * 3


dozen = [make(number) for number in range(12)]
others = [prof.annotate(each) for each in (named, Scale(), torch.sin, Scale().__call__)]
net = torch.nn.Sequential(torch.nn.Linear(2, 2), prof.annotate(torch.nn.ReLU()))
prof.annotate_layers(net, backward=True)


def everything(x, step):
    with prof.range("a", "red"), xprof_tags.range("b"), prof.profile_tag(step, "c"):
        prof.range_push("d")
        prof.profile_tag_push(step, "e")
        prof.mark("f")
        prof.range_end(prof.range_start("g"))
        for function in dozen + others:
            x = function(x)
        prof.profile_tag_pop()
        prof.range_pop()
    with prof.range("h") if IS_OLD else monai.Range("h"):
        return net(x)


counter = CompileCounter()
whole = torch.compile(everything, backend=counter, fullgraph=True)
parts = [*dozen, others[0], others[3], net]
compiled = [torch.compile(part, backend=counter, fullgraph=True) for part in parts]
x = torch.ones(2)
expected_whole, expected_parts = everything(x, -1), [part(x) for part in parts]
for step in range(6):
    prof.profile_setup(step)
    with prof.range("around"):
        output = whole(x, 2 if IS_OLD else step)
        assert torch.equal(output, expected_whole)
        for part, expected in zip(compiled, expected_parts, strict=True):
            assert torch.equal(part(x), expected)
        output.sum().backward()
assert counter.frame_count == 1 + len(parts), counter.frame_count
assert not torch._dynamo.utils.counters["graph_break"]
prof.close()
