"""Annotations in compiled code change no graph, and leave no false range."""

import pytest

from kits import same
from support import python

#: In a process of its own, since the guard depends on the order of imports.
DYNAMO = """
    {imports}
    from torch._dynamo.testing import CompileCounter
    from xprof_tags.compat import monai
    torch._dynamo.config.error_on_recompile = True
    prof = xprof_tags.Profiler(enabled={on}, start_step=2, stop_step=4)

    def make(number):
        def add(x):
            return x + number
        return prof.range(f"add {{number}}")(add)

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
            prof.range_push("d"), prof.profile_tag_push(step, "e"), prof.mark("f")
            prof.range_end(prof.range_start("g"))
            for function in dozen + others:
                x = function(x)
            prof.profile_tag_pop(), prof.range_pop()
        with monai.Range("h"):
            return net(x)

    counter = CompileCounter()
    compile = lambda target: torch.compile(target, backend=counter, fullgraph=True)
    whole, parts = compile(everything), [*dozen, others[0], net]
    compiled = [compile(part) for part in parts]
    x = torch.ones(2)
    expected = everything(x, -1), [part(x) for part in parts]
    for step in range(6):
        prof.profile_setup(step)
        with prof.range("around"):
            output = whole(x, step)
            assert torch.equal(output, expected[0])
            assert all(torch.equal(part(x), y) for part, y in zip(compiled, expected[1]))
            output.sum().backward()
    assert counter.frame_count == 1 + len(parts), counter.frame_count
    assert not torch._dynamo.utils.counters["graph_break"]
    prof.close()
    if {on}:
        from support import counts
        from xprof_tags import analysis
        assert counts(analysis.load("xprof_out")) == {{"around": 2}}
"""


@pytest.mark.torch
@pytest.mark.parametrize(
    ("on", "imports"),
    [
        (True, "import xprof_tags, torch"),
        (False, "import xprof_tags, torch"),
        (True, "import torch._dynamo, xprof_tags"),
    ],
)
def test_torch_compile_has_no_break_and_no_recompile(on, imports):
    python(DYNAMO.format(on=on, imports=imports))


@pytest.mark.torch
def test_a_dozen_annotated_blocks_still_share_their_compiled_code(ranges):
    import torch
    from torch._dynamo.testing import CompileCounter

    from xprof_tags import annotate

    class Block(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).relu()

    counter = CompileCounter()
    for number in range(12):
        block = annotate(Block(2, 2), f"block {number}")
        block.compile(backend=counter, fullgraph=True)
        block(torch.ones(2))
    assert (counter.frame_count, len(ranges)) == (1, 12)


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


TO_STATIC = """
    {imports}
    from support import counts
    prof = xprof_tags.Profiler(enabled=True, start_step={start}, stop_step=4)

    from xprof_tags.compat import monai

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
    net = paddle.jit.to_static(net, full_graph={full})
    for step in range(6):
        prof.profile_setup(step)
        with prof.range("around"):
            output = net(x)
        output.sum().backward()
        assert paddle.allclose(output, expected)
    prof.close()
    from xprof_tags import analysis
    found = counts(analysis.load("xprof_out"))
    assert found == {{"around": 4 - {start}, "around/Net": 4 - {start}}}, found
"""


@pytest.mark.paddle
@pytest.mark.parametrize("full", [True, False], ids=["ast", "sot"])
@pytest.mark.parametrize(
    ("start", "imports"), [(0, "import xprof_tags, paddle"), (2, "import paddle, xprof_tags")]
)
def test_paddles_to_static(full, start, imports):
    job = TO_STATIC.format(full=full, start=start, imports=imports)
    # SOT leaves a graph of under ten operators uncompiled, unless it is told otherwise.
    said = python(job, SOT_MIN_GRAPH_SIZE=5 * start).stderr
    assert "was closed" not in said
    assert "Find variable" not in said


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
