"""What the view that wins takes from the other files of its window."""

import json
import shutil
from pathlib import Path

import pytest

from support import rows
from traces import (
    MIB,
    MS,
    annotation,
    line,
    memory_loop,
    overlapping,
    profile,
    span,
    step,
    timed_loop,
)
from xprof_tags import analysis
from xprof_tags.analysis.model import NONE
from xprof_tags.analysis.read import views
from xprof_tags.analysis.read.builder import ProcessBuilder


def framework_view(path, tags, steps, skew=0.3):
    """A `record=framework` file for steps with these tags and times, on a clock that is ahead."""
    header = {"format": 1, "rank": 0, "host": "h", "backend": "torch", "worker": False}
    header |= {"epoch_offset_ns": 0, "thread": 1, "tags": list(tags)}
    events = [{"ph": "M", "name": "xprof_tags", "args": header}]
    for number in steps:
        start = now = 1 + skew + number * sum(tags.values())
        for name, ms in tags.items():
            events += annotation(name, now, now + ms - 0.01)
            events += span(f"aten::{name}", now + 0.01, now + 0.1, cat="cpu_op")
            now += ms
        events += step(number, start, now)
    events += overlapping("window", 0, 1e7, "xprof_tags")
    return profile(path, [{**event, "pid": 1} for event in events])


def test_a_framework_view_without_kernels_uses_the_traces_device_times():
    trace = timed_loop("a", [{"data": (58, 1), "forward": (2, 59)}] * 6)
    report = analysis.load([trace, framework_view("b", {"data": 58, "forward": 2}, range(6))])
    forward = rows(report)["forward"]
    assert (forward["device_ns"], forward["operators"][0]["calls"]) == (6 * 59 * MS, 6)
    assert (report["findings"], report["warnings"]) == ([], [])


@pytest.mark.parametrize("steps", [range(8), range(3, 8), range(2)])
def test_memory_goes_to_the_same_calls_and_counts_once(steps):
    error = line("error", type="KeyError", message="", step=7, path=[])
    trace = memory_loop("a", [{"forward": n, "log": -1} for n in range(8)], error)
    view = framework_view("b", {"forward": 1, "log": 1}, steps)
    report = analysis.load([trace, shutil.copy(trace, "copy"), view])
    assert rows(report)["forward"]["memory_net_bytes"] == sum(steps) * MIB
    assert (report["ranks"][0]["memory"]["steps"], len(report["errors"])) == (list(steps), 1)


def test_operators_keep_their_tags_when_the_trace_wins():
    trace = memory_loop("a", [{"forward": 0, "log": 0}] * 4)
    view = framework_view("b", {"forward": 1, "log": 1}, range(4), skew=0.95)
    events = json.loads(Path(view).read_text())["traceEvents"]
    profile(view, [event for event in events if event["name"] not in ("step", "window")])
    for name, tag in rows(analysis.load([trace, view])).items():
        assert [(each["name"], each["calls"]) for each in tag["operators"]] == [
            (f"aten::{name}", 4)
        ]


def test_a_capture_that_ends_just_after_the_trace_begins_is_not_counted_too():
    def view(path, window, **metadata):
        builder = ProcessBuilder()
        builder.windows.extend((window[0] * MS, window[1] * MS, 1))
        builder.steps.extend((100 * MS, 110 * MS, 1, 0))
        builder.ranges.extend((100 * MS, 110 * MS, 1, 0, NONE, NONE, 0))
        builder.metadata = metadata
        return builder.finish(path, pid=1)

    # The trace took 100 ms to start, and another rank ended the capture 20 ms later.
    capture = view("capture.sqlite", (0, 120), source="nsys", cut_short=True)
    trace = view("trace.json", (100, 3000))
    assert [process.path for process in views.one_each([capture, trace])] == ["trace.json"]
