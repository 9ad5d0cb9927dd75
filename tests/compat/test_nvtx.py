"""The replacements for the nvtx package, for `torch.cuda` and for FastSpeech's `Nvtx`."""

import asyncio
import inspect
import sys
from types import SimpleNamespace

import nvtx as original_nvtx
import pytest

from support import depth, paths, profiler_on, timeline, trace_events
from xprof_tags.compat import _nvtx_colors, _ranges, nvtx, torch_cuda
from xprof_tags.compat.fastspeech import Nvtx

DECORATORS = pytest.mark.parametrize("decorator", [Nvtx, nvtx.annotate, torch_cuda.nvtx.range])


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(each.name, each.kind, each.default) for each in found]


@pytest.mark.parametrize("name", nvtx.__all__)
def test_the_nvtx_packages_signatures(name):
    assert parameters(getattr(nvtx, name)) == parameters(getattr(original_nvtx, name))


@pytest.mark.torch
@pytest.mark.parametrize("module", torch_cuda.__all__)
def test_torchs_names_and_signatures(module):
    import torch

    ours, original = getattr(torch_cuda, module), getattr(torch.cuda, module)
    assert set(original.__all__) - {"init"} <= set(ours.__all__)
    for name in ours.__all__:
        assert parameters(getattr(ours, name)) == parameters(getattr(original, name)), name


def test_the_nvtx_packages_colours(ranges, said):
    from nvtx.colors import _NVTX_COLORS

    expected = {name: value for name, value in _NVTX_COLORS.items() if name is not None}
    expected |= {0xFF123456: 0x123456, "#ABCDEF": 0xABCDEF}
    for color in expected:
        with nvtx.annotate("block", color):
            pass
        nvtx.annotate(color=color)(abs)(1)
    assert [record.color for record in ranges] == [c for c in expected.values() for _ in range(2)]
    assert not said()


def test_other_colours_come_from_matplotlib_or_give_one_warning(ranges, said, monkeypatch):
    # Matplotlib isn't in the test environments.
    colors = SimpleNamespace(to_hex={"teal": "#008080", (1, 0, 0): "#ff0000"}.__getitem__)
    monkeypatch.setitem(sys.modules, "matplotlib.colors", colors)
    _nvtx_colors._ask_matplotlib.cache_clear()
    for color in ("teal", (1, 0, 0), "no such colour", ([],), 1.5):
        nvtx.push_range("pushed", color)
        nvtx.pop_range()
    _nvtx_colors._ask_matplotlib.cache_clear()
    assert [record.color for record in ranges] == [0x008080, 0xFF0000, None, None, None]
    assert len(said()) == len(said("not a colour")) == 1


def test_annotate_returns_itself_and_lets_exceptions_through(ranges):
    block = nvtx.annotate("outer", domain="mine", category="io", payload=[1, 2])
    with pytest.raises(KeyError), block as entered, block:
        raise KeyError
    assert entered is block
    assert paths(ranges) == ["outer", "outer/outer"]


def test_a_decorators_default_name_is_the_functions_own(ranges):
    @nvtx.annotate()
    def load():
        return 1

    assert (load(), load.__name__, paths(ranges)) == (1, "load", ["load"])


def test_each_domain_has_its_own_pushes():
    with profiler_on():
        nvtx.push_range("first", domain="a")
        nvtx.push_range("second", domain="b")
        nvtx.pop_range("a")
        nvtx.mark("between")
        nvtx.pop_range("b")
        nvtx.push_range("default")
        assert torch_cuda.nvtx.range_pop() == 0
    events = {event.name: event for event in trace_events()}
    assert events["first"].end <= events["between"].start <= events["second"].end
    assert depth() == 0


@pytest.mark.parametrize("on", [True, False])
def test_depths_and_ids(on):
    ours = torch_cuda.nvtx
    profiler = profiler_on() if on else None
    assert ours.range_pop() == -1
    with ours.range("outer") as entered:
        assert [ours.range_push(msg="a"), ours.range_push("b")] == [1, 2]
        assert [ours.range_pop(), ours.range_pop(), ours.range_pop()] == [2, 1, -1]
    first, second = ours.range_start("first"), nvtx.start_range("second")
    assert (entered, ours.mark("here")) == (None, None)
    assert [type(number) for number in (first, *second)] == [int] * 3
    for _ in range(2):
        assert ours.range_end(range_id=first) is nvtx.end_range(range_id=second) is None
    nvtx.end_range(None)
    assert not _ranges._handles
    if on:
        ours.mark("after")
        profiler.close()
        *_, started, also_started, _, after = trace_events()
        assert (started.name, also_started.name) == ("first", "second")
        assert started.end <= also_started.end <= after.start


def test_torchs_range_formats_its_name_if_it_can(ranges):
    for arguments, keywords in [
        (("layer {}", 3), {}),
        (("{name} {color}",), {"name": "conv", "color": 1}),
        (("{{x}}",), {}),
        (("conv{name=a}",), {}),
        ((7,), {}),
    ]:
        with torch_cuda.nvtx.range(*arguments, **keywords):
            pass
    assert paths(ranges) == ["layer 3", "conv 1", "{x}", "conv{name=a}", "7"]


def test_profile_opens_the_window_for_a_block_or_a_function():
    @torch_cuda.profiler.profile()
    def fail():
        torch_cuda.nvtx.mark("decorated")
        raise KeyError

    with profiler_on(start_step="manual"):
        torch_cuda.nvtx.mark("before")
        with torch_cuda.profiler.profile():
            torch_cuda.nvtx.mark("block")
        with pytest.raises(KeyError):
            fail()
        torch_cuda.nvtx.mark("after")
    assert timeline(trace_events()) == ["<window>", "!block", "<window>", "!decorated"]


def test_fastspeechs_calls(ranges):
    class Model:
        @Nvtx("decode", enabled=False)
        def decode(self):
            with Nvtx("off", False), Nvtx(name="on", enabled=True) as entered:
                return entered

        @Nvtx("forward")
        def forward(self):
            return self.decode()

    assert Model().forward() is None
    assert paths(ranges) == ["forward", "forward/on"]


@DECORATORS
def test_stacked_decorators_nest(ranges, decorator):
    @decorator("outer")
    @decorator("inner")
    def add(a, b=1):
        return a + b

    @decorator("outer")
    @decorator("inner")
    async def wait():
        return 3

    assert (add(1), decorator("a")(decorator("b")(abs))(-2), asyncio.run(wait())) == (2, 2, 3)
    assert paths(ranges)[:4] == ["outer", "outer/inner", "a", "a/b"]
    assert (add.__name__, str(inspect.signature(add))) == ("add", "(a, b=1)")


@DECORATORS
def test_decorating_a_class_or_a_descriptor(ranges, said, decorator):
    @decorator("made")
    class Thing:
        @decorator("static")
        @staticmethod
        def static():
            return 1

        @decorator("property")
        @property
        def value(self):
            return 2

    thing = Thing()
    assert (type(thing), thing.static(), thing.value) == (Thing, 1, 2)
    assert paths(ranges) == ["made", "static"]
    assert said("can't decorate a property")
