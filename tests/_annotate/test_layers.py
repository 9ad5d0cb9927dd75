"""`annotate_layers()`."""

import copy
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest

import xprof_tags
from kits import same
from support import OLD_TORCH, depth, is_old_torch, job, paths
from xprof_tags import Profiler, annotate, annotate_layers


def below_the_root(records):
    return ["/".join(record.path[1:]) for record in records]


def layers(net):
    return [net, net[0], net[1], net[1][0], net[1][1]]


def state(net):
    def plain(value):
        return len(value) if isinstance(value, dict) else None

    return [(type(each), {k: plain(v) for k, v in vars(each).items()}) for each in layers(net)]


def test_every_layer_gets_its_dotted_name_and_remove_leaves_no_trace(kit, ranges):
    net = kit.net()
    gradients, before = kit.gradients(net), state(net)
    annotate_layers(net)
    handle = annotate_layers(net)
    assert state(net) == before
    assert same(kit.gradients(net), gradients)
    assert ranges[0].name == type(net).__name__
    assert below_the_root(ranges) == ["", "0", "1", "1/1.0", "1/1.1"]
    handle.remove()
    handle.remove()
    assert state(net) == before
    assert same(kit.gradients(net), gradients)
    assert len(ranges) == 5


def test_name_replaces_the_models_class_name(kit, ranges):
    net = kit.net()
    annotate_layers(net, name="net", depth=1)
    kit.gradients(net)
    assert paths(ranges) == ["net", "net/0", "net/1"]


@pytest.mark.parametrize(("limit", "names"), [(0, [""]), (1, ["", "0", "1"])])
def test_depth(kit, ranges, limit, names):
    net = kit.net()
    with annotate_layers(net, depth=limit):
        net(kit.tensor())
    assert below_the_root(ranges) == names


@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt])
def test_an_exception_in_forward_leaves_the_stack_level(kit, ranges, kind, said):
    def fail(*args):
        xprof_tags.range_push("lost its pop")
        raise kind

    net = kit.net()
    net[1][1].forward = fail
    annotate_layers(net)
    with pytest.raises(kind):
        net(kit.tensor())
    assert depth() == 0
    assert below_the_root(ranges)[-1] == "1/1.1/lost its pop"
    assert not said("closed")


def test_beside_annotate(kit, ranges):
    net = annotate(kit.net())
    annotate(net[0], "mine")
    with annotate_layers(net, depth=1):
        net(kit.tensor())
    net(kit.tensor())
    assert below_the_root(ranges) == ["", "mine", "mine/0", "1", "", "mine"]


def test_only_the_window_is_recorded_and_it_may_move_inside_a_layer(kit, ranges, said):
    prof, net = Profiler(start_step=1, stop_step=2), kit.net()
    prof.annotate_layers(net, backward=True)
    steps, forward = iter(range(3)), net[1][0].forward
    net[1][0].forward = lambda x: (prof.profile_setup(next(steps)), forward(x))[1]
    for _ in range(3):
        net(kit.tensor())
    assert [record.name for record in ranges if record.name[0].isdigit()] == [
        "1.1",
        "0",
        "1",
        "1.0",
    ]
    assert len(said("forward ranges only")) == (prof.backend != "torch")


def test_bad_arguments():
    with pytest.raises(TypeError, match="methods="):
        annotate_layers(print)
    with pytest.raises(ValueError, match="depth"):
        annotate_layers(print, depth=-1)


def torch_model(case):
    import torch
    from torch import nn
    from torch.utils.checkpoint import checkpoint

    class Broken(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: 1 / 0)

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.act = nn.Linear(4, 4), nn.ReLU(inplace=True)

        def forward(self, x):
            y = self.act(self.fc(x))
            y = Broken.apply(y) if case == "error" else y + x
            return {"out": [y], "note": None} if case == "dict" else y

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Linear(4, 4).requires_grad_(case != "frozen"), Block()
            self.c = self.a if case == "shared" else nn.Linear(4, 4)

        def forward(self, x):
            x = self.a(x)
            if case.endswith("checkpoint"):
                x = checkpoint(self.b, x, use_reentrant=case == "reentrant checkpoint")
            else:
                x = self.b(x)
            return self.c(x["out"][0] if case == "dict" else x)

    torch.manual_seed(0)
    return Net(), torch.randn(3, 4)


BLOCK = ["b.backward", "b.backward/b.act.backward", "b.backward/b.fc.backward"]
RECOMPUTED = ["b", "b/b.fc", "b/b.act"]
BACKWARD = {
    "in place": ["c.backward", *BLOCK, "a.backward"],
    "dict": ["c.backward", *BLOCK, "a.backward"],
    "frozen": ["c.backward", *BLOCK],
    "shared": ["a.backward", *BLOCK, "a.backward"],
    "reentrant checkpoint": ["c.backward", *RECOMPUTED, *BLOCK, "a.backward"],
    "checkpoint": [
        "c.backward",
        *BLOCK[:2],
        *(f"{BLOCK[1]}/{path}" for path in RECOMPUTED),
        BLOCK[2],
        "a.backward",
    ],
}


@pytest.mark.torch
@pytest.mark.parametrize("case", BACKWARD)
def test_backward_ranges_nest_and_change_no_bit(case, ranges, said):
    def results(net, x):
        output = net(x)
        ranges.clear()
        output.sum().backward()
        tensors = [output, *(p.grad for p in net.parameters() if p.requires_grad)]
        return [tensor.detach().numpy() for tensor in tensors]

    expected, (net, x) = results(*torch_model(case)), torch_model(case)
    annotate_layers(net, backward=True)
    assert same(results(net, x), expected)
    assert {record.path[0] for record in ranges} == {"Net.backward"}
    assert below_the_root(ranges) == ["", *BACKWARD[case]]
    assert not said("closed")


@pytest.mark.torch
def test_an_error_in_backward_or_a_partial_backward_leaves_the_stack_level(ranges):
    import torch

    net, x = torch_model("error")
    annotate_layers(net, backward=True)
    with pytest.raises(ZeroDivisionError):
        net(x).sum().backward()
    assert (depth(), paths(ranges)[-1]) == (0, "Net.backward/b.backward")
    torch.autograd.grad(net(x).sum(), net.c.weight)
    assert (depth(), paths(ranges)[-1]) == (0, "Net.backward/c.backward")


@pytest.mark.torch
def test_copies_children_and_data_parallel_replicas_keep_the_tags(ranges):
    import torch

    net, x = torch.nn.Sequential(torch.nn.Linear(2, 2)), torch.ones(2)
    annotate_layers(net, backward=True)
    for twin in (copy.deepcopy(net), pickle.loads(ForkingPickler.dumps(net))):
        twin(x).sum().backward()
    assert net[0].weight.grad is None
    net._replicate_for_data_parallel()(x).sum().backward()
    assert below_the_root(ranges) == ["", "0", "", "0.backward"] * 3


@pytest.mark.torch
def test_the_transformers_fast_path_and_scripted_parts_stay(ranges):
    import torch

    layer = torch.nn.TransformerEncoderLayer(8, 2, batch_first=True)
    net = torch.nn.Sequential(layer, torch.jit.script(torch.nn.Linear(8, 8))).eval()
    x = torch.randn(2, 5, 8)
    with torch.no_grad():
        expected = net(x)
        with annotate_layers(net):
            assert torch.equal(net(x), expected)
    assert below_the_root(ranges) == ["", "0", "1"]  # The fast path calls no inner layer.


@pytest.mark.torch
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_model_that_fsdp2_has_sharded_can_be_sliced(when):
    if is_old_torch():
        pytest.skip(OLD_TORCH)  # Its FSDP2 needs a GPU.
    assert job("annotate/sharded_slice", when).stdout.split() == ["4", "1", "1"]


def test_a_tagged_sequential_can_be_sliced(kit, ranges):
    net = kit.net()
    annotate_layers(net)
    assert kit.array(net[:1](kit.tensor())).shape == (2, 3)
    assert paths(ranges) == ["0"]
