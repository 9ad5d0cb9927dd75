"""Any sequence of calls leaves every hook balanced. The contract suite repeats it under nsys."""

import contextlib
import itertools
import shutil
import sys
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support import reset, trace_events
from xprof_tags import Backend, Profiler
from xprof_tags._runtime import closing
from xprof_tags._settings import registry

step = st.integers(0, 7)
color = st.sampled_from([None, "red"])
simple = st.one_of(
    st.tuples(st.just("profile_setup"), step),
    st.tuples(st.just("profile_tag_push"), step, st.just("tag"), color),
    st.tuples(st.sampled_from(["range_push", "range_start", "mark"]), st.just("name"), color),
    st.tuples(st.sampled_from(["range_pop", "profile_tag_pop", "end", "start", "stop", "raise"])),
    st.tuples(st.sampled_from(["range_pop", "new", "close"])),
)
programs = st.recursive(
    st.lists(simple, min_size=1, max_size=8),
    lambda inner: st.lists(
        simple | st.tuples(st.sampled_from(["with", "try", "loop"]), color, inner),
        min_size=2,
        max_size=12,
    ),
)
bounds = st.tuples(st.sampled_from([None, 0, 2, "manual"]), st.sampled_from([None, 2, 5]))
many = settings(max_examples=300, suppress_health_check=list(HealthCheck))
NATIVE_HOOKS = {
    "paddle": ("paddle.base.core", "nvprof_nvtx_push", "nvprof_nvtx_pop"),
    "mxnet": ("mxnet.cuda.nvtx", "range_push", "range_pop"),
}


class Player:
    def __init__(self, **settings):
        self.settings, self.handles = settings, []
        self.prof = Profiler(enabled=True, record="trace", **settings)

    def play(self, program):
        for call, *arguments in program:
            if call == "raise":
                raise KeyError
            if call == "with":
                with self.prof.range("block", arguments[0]):
                    self.play(arguments[1])
            elif call == "try":
                with contextlib.suppress(KeyError):
                    self.play(arguments[1])
            elif call == "loop":
                for _ in self.prof.steps("ab"):
                    self.play(arguments[1])
            elif call == "new":
                self.prof = Profiler(enabled=True, record="trace", **self.settings)
            elif call == "range_start":
                self.handles.append(self.prof.range_start(*arguments))
            elif call == "end":
                self.prof.range_end(self.handles.pop(0) if self.handles else None)
            else:
                getattr(self.prof, call)(*arguments)


def check(program, log, window, backend):
    reset()
    log.clear()
    shutil.rmtree("xprof_out", ignore_errors=True)
    player = Player(start_step=window[0], stop_step=window[1], backend=backend)
    player.play([("try", None, program)])
    player.prof.close()
    closing.end_early(lambda live: True)  # as at exit, for what replaced profilers left open

    depth = Counter()
    for hook, change in log:
        depth[hook] += change
        assert depth[hook] >= 0
        assert depth["profiler"] <= 1
    assert not any(depth.values())
    events = trace_events()
    windows = [event for event in events if event.name == "window"]
    assert all(a.end <= b.start for a, b in itertools.pairwise(windows))
    assert all(any(w.start <= e.start <= e.end <= w.end for w in windows) for e in events)


def watch(monkeypatch, log, owner, hook, begin, end):
    """Note each call of a real pair of hooks that goes through."""

    def spy(real, change):
        def call(*args, **kwargs):
            result = real(*args, **kwargs)
            log.append((hook, change))
            return result

        return call

    monkeypatch.setattr(owner, begin, spy(getattr(owner, begin), 1))
    monkeypatch.setattr(owner, end, spy(getattr(owner, end), -1))


def watch_backend(monkeypatch, log, kind):
    watch(monkeypatch, log, kind, "stack", "range_push", "range_pop")
    watch(monkeypatch, log, kind, "handles", "range_start", "range_end")
    watch(monkeypatch, log, kind, "profiler", "profiler_start", "profiler_stop")


@pytest.mark.slow
def test_the_real_hooks_stay_balanced(backend, monkeypatch):
    nvtx = pytest.importorskip("nvtx")
    log, seen = [], set()
    if backend == "torch":
        hooks = pytest.importorskip("torch").cuda
        watch(monkeypatch, log, hooks.nvtx, "stack", "range_push", "range_pop")
        watch(monkeypatch, log, hooks.nvtx, "handles", "range_start", "range_end")
        watch(monkeypatch, log, hooks.profiler, "profiler", "start", "stop")
    elif backend != "nvtx" and registry.load(backend).has_hooks():
        module, push, pop = NATIVE_HOOKS[backend]
        watch(monkeypatch, log, sys.modules[module], "stack", push, pop)
        kind = type(registry.load(backend))
        watch(monkeypatch, log, kind, "profiler", "profiler_start", "profiler_stop")
    watch(monkeypatch, log, nvtx.Domain, "package stack", "push_range", "pop_range")
    watch(monkeypatch, log, nvtx.Domain, "package handles", "start_range", "end_range")

    @many
    @given(programs, bounds)
    def balanced(program, window):
        check(program, log, window, backend)
        seen.update(hook for hook, _ in log)

    balanced()
    if isinstance(nvtx.get_domain(), nvtx.Domain):  # a tool is listening
        assert "package handles" in seen
        assert seen & {"stack", "package stack"}


@pytest.mark.slow
def test_hooks_that_begin_to_raise_stay_balanced(monkeypatch):
    class Tiring(Backend):
        """Its hooks work with no GPU, until its strength is spent."""

        def begin(self, *args):
            Tiring.strength -= 1
            if Tiring.strength < 0:
                raise RuntimeError("tired")

        def end(self, *args):
            pass

        range_push = range_start = mark = profiler_start = begin
        range_pop = range_end = profiler_stop = end

    log, seen = [], set()
    watch_backend(monkeypatch, log, Tiring)
    monkeypatch.setattr(registry, "load", lambda name: Tiring())

    @many
    @given(programs, bounds, st.sampled_from([1, 3, 8, 10**9]))
    def balanced(program, window, strength):
        Tiring.strength = strength
        check(program, log, window, "nvtx")
        seen.update(hook for hook, _ in log)

    balanced()
    assert seen == {"stack", "handles", "profiler"}


@many
@given(st.lists(step, max_size=20), st.integers(0, 4), st.integers(0, 4))
def test_the_window_is_open_exactly_within_its_bounds(steps, start, length):
    reset()
    stop = start + length
    prof = Profiler(enabled=True, backend="nvtx", record="none", start_step=start, stop_step=stop)
    for previous, current in itertools.pairwise([stop, *steps]):
        assert prof.profile_setup(current) == (previous < stop <= current)
        assert prof.active == (start <= current < stop)
