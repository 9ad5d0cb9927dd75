"""`slowdown` and `stalls`: when steps got slower, and in which tag."""

import itertools
import random

import pytest

from traces import MS, line, loop, measurement, span, step, timed_loop, write
from xprof_tags import analysis
from xprof_tags.analysis.model.text import duration


def run_with(extra, count=60, noise=0.05, seed=0, name="a", **options):
    """Steps of 6 ms, each changed by the tags that `extra` returns for its number."""
    rng = random.Random(seed)
    steps = [{"forward": 5, "optimizer": 1} | (extra(n) or {}) for n in range(count)]
    noisy = [{k: ms * rng.lognormvariate(0, noise) for k, ms in each.items()} for each in steps]
    return loop(name, noisy, **options)


def findings(*paths):
    return {each["id"]: each["evidence"] for each in analysis.load(paths)["findings"]}


@pytest.mark.parametrize(
    ("extra", "when", "where"),
    [
        (lambda n: n >= 40 and {"optimizer": 20}, "From step 40 on,", 'in "optimizer"'),
        (lambda n: n >= 8 and {"forward": 9}, "From step 8 on,", 'in "forward"'),
        (lambda n: n >= 55 and {"ema": 20}, "From step 55 on,", 'in "ema"'),
        (lambda n: n >= 50 and {None: 5}, "From step 50 on,", "outside all tags"),
        (lambda n: 20 <= n < 35 and {"optimizer": 20}, "From step 20 to 34,", 'in "optimizer"'),
        (lambda n: n >= 20 and {"forward": 10 * (n // 20)}, "From step 20 on,", 'in "forward"'),
    ],
)
def test_a_slowdown_names_its_first_step_and_the_tag_that_grew(extra, when, where):
    found = findings(run_with(extra))
    assert list(found) == ["slowdown"]
    assert found["slowdown"].startswith(when)
    assert f"The extra time is {where} (+" in found["slowdown"]


def test_a_slow_rise_is_dated_from_where_it_began():
    found = findings(run_with(lambda n: {"optimizer": 1 + max(n - 100, 0) / 10}, 300, noise=0.02))
    assert list(found) == ["slowdown"]
    assert 100 <= int(found["slowdown"].split()[2]) <= 110
    assert "the step grows from" in found["slowdown"]


def test_the_innermost_tag_that_explains_it_is_named():
    groups, now = [], 0
    for number in range(20):
        ms = 30 if number >= 10 else 2
        groups += [span("forward", now, now + 5 + ms), span("attention", now + 1, now + 1 + ms)]
        groups.append(step(number, now, now := now + 5 + ms))
    assert 'in "forward/attention" (+28ms)' in findings(write("a", *groups))["slowdown"]


@pytest.mark.parametrize(
    ("slow_steps", "how_often"),
    [
        (range(9, 60, 10), "Every 10th step stalls (6 of 60)"),
        (range(2, 60, 3), "Every 3rd step stalls (20 of 60)"),
        ((7, 19, 44), "Steps 7, 19 and 44 stall"),
        ((30,), "Step 30 stalls"),
    ],
)
def test_stalls_say_how_often_and_at_what_cost(slow_steps, how_often):
    found = findings(run_with(lambda n: n in slow_steps and {"optimizer": 201}, noise=0))
    assert list(found) == ["stalls"]
    cost = 200 * len(slow_steps) / (360 + 200 * len(slow_steps))
    assert found["stalls"] == (
        f'{how_often}, taking 206ms where others take 6ms. The extra time is in "optimizer" '
        f"(+200ms). Fixing this would save at most {duration(200e6 * len(slow_steps) / 60)} a step "
        f"({cost:.0%})."
    )


def test_a_slowdown_early_in_a_long_run():
    found = findings(run_with(lambda n: n >= 8 and {"forward": 20}, 300))
    assert found["slowdown"].startswith("From step 8 on,")


def test_stalls_with_different_causes_are_counted_apart():
    found = findings(
        run_with(lambda n: {"log": 12 * (n % 10 == 3), "save": 40 * (n % 25 == 24)}, 100)
    )
    save, log = found["stalls"].split(" Also, ")
    assert (save[:22], '"save"' in save) == ("Every 25th step stalls", True)
    assert (log[:22], '"log"' in log) == ("every 10th step stalls", True)


def test_stalls_that_come_in_bursts():
    found = findings(run_with(lambda n: n % 20 >= 14 and {"forward": 18}, 100))
    assert list(found) == ["stalls"]
    assert found["stalls"].startswith("Every 20 steps, 6 in a row stall (30 of 100)")


@pytest.mark.parametrize(
    ("ms", "expected"),
    [
        (lambda epoch, n: 90 if n == 4 else 5, "Step 4 stalls in 4 epochs"),
        (lambda epoch, n: 20 if epoch >= 2 else 5, "From step 0 of the 3rd epoch on"),
    ],
)
def test_step_numbers_that_start_again_in_each_epoch(ms, expected):
    groups, now = [], 0
    for epoch, n in itertools.product(range(4), range(10)):
        groups += [span("work", now, now + ms(epoch, n)), step(n, now, now := now + ms(epoch, n))]
    (finding,) = analysis.load(write("a", *groups))["findings"]
    assert finding["evidence"].startswith(expected)
    assert "--steps" not in finding["advice"]


def test_a_slowdown_and_stalls_are_told_apart():
    found = findings(
        run_with(lambda n: {"forward": 5 + 15 * (n >= 30), "save": 90 * (n % 10 == 5)})
    )
    assert '"forward"' in found["slowdown"]
    assert found["stalls"].startswith("Every 10th step stalls (6 of 60)")
    assert '"save"' in found["stalls"]


@pytest.mark.parametrize("noise", [0.05, 0.2, 0.5])
@pytest.mark.parametrize("count", [10, 40, 400])
def test_steps_that_merely_vary_give_no_finding(noise, count):
    for seed in range(8):
        found = findings(run_with(lambda n: {"forward": 50}, count, noise, seed))
        assert not {"slowdown", "stalls"} & set(found)


@pytest.mark.parametrize(
    "extra",
    [
        lambda n: n == 30 and {"forward": 60},  # a hiccup
        lambda n: n < 40 and {"forward": 8},  # a run that speeds up
        lambda n: n == 59 and {None: 90},  # the last step runs on until the program exits
    ],
)
def test_what_is_neither(extra):
    assert findings(run_with(extra)) == {}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("optimizer", []),
        ("scaler.step", []),
        ("save_optimizer", ["stalls"]),
        ("update_plot", ["stalls"]),
    ],
)
def test_gradient_accumulation_is_no_stall(name, expected):
    steps = [{"forward": 10} | ({name: 20} if n % 4 == 3 else {}) for n in range(40)]
    assert list(findings(loop("a", steps))) == expected


@pytest.mark.parametrize("slow_ms", [20, 50])
def test_time_spent_waiting_for_a_cpu_is_not_blamed_on_a_tag(slow_ms):
    groups, now = [], 1
    for number in range(40):
        ms = slow_ms if number >= 20 or number == 10 else 10
        waited = measurement(now, of="step measurement", run_queue_ns=(ms - 10) * MS)
        groups += [span("forward", now, now + ms), waited, step(number, now, now := now + ms)]
    found = findings(write("a", *groups))
    assert list(found) == ["cpu-starved"]
    assert "begins at step 20" in found["cpu-starved"]


@pytest.mark.parametrize(("wait_share", "is_named"), [(0.05, False), (0.45, True)])
def test_a_slowdown_on_a_busy_machine_says_so(wait_share, is_named):
    groups, now = [], 1
    for number in range(40):
        ms = 40 if number >= 20 else 10
        waited = measurement(now, of="step measurement", run_queue_ns=int(ms * wait_share * MS))
        groups += [span("forward", now, now + ms), waited, step(number, now, now := now + ms)]
    evidence = findings(write("a", *groups))["slowdown"]
    assert '"forward"' in evidence
    assert ("waits for a CPU for 45% of those steps" in evidence) == is_named


def test_on_a_gpu_only_device_time_counts():
    # The host runs ahead, and waits for the device when it logs.
    steps = [{"forward": (1, 20), "log": (190 if n % 10 == 9 else 0.1, 0.1)} for n in range(40)]
    assert findings(timed_loop("a", steps)) == {}
    steps = [
        {"forward": (1, 20 + 20 * (n >= 25)), "log": (19 + 20 * (n >= 25), 1)} for n in range(40)
    ]
    assert 'in "forward" (+20ms)' in findings(timed_loop("b", steps))["slowdown"]


def test_host_times_alone_give_neither():
    groups, now = [line("notes", asynchronous=True)], 0
    for number in range(40):
        ms = 200 if number % 10 == 9 else 20 if number > 15 else 2
        groups += [span("forward", now, now + ms), step(number, now, now := now + ms)]
    assert findings(write("a", *groups)) == {}


def test_the_rank_that_stalls_is_named_and_not_the_one_that_waits():
    waits = run_with(lambda n: {"backward": 5 + 100 * (n % 10 == 9)}, noise=0, name="0")
    logs = run_with(
        lambda n: {"backward": 5, "log": 100 * (n % 10 == 9)}, noise=0, name="1", rank=1
    )
    found = findings(waits, logs)
    assert list(found) == ["straggler"]
    assert found["straggler"].startswith(
        'On rank 1, "log" takes 10ms per step on average, as it is slow in 6 of 60 steps.'
    )


@pytest.mark.parametrize(("probe_ratio", "expected"), [(1.1, ["slowdown"]), (1.7, [])])
def test_a_cpu_that_turns_slower_is_not_blamed_on_the_code(probe_ratio, expected):
    groups, now = [], 1
    for number in range(40):
        ms, probe_ns = (18, 4000 * probe_ratio) if number >= 20 else (10, 4000)
        values = {"run_queue_ns": 0, "cpu_ns": ms * MS, "probe_ns": probe_ns}
        groups += [
            span("forward", now, now + ms),
            measurement(now, of="step measurement", **values),
        ]
        groups.append(step(number, now, now := now + ms))
    assert list(findings(write("a", *groups))) == expected
