"""Checks the report's times, and whether it blames the loader, in three kinds of loop.

The truth is the same work, timed by the host's clock with a wait after each phase. It is taken just
before and just after the recorded loop, since a GPU's speed changes with its heat and its users.
"""

from __future__ import annotations

import time
from statistics import mean, median
from typing import NamedTuple

from xprof_tags import Profiler
from xprof_tags.cli.doctor.gpu.recording import Recorder, Recording
from xprof_tags.cli.doctor.gpu.results import Figure, Trial, near, same
from xprof_tags.cli.doctor.gpu.work import Time, Work

#: Where there are no events, the library samples steps 3 and 20.
_STEPS = 24
_TIMED_STEPS = 4
_FORWARD_MS = 12  # The backward pass has twice the work.
#: A time may be off by this part of itself, or of half the GPU's work in a step if that is more.
_TOLERANCE = 0.2


class Loop(NamedTuple):
    name: str
    #: The loader's time, as a multiple of the GPU's work in a step.
    loader: float
    #: Whether each step ends by reading a result, which waits for the GPU.
    reads_result: bool = False


LOOPS = (
    Loop("GPU-bound", loader=0.2),
    Loop("loader-bound", loader=2.5),
    Loop("forced sync", loader=0.2, reads_result=True),
)


class _Truth(NamedTuple):
    forward_ms: float
    backward_ms: float
    #: The work that is left once the host has queued a step. With CUDA_LAUNCH_BLOCKING none is.
    queued_ms: float
    #: How much a step's work varied, as it does on a GPU that other programs use.
    noise_ms: float


def check(loop: Loop, work: Work, recorder: Recorder) -> Trial:
    count = work.count_for(_FORWARD_MS)
    work_ms = min(work.time(3 * count).total_ms for _ in range(2))
    loader_ms = loop.loader * work_ms
    slept_ms: list[float] = []

    def step(prof: Profiler) -> None:
        with prof.range("data"):
            start = time.perf_counter()
            time.sleep(loader_ms / 1e3)
            slept_ms.append((time.perf_counter() - start) * 1e3)
        with prof.range("forward"):
            work.queue(count)
        with prof.range("backward"):
            work.queue(2 * count)
        if loop.reads_result:
            with prof.range("log"):
                work.product.read()

    def time_steps() -> list[tuple[Time, Time]]:
        # The GPU rests as long as it does in the loop, so that it runs at the same clocks.
        rest_ms = _idle_ms(loop, loader_ms, work_ms)
        times = []
        for _ in range(_TIMED_STEPS):
            time.sleep(rest_ms / 1e3)
            times.append((work.time(count), work.time(2 * count)))
        return times

    before = time_steps()
    recording = recorder.record(step, _STEPS)
    truth = _summarize(before + time_steps())
    device = recording.report["ranks"][0]["device"]
    source = device["source"] if device else "the host"
    note = f"The report's times are from {source}. The true ones varied by {truth.noise_ms:.1f} ms."
    return Trial(_compare(loop, recording, truth, mean(slept_ms)), [note, *recording.warnings])


def _summarize(steps: list[tuple[Time, Time]]) -> _Truth:
    # One outlier at each end doesn't move the medians, so it isn't noise.
    _, least, *_, most, _ = sorted(first.total_ms + second.total_ms for first, second in steps)
    return _Truth(
        forward_ms=median(forward.total_ms for forward, _ in steps),
        backward_ms=median(backward.total_ms for _, backward in steps),
        queued_ms=median(forward.waited_ms + backward.waited_ms for forward, backward in steps),
        noise_ms=most - least,
    )


def _idle_ms(loop: Loop, loader_ms: float, queued_ms: float) -> float:
    """How long the GPU waits for a batch, if the step before has left it this much to do."""
    return loader_ms if loop.reads_result else max(loader_ms - queued_ms, 0)


def _compare(loop: Loop, recording: Recording, truth: _Truth, loader_ms: float) -> list[Figure]:
    work_ms = truth.forward_ms + truth.backward_ms
    idle_ms = _idle_ms(loop, loader_ms, truth.queued_ms)
    step_ns = recording.report["steps"]["step_ns"]

    def compare(label: str, expected_ms: float, measured_ns: float) -> Figure:
        margin = _TOLERANCE * max(expected_ms, work_ms / 2)
        return near(label, expected_ms, measured_ns / 1e6, "ms", margin, truth.noise_ms)

    def phase(name: str, expected_ms: float) -> Figure:
        """The report goes by device time where it has any."""
        tag = recording.tag(name)
        share = tag["step_share"] if tag["device_share"] is None else tag["device_share"]
        return compare(name, expected_ms, share * step_ns)

    figures = [
        compare("step", idle_ms + work_ms, step_ns),
        phase("data", idle_ms),
        phase("forward", truth.forward_ms),
        phase("backward", truth.backward_ms),
    ]
    if loop.reads_result:
        wait = compare("log, on the host", truth.queued_ms, recording.tag("log")["median_ns"])
        figures += [phase("log", 0), wait]
    is_blamed = any(finding["id"] == "data-bound" for finding in recording.report["findings"])
    expected, measured = ("yes" if each else "no" for each in (loop.loader > 1, is_blamed))
    is_noisy = truth.noise_ms > _TOLERANCE * work_ms
    return [*figures, same("data-bound finding", expected, measured, is_noisy=is_noisy)]
