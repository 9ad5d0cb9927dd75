"""Annotations in compiled code change no graph, and leave no false range."""

import pytest

from kits import same
from support import counts, job
from xprof_tags import analysis


@pytest.mark.torch
@pytest.mark.parametrize(
    ("state", "imports"),
    [("on", "xprof_tags torch"), ("off", "xprof_tags torch"), ("on", "torch._dynamo xprof_tags")],
)
def test_torch_compile_has_no_break_and_no_recompile(state, imports):
    job("compilers/torch_compile", state, *imports.split())
    if state == "on":
        assert counts(analysis.load("xprof_out")) == {"around": 2}


@pytest.mark.torch
def test_a_dozen_annotated_blocks_still_share_their_compiled_code(ranges):
    import torch
    from torch._dynamo.testing import CompileCounter

    from xprof_tags import annotate

    class Block(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).relu()

    def compilations(prepare):
        torch._dynamo.reset()
        counter = CompileCounter()
        for number in range(12):
            block = prepare(Block(2, 2), f"block {number}")
            block.compile(backend=counter, fullgraph=True)
            block(torch.ones(2))
        return counter.frame_count

    assert compilations(annotate) == compilations(lambda block, name: block)
    assert len(ranges) == 12


@pytest.mark.torch
def test_a_users_graph_break_inside_a_range_costs_no_graph(ranges):
    import torch
    from torch._dynamo.testing import CompileCounter

    import xprof_tags

    def function(x):
        with xprof_tags.range("block"):
            x = x + 1
            torch._dynamo.graph_break()
            return x * 2

    counter = CompileCounter()
    assert torch.compile(function, backend=counter)(torch.ones(1)) == 4
    assert (counter.frame_count, ranges) == (2, [])


@pytest.mark.paddle
@pytest.mark.parametrize("mode", ["ast", "sot"])
@pytest.mark.parametrize(("start", "imports"), [(0, "xprof_tags paddle"), (2, "paddle xprof_tags")])
def test_paddles_to_static(mode, start, imports):
    arguments = [mode, start, *imports.split()]
    # SOT leaves a graph of under ten operators uncompiled, unless it is told otherwise.
    said = job("compilers/paddle_to_static", *arguments, SOT_MIN_GRAPH_SIZE=5 * start).stderr
    assert "was closed" not in said
    assert "Find variable" not in said
    assert counts(analysis.load("xprof_out")) == {"around": 4 - start, "around/Net": 4 - start}


@pytest.mark.mxnet
def test_gluons_hybridize(ranges):
    import xprof_tags
    from kits import MXNet

    kit = MXNet()

    class Tagged(kit.mxnet.gluon.HybridBlock):
        def double(self, x):
            with xprof_tags.range("block"):
                return xprof_tags.annotate(lambda y: y * 2)(x)

        if kit.mxnet.__version__ < "2":

            def hybrid_forward(self, module, x):
                return self.double(x)
        else:
            forward = double

    net = kit.net()
    net.add(Tagged())
    expected = kit.gradients(net)
    xprof_tags.annotate_layers(xprof_tags.annotate(net, "HybridSequential"))
    net.hybridize()
    ranges.clear()
    for _ in range(3):
        assert same(kit.gradients(net), expected)
    assert [record.path for record in ranges] == [("HybridSequential",)] * 3
