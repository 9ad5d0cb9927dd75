"""The report's numbers, on traces whose times are known."""

import json
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import counts, rows
from traces import MS, loop, overlapping, span, step, table_lines, write
from xprof_tags import analysis
from xprof_tags.analysis.measure.tree import CallTree
from xprof_tags.analysis.model import Names
from xprof_tags.analysis.prepare import nesting
from xprof_tags.analysis.read.builder import ProcessBuilder


@pytest.fixture
def trace():
    return write(
        "a.json",
        step(0, 0, 100),
        span("Iter-0-forward", 10, 50),
        span("loss", 20, 30),
        span("loss", 60, 70),
        step(1, 100, 200),
        span("Iter-1-forward", 110, 190),
        span("loss", 110, 140),
        span("loader", 50, 250, tid=2),
    )


def test_the_tree_self_time_shares_and_untagged_time(trace, cli):
    code, out, err = cli("report", trace, "--format", "json")
    report = json.loads(out)
    assert (code, err, report) == (0, "", analysis.load(trace))
    assert (report["schema"], report["gpu"]) == (1, None)
    steps = {"count": 2, "total_ns": 200 * MS, "mean_ns": 100 * MS, "untagged_ns": 70 * MS}
    assert steps.items() <= report["steps"].items()
    assert {
        path: (tag["count"], tag["total_ns"] / MS, tag["self_ns"] / MS, tag["step_share"])
        for path, tag in rows(report).items()
    } == {
        "forward": (2, 120, 80, 0.6),
        "forward/loss": (2, 40, 40, 0.2),
        "loss": (1, 10, 10, 0.05),
        "loader": (1, 200, 200, 0.75),
    }


def test_the_table_leads_with_the_answer_and_leaves_detail_to_all(trace, cli):
    out = cli("report", trace)[1]
    assert out.splitlines()[:2] == [
        "Rank 0 (nvtx): 2 steps (0 to 1), mean 100ms, median 100ms",
        'The step\'s time goes to "forward" (60%) and untagged code (35%).',
    ]
    finding = out.split("\n\n")[1].splitlines()
    assert finding[0].startswith("untagged-time: ")
    assert all(line.startswith("    ") for line in finding[1:])
    lines = [line.split() for line in table_lines(out)]
    assert lines[0] == ["forward", "60.0%", "60ms", "2", "120ms", "60ms"]
    assert lines[-1] == ["(untagged)", "35.0%", "35ms", "70ms"]
    detail = table_lines(cli("report", trace, "--all")[1])[0].split()
    assert detail[4:] == ["120ms", "80ms", "60ms", "60ms", "78ms", "28.3ms"]


def test_statistics_are_of_single_calls():
    durations = [1, 2, 3, 5, 8, 13, 21, 34]
    tag = rows(analysis.load(loop("a.json", [{"work": ms} for ms in durations])))["work"]
    assert [tag[f"{key}_ns"] / MS for key in ("mean", "median", "p95", "std")] == pytest.approx(
        [
            statistics.mean(durations),
            statistics.median(durations),
            statistics.quantiles(durations, n=20, method="inclusive")[-1],
            statistics.stdev(durations),
        ]
    )


def test_a_range_around_the_steps_doesnt_hide_untagged_time():
    groups = span("epoch", 0, 30), step(0, 10, 20), span("work", 11, 15), step(1, 20, 30)
    report = analysis.load(write("a.json", *groups))
    assert report["steps"]["untagged_ns"] == 16 * MS
    assert rows(report)["epoch"]["step_share"] == 1


def test_overlapping_ranges_are_never_parents_and_count_once_in_shares():
    tasks = overlapping("task", 1, 8), overlapping("task", 2, 4), overlapping("task", 6, 9)
    report = analysis.load(write("a.json", step(0, 0, 10), span("loop", 0.5, 10), *tasks))
    assert counts(report) == {"loop": 1, "loop/task": 3}
    assert rows(report)["loop"]["self_ns"] == 1.5 * MS
    assert rows(report)["loop/task"]["step_share"] == 0.8


def test_a_child_that_rounding_makes_end_late_is_still_a_child():
    groups = span("outer", 0, 1), span("mid", 0.010, 0.510), span("leaf", 0.020, 0.511)
    report = analysis.load(write("a", *groups, span("next", 0.510, 0.512)))
    assert list(rows(report)) == ["outer", "outer/mid", "outer/mid/leaf", "outer/next"]
    assert rows(report)["outer/mid"]["self_ns"] == 10_000


def test_workers_are_counted_as_they_ran_at_once():
    loop("out/a", [{"work": 10}] * 30)
    for pid in range(6):
        start = 100 * (pid // 2) + pid
        write(f"out/w{pid}", span("decode", start, start + 50), worker=True, pid=10 + pid)
    assert analysis.load("out")["ranks"][0]["workers"] == 2


def test_calls_that_overlap_are_no_steps_and_no_loader(cli):
    names = ("request", "fetch_features", "data")
    path = write(
        "a", *(overlapping(name, n / 10, 20 + n / 10) for n in range(30) for name in names)
    )
    for step_tag in (None, "request"):
        report = analysis.load(path, step_tag=step_tag)
        assert (report["steps"], report["findings"]) == (None, [])
        assert [tag["span_share"] for tag in report["tags"]] == [1, 1, 1]
    assert "29 of the 30 'request' ranges begin while another one runs" in report["warnings"][0]


def test_recursion_and_a_rare_overlap_leave_the_steps_usable():
    calls = [
        span("call", 10 * n, 10 * n + 9) + span("call", 10 * n + 1, 10 * n + 2) for n in range(9)
    ]
    report = analysis.load(write("a", *calls), step_tag="call")
    assert (report["steps"]["count"], report["warnings"]) == (9, [])
    report = analysis.load(write("a", *calls, span("call", 3, 4, tid=2)), step_tag="call")
    assert (report["steps"]["count"], "not counted as steps" in report["warnings"][0]) == (9, True)


def test_overlapping_ranges_stay_out_of_the_plot():
    tasks = [overlapping("task", 1, 9) for _ in range(3)]
    report = analysis.load(write("a", step(0, 0, 10), span("work", 2, 8), *tasks))
    assert [phase["name"] for phase in report["ranks"][0]["plot"]["phases"]] == ["work"]


def test_names_lose_what_changes_from_call_to_call():
    names = {
        "Iter-12-forward": "forward",
        "Iter--1-x": "x",
        "Iter-x-y": "Iter-x-y",
        "aten::mm, seq = 4, op_id = 77": "aten::mm",
        "[Conv{name=a;kernel=(3,3)},Relu{name=b}]": "[Conv,Relu]",
        "conv{name=a}": "conv{name=a}",
    }
    path = write("a.json", *(span(name, at, at + 1) for at, name in enumerate(names)))
    report = analysis.load(path)
    assert list(rows(report)) == list(names.values())


def test_ranks_and_workers_have_rows_of_their_own():
    loop("out/b.json", [{"work": 2}] * 3, rank=2)
    loop("out/a.json", [{"work": 1}] * 2, rank=1)
    write("out/w.json", span("work", 1, 2), rank=1, worker=True, pid=9)
    report = analysis.load(["out", "out/a.json"])
    assert [(t["rank"], t["worker"], t["count"], t["step_share"]) for t in report["tags"]] == [
        (1, False, 2, 1),
        (1, True, 1, None),
        (2, False, 3, 1),
    ]
    assert report["steps"]["count"] == 2


def test_names_stay_text_in_the_terminal(cli):
    out = cli("report", write("a.json", span("[red]:smile:\x1b[2J\n\u202e", 0, 1)))[1]
    assert "[red]:smile:\\x1b[2J\\n\\u202e" in out


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 8), st.integers(1, 2), st.booleans())))
def test_nesting_agrees_with_brute_force(events):
    events.sort(key=lambda e: (e[2], e[0], -e[1], e[3]))
    rows = [(at * MS, (at + ms) * MS, tid, 0, 0, 0, is_async) for at, ms, tid, is_async in events]
    names = Names()
    names.add("x")
    builder, tree = ProcessBuilder(), CallTree(names)
    builder.ranges.extend(value for row in rows for value in row)
    process = builder.finish("", 1)
    nesting.find_parents(process)
    tree.add(process)
    parents = process.parent.tolist()
    covered = set()
    for place, (at, ms, tid, _) in enumerate(events):
        enclosing = [
            i
            for i, (start, length, thread, is_async) in enumerate(events[:place])
            if thread == tid and not is_async and start + length >= max(at + ms, at + 1)
        ]
        assert parents[place] == max(enclosing, default=-1)
        covered |= {(parents[place], moment) for moment in range(at, at + ms) if enclosing}
    assert -sum(row.self_ns for row in tree.rows) == len(covered) * MS


@pytest.mark.parametrize("shrink", [0, 1])
def test_nesting_past_the_limit_is_refused(shrink):
    groups = [span("x", n, 9000 - shrink * n) for n in range(2500)]
    with pytest.raises(analysis.TraceError, match="without a matching range_pop"):
        analysis.load(write("a", *groups, span("late", 8000, 9500)))
