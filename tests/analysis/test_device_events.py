"""Device time from the built-in trace's measurements, and what is said without it."""

import json
import random
from pathlib import Path

import pytest

from support import rows
from traces import MS, line, loop, measurement, span, step, table_lines, timed_loop, write
from xprof_tags import analysis

GPU_BOUND = {"data": (58, 0.5), "forward": (1, 20), "backward": (1, 40)}


def device_ms(report):
    return {path: tag["device_ns"] and tag["device_ns"] / MS for path, tag in rows(report).items()}


def finding_ids(report):
    return [finding["id"] for finding in report["findings"]]


def add_lines(path, *groups):
    events = json.loads(path.read_text())
    path.write_text(json.dumps(events + [{"pid": 1, **e} for group in groups for e in group]))
    return path


def test_a_gpu_bound_loop_is_not_data_bound(cli):
    report = analysis.load(path := timed_loop("a", [GPU_BOUND] * 10))
    assert device_ms(report) == {"data": 5, "forward": 200, "backward": 400}
    assert (report["findings"], report["warnings"]) == ([], [])
    data = rows(report)["data"]
    assert (data["step_share"], data["device_share"]) == (58 / 60, 0.5 / 60.5)
    assert report["ranks"][0]["plot"]["phases"][1]["ns"] == [20 * MS] * 10
    assert [line.split() for line in table_lines(cli("report", path)[1])[:3]] == [
        ["backward", "66.1%", "40ms", "1ms", "10"],
        ["forward", "33.1%", "20ms", "1ms", "10"],
        ["data", "0.8%", "500us", "58ms", "10"],
    ]


def test_a_starved_device_is_data_bound():
    (finding,) = analysis.load(timed_loop("a", [GPU_BOUND | {"data": (98, 40)}] * 10))["findings"]
    assert finding["evidence"] == (
        'Waiting in "data" takes 40.0% of the step. '
        "Fixing this would save at most 40ms a step (40%)."
    )


@pytest.mark.parametrize(("untagged", "ids"), [((90, 1), []), ((1, 90), ["untagged-time"])])
def test_untagged_time_is_the_devices(untagged, ids):
    assert finding_ids(analysis.load(timed_loop("a", [GPU_BOUND | {None: untagged}] * 6))) == ids


def test_the_straggler_is_found_by_device_time():
    slow = GPU_BOUND | {"data": (78, 0.5), "forward": (1, 40)}
    waiting = GPU_BOUND | {"data": (78, 0.5), "backward": (1, 60)}
    paths = timed_loop("a", [waiting] * 6), timed_loop("b", [slow] * 6, rank=1)
    (finding,) = analysis.load(paths)["findings"]
    assert finding["evidence"].startswith('On rank 1, "forward" takes 40ms per step')


def test_lines_may_come_in_any_order_and_survive_an_export(cli):
    path = timed_loop("a", [GPU_BOUND] * 3)
    events = json.loads(path.read_text())
    random.Random(0).shuffle(events)
    Path("b").write_text(json.dumps(events))
    cli("report", path, "--format", "perfetto", "-o", "c")
    assert analysis.load("a")["tags"] == analysis.load("b")["tags"] == analysis.load("c")["tags"]


def test_a_measurement_finds_its_range_after_months_of_uptime():
    start_ns = 20_000_000_000_000_001
    event = {"ph": "X", "name": "x", "cat": "user", "tid": 1, "ts": start_ns / 1000, "dur": 5}
    path = write("a", [event], line("measurement", start_ns=start_ns, device_ns=MS))
    assert device_ms(analysis.load(path)) == {"x": 1}


def test_a_parent_and_a_child_may_start_together():
    lines = measurement(1, device_ns=3 * MS), measurement(1, device_ns=7 * MS)
    path = write("a", span("outer", 1, 9), span("inner", 1, 2), *lines)
    assert device_ms(analysis.load(path)) == {"outer": 7, "outer/inner": 3}


@pytest.mark.parametrize(("missing", "warns"), [((0, 1), False), ((4, 9), True)])
def test_only_steps_that_were_measured_in_full_count(cli, missing, warns):
    steps = [GPU_BOUND | ({"backward": (1, None)} if n in missing else {}) for n in range(10)]
    report = analysis.load(path := timed_loop("a", steps))
    assert device_ms(report) == {"data": 4, "forward": 160, "backward": 320}
    assert (rows(report)["backward"]["device_share"], report["steps"]["count"]) == (40 / 60.5, 10)
    assert report["ranks"][0]["plot"]["steps"] == [n for n in range(10) if n not in missing]
    _, out, err = cli("report", path)
    assert ("in 8 of the 10 steps" in out, "the 8 of 10 steps" in err) == (True, warns)


def test_inner_ranges_that_every_step_lacks_cost_only_their_own_row():
    inner = [
        span("layer", 60 * n + 2, 60 * n + 3)
        + measurement(60 * n + 2, device_ns=1)
        + span("layer", 60 * n + 4, 60 * n + 5)
        for n in range(4)
    ]
    report = analysis.load(timed_loop("a", [GPU_BOUND] * 4, *inner))
    assert device_ms(report) == {"data": 2, "data/layer": None, "forward": 80, "backward": 160}


def test_a_range_around_the_steps_has_those_that_are_selected():
    epoch = span("epoch", 0, 700), measurement(0, device_ns=900 * MS)
    path = timed_loop("a", [GPU_BOUND] * 10, *epoch)
    assert device_ms(analysis.load(path))["epoch"] == 900
    epoch = rows(analysis.load(path, steps=":2"))["epoch"]
    assert (epoch["device_ns"], epoch["device_share"]) == (121 * MS, 1)


def test_device_time_without_recorded_steps():
    events = span("setup", 0, 1)
    for start in (10, 20):
        events += span("batch", start, start + 9) + measurement(start, device_ns=40 * MS)
        events += span("data", start + 1, start + 8) + measurement(start + 1, device_ns=MS)
    for options in ({}, {"step_tag": "batch"}):
        report = analysis.load(write("a", events), **options)
        assert device_ms(report) == {"setup": None, "batch": 80, "batch/data": 2}
        assert rows(report)["batch/data"]["device_share"] == 1 / 40
        assert (report["warnings"], "data-bound" in finding_ids(report)) == ([], False)


def test_backward_layers_on_autograds_thread_are_shown_under_backward(cli):
    layer = span("fc.backward", 60.25, 60.75, tid=2), measurement(60.25, 2, device_ns=30 * MS)
    path = timed_loop("a", [GPU_BOUND], *layer)
    assert rows(analysis.load(path))["fc.backward"]["device_share"] == 30 / 60.5
    first, second = table_lines(cli("report", path)[1])[:2]
    assert (first[:8], second[:13], second.split()[2]) == ("backward", "  fc.backward", "30ms")


def test_diff_uses_device_time_even_on_a_busy_machine(cli):
    quiet = {"probe_ns": 1000, "cores_used": 1, "preemptions_per_s": 3}
    slower = {"data": (78, 0.5), "forward": (1, 40), "backward": (1, 45)}
    before = timed_loop("a", [GPU_BOUND] * 8, machine=quiet)
    after = timed_loop("b", [slower] * 8, machine=quiet | {"preemptions_per_s": 500})
    data, forward, _ = json.loads(cli("diff", before, after, "--format", "json")[1])["tags"]
    assert (forward["verdict"], forward["ratio"], forward["clock"]) == ("slower", 2, "device")
    assert (data["verdict"], data["after_host_ns"]) == ("same", 78 * MS)


def test_diff_never_compares_one_clock_with_the_other(cli):
    runs = timed_loop("a", [GPU_BOUND] * 8), loop("b", [{"data": 58, "forward": 1}] * 8)
    result = json.loads(cli("diff", *runs, "--format", "json")[1])
    assert {tag["clock"] for tag in result["tags"]} == {"host"}
    assert result["warnings"][0].startswith("Only the first run has device times")


@pytest.mark.parametrize("notes", [{"asynchronous": True}, {"device_time": True}])
def test_untimed_asynchronous_work_gives_no_finding_that_waiting_explains(cli, notes):
    path = loop("a", [{"data": 50, "forward": 1, None: 40}] * 8)
    plain = finding_ids(analysis.load(path))
    assert plain == ["data-bound", "untagged-time"]
    report = analysis.load(add_lines(path, line("notes", **notes)))
    assert (report["findings"], report["ranks"][0]["host_times_only"]) == ([], True)
    assert "These are host times" in cli("report", path)[1]
    assert "No problems" not in cli("report", path, "--format", "html")[1]
    assert cli("diff", path, path)[2].count("These are host times") == 1
    report = analysis.load(add_lines(path, line("notes", sync=True)))
    assert (finding_ids(report), report["warnings"]) == (plain, [])


def test_an_error_is_named_as_text_in_every_output(cli):
    error = {"type": "OutOfMemoryError", "message": "", "step": 7, "path": ["a", "<b>\x1b[2J"]}
    path = write("a", step(7, 0, 9), span("a", 1, 2), line("error", **error))
    assert analysis.load([path, path])["errors"] == [{"rank": 0, **error}]
    text = 'OutOfMemoryError ended rank 0 in step 7, in "a/<b>\\x1b[2J".'
    assert text in cli("report", path)[1]
    assert text in cli("diff", path, path)[2]
    page = cli("report", path, "--format", "html")[1]
    assert "in step 7, in &#34;a/&lt;b&gt;\\x1b[2J" in page


def test_an_error_outside_steps_and_tags(cli):
    path = write("a", line("error", type="KeyError", message="", step=None, path=[]))
    assert "error: KeyError ended rank 0, outside all tags." in cli("report", path)[1]


@pytest.mark.parametrize("value", ["1", None, -1, 2**70, float("nan")])
def test_a_damaged_measurement_is_left_out(value):
    report = analysis.load(
        write("a", span("x", 0, 1), line("measurement", start_ns=0, device_ns=value))
    )
    assert (device_ms(report), "1 malformed" in report["warnings"][0]) == ({"x": None}, True)
