"""`xprof-tags diff`, on seeded noise."""

import json
import os
import random
import re
from pathlib import Path

import pytest

from support import job
from traces import MS, annotation, line, loop, profile, span, step, timed_loop, write

PLAIN = {"forward": 5, "optimizer": 1}


def noisy(path, seed, count=30, busy=0.0, **changes):
    """Write a run with noisy times. `busy` is the chance that another process delays a tag."""
    noise = random.Random(seed)

    def with_noise(ms):
        return ms * noise.uniform(1, 1.06) + (noise.random() < busy) * noise.expovariate(1 / ms)

    usual = {"data": 0.05, "forward": 10, "backward": 20, **changes}
    return loop(path, [{k: with_noise(ms) for k, ms in usual.items() if ms} for _ in range(count)])


@pytest.fixture
def verdicts(cli):
    def run(*arguments):
        result = json.loads(cli("diff", *arguments, "--format", "json")[1])
        return {tag["name"]: tag["verdict"] for tag in result["tags"]}

    return run


@pytest.fixture
def diff(cli):
    return lambda *arguments: json.loads(cli("diff", *arguments, "--format", "json")[1])


@pytest.fixture
def gate(cli):
    return lambda *arguments: cli("diff", *arguments, "--fail-slower", "10%")[0]


def stalling(path, at, count=60, ms=100, **usual):
    """Write a run whose optimizer takes `ms` in the steps `at`."""
    steps = [PLAIN | usual | ({"optimizer": ms} if n in at else {}) for n in range(count)]
    return loop(path, steps)


@pytest.mark.parametrize("seed", range(10))
def test_a_planted_slowdown_is_found_and_a_busy_machine_is_not_called_slower(seed, verdicts, gate):
    before, after = noisy("a", seed, busy=0.15), noisy("b", seed + 99, busy=0.15, forward=13)
    assert verdicts(before, after) == {"data": "same", "forward": "slower", "backward": "same"}
    assert verdicts(after, before)["forward"] == "faster"
    runs = noisy("c", seed), noisy("d", seed + 99, busy=0.7)
    assert "slower" not in verdicts(*runs).values()
    assert gate(*runs) == 2  # These traces say nothing of the machine, so the cause is unknown.


def test_too_few_steps_are_inconclusive(cli, verdicts):
    runs = noisy("a", 1, 3), noisy("b", 2, 3, forward=30)
    assert set(verdicts(*runs).values()) == {"inconclusive"}
    code, _, err = cli("diff", *runs, "--fail-slower", "10%")
    assert (code, "a verdict needs 6" in err) == (2, True)


def test_the_json_and_tags_that_come_and_go(cli):
    runs = loop("a", [{"old": 1, "x": 2}] * 6), loop("b", [{"x": 3, "new": 1}] * 6)
    tags = json.loads(cli("diff", *runs, "--format", "json")[1])["tags"]
    keys = ("name", "before_ns", "after_ns", "ratio", "verdict")
    assert sorted(tuple(tag[key] for key in keys) for tag in tags) == [
        ("new", None, MS, None, "added"),
        ("old", MS, None, None, "removed"),
        ("x", 2 * MS, 3 * MS, 1.5, "slower"),
    ]
    lines = cli("diff", *runs)[1].splitlines()
    assert ["x", "2ms", "3ms", "+50%", "slower"] in map(str.split, lines)


@pytest.mark.parametrize(
    ("ms", "threshold", "code"),
    [(13, "10%", 1), (13, "50", 0), (10.7, "10%", 0), (10.7, "5%", 1), (7, "0", 0), (13, "x", 2)],
)
def test_fail_slower(cli, ms, threshold, code):
    runs = loop("a", [{"x": 10}] * 10), loop("b", [{"x": ms}] * 10)
    assert cli("diff", *runs, "--fail-slower", threshold)[0] == code
    assert cli("diff", *runs)[0] == 0


@pytest.mark.parametrize(
    ("state", "times", "verdict"),
    [
        ({}, (15, 15), "slower"),
        ({"probe_ns": 1500}, (15, 13), "inconclusive"),
        ({"probe_ns": 1500}, (40, 13), "slower"),
        ({"probe_ns": 1500, "cores_used": 0.01, "all_cores_used": 0.01}, (15, 15), "slower"),
        ({"preemptions_per_s": 300, "cores_used": 0.1}, (200, 15), "inconclusive"),
        ({"preemptions_per_s": 300}, (13, 10), "inconclusive"),
    ],
)
def test_a_change_that_the_machine_could_explain_is_inconclusive(verdicts, state, times, verdict):
    quiet = {"probe_ns": 1000, "cores_used": 1, "preemptions_per_s": 3, "all_cores_used": 1}
    before = loop("a", [{"x": 10, "y": 10}] * 10, machine=quiet)
    after = loop("b", [dict(zip("xy", times, strict=True))] * 10, machine=quiet | state)
    assert verdicts(before, after)["x"] == verdict


def test_a_tag_of_every_fourth_step_is_judged_on_those_steps(cli, verdicts):
    def accumulating(path, ms, count):
        return loop(
            path, [{"x": 4, **({"update": ms} if n % 4 == 3 else {})} for n in range(count)]
        )

    assert verdicts(accumulating("a", 5, 24), accumulating("b", 50, 24))["update"] == "slower"
    _, out, err = cli("diff", accumulating("a", 5, 12), accumulating("b", 50, 12))
    assert ("50ms" in out, "for a verdict: update" in err) == (True, True)


# The whole step


def test_the_step_leads_the_table_and_the_json(cli, diff, monkeypatch):
    runs = stalling("a", ()), stalling("b", range(9, 60, 10), ms=101)
    step = diff(*runs)["step"]
    assert (step["before_ns"], step["after_ns"], step["ratio"]) == (6 * MS, 16 * MS, 16 / 6)
    assert (step["after_median_ns"], step["after_p95_ns"]) == (6 * MS, 106 * MS)
    monkeypatch.setenv("COLUMNS", "80")
    lines = cli("diff", *runs)[1].splitlines()
    assert lines[:2] == [
        "The step is slower: 6ms -> 16ms on average (2.7x).",
        "Most of the change is in optimizer: +10ms a step.",
    ]
    assert "The second run has a long step every 10 steps." in lines
    assert lines[-1].startswith("(untagged)")


@pytest.mark.parametrize(
    "change",
    [
        lambda n: {"ema": 20},
        lambda n: {None: 20},
        lambda n: {"optimizer": 100} if n % 10 == 9 else {},
        lambda n: {"optimizer": 100} if n % 10 == 0 else {},
        lambda n: {"checkpoint": 300} if n % 25 == 24 else {},
        lambda n: {"forward": 50, "optimizer": 10} if n % 10 == 3 else {},
        lambda n: {"optimizer": 100} if n in (9, 20, 30, 39, 50) else {},
        lambda n: {"optimizer": 100} if n in (2, 3, 11, 17, 30, 33, 34, 48, 57) else {},
        lambda n: {"optimizer": 20} if n >= 40 else {},
        lambda n: {"optimizer": 10} if n % 2 else {},
    ],
)
def test_a_slower_step_fails_the_gate_and_its_cure_is_faster(diff, gate, change):
    plain, changed = loop("a", [PLAIN] * 60), loop("b", [PLAIN | change(n) for n in range(60)])
    assert (gate(plain, changed), gate(changed, plain), gate(changed, changed)) == (1, 0, 0)
    assert diff(changed, plain)["step"]["verdict"] == "faster"


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc/thread-self/schedstat"), reason="needs schedstat")
def test_the_same_for_real_loops(diff, gate):
    job("analysis/changed_loops")
    for case in ("new-tag", "untagged", "stall"):
        assert gate("plain", case) == 1, diff("plain", case)["step"]
        assert diff(case, "plain")["step"]["verdict"] == "faster"


@pytest.mark.parametrize("at", [[0], [0, 1, 2], [31], [7, 12], [5, 9, 44]])
def test_a_warm_up_or_a_few_stalls_decide_nothing(diff, gate, at):
    plain, stalled = stalling("a", ()), stalling("b", at, ms=900)
    step = diff(plain, stalled)["step"]
    assert (step["verdict"], step["after_left_out"]) == ("inconclusive", at)
    # A warm-up is known for what it is. Other long steps may be the program's, so they don't pass.
    assert (gate(plain, stalled), gate(stalled, plain)) == (0 if at[0] == 0 else 2, 0)
    assert gate(stalled, loop("c", [PLAIN | {"ema": 2}] * 60)) == 1  # They hide nothing either.


def test_an_accident_among_periodic_stalls(gate):
    steps = [PLAIN | {"optimizer": 100 if n % 10 == 9 else 9 if n == 14 else 1} for n in range(40)]
    assert gate(stalling("a", ()), loop("b", steps)) == 1


@pytest.mark.parametrize("span", ["0:29", "5:32", "12:25", "20:28", "9:40"])
def test_where_a_window_cuts_periodic_stalls_changes_no_verdict(diff, span):
    run = stalling("a", range(9, 60, 10))
    for order in (("0:60", span), (span, "0:60")):
        step = diff(run, "--steps-before", order[0], "--steps-after", order[1])["step"]
        assert step["verdict"] in ("same", "inconclusive")


def test_steps_of_varying_length_are_paired_by_number(gate):
    noise = random.Random(0)
    lengths = [noise.uniform(2, 40) for _ in range(20)]
    before = loop("a", [{"forward": ms} for ms in lengths])
    assert gate(before, loop("b", [{"forward": ms, "ema": ms / 4} for ms in lengths])) == 1


def test_noise_in_many_tags_and_ranks_rarely_fails_the_gate(gate):
    def run(folder, seed):
        noise = random.Random(seed)
        for rank in range(4):
            steps = [{f"t{n}": noise.lognormvariate(0, 0.4) for n in range(20)} for _ in range(8)]
            loop(f"{folder}/{rank}", steps, rank=rank, pid=rank + 1)
        return folder

    runs = [run(f"run{seed}", seed) for seed in range(6)]
    codes = [gate(first, second) for first in runs for second in runs if first < second]
    assert (codes.count(1), codes.count(0) >= 14) == (0, True)


def test_a_renamed_or_dropped_tag_passes_the_gate(cli, diff, gate):
    before = loop("a", [{"x": 5}] * 8)
    assert "no tag in common" in cli("diff", before, loop("b", [{"y": 5}] * 8))[2]
    assert (gate(before, "b"), gate(before, loop("c", [{"x": 1, None: 4}] * 8))) == (0, 0)
    assert diff(before, "c")["step"]["untagged"]["after_ns"] == 4 * MS
    assert "Most of the change" not in cli("diff", before, loop("d", [{"y": 7}] * 8))[1]


def with_checkpoints(path, ms, every=10, tag="checkpoint"):
    events, now = [], 1
    for n in range(40):
        events += step(n, now, now + 10) + span("forward", now, now := now + 10)
        if n % every == every // 2:
            events += span(tag, now, now + ms) if tag else []
            now += ms
    return write(path, events)


@pytest.mark.parametrize(
    ("every", "tag", "code"), [(10, "checkpoint", 1), (10, None, 1), (40, "checkpoint", 2)]
)
def test_time_outside_the_steps_is_judged_too(cli, diff, gate, every, tag, code):
    runs = with_checkpoints("a", 10, every, tag), with_checkpoints("b", 300, every, tag)
    assert (gate(*runs), gate(*runs[::-1]), gate("b", "b")) == (code, 0, 0)
    outside = diff(*runs)["step"]["outside"]
    assert (outside["before_ns"], outside["after_ns"]) == (10 * MS / every, 300 * MS / every)
    assert "The time outside the steps is" in cli("diff", *runs)[1]


def two_passes(path, eval_steps, backward, name=lambda n: "train"):
    events, now = [], 1
    for n in range(30):
        end = now + 5 + backward
        events += (
            step(n, now, end) + span(name(n), now, end) + span("backward", now + 5, now := end)
        )
    for n in range(30, 30 + eval_steps):
        events += step(n, now, now + 3) + span("validate", now, now := now + 3)
    return write(path, events)


def test_each_pass_is_compared_with_its_counterpart(cli, diff, gate):
    before = two_passes("a", 60, 10)
    assert gate(before, two_passes("b", 10, 10)) == 0
    assert gate(before, two_passes("c", 120, 20)) == 1
    assert [(each["pass"], each["ratio"]) for each in diff("a", "c")["ranks"]] == [
        ('steps with "train"', 25 / 15),
        ('steps with "validate"', 1),
    ]
    assert "The step is slower: 15ms -> 25ms" in cli("diff", "a", "c")[1]


def test_a_pass_that_only_one_run_has_was_not_judged(gate):
    runs = two_passes("a", 0, 10), two_passes("b", 10, 10)
    assert (gate(*runs), gate(*runs[::-1])) == (2, 2)


def test_numbered_tags_are_compared_as_one_row(diff):
    runs = [two_passes(path, 10, ms, "Batch {}".format) for path, ms in (("a", 10), ("b", 20))]
    tags = {"/".join(tag["path"]): (tag["ratio"], tag["verdict"]) for tag in diff(*runs)["tags"]}
    assert (len(tags), tags["Batch N/backward"]) == (3, (2, "slower"))


def test_more_stalls_than_the_baselines_periodic_ones_fail_the_gate(gate):
    more = random.Random(0).sample(range(1, 100), 30)
    assert gate(stalling("a", range(19, 100, 20), 100), stalling("b", more, 100)) == 1


def test_a_warm_up_of_dozens_of_steps_is_a_slowdown(gate):
    plain, slow_start = stalling("a", (), 100), stalling("b", range(40), 100, ms=13)
    assert (gate(plain, slow_start), gate(slow_start, slow_start)) == (1, 0)


@pytest.mark.parametrize("seed", range(20))
def test_a_tag_that_runs_by_chance_makes_no_pass(diff, seed):
    noise = random.Random(seed)
    path = loop("a", [PLAIN | ({"aug": 1} if noise.random() < 0.5 else {}) for _ in range(60)])
    assert [each["pass"] for each in diff(path, path)["ranks"]] == [None]


# What can't be judged


def test_parts_that_are_each_under_the_limit_may_add_up_to_more(gate):
    def run(path, ms, gap):
        starts = [n * (ms + gap) for n in range(20)]
        return write(
            path, *(step(n, at, at + ms) + span("x", at, at + ms) for n, at in enumerate(starts))
        )

    assert gate(run("a", 10, 0), run("b", 10.9, 0.95)) == 2


def test_steps_with_no_device_time_are_not_passed_unseen(gate):
    timed, untimed = {"forward": (10, 10)}, {"forward": (50, None)}
    assert gate(timed_loop("a", [timed] * 40), timed_loop("b", [timed] * 10 + [untimed] * 30)) == 2


def test_a_rank_that_has_lost_its_steps_does_not_pass(gate):
    before, after = ranks("a", {0: 5, 1: 5}), ranks("b", {0: 5})
    write("b/1", span("x", 0, 5000), rank=1, pid=2)
    assert gate(before, after) == 2


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_gate_without_enough_steps_exits_2(cli, count):
    short = loop("a", [PLAIN] * count) if count else write("a", span("forward", 0, 5))
    for runs in ((short, short), (short, loop("b", [PLAIN] * 9)), ("b", short)):
        code, out, err = cli("diff", *runs, "--fail-slower", "10%")
        assert (code, out[:10], err.count("a verdict needs 6")) == (2, "No verdict", 1)
        assert cli("diff", *runs)[0] == 0


def test_host_times_of_queued_work_judge_the_step_but_blame_no_tag(cli, diff, gate):
    def run(path, ms):
        events = [
            span("data", n * ms, n * ms + ms - 1) + step(n, n * ms, n * ms + ms) for n in range(8)
        ]
        return write(path, line("notes", asynchronous=True), *events)

    result = diff(run("a", 60), run("b", 80))
    assert (result["step"]["verdict"], result["tags"][0]["verdict"]) == ("slower", "inconclusive")
    assert (gate("a", "b"), "Most of the change" in cli("diff", "a", "b")[1]) == (1, False)


def test_the_step_is_judged_on_the_device_if_both_runs_have_its_time(diff, monkeypatch, cli):
    before = timed_loop("a", [{"forward": (1, 20)}] * 8)
    after = timed_loop("b", [{"forward": (1, 20), "a long name " * 9: (0.05, 10)}] * 8)
    step = diff(before, after)["step"]
    assert (step["clock"], step["after_ns"], step["verdict"]) == ("device", 30 * MS, "slower")
    step = diff(before, loop("c", [{"forward": 1}] * 8))["step"]
    assert (step["clock"], step["before_ns"], step["verdict"]) == ("host", MS, "same")
    monkeypatch.setenv("COLUMNS", "80")
    assert max(map(len, cli("diff", before, after)[1].splitlines())) <= 80


# Ranks


def ranks(folder, times):
    for rank, ms in times.items():
        loop(f"{folder}/{rank}", [{"x": ms}] * 8, rank=rank, pid=rank + 1)
    return folder


def test_two_single_ranks_are_paired_whatever_their_numbers(diff, gate):
    def run(rank, ms):
        events = []
        for n in range(6):
            events += annotation(f"ProfilerStep#{n}", 9 * n, 9 * n + 9)
            events += annotation("fwd", 9 * n + 0.001, 9 * n + 0.001 + ms)
        path = profile(Path(f"{rank}.json"), events)
        path.write_text(
            json.dumps({"distributedInfo": {"rank": rank}} | json.loads(path.read_text()))
        )
        return path

    result = diff(run(0, 3), run(1, 6))
    assert (result["step"]["before_rank"], result["step"]["rank"]) == (0, 1)
    assert [(tag["name"], tag["ratio"], tag["verdict"]) for tag in result["tags"]] == [
        ("fwd", 2, "slower")
    ]
    assert gate("0.json", "1.json") == 1


def test_processes_that_state_no_rank_are_paired_by_their_tags(gate):
    def run(path, *tags):
        events = []
        for pid, (name, ms) in enumerate(tags, 5):
            for n in range(8):
                ranges = annotation(f"ProfilerStep#{n}", ms * n, ms * n + ms)
                ranges += annotation(name, ms * n + 0.01, ms * n + ms)
                events += [event | {"pid": pid} for event in ranges]
        return profile(path, events)

    actor, learner = ("act", 10), ("learn", 30)
    assert gate(run("a", actor, learner), run("b", learner, actor)) == 0


def test_one_slower_rank_leads_and_a_missing_one_is_named(cli, diff):
    runs = ranks("a", {0: 9, 1: 5, 2: 5}), ranks("b", {0: 9, 1: 8})
    result = diff(*runs)
    assert [(rank["rank"], rank["verdict"]) for rank in result["ranks"]] == [
        (0, "same"),
        (1, "slower"),
    ]
    code, out, err = cli("diff", *runs, "--fail-slower", "10%")
    assert (code, out.startswith("The step of rank 1 is slower")) == (1, True)
    assert "Only the first run has rank 2" in err


def test_runs_with_no_rank_in_common_say_so(cli, diff):
    runs = ranks("a", {0: 1, 1: 1}), ranks("b", {2: 1, 3: 1})
    code, _, err = cli("diff", *runs, "--fail-slower", "10%")
    assert (code, "nothing was compared" in err, diff(*runs)["step"]) == (2, True, None)


# Parts of runs


@pytest.mark.parametrize(
    "arguments",
    [
        "a a --steps-before :40 --steps-after 40:",
        "a --steps-before :40 --steps-after 40:",
        "a --steps-before :40 a --steps-after 40:",
        "a --steps :40 --steps-after 40:",
        "--steps 40: --steps-before :40 a a",
    ],
)
def test_two_parts_of_one_run(diff, arguments):
    stalling("a", range(40, 60), ms=20)
    step = diff(*arguments.split())["step"]
    assert (step["before_count"], step["after_count"], step["ratio"]) == (40, 20, 25 / 6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a", "Give a second run"),
        ("a --steps 1:9", "Give a second run"),
        ("a --steps-after 1:9", "Give a second run"),
        ("a --steps-before :9 --steps-after 90:", "--steps-after matches no step"),
        ("a a --steps-before 9:1", "contains no steps"),
    ],
)
def test_parts_that_cant_be_compared(cli, arguments, message):
    stalling("a", ())
    code, _, err = cli("diff", *arguments.split())
    assert (code, message in err) == (2, True)


def test_a_long_table_keeps_the_changed_tag_and_its_parents(cli):
    def run(path, ms):
        events = []
        for n in range(6):
            start = 100 * n
            events += step(n, start, start + 100) + span("model", start + 50, start + 99)
            events += span("head", start + 51, start + 51 + ms)
            for index in range(50):
                events += span("t" + "x" * index, start + index, start + index + 1)
        return write(path, events)

    out = cli("diff", run("a", 5), run("b", 9))[1]
    assert re.search(r"\nmodel .*\n  head .* slower\n", out)
    assert "tags with smaller changes" in out
    assert "tags with smaller changes" not in cli("diff", "a", "b", "--all")[1]
