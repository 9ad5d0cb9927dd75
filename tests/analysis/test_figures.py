"""Each figure is computed once, the parts add up, and nothing that was recorded is dropped."""

import csv
import io
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support import TESTS, job, rows
from traces import MS, annotation, measurement, profile, span, step, timed_loop, work, write
from xprof_tags import analysis
from xprof_tags.analysis import diff
from xprof_tags.analysis.api import read_report
from xprof_tags.analysis.diff import gate
from xprof_tags.analysis.model import Place, metrics
from xprof_tags.analysis.model.text import duration

CASES = TESTS / "fixtures/cases"
seeded = settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
lengths = st.integers(1, 30)
#: A tag's name or None, its own time, and its child's time.
parts = st.tuples(st.sampled_from(["data", "forward", "log", None]), lengths, st.integers(0, 9))
pauses = st.lists(st.tuples(st.sampled_from(["evaluate", "save", None]), lengths), max_size=2)
#: For each step, its parts after a first tag, and what comes between it and the next.
loops = st.lists(st.tuples(st.lists(parts, max_size=4), pauses), min_size=1, max_size=14)


def write_loop(steps):
    events, now = [], 0
    for number, (inside, after) in enumerate(steps):
        start = now
        for name, own, child in [("forward", 1, 0), *inside]:
            events += span(name, now, now + own + child) if name else []
            events += span("inner", now + own, now + own + child) if name and child else []
            now += own + child
        events += step(number, start, now)
        for name, ms in after:
            events += span(name, now, now + ms) if name else []
            now += ms
    return write("a.json", events, window=(0, now)), events, now


@seeded
@given(loops)
def test_steps_and_the_time_outside_them_add_up_to_the_window(steps):
    path, events, window_ms = write_loop(steps)
    report = read_report(path, None, None)
    ranks = [rank for each in report.passes for rank in each.ranks]
    whole_ns = 0
    for rank in ranks:
        times, outside = rank.times, rank.outside
        assert (sum(map(times.of, rank.phases), times.untagged_ns) == times.step_ns).all()
        assert sum(map(times.share, [None, *rank.phases])) == pytest.approx(1)
        tops = [row for row in rank.rows_in(Place.OUTSIDE_STEPS) if row.parent is None]
        assert sum(row.outside_ns for row in tops) + outside.untagged_ns == outside.total_ns
        whole_ns += times.step_ns.sum() + outside.total_ns + outside.after_last_ns
    assert whole_ns == window_ms * MS
    assert sum(len(rank.times.numbers) for rank in ranks) == len(steps)

    recorded = [event for event in events if event["ph"] == "X"]
    outermost_ns = sum(event["dur"] * 1000 for event in recorded if event["name"] != "inner")
    for arranged in (ranks, report.whole.ranks):
        all_rows = [row for rank in arranged for row in rank.rows]
        assert sum(row.count for row in all_rows) == len(recorded)
        assert sum(row.self_ns for row in all_rows) == outermost_ns


@pytest.mark.slow
@seeded
@given(loops)
def test_the_table_the_json_and_diff_have_one_step_time(steps):
    path = write_loop(steps)[0]
    report, data, text = read_report(path, None, None), analysis.load(path), analysis.Report(path)
    means = [each["steps"]["step_ns"] for each in data["passes"] or [data]]
    assert re.findall(r"\), mean (\S+),", repr(text)) == list(map(duration, means))
    comparison = diff.compare(report, report)
    assert [each.step.after.mean_ns for each in comparison.passes] == means
    verdicts = [each.verdict for loop in comparison.passes for each in loop.steps + loop.tags]
    assert not any(verdict.is_a_change for verdict in verdicts)
    assert gate.apply(comparison, 0.1).exit_code != 1


kinds = st.sampled_from([("gemm", "kernel"), ("ncclAllReduce", "kernel"), ("copy", "gpu_memcpy")])
launches = st.lists(st.tuples(kinds, lengths, lengths), min_size=1, max_size=3)


@pytest.mark.slow
@seeded
@given(st.lists(launches, min_size=1, max_size=6))
def test_all_of_the_gpus_work_is_in_a_step_whether_or_not_the_host_runs_ahead(steps):
    events, now, gpu_free, busy_ms = [], 0, 0, 0
    for number, launched in enumerate(steps):
        start = now
        for (name, category), host_ms, gpu_ms in [(("gemm", "kernel"), 1, 1), *launched]:
            begins = max(gpu_free, now + 0.5)
            gpu_free, busy_ms = begins + gpu_ms, busy_ms + gpu_ms
            events += work(name, now + 0.25, begins, gpu_free, cat=category)
            events += annotation(f"in {name}", now, now := now + host_ms)
        events += annotation(f"ProfilerStep#{number}", start, now)
    report = analysis.load(profile("a.json", events))
    parts, device = report["gpu"]["breakdown"], report["ranks"][0]["device"]
    assert parts["span_ns"] - parts["idle_ns"] == busy_ms * MS
    assert parts["span_ns"] == device["total_ns"] == sum(tag["device_ns"] for tag in report["tags"])
    assert report["steps"]["step_ns"] == pytest.approx(parts["span_ns"] / len(steps))


def test_the_step_takes_the_devices_time_where_the_host_runs_ahead(cli):
    assert analysis.load(CASES / "host_ahead.json")["steps"]["step_ns"] == pytest.approx(
        10 * MS, rel=0.01
    )
    assert "mean 10ms" in cli("report", CASES / "host_ahead.json")[1].splitlines()[0]


def test_kernels_go_to_the_launches_of_their_own_process():
    report = analysis.load(CASES / "merged_ranks.json")
    kernels = [(tag["name"], *each.values()) for tag in report["tags"] for each in tag["kernels"]]
    assert {each[:2] for each in kernels} == {("forward", "fwd_gemm"), ("backward", "bwd_gemm")}
    totals = [
        sum(each[3] for each in kernels if each[0] == name) for name in ("forward", "backward")
    ]
    assert (totals, len(report["ranks"])) == ([10 * MS, 14 * MS], 2)


@pytest.mark.parametrize(
    ("name", "expected_ms"),
    [
        ("leading_copies", {"copy_ns": 8, "compute_ns": 1}),
        ("comm_namespaces", {"exposed_communication_ns": 2}),
    ],
)
def test_the_gpus_breakdown(name, expected_ms):
    parts = analysis.load(CASES / f"{name}.json")["gpu"]["breakdown"]
    assert {key: parts[key] / MS for key in expected_ms} == expected_ms


@pytest.mark.parametrize(
    ("name", "first"),
    [("mxnet_hidden_operator", "CopyCPU2GPU"), ("operators_only", "aten::conv2d 27ms")],
)
def test_operators_that_are_in_no_tag_are_listed(cli, name, first):
    assert f"(in all): {first}" in cli("report", CASES / f"{name}.json")[1]
    operators = analysis.load(CASES / f"{name}.json")["ranks"][0]["operators"]
    assert operators[0]["name"] == first.split()[0]


@pytest.mark.torch
def test_a_profiler_step_that_only_ends_the_loop_is_no_step():
    job("analysis/stub_step")
    assert analysis.load("stub.json")["steps"]["count"] == 3


@pytest.mark.torch
def test_an_evaluation_before_the_first_step_is_in_the_time_outside_steps():
    job("analysis/outside_total", XPROF_TAGS_ENABLED=1, XPROF_TAGS_AUTO_TAG=1)
    report = analysis.load("xprof_out")
    assert 0.25e9 < rows(report)["evaluate"]["total_ns"] <= report["steps"]["outside_ns"]


@pytest.mark.slow
def test_a_finding_has_the_tables_share():
    job("analysis/ported_shares", ENABLE_PROFILE=1, PROFILE_START_STEP=2, PROFILE_STOP_STEP=6)
    report = analysis.Report("xprof_out")
    share = rows(report.data)["Training"]["step_share"]
    assert 0.5 < share < 0.7
    assert report.data["findings"][0]["evidence"].startswith(f"{1 - share:.1%} of the step")
    assert re.search(rf"\(untagged\) +{1 - share:.1%}", repr(report))


def test_a_new_metric_needs_only_its_declaration(cli, monkeypatch):
    metric = metrics.Metric("lock_wait_ns", total="sum", heading="lock wait")
    monkeypatch.setattr(metrics, "METRICS", [*metrics.METRICS, metric])
    calls = (span("x", at, at + 5) + measurement(at, lock_wait_ns=3 * MS) for at in (0, 10))
    path = write("a.json", *calls)
    cli("report", path, "-o", "b.json", "--format", "perfetto")
    for each in (path, "b.json"):
        assert analysis.load(each)["tags"][0]["lock_wait_ns"] == 6 * MS
    (line,) = csv.DictReader(io.StringIO(cli("report", path, "--format", "csv")[1]))
    assert line["lock_wait_ns"] == str(6 * MS)
    assert re.search(r"lock wait\n.* 3ms\n", cli("report", path, "--all")[1])
    assert "lock wait" in cli("report", path, "--format", "html")[1]


def test_a_tag_outside_the_steps_with_no_device_time_keeps_its_host_time():
    path = timed_loop("a", [{"forward": (10, 10)}] * 8, span("save", 81, 281), window=(0, 281))
    assert "Outside the steps: 200ms" in repr(analysis.Report(path))
