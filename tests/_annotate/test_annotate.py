"""`annotate()` on plain Python objects, and on each framework's."""

import asyncio
import copy
import dataclasses
import functools
import inspect
import math
import operator
import pickle
import types

import numpy as np
import pytest

import xprof_tags
from kits import same
from support import job, paths, rows
from xprof_tags import Profiler, analysis, annotate


def double(x: int, *, times: int = 2) -> int:
    """Its docstring."""
    return x * times


@xprof_tags.range("decorated")
def decorated(x):
    return x * 2


def rebound(x):
    return x * 2


rebound = annotate(rebound)


@xprof_tags.range("cached")
@functools.cache
def cached(x):
    return x * 2


class Scale:
    def __init__(self, factor=2):
        self.factor = factor

    def __call__(self, x):
        return x * self.factor

    def other(self, x):
        return self(x)

    @staticmethod
    def static(x):
        return x


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    factor: int = 2

    def __call__(self, x):
        return x * self.factor


class Reduced(Scale):
    def __reduce__(self):
        return type(self), (self.factor,)


class Final(Scale):
    def __init_subclass__(cls):
        raise TypeError("final")


class Items:
    def __getitem__(self, index):
        return range(3)[index]


class IterableDataset:
    def __iter__(self):
        return iter([1, 2])


class Compose:
    def __init__(self, *transforms):
        self.transforms = transforms

    def __call__(self, x):
        return functools.reduce(lambda value, transform: transform(value), self.transforms, x)


CALLABLES = {
    "double": lambda: double,
    "decorated": lambda: decorated,
    "rebound": lambda: rebound,
    "cached": lambda: cached,
    "Scale": Scale,
    "Frozen": Frozen,
    "Reduced": Reduced,
    "Final": Final,
    "Scale.other": lambda: Scale().other,
    "partial": lambda: functools.partial(operator.mul, 2),
    "methodcaller": lambda: operator.methodcaller("__mul__", 2),
}


@pytest.mark.parametrize("name", CALLABLES)
def test_a_callable_keeps_its_type_and_result_through_copies_and_gives_one_range(name, ranges):
    original = CALLABLES[name]()
    kind = original.__class__
    result = annotate(annotate(original))
    copies = [result, copy.copy(result), copy.deepcopy(result)]
    copies += [pickle.loads(pickle.dumps(result, protocol)) for protocol in (2, 5)]
    for each in copies:
        assert isinstance(each, kind)
        assert each(4) == 8
    assert paths(ranges) == [name] * 5


def test_a_method_that_another_decorator_has_wrapped_still_gets_self(ranges):
    class Model:
        @xprof_tags.range("cached")
        @functools.cache  # noqa: B019
        def pair(self, x):
            return self, x

        unbound = annotate(functools.partial(double, 1), name="partial")

    model = Model()
    assert (model.pair(3), Model.unbound()) == ((model, 3), 2)
    assert paths(ranges) == ["cached", "partial"]


def test_attributes_and_signatures_are_kept():
    for function in (annotate(double), annotate(types.FunctionType(double.__code__, {}))):
        assert (function.__name__, function.__doc__) == ("double", "Its docstring.")
    assert inspect.signature(annotate(double)) == inspect.signature(double)
    assert inspect.get_annotations(annotate(double)) == inspect.get_annotations(double)
    assert annotate(functools.partial(double, 1)).func is double
    assert annotate(np.add).reduce([1, 2]) == 3
    assert annotate(math.sqrt)(4) == 2
    assert cached.cache_info()
    scale = annotate(Scale(3))
    assert (vars(scale), type(scale).__name__) == ({"factor": 3}, "Scale")


def test_a_deep_copy_runs_on_its_own_state_and_other_instances_are_left_alone(ranges):
    original = annotate(Scale(), methods=["other"])
    twin = copy.deepcopy(original)
    twin.factor = 10
    assert (twin.other(1), original.other(1), Scale().other(1)) == (10, 2, 2)
    assert paths(ranges) == ["Scale", "Scale"]


@pytest.mark.parametrize("make", [lambda: double, Scale, lambda: lambda x: x])
def test_the_second_name_replaces_the_first(make, ranges):
    annotate(annotate(annotate(make(), "first"), "second", color="red"))(1)
    assert [(r.name, r.color) for r in ranges] == [("second", 0xFF0000)]


def test_methods(ranges):
    scale = annotate(Scale(), "s", methods=("other", "__call__", "static"))
    assert scale.other(scale.static(1)) == 2
    holder = annotate(types.SimpleNamespace(go=double), methods="go")
    assert pickle.loads(pickle.dumps(holder)).go(1) == 2
    assert paths(ranges) == ["s.static", "s.other", "s.other/s.__call__", "SimpleNamespace"]


def test_classes_and_their_kinds_of_method(ranges):
    @xprof_tags.range("whole")
    class Child(Scale):
        @xprof_tags.range("made")
        @classmethod
        def make(cls):
            return cls()

        bound = annotate(Scale.other, "bound")

    assert Child.make().bound(1) == Scale()(1)
    assert paths(ranges) == ["made", "bound", "bound/whole"]


def test_datasets(ranges):
    assert annotate(Items())[1] == 1
    assert list(annotate(IterableDataset(), "stream")) == [1, 2]
    assert paths(ranges) == ["Items", "stream", "stream", "stream"]


def test_recursive_goes_into_lists_and_chains(ranges):
    (chain,) = annotate([Compose(Scale(), Compose(double))], recursive=True)
    assert pickle.loads(pickle.dumps(chain))(1) == 4
    assert paths(ranges) == [
        "Compose",
        "Compose/Scale",
        "Compose/Compose",
        "Compose/Compose/double",
    ]


@pytest.mark.parametrize("obj", [3, None, "text", [double], {}, np.zeros(2), object(), property()])
def test_what_cant_be_annotated_is_refused_at_once(obj):
    for attempt in (annotate, xprof_tags.range("x")):
        with pytest.raises(TypeError, match="methods="):
            attempt(obj)


@pytest.mark.parametrize(
    ("obj", "methods"),
    [(Scale(), "missing"), (Scale(), "factor"), (Scale(), []), (Scale(), 3), ([], "append")],
)
def test_bad_methods_are_refused_at_once(obj, methods):
    kind = type(obj)
    with pytest.raises(TypeError, match="methods="):
        annotate(obj, methods=methods)
    assert type(obj) is kind


async def nap():
    await asyncio.sleep(0.05)


def test_an_annotated_coroutine_function_is_still_one_and_is_timed_truly():
    function = annotate(nap)
    assert inspect.iscoroutinefunction(function)
    with Profiler(enabled=True, backend="nvtx"):
        asyncio.run(function())
    assert rows(analysis.load("xprof_out"))["nap"]["total_ns"] > 49e6


@pytest.mark.parametrize("module", ["ignite", "lightning", "transformers", "paddle", "gluon"])
def test_a_missing_library_is_named_only_when_its_integration_is_imported(module):
    done = job("annotate/missing_library", module, code=1)
    assert done.stdout == "so far so good\n"
    assert "ImportError: This integration needs" in done.stderr
    assert "pip install" in done.stderr


def test_a_frameworks_layer(kit, ranges):
    net = kit.net()
    kind, keys, gradients = type(net), list(kit.weights(net)), kit.gradients(net)
    assert annotate(annotate(net, "net")) is net
    assert isinstance(net, kind)
    assert list(kit.weights(net)) == keys
    assert same(kit.gradients(net), gradients)

    # One layer, since a copy of any MXNet 2 block still runs the original's children.
    first = annotate(net[0], "net")
    output, twin = kit.array(first(kit.tensor())), copy.deepcopy(first)
    kit.zero(twin)
    assert not kit.array(twin(kit.tensor())).any()
    # Paddle 2.6 can't pickle a layer at all.
    old_paddle = hasattr(kit, "paddle") and kit.paddle.__version__ < "3"
    for each in (first, copy.deepcopy(first) if old_paddle else pickle.loads(pickle.dumps(first))):
        assert same([kit.array(each(kit.tensor()))], [output])
    assert len(ranges) == 5
    assert set(paths(ranges)) == {"net"}


def test_a_frameworks_sequence_and_optimizer(kit, ranges):
    net = kit.net()
    optimizer, before = annotate(kit.optimizer(net), "update"), kit.array(net(kit.tensor()))
    kit.gradients(annotate(net, "net", recursive=True))
    kit.step(optimizer)
    assert [len(record.path) for record in ranges] == [1, 2, 2, 3, 3, 1]
    assert ranges[-1].name == "update"
    assert not same([kit.array(net(kit.tensor()))], [before])


def test_a_tensor_is_no_dataset(kit):
    with pytest.raises(TypeError, match="methods="):
        annotate(kit.tensor())


@pytest.mark.torch
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("order", ["as", "sa", "asa", "saa"])
def test_an_optimizer_with_a_scheduler_gives_one_range(order, ranges):
    import torch

    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], 0.1)
    for action in order:
        if action == "a":
            optimizer = annotate(optimizer, "update")
        else:
            scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    optimizer.step()
    scheduler.step()
    optimizer.load_state_dict(optimizer.state_dict())
    pickle.loads(pickle.dumps(optimizer)).step()
    assert paths(ranges) == ["update", "update"]


@pytest.mark.torch
def test_torchs_own_tools_still_take_an_annotated_module(ranges):
    import torch

    inner = annotate(torch.nn.Linear(2, 2))
    net, x = annotate(torch.nn.Sequential(inner)), torch.ones(2)
    expected = net(x)
    assert torch.equal(torch.jit.script(net)(x), expected)
    assert torch.equal(torch.export.export(net, (x,)).module()(x), expected)
    assert [node.op for node in torch.fx.symbolic_trace(net).graph.nodes][1] == "call_module"
    torch.save(net, "net.pt")
    torch.nn.utils.parametrizations.weight_norm(inner)
    ranges.clear()
    annotate(inner, "again")(x)
    torch.load("net.pt", weights_only=False)(x)
    assert paths(ranges) == ["again", "Sequential", "Sequential/Linear"]


@pytest.mark.torch
def test_a_subset_and_an_autograd_function(ranges):
    import torch
    from torch.utils import data

    @xprof_tags.range()
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, gradient: 2 * gradient)

    subset = annotate(data.Subset(annotate(data.TensorDataset(torch.ones(4))), [0, 1]))
    ((batch,),) = data.DataLoader(subset, batch_size=2)
    Twice.apply(batch.requires_grad_()).sum().backward()
    assert [name.rpartition(">.")[2] for name in paths(ranges)] == [
        "Subset.__getitems__",
        *["Subset.__getitems__/TensorDataset"] * 2,
        "Twice.forward",
        "Twice.backward",
    ]


def test_a_dataclass_still_equals_its_twin():
    assert annotate(Frozen()) == Frozen() == annotate(Frozen(), "x") != annotate(Frozen(3))
    assert {Frozen(): 1}[annotate(Frozen())] == 1


@pytest.mark.torch
@pytest.mark.parametrize("tag", [annotate, functools.partial(xprof_tags.annotate_layers, depth=0)])
def test_modules_whose_class_torch_rewrites(tag, ranges):
    import torch
    from torch.nn.utils import parametrizations, parametrize

    graph = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(2, 2)))
    normed = parametrizations.weight_norm(torch.nn.Linear(2, 2))
    for each in (graph, normed) * 2:
        tag(each)
    graph.recompile()
    parametrize.remove_parametrizations(normed, "weight")
    normed(graph(torch.ones(2)))
    assert [len(record.path) for record in ranges] == [1, 1]


def test_a_name_alone_points_to_range():
    with pytest.raises(TypeError, match=r'use range\("forward"\)'):
        annotate("forward")
