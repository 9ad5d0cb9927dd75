"""`xprof-tags diff`, on seeded noise."""

import json
import random

import pytest

from traces import MS, loop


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


@pytest.mark.parametrize("seed", range(10))
def test_a_planted_slowdown_is_found_and_a_busy_machine_is_not_called_slower(seed, verdicts):
    before, after = noisy("a", seed, busy=0.15), noisy("b", seed + 99, busy=0.15, forward=13)
    assert verdicts(before, after) == {"data": "same", "forward": "slower", "backward": "same"}
    assert verdicts(after, before)["forward"] == "faster"
    assert "slower" not in verdicts(noisy("c", seed), noisy("d", seed + 99, busy=0.7)).values()


def test_too_few_steps_are_inconclusive(cli, verdicts):
    runs = noisy("a", 1, 3), noisy("b", 2, 3, forward=30)
    assert set(verdicts(*runs).values()) == {"inconclusive"}
    code, _, err = cli("diff", *runs, "--fail-slower", "10%")
    assert (code, "a verdict needs 6" in err) == (0, True)


def test_the_json_and_tags_that_come_and_go(cli):
    runs = loop("a", [{"old": 1, "x": 2}] * 6), loop("b", [{"x": 3, "new": 1}] * 6)
    tags = json.loads(cli("diff", *runs, "--format", "json")[1])["tags"]
    keys = ("name", "before_ns", "after_ns", "ratio", "verdict")
    assert sorted(tuple(tag[key] for key in keys) for tag in tags) == [
        ("new", None, MS, None, "added"),
        ("old", MS, None, None, "removed"),
        ("x", 2 * MS, 3 * MS, 1.5, "slower"),
    ]
    assert ["x", "0", "2ms", "3ms", "1.50", "slower"] in map(
        str.split, cli("diff", *runs)[1].split("\n")
    )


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
        ({"probe_ns": 1500}, (13, 10), "slower"),
        ({"probe_ns": 1500, "cores_used": 0.01}, (15, 15), "slower"),
        ({"preemptions_per_s": 300}, (200, 15), "inconclusive"),
        ({"preemptions_per_s": 300}, (13, 10), "slower"),
    ],
)
def test_a_change_that_the_machine_could_explain_is_inconclusive(verdicts, state, times, verdict):
    quiet = {"probe_ns": 1000, "cores_used": 1, "preemptions_per_s": 3}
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


def test_runs_with_nothing_in_common_say_so(cli):
    runs = loop("a", [{"x": 1}] * 6), loop("b", [{"x": 1}] * 6, rank=1)
    assert "nothing was compared" in cli("diff", *runs)[2]
