"""Memory for each tag, and the tag that leaks."""

import random

import pytest

from support import rows
from traces import MIB, MS, line, loop, memory_loop
from xprof_tags import analysis

HEALTHY = {"data": 0, "forward": 100, "backward": -100, "log": 0}


def growth(steps, **options):
    findings = analysis.load(memory_loop("a", steps, **options))["findings"]
    return next((each["evidence"] for each in findings if each["id"] == "memory-growth"), None)


def test_what_each_tag_leaves_and_which_sets_the_peak(cli):
    path = memory_loop("a", [{"forward": {"embed": 10, "attention": 90}, "backward": -100}] * 3)
    report = analysis.load(path)
    assert {
        path: (tag["memory_net_bytes"], tag["memory_peak_bytes"])
        for path, tag in rows(report).items()
    } == {
        "forward": (300 * MIB, 600 * MIB),
        "forward/embed": (30 * MIB, 510 * MIB),
        "forward/attention": (270 * MIB, 600 * MIB),
        "backward": (-300 * MIB, None),
    }
    out = cli("report", path)[1]
    heading = '(GPU allocator): 500MiB after step 2; "forward/attention" sets the peak of 600MiB'
    assert heading in " ".join(out.split())
    assert ["backward", "-100MiB", "-300MiB", "-"] in map(str.split, out.splitlines())
    assert "<title>step 2: 500MiB</title>" in cli("report", path, "--format", "html")[1]


def test_without_memory_there_are_no_figures():
    report = analysis.load(loop("a", [{"x": 1}]))
    assert report["tags"][0]["memory_net_bytes"] is report["ranks"][0]["memory"] is None


@pytest.mark.parametrize("order", [1, -1])
def test_only_the_last_kind_of_memory_counts(order):
    notes = [
        line("notes", memory="resident", memory_from_ns=0),
        line("notes", memory="allocator", memory_from_ns=3 * MS),
    ]
    path = memory_loop("a", [{"x": 900}] * 2 + [{"x": 1}] * 3, *notes[::order], kind="resident")
    report = analysis.load(path)
    memory = report["ranks"][0]["memory"]
    assert (memory["kind"], memory["steps"]) == ("allocator", [2, 3, 4])
    assert report["tags"][0]["memory_net_bytes"] == 3 * MIB


def test_windows_with_different_kinds_of_memory_are_not_added_up(cli):
    resident = memory_loop("a", [{"x": 900}], kind="resident", window=(0, 5))
    assert "Memory (resident)" in cli("report", resident)[1]
    report = analysis.load([resident, memory_loop("b", [{"x": 1}], epoch_ms=10)])
    assert report["tags"][0]["memory_net_bytes"] == MIB


@pytest.mark.parametrize(
    ("step", "named"),
    [
        (HEALTHY | {"log": 1}, ["log"]),
        (HEALTHY | {"backward": 0}, ["forward"]),
        (HEALTHY | {"backward": -90}, ["forward"]),
        (HEALTHY | {"backward": -80, "optimizer": -20, "log": 1}, ["log"]),
        (HEALTHY | {"data": 1, "forward": 101, None: -1}, ["forward"]),
        (HEALTHY | {"log": 2, "metrics": 1}, ["log", "metrics"]),
        ({"train": HEALTHY | {"log": {"text": 0, "images": 1}}}, ["train/log/images"]),
        (HEALTHY | {None: 1}, []),
    ],
)
def test_the_tag_that_leaks_is_named(step, named):
    evidence = growth([step] * 10)
    assert evidence.split('"')[1::2] == named
    assert ("outside all tags" in evidence) == (not named)


def test_a_leak_is_found_behind_a_warm_up_and_in_noise():
    noise = random.Random(0)
    batches = [noise.uniform(0, 3) for _ in range(41)]
    steps = [HEALTHY | {"data": batches[n + 1] - batches[n], "log": 1} for n in range(40)]
    steps[0]["forward"] += 800
    assert growth(steps).split('"')[1::2] == ["log"]


def test_a_leak_in_every_fourth_step():
    evidence = growth([HEALTHY | {"log": 4 * (n % 4 == 0)} for n in range(32)], kind="resident")
    assert evidence.startswith("Resident memory grows by 1MiB per step")


def test_resident_memory_may_grow_unevenly_and_its_tag_is_only_a_hint():
    steps = [HEALTHY | {"log": change} for change in [1.4] * 26 + [0.8] * 24]
    (finding,) = analysis.load(memory_loop("a", steps, kind="resident"))["findings"]
    assert (finding["id"], "only a hint" in finding["advice"]) == ("memory-growth", True)


@pytest.mark.parametrize(
    "changes",
    [
        [0] * 20,
        [300] + [0] * 19,
        *([10] * grown + [0] * (20 - grown) for grown in (5, 10, 14, 17)),
        [10] * 15 + [0.004] * 5,
        [100 * 0.9**n for n in range(20)],
        [0] * 12 + [50] + [0] * 7,
        [10, 10, 10, -30] * 5,
        [0.001] * 20,
        [10] * 5,
    ],
)
def test_no_finding_for_growth_that_levels_off_or_is_trivial(changes):
    assert growth([HEALTHY | {"log": change} for change in changes]) is None
