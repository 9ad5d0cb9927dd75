"""`range` as a decorator of functions, generators and coroutines."""

import asyncio
import contextlib
import gc
import inspect
import time

import pytest

import xprof_tags
from support import (
    counts,
    profiler_on,
    rows,
)
from xprof_tags import analysis
from xprof_tags.testing import capture


def test_a_decorator_keeps_the_function():
    @xprof_tags.range()
    def add(a: int, b: int = 2) -> int:
        """Adds."""
        return a + b

    @xprof_tags.range
    def bare():
        raise KeyError

    with capture() as records:
        assert add(1) == 3
        with pytest.raises(KeyError):
            bare()
    assert str(inspect.signature(add)) == "(a: int, b: int = 2) -> int"
    assert add.__doc__ == "Adds."
    assert [record.path for record in records] == [(add.__qualname__,), (bare.__qualname__,)]


def test_a_generator_is_timed_without_its_consumer_and_keeps_its_protocol():
    @xprof_tags.range("generator")
    def echo():
        time.sleep(0.02)
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"
        return "result"

    with profiler_on() as prof:
        generator = echo()
        assert next(generator) == "first"
        with prof.range("consumer"):
            assert inspect.isgeneratorfunction(echo)
        assert (generator.send(5), generator.throw(KeyError())) == (5, "caught")
        with pytest.raises(StopIteration, match="result"):
            next(generator)
    report = analysis.load("xprof_out")
    assert counts(report) == {"generator": 4, "consumer": 1}
    assert rows(report)["generator"]["total_ns"] >= 20e6


def test_coroutines_and_async_generators_are_timed_truly():
    closed = []

    @xprof_tags.range("stream")
    async def stream():
        try:
            while True:
                await asyncio.sleep(0.01)
                yield 1
        finally:
            closed.append(True)

    @xprof_tags.range("coroutine")
    async def consume():
        async with contextlib.aclosing(stream()) as items:
            return await anext(items) + await anext(items)

    assert inspect.iscoroutinefunction(consume)
    assert inspect.isasyncgenfunction(stream)
    with profiler_on():
        assert asyncio.run(consume()) == 2
    assert closed
    tags = rows(analysis.load("xprof_out"))
    assert tags["coroutine"]["total_ns"] >= tags["stream"]["total_ns"] >= 19e6


@pytest.mark.parametrize("enabled", [False, True])
@pytest.mark.parametrize("fate", ["kept", "dropped", "dropped in a cycle"])
def test_an_unfinished_async_generator_is_closed_once_and_silently(enabled, fate, caplog):
    kept, cleaned_up = [], []

    @xprof_tags.annotate
    async def stream(holder):
        try:
            yield 1
        finally:
            await asyncio.sleep(0.001)
            cleaned_up.append(True)

    async def main():
        holder = kept if fate == "kept" else []
        holder.append(stream(holder if fate == "dropped in a cycle" else None))
        await anext(holder[0])
        del holder
        gc.collect()
        await asyncio.sleep(0.05)

    with xprof_tags.Profiler(enabled=enabled, backend="nvtx"):
        asyncio.run(main())
    assert (cleaned_up, caplog.messages) == ([True], [])
