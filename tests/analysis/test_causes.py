"""What the report makes of samples, collections, recompiles and waits for a CPU."""

import json
from pathlib import Path

import pytest

from traces import MS, line, measurement, span, step, write
from xprof_tags import analysis

MACHINE = {
    "probe_ns": 5000,
    "probe_mean_ns": 5000,
    "cores_used": 1,
    "preemptions_per_s": 0,
    "all_cores_used": 1,
}
MACHINE |= {"worker_cores_used": 0, "worker_cores_queued": 0, "usable_cores": 16, "all_cores": 16}
MACHINE |= {"thread_cores_used": 0, "thread_cores_queued": 0}
WORKERS_LINE = 99


def code(number, source=None, **facts):
    place = {
        "file": "train.py",
        "line": number,
        "function": "f",
        "source": source or f"work{number}()",
    }
    return line("line", **{"id": number, **place, **facts})


def trace(
    path,
    steps,
    *groups,
    workers=0,
    busy=1,
    every_ms=1,
    queue_share=0,
    machine=(),
    **options,
):
    """Each step is a list of a tag, a line's number or the name of a pause, and milliseconds."""
    events, samples, now, lines = [], [], 1, set()
    for number, parts in enumerate(steps):
        began = now
        for tag, what, ms in parts:
            events += span(tag, now, now + ms) if tag else []
            if isinstance(what, str):
                args = {"function": "net", "file": "m.py", "line": 3, "reason": "size mismatch"}
                events += span(what, now, now + ms, cat="xprof_tags", args=args)
                what = 1
            lines.add(what)
            for time in range(now, now + ms):
                if time % every_ms == 0:
                    samples += [time * 1000 + 500, 0, what]
                    for worker in range(workers):
                        is_busy = time % 10 < 10 * busy
                        samples += [
                            time * 1000 + 500,
                            100 + worker,
                            WORKERS_LINE if is_busy else -1,
                        ]
            now += ms
        events += step(number, began, now)
        waited_ns = queue_share * (now - began) * MS
        events += measurement(began, of="step measurement", run_queue_ns=waited_ns, cpu_ns=0)
    described = [code(number) for number in (*lines, WORKERS_LINE)]
    taken = line("samples", start_ns=0, samples=samples)
    options = {"machine": MACHINE | dict(machine), "window": (0, now), **options}
    return write(path, events, *described, taken, *groups, **options)


def findings(*paths):
    return {each["id"]: each for each in analysis.load(list(paths))["findings"]}


def summary(report):
    return [
        (each["tag"], each["line"], round(each["total_ns"] / MS), round(each["share"], 2))
        for each in report["lines"]
    ]


STEP = [("forward", 1, 6), ("backward", 2, 4)]


def test_tags_and_untagged_time_get_their_lines():
    parts = [("forward", 1, 6), ("forward", 2, 2), (None, 3, 4)]
    report = analysis.load(trace("a", [parts] * 20))
    assert summary(report) == [
        ("forward", 1, 120, 0.75),
        (None, 3, 80, 1),
        ("forward", 2, 40, 0.25),
    ]
    assert {"file", "function", "source", "rank", "worker"} <= report["lines"][0].keys()


def test_too_few_samples_give_no_lines():
    assert analysis.load(trace("a", [STEP] * 20, every_ms=7))["lines"] == []


def test_a_tag_that_was_mostly_unwatched_gets_no_lines():
    path = trace(
        "a", [STEP] * 20, span("forward", 300, 1000), step(20, 300, 1000), window=(0, 1000)
    )
    assert [each["tag"] for each in analysis.load(path)["lines"]] == ["backward"]


def test_only_the_selected_steps_count():
    steps = [[("forward", 1 + (number >= 10), 10)] for number in range(20)]
    assert summary(analysis.load(trace("a", steps), steps="10:20")) == [("forward", 2, 100, 1)]


def test_stalls_name_the_line_that_only_the_slow_steps_have():
    steps = [[(None, 1, 4), *STEP, *[(None, 7, 100)] * (number % 10 == 9)] for number in range(40)]
    found = findings(trace("a", steps))
    assert list(found) == ["stalls"]
    assert "It is at train.py:7 in f, `work7()`." in found["stalls"]["evidence"]
    assert found["stalls"]["saving_ns"] == 10 * MS


@pytest.mark.parametrize(
    ("pause", "expected"),
    [("garbage collection", "garbage-collection"), ("recompile", "recompiles")],
)
@pytest.mark.parametrize("tag", ["data", "forward", None])
def test_a_pause_is_one_finding_wherever_it_falls(pause, expected, tag):
    steps = [[*STEP, *[(tag, pause, 200)] * (number % 10 == 5)] for number in range(40)]
    found = findings(trace("a", steps))
    assert list(found) == [expected]
    assert "steps 5, 15, 25 and 35" in found[expected]["evidence"]
    assert found[expected]["saving_ns"] == 20 * MS
    assert pause != "recompile" or "net (m.py:3) 4 more times" in found[expected]["evidence"]


@pytest.mark.parametrize(
    "extra",
    [
        lambda number: [("forward", "garbage collection", 1)] * (number % 3 == 0),
        lambda number: [("forward", "garbage collection", 300)] * (number == 0),
        lambda number: [("forward", "recompile", 300)] * (number < 2),
        lambda number: [("data", 3, 2)],
    ],
)
def test_a_healthy_loop_has_no_cause(extra):
    steps = [[*STEP, *extra(number)] for number in range(40)]
    assert set(findings(trace("a", steps, queue_share=0.1, workers=2))) <= {"warm-up"}


def test_ranks_that_wait_for_each_others_collections_have_one_finding():
    def steps(own):
        slow = {own: ("forward", "garbage collection", 200), 12 - own: ("backward", 2, 200)}
        return [[*STEP, *filter(None, [slow.get(number % 10)])] for number in range(40)]

    found = findings(trace("a", steps(4)), trace("b", steps(8), rank=1, pid=2))
    assert list(found) == ["garbage-collection"]
    assert "on all 2 ranks" in found["garbage-collection"]["evidence"]


def test_two_causes_give_two_findings_with_the_larger_first():
    steps = [
        [("data", 3, 30), *STEP, *[(None, "garbage collection", 100)] * (n % 10 == 5)]
        for n in range(40)
    ]
    found = findings(trace("a", steps))
    assert [(name, each["saving_ns"] / MS) for name, each in found.items()] == [
        ("data-bound", 30),
        ("garbage-collection", 10),
    ]


@pytest.mark.parametrize(
    ("options", "advice", "cited"),
    [
        (
            {"workers": 2, "machine": {"worker_cores_used": 2, "all_cores_used": 3}},
            "Raise num_workers to 8.",
            99,
        ),
        (
            {"workers": 2, "machine": {"worker_cores_used": 2, "usable_cores": 5}},
            "Also raise num_workers to 4,",
            99,
        ),
        (
            {"workers": 2, "machine": {"worker_cores_used": 2, "usable_cores": 3}},
            "more workers would not help",
            99,
        ),
        (
            {"workers": 2, "machine": {"worker_cores_used": 2, "all_cores_used": 16}},
            "Other programs leave no core",
            99,
        ),
        (
            {"workers": 2, "machine": {"worker_cores_used": 0.1, "usable_cores": 2}},
            "Raise num_workers to 8.",
            99,
        ),
        ({"workers": 2, "busy": 0.2}, "More workers would not help.", 3),
        ({}, "make the batches ahead", 3),
    ],
)
def test_more_workers_are_advised_only_where_they_can_help(options, advice, cited):
    found = findings(trace("a", [[("data", 3, 30), *STEP]] * 20, **options))["data-bound"]
    assert advice in found["advice"]
    assert ("num_workers" in found["advice"]) == ("num_workers" in advice)
    assert f"train.py:{cited} " in found["evidence"]


def test_workers_that_wait_need_no_free_core():
    machine = {"worker_cores_used": 0.1, "worker_cores_queued": 0.1, "all_cores_used": 16}
    path = trace("a", [[("data", 3, 30), *STEP]] * 20, workers=2, machine=machine)
    assert findings(path)["data-bound"]["advice"].startswith("Raise num_workers to 8.")


def test_a_queue_that_was_full_at_first_is_no_slowdown():
    steps = [[("data", 3, 1 if number < 5 else 30), *STEP] for number in range(40)]
    found = findings(trace("a", steps, workers=1))
    assert list(found) == ["data-bound"]
    assert "begins at step 5" in found["data-bound"]["evidence"]


def test_new_workers_in_each_epoch_are_the_cause_and_not_the_lines_that_they_slow():
    steps = [
        [("data", 3, 20 * (n % 20 == 0) + 1), ("backward", 2, 10 + 30 * (n % 20 == 0))]
        for n in range(80)
    ]
    starts = [1 + 11 * number + 50 * (number // 20) for number in (20, 40, 60)]
    forks = [measurement(start, of="step measurement", new_processes=1) for start in starts]
    found = findings(trace("a", steps, *forks))["stalls"]
    assert ("persistent_workers=True" in found["advice"], "train.py" in found["evidence"]) == (
        True,
        False,
    )


@pytest.mark.parametrize(("start_ms", "expected"), [(30, "stalls"), (200, "data-bound")])
def test_starting_workers_has_one_cure_however_long_it_takes(start_ms, expected):
    steps = [[("data", 3, start_ms * (n % 10 == 0) + 1), ("backward", 2, 10)] for n in range(50)]
    starts = [1 + 11 * number + start_ms * (number // 10) for number in range(0, 50, 10)]
    forks = [measurement(start, of="step measurement", new_processes=1) for start in starts]
    found = findings(trace("a", steps, *forks))
    assert found[expected]["advice"].endswith("with persistent_workers=True.")
    assert found.keys() <= {expected, "warm-up"}


def test_a_job_that_its_own_busy_workers_starve_is_pointed_at_their_line():
    machine = {"worker_cores_used": 1.5, "cores_used": 0.5, "usable_cores": 2, "all_cores_used": 2}
    found = findings(
        trace("a", [[("data", 3, 5), *STEP]] * 40, workers=2, queue_share=0.4, machine=machine)
    )
    assert list(found) == ["cpu-starved"]
    assert f"train.py:{WORKERS_LINE}" in found["cpu-starved"]["evidence"]
    assert "num_workers" not in found["cpu-starved"]["advice"]


def test_a_loader_with_no_workers_gets_as_many_as_hide_it():
    path = trace("a", [[("data", 3, 30), *STEP]] * 20, code(3, loader=True))
    assert findings(path)["data-bound"]["advice"].startswith("Raise num_workers to 3.")


@pytest.mark.parametrize(
    ("machine", "evidence", "advice"),
    [
        ({"all_cores_used": 16}, "other programs use 15 cores", "Stop the other programs"),
        ({"usable_cores": 2, "throttled_share": 0.9}, "runs out in 90.0%", "container's CPU limit"),
        (
            {"worker_cores_used": 15, "worker_cores_queued": 17, "all_cores_used": 16},
            "child processes 32 cores",
            "lower num_workers",
        ),
    ],
)
def test_a_starved_job_says_who_has_the_cores(machine, evidence, advice):
    found = findings(trace("a", [STEP] * 40, queue_share=0.6, machine=machine))
    assert list(found) == ["cpu-starved"]
    assert evidence in found["cpu-starved"]["evidence"]
    assert advice in found["cpu-starved"]["advice"]
    assert found["cpu-starved"]["saving_ns"] == 6 * MS


def diff(cli, *paths):
    return json.loads(cli("diff", *paths, "--format", "json")[1])["step"]["line"]


def test_diff_names_the_line_that_grew_also_after_it_has_moved(cli):
    trace("a", [[*STEP, ("forward", 3, 5)]] * 30, machine={"cores_used": 0})
    trace("b", [[*STEP, ("forward", 8, 15)]] * 30, code(8, "work3()"), machine={"cores_used": 0})
    grown = diff(cli, "a", "b")
    assert (grown["line"], round(grown["before_ns"] / MS), round(grown["after_ns"] / MS)) == (
        8,
        5,
        15,
    )
    assert "The line that grew is train.py:8: from 5ms to 15ms a step." in cli("diff", "a", "b")[1]
    assert diff(cli, "b", "a") is diff(cli, "a", "a") is None


def test_diff_names_the_workers_line_and_not_the_wait_for_it(cli):
    trace("a", [[("data", 3, 1), *STEP]] * 30, workers=1, busy=0.5)
    trace("b", [[("data", 3, 20), *STEP]] * 30, workers=1)
    assert (diff(cli, "a", "b")["line"], diff(cli, "a", "b")["worker"]) == (WORKERS_LINE, True)


def test_source_stays_text_in_every_output(cli):
    source = "</td><script>x()</script> [red]\x1b[2J"
    path = trace("a", [[(None, 1, 10)]] * 20, code(1, source))
    for output_format in ("table", "html"):
        text = cli("report", path, "--format", output_format)[1]
        assert ("\x1b" in text, "[red]" in text) == (False, True)
    assert "<script>x()" not in text
    assert analysis.load(path)["lines"][0]["source"] == source


def test_an_export_gives_the_same_lines_and_findings(cli):
    steps = [
        [*STEP, *[(None, "recompile", 200)] * (n % 10 == 5), (None, "garbage collection", 9)]
        for n in range(40)
    ]
    cli("report", trace("a", steps), "-o", "b.perfetto")
    original, export = analysis.load("a"), analysis.load("b.perfetto")
    assert (summary(export), export["findings"]) == (summary(original), original["findings"])
    assert len(export["findings"]) == 2


@pytest.mark.parametrize(
    "damaged",
    [
        line("samples", start_ns=0, samples=[1, 2]),
        line("samples", start_ns="x", samples=[]),
        line("samples", start_ns=0, samples=[10**30, 0, 1]),
        line("line", id=1, file=None),
        span("recompile", 1, 2, cat="xprof_tags", args={"line": []}),
    ],
)
def test_a_damaged_line_is_left_out_with_a_warning(damaged):
    report = analysis.load(trace("a", [STEP] * 20, damaged))
    assert len(report["lines"]) == 2
    assert report["warnings"] == [
        f"{Path('a')}: The report leaves out 1 malformed or unknown event."
    ]


def test_a_small_slowdown_neither_hides_stalls_nor_takes_their_line():
    steps = [
        [(None, 1, 3 + 2 * (number >= 20)), *[(None, 7, 200)] * (number % 10 == 9)]
        for number in range(50)
    ]
    found = findings(trace("a", steps))
    assert list(found) == ["stalls", "slowdown"]
    assert ["train.py:7" in each["evidence"] for each in found.values()] == [True, False]
