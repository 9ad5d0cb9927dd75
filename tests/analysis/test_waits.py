"""Device times that are worked out from a few steps that waited, where a device has no events."""

import json
from pathlib import Path

import pytest

from support import job, rows
from xprof_tags import analysis

MS = 1_000_000


def write_trace(path, phases, steps=40, blocks_in=None, noise=1):
    """Simulates a queue. `phases` has the host's time and the queued work of each tag, in ms."""
    events, clock = [], {"host": 0.0, "device": 0.0}

    def add(phase, name, category, time, **fields):
        event = {"ph": phase, "name": name, "cat": category, "pid": 1, "tid": 1}
        events.append({**event, "ts": time * 1000, **fields})

    def wait():
        start, clock["host"] = clock["host"], max(clock.values()) + 0.01
        times = {"start_ns": round(start * MS), "end_ns": round(clock["host"] * MS)}
        add("M", "xprof_tags wait", None, 0, args=times)
        clock["host"] += 0.01

    wait()
    for step in range(steps):
        add("b", "step", "xprof_tags", clock["host"], id=step, args={"step": step})
        at_edge = wait if step in (3, 20) else lambda: None
        at_edge()
        for name, (host_ms, work_ms) in phases.items():
            at_edge()
            start = clock["host"]
            clock["device"] = max(clock["device"], start) + work_ms * (
                noise if step in (3, 20) else 1
            )
            clock["host"] = max(start + host_ms, clock["device"] * (name == blocks_in))
            at_edge()
            add("X", name, "user", start, dur=(clock["host"] - start) * 1000)
            clock["host"] += 0.01
        at_edge()
        add("e", "step", "xprof_tags", clock["host"], id=step)
        clock["host"] += 0.01
    wait()
    path.write_text(json.dumps(events))
    return analysis.load(path)


@pytest.mark.parametrize(
    ("loader_ms", "work_ms", "blocks_in", "step_ms", "data_ms"),
    [
        pytest.param(0.1, 30, None, 30, 0, id="the host runs ahead without limit"),
        pytest.param(18, 30, None, 30, 0, id="the device hides the loader"),
        pytest.param(90, 30, None, 92, 62, id="the loader is slow"),
        pytest.param(18, 30, "log", 48, 18, id="a wait in each step hides nothing"),
        pytest.param(20, 0.2, None, 22, 20, id="the device has almost nothing to do"),
    ],
)
def test_the_times_are_those_of_events(tmp_path, loader_ms, work_ms, blocks_in, step_ms, data_ms):
    phases = {"data": (loader_ms, 0), "forward": (2, work_ms), "log": (0.01, 0)}
    report = write_trace(tmp_path / "trace.json", phases, blocks_in=blocks_in)
    assert report["steps"]["count"] == 40
    assert report["steps"]["step_ns"] == pytest.approx(step_ms * MS, rel=0.03)
    assert rows(report)["data"]["device_share"] == pytest.approx(data_ms / step_ms, abs=0.03)
    assert [each["id"] for each in report["findings"]] == ["data-bound"] * bool(data_ms)
    assert report["warnings"] == []


@pytest.mark.parametrize("noise", [0.6, 1.6])
@pytest.mark.parametrize("blocks_in", [None, "log"])
def test_unusual_samples_dont_change_the_step(tmp_path, noise, blocks_in):
    phases = {"data": (1, 0), "forward": (2, 30), "log": (0.01, 0)}
    report = write_trace(tmp_path / "trace.json", phases, blocks_in=blocks_in, noise=noise)
    assert report["steps"]["step_ns"] == pytest.approx(30.5 * MS, rel=0.05)
    assert rows(report)["forward"]["device_share"] > 0.55


@pytest.mark.mxnet
@pytest.mark.parametrize(
    ("loader_ms", "waits", "leader"),
    [(0, "free", "forward"), (15, "logs", "forward"), (90, "logs", "data")],
)
def test_mxnet_is_right_by_default(loader_ms, waits, leader):
    job("engine_bound", loader_ms, waits)
    report = analysis.load("xprof_out")
    assert rows(report)[leader]["device_share"] > 0.5
    assert ("data-bound" in [each["id"] for each in report["findings"]]) == (leader == "data")


@pytest.mark.mxnet
def test_no_step_waits_with_device_time_off():
    job("engine_bound", 0, "free", XPROF_TAGS_DEVICE_TIME=0)
    assert "xprof_tags wait" not in next(Path("xprof_out").iterdir()).read_text()
