"""Measurements that are added to a range after its end."""

import json

from support import counts, profiler_on, trace_files
from xprof_tags import analysis
from xprof_tags.recorders import trace
from xprof_tags.recorders.measurements import MeasuredTrace


class LateCounter:
    """Numbers the ranges as they begin, and tells each number one step late."""

    def __init__(self):
        self.count, self.ended, self.known = 0, [], []

    def begin(self):
        self.count += 1
        return self.count

    def end(self, token, attach):
        self.ended.append((token, attach))

    def collect(self, *, final):
        for number, attach in self.known + self.ended if final else self.known:
            attach({"number": number})
        self.known, self.ended = self.ended, []


def test_late_values_name_their_ranges_and_change_no_report(monkeypatch):
    monkeypatch.setattr(trace, "TraceRecorder", lambda c: MeasuredTrace(c, [LateCounter()]))
    with profiler_on(stop_step=3) as prof, prof.range("clipped"):
        for step in range(4):
            prof.profile_setup(step)
            with prof.profile_tag(step, "outer"), prof.range("inner"):
                pass
    events = json.loads(trace_files()[0].read_text())
    name_at = {(e["tid"], round(e["ts"] * 1000)): e["name"] for e in events if e["ph"] == "X"}
    measured = {
        event["args"]["number"]: name_at[event["tid"], event["args"]["start_ns"]]
        for event in events
        if event["name"] == "xprof_tags measurement"
    }
    expected = [name for step in range(3) for name in (f"Iter-{step}-outer", "inner")]
    assert measured == dict(enumerate(expected, 2))
    report = analysis.load("xprof_out")
    assert (counts(report)["clipped/outer/inner"], report["warnings"]) == (3, [])
