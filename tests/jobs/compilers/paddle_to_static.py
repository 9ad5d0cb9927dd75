"""Runs an annotated layer through Paddle's `to_static`. Usage: ast|sot START_STEP MODULE..."""

# ruff: noqa: E402
import importlib
import sys

mode, start_step, *modules = sys.argv[1:]
# The compile guard depends on the order of imports, so the test chooses it.
for module in modules:
    importlib.import_module(module)

import paddle

import xprof_tags
from xprof_tags.compat import monai

prof = xprof_tags.Profiler(enabled=True, start_step=int(start_step), stop_step=4)


@monai.Range("same")
def same(x):
    return x + 1


@prof.range("decorated")
def twice(x):
    if x.sum() > -1000:  # This needs converting.
        x = x * 2
    return x


def nothing(x):
    return x * 0


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = paddle.nn.Linear(2, 2)

    def forward(self, x):
        with prof.range("block"), prof.profile_tag(2, "tag"):
            prof.range_push("pushed")
            x = twice(self.fc(x)) + named(x)
            prof.range_pop()
        return same(x)


net, x = Net(), paddle.ones([1, 2])
expected = net.fc(x) * 2 + 1
named = prof.annotate(nothing)
prof.annotate_layers(net)
net = paddle.jit.to_static(net, full_graph=mode == "ast")
for step in range(6):
    prof.profile_setup(step)
    with prof.range("around"):
        output = net(x)
    output.sum().backward()
    assert paddle.allclose(output, expected)
prof.close()
