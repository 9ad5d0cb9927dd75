"""`annotate()` on plain Python objects, and on each framework's."""

import asyncio
import copy
import dataclasses
import functools
import gc
import inspect
import math
import operator
import pickle
import sys
import types
import weakref
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import xprof_tags
from kits import same
from support import TESTS, job, paths, rows, run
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


def sent_to_child(obj):
    return pickle.loads(ForkingPickler.dumps(obj))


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
    for each in (result, copy.deepcopy(result), sent_to_child(result)):
        assert isinstance(each, kind)
        assert each(4) == 8
    assert paths(ranges) == [name] * 3
    assert copy.copy(result)(4) == 8


@pytest.mark.parametrize("name", sorted(CALLABLES.keys() - {"decorated", "rebound", "cached"}))
@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_a_pickle_holds_the_plain_callable(name, protocol, pickler, ranges):
    stored = pickler.dumps(annotate(CALLABLES[name]()), protocol)
    assert b"xprof_tags" not in stored
    assert pickle.loads(stored)(4) == 8


def test_a_class_that_is_pickled_by_value_comes_out_plain(ranges):
    class Local:
        def __call__(self, x):
            return x + 1

        def items(self):
            yield 1

        async def wait(self):
            return 2

    obj = annotate(Local(), "x", methods=["__call__", "items", "wait"])
    stored = cloudpickle.dumps((obj, annotate(obj.items), annotate([lambda: 3], recursive=True)))
    assert b"xprof_tags" not in stored

    def check(each):
        assert (each(0), list(each.items()), asyncio.run(each.wait())) == (1, [1], 2)
        assert inspect.isgeneratorfunction(each.items)
        assert inspect.iscoroutinefunction(each.wait)
        assert inspect.getfullargspec(each.__call__).args == ["self", "x"]

    check(obj)
    assert paths(ranges)[:2] == ["x.__call__", "x.items"]
    ranges.clear()
    check(Local())
    loaded, items, (three,) = pickle.loads(stored)  # It overwrites the methods of the class.
    check(loaded)
    assert (three(), ranges) == (3, [])
    assert (obj(0), list(items()), paths(ranges)[0]) == (1, [1], "x.__call__")


def test_cloudpickle_stores_an_imported_function_by_its_name():
    assert cloudpickle.loads(cloudpickle.dumps(annotate(copy.copy))) is copy.copy


def test_a_method_that_dispatches_on_its_argument(ranges):
    class ToFloat:
        @functools.singledispatchmethod
        def __call__(self, x):
            return x

        @__call__.register
        def _(self, x: int):
            return x / 255

    assert (annotate(ToFloat(), "x")(255), ToFloat()(255), paths(ranges)) == (1, 1, ["x"])


def test_a_local_class_is_freed_with_its_annotated_instances(ranges):
    def make():
        class Local(Scale):
            def __call__(self, x):
                return super().__call__(x)

        return weakref.ref(type(annotate(Local())))

    gone = make()
    gc.collect()
    assert gone() is None


@pytest.mark.torch
def test_a_layer_that_calls_itself_one_that_is_named_as_a_method_and_a_parametrized_one(ranges):
    import torch

    class Tree(torch.nn.Module):
        def forward(self, depth):
            return self(depth - 1) if depth else self.leaf(torch.ones(1))

    tree = Tree()
    tree.leaf = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(1, 1))
    annotate(annotate(tree, "tree"), "leaf", methods="leaf")(1)
    assert (paths(ranges)[-1], "leaf" in vars(tree)) == ("tree/tree/leaf", False)
    gone = weakref.ref(tree.leaf)
    del tree
    gc.collect()
    assert gone() is None


def test_an_override_that_calls_its_base_class_has_one_range(ranges):
    class Child(Scale):
        def __call__(self, x):
            return super().__call__(x)

    assert annotate(Scale())(annotate(Child(), "child")(1)) == 4
    assert paths(ranges) == ["child", "Scale"]


def test_methods_that_are_no_python_functions(ranges):
    class Queue(list):
        @functools.cache  # noqa: B019
        def cached(self):
            return 1

        __hash__ = object.__hash__

    queue = annotate(Queue(), "q", methods=["append", "cached"])
    twin = copy.copy(queue)
    twin.append(queue.cached())
    queue.cached.cache_clear()
    assert (queue, twin, paths(ranges)) == ([], [1], ["q.cached", "q.append"])


def test_an_annotation_keeps_no_object_alive_and_passes_to_no_other(ranges):
    gone = weakref.ref(annotate(Scale()))
    assert gone() is None
    member = Scale()
    gone = weakref.ref(member)
    annotate(Frozen(member))  # It allows no weak reference, so the next such object releases it.
    del member
    annotate(Frozen())
    assert gone() is None
    assert [make()(1) for make in (Scale, Frozen) for _ in range(50)] == [2] * 100
    assert not ranges


@pytest.mark.parametrize("turned_on", ["by a profiler", "in the environment", "after a fork"])
def test_nothing_is_wrapped_until_profiling_is_on(turned_on):
    job("annotate/before_profiling", turned_on, ENABLE_PROFILE=int("environment" in turned_on))
    assert rows(analysis.load("xprof_out")).keys() == {"Flip", "Joiner"}


@pytest.mark.torch
@pytest.mark.parametrize("state", ["on", "off"])
def test_torchs_tools_make_the_same_of_an_annotated_model(state):
    job("annotate/as_the_plain_model", state)


@pytest.mark.torch
def test_automatic_tagging_leaves_no_mark_in_what_the_job_sends():
    script = TESTS / "jobs/annotate/sent_by_value.py"
    run("xprof-tags", "run", "--auto", "--tool", "builtin", "--", sys.executable, script)
    assert {"forward", "optimizer"} <= rows(analysis.load("xprof_out")).keys()
    stored = Path("sent.pickle").read_bytes()
    assert b"xprof_tags" not in stored
    assert [each.step() for each in pickle.loads(stored)[1]] == ["stepped", None, "stepped"]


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
    assert (vars(scale), type(scale)) == ({"factor": 3}, Scale)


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
    assert sent_to_child(holder).go(1) == 2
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
    assert sent_to_child(chain)(1) == 4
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
    for each in (first, copy.deepcopy(first) if old_paddle else sent_to_child(first)):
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
    copy.deepcopy(optimizer).step()
    assert paths(ranges) == ["update", "update"]


@pytest.mark.torch
def test_a_decorated_class_of_layers_is_a_leaf_for_fx_still(ranges):
    import torch

    @xprof_tags.range("leaf")
    class Leaf(torch.nn.Linear):
        __module__ = torch.nn.Linear.__module__

    net = torch.nn.Sequential(Leaf(2, 2))
    assert [node.op for node in torch.fx.symbolic_trace(net).graph.nodes][1] == "call_module"
    assert paths(ranges) == ["leaf"]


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
    lazy = torch.nn.LazyLinear(2)
    for each in (graph, normed, lazy) * 2:
        tag(each)
    graph.recompile()
    parametrize.remove_parametrizations(normed, "weight")
    lazy(lazy(normed(graph(torch.ones(2)))))
    assert [len(record.path) for record in ranges] == [1, 1, 1, 1]


def test_a_name_alone_points_to_range():
    with pytest.raises(TypeError, match=r'use range\("forward"\)'):
        annotate("forward")
