"""After a KeyboardInterrupt at any point, the next step starts clean."""

import contextlib
import gc
import itertools
import sys

import pytest

import xprof_tags
from support import depth, job, paths, profiler_on
from xprof_tags.compat import monai
from xprof_tags.testing import capture


def interrupt_at(point, action):
    """Raises KeyboardInterrupt at the `point`-th call or line. Returns whether there was one."""
    events = itertools.count()

    def trace(frame, event, argument):
        is_generator = frame.f_code.co_name == "<genexpr>"  # Its finaliser swallows errors.
        if event in ("call", "line") and not is_generator and next(events) == point:
            raise KeyboardInterrupt
        return trace

    gc.disable()  # An interrupt inside a finaliser would be swallowed.
    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
        gc.enable()
    return False


def check_every_point(prof, action):
    with capture() as records, prof.range("epoch"):
        action()  # The first call imports and caches.
        for point in itertools.count():
            was_interrupted = interrupt_at(point, action)
            prof.profile_setup(point)
            with prof.range("next"):
                assert (records[-1].path, depth()) == (("epoch", "next"), 2), point
            if not was_interrupted:
                break
    assert point > 20


def test_blocks_tags_and_decorators(backend, said):
    prof = xprof_tags.Profiler(enabled=True, backend=backend)
    prof.profile_setup(0)
    decorated = prof.range("decorated")(lambda: None)

    def step():
        with prof.range("outer"), prof.profile_tag(0, "tag"), monai.Range("monai"):
            decorated()

    check_every_point(prof, step)
    assert not said("closed")


def test_layers(kit, backend):
    prof = xprof_tags.Profiler(enabled=True, backend=backend)
    inner = kit.net()[1]
    prof.annotate_layers(inner, depth=0)
    inner.forward = lambda inputs: inputs  # so that the framework's own code isn't interrupted
    inputs = kit.tensor()
    check_every_point(prof, lambda: inner(inputs))


def test_ranges_that_span_steps_are_left_open(said):
    def held():
        with prof.range("generator"):
            yield

    prof = profiler_on()
    with capture() as records, contextlib.ExitStack() as stack:
        prof.profile_setup(0)
        stack.enter_context(prof.range("exit stack"))
        prof.range_push("pushed")
        next(generator := held())
        with prof.range("same"), prof.range("same"):
            prof.profile_setup(1)
            with prof.range("work"):
                pass
        generator.close()
        prof.range_pop()
    assert paths(records)[-1] == "exit stack/pushed/generator/same/same/work"
    assert (said(), depth()) == ([], 0)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_real_signals():
    assert job("ranges/interrupt_at_random").stdout.split() == ["2000", "0"]
