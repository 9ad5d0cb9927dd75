"""What `xprof-tags diff` blames on the machine, and what it doesn't."""

import itertools
import json
import random

import pytest

from support import TESTS
from traces import MS, measurement, span, step, write
from xprof_tags.analysis import diff, readers
from xprof_tags.analysis.steps import StepSelection
from xprof_tags.analysis.summary import summarize

COMPUTING = {"forward": ("cpu", 8), "backward": ("cpu", 8), "optimizer": ("cpu", 4)}
WAITING = {name: ("sleep", ms) for name, (_, ms) in COMPUTING.items()}
MIXED = COMPUTING | {"backward": ("sleep", 8)}
WORKERS = {"data": ("worker", 12), "forward": ("cpu", 3)}
OPENMP = {"forward": ("openmp", 8), "optimizer": ("cpu", 4)}


def simulate(path, phases, *, rivals=0, speed=1, factors=None, has_scheduler=True):
    """Write a run that shares each CPU with `rivals` processes, and computes `speed` times as long.

    `factors` makes some phases longer, as a change of the code would.
    """
    noise, events, now, process_ms, all_queue_ms = random.Random(str(path)), [], 1, 0, 0
    for number in range(30):
        start, cpu_ms, queue_ms = now, 0, 0
        for name, (kind, ms) in phases.items():
            ms *= (factors or {}).get(name, 1)
            crowding = rivals * noise.uniform(0.3, 1.7)
            work_ms = ms * speed * noise.uniform(1, 1.03)
            cpu, blocked = {
                "cpu": (work_ms, 0),
                "openmp": (work_ms * (1 + 6 * crowding), 0),
                "sleep": (0.1, ms),
                "worker": (0.1, work_ms * (1 + crowding)),
            }[kind]
            queue = cpu * crowding
            events += span(name, now, now + cpu + queue + blocked)
            now += cpu + queue + blocked
            cpu_ms, queue_ms = cpu_ms + cpu, queue_ms + queue
            process_ms += cpu * (2 if kind == "openmp" else 1)
        events += step(number, start, now)
        all_queue_ms += queue_ms
        if has_scheduler:
            values = {"cpu_ns": cpu_ms * MS, "run_queue_ns": queue_ms * MS}
            events += measurement(start, of="step measurement", **values)
    machine = {
        "probe_ns": 3000 * speed,
        "cores_used": process_ms / now,
        "preemptions_per_s": all_queue_ms / 4 / now * 1000,
    }
    return write(path, events, machine=machine)


def compare(*paths):
    return diff.compare(*(summarize(readers.read([str(p)]), StepSelection()) for p in paths))


def fails(result, threshold=0.1):
    step_is_slower = diff.is_slower_than(result["step"], threshold)
    return step_is_slower or bool(diff.paths_slower_than(result, threshold))


@pytest.mark.parametrize("has_scheduler", [True, False])
@pytest.mark.parametrize("phases", [COMPUTING, WAITING, MIXED, WORKERS, OPENMP])
def test_the_machine_alone_changes_no_verdict(phases, has_scheduler):
    states = [{}, {"rivals": 1}, {"rivals": 4}, {"speed": 1.5}, {"rivals": 1, "speed": 1.5}]
    runs = [
        simulate(f"run{index}", phases, has_scheduler=has_scheduler, **state)
        for index, state in enumerate(states)
    ]
    for pair in itertools.permutations(runs, 2):
        result = compare(*pair)
        verdicts = {entry["verdict"] for entry in (result["step"], *result["tags"])}
        assert verdicts <= {"same", "inconclusive"}, pair


@pytest.mark.parametrize("rivals", [(1, 1), (0, 1), (4, 0), (4, 4)])
@pytest.mark.parametrize("phases", [COMPUTING, WAITING, MIXED])
def test_a_threefold_slowdown_is_found_on_a_busy_machine(phases, rivals):
    before = simulate("a", phases, rivals=rivals[0])
    for factors in ({"forward": 3}, {"backward": 3}, dict.fromkeys(phases, 3)):
        after = simulate("b", phases, rivals=rivals[1], factors=factors)
        assert fails(compare(before, after)), factors
        assert compare(after, before)["step"]["verdict"] == "faster", factors


@pytest.mark.parametrize("has_scheduler", [True, False])
@pytest.mark.parametrize("speed", [0.9, 1, 1.04])
@pytest.mark.parametrize("phases", [COMPUTING, WAITING, MIXED])
def test_30_percent_in_one_tag_is_found_on_a_quiet_machine(phases, speed, has_scheduler):
    before = simulate("a", phases, has_scheduler=has_scheduler)
    after = simulate("b", phases, speed=speed, factors={"forward": 1.3})
    assert diff.paths_slower_than(compare(before, after), 0.1) == ["forward"]


def test_the_gate_measures_a_slowdown_without_the_waits_for_a_cpu():
    after = simulate("b", COMPUTING, rivals=2, factors=dict.fromkeys(COMPUTING, 1.3))
    result = compare(simulate("a", COMPUTING), after)
    assert result["step"]["ratio"] > 3
    assert result["step"]["net_ratio"] == pytest.approx(1.3, abs=0.02)
    assert (fails(result, 0.1), fails(result, 0.5)) == (True, False)


def test_a_wait_for_a_cpu_that_cost_no_time_does_not_make_the_quiet_run_slower():
    def run(path, most_queue_ms):
        noise, events = random.Random(0), []
        for n in range(30):  # A worker on another CPU sets the pace.
            values = {"cpu_ns": 4 * MS, "run_queue_ns": noise.uniform(0, most_queue_ms) * MS}
            events += step(n, 10 * n, 10 * n + 10) + span("data", 10 * n, 10 * n + 10)
            events += measurement(10 * n, of="step measurement", **values)
        return write(
            path, events, machine={"probe_ns": 1, "cores_used": 0.4, "preemptions_per_s": 0}
        )

    assert not fails(compare(run("a", 6), run("b", 0)))


def waiting_run(path, wait_ms, **machine):
    """Each step computes for 0.3 ms, and is blocked for the rest."""
    events, now = [], 1
    for number, ms in enumerate(wait_ms):
        events += span("forward", now, now + ms) + step(number, now, now + ms)
        events += measurement(now, of="step measurement", cpu_ns=0.3 * MS, run_queue_ns=0)
        now += ms
    idle = {"probe_ns": 3000, "cores_used": 0.03, "preemptions_per_s": 0, "all_cores_used": 0.05}
    return write(path, events, machine=idle | machine)


@pytest.mark.parametrize(
    ("machine", "is_slower"),
    [
        ({}, True),
        ({"probe_ns": 4500}, True),  # Nothing else computed, so the CPU's speed can't matter.
        ({"probe_ns": 4500, "all_cores_used": 1}, False),
        ({"probe_mean_ns": 4500, "all_cores_used": 1}, False),
        ({"all_cores_stolen": 0.25}, False),
    ],
)
def test_a_longer_wait_is_the_machines_only_if_something_explains_it(machine, is_slower):
    before = waiting_run("a", [10, 10.2, 10.4] * 10, probe_mean_ns=3000)
    after = waiting_run("b", [13, 13.2, 13.4] * 10, **machine)
    assert fails(compare(before, after)) == is_slower


def test_a_busy_machine_passes_the_gate_with_a_warning(cli):
    runs = simulate("a", COMPUTING), simulate("b", COMPUTING, rivals=1)
    code, out, err = cli("diff", *runs, "--fail-slower", "10%")
    assert (code, "mean wait for a CPU" in out, "on a quiet machine" in err) == (0, True, True)


def test_a_slowdown_that_a_busy_baseline_hides_is_explained(cli):
    after = simulate("b", COMPUTING, factors=dict.fromkeys(COMPUTING, 2))
    code, out, _ = cli("diff", simulate("a", COMPUTING, rivals=4), after, "--fail-slower", "10%")
    assert (code, "Without waits for a CPU and stray long steps, it is 2.0x." in out) == (1, True)


def test_recorded_runs_of_mixed_phases_pass_against_each_other():
    """These are real runs of jobs/analysis/mixed_phases.py, most of them on a busy machine."""
    files = sorted((TESTS / "fixtures/mixed_phases").iterdir())
    runs = [summarize(readers.read([str(file)]), StepSelection()) for file in files]
    failures = [fails(diff.compare(*pair)) for pair in itertools.permutations(runs, 2)]
    assert (len(failures), sum(failures)) == (132, 0)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1, 0])
def test_a_damaged_machine_line_is_no_error(cli, value):
    machine = dict.fromkeys(("probe_ns", "cores_used", "preemptions_per_s"), value)
    path = write("b", *(step(n, 99 * n, 99 * n + 99) for n in range(8)), machine=machine)
    for runs in itertools.permutations((simulate("a", MIXED), path)):
        code, out, _ = cli("diff", *runs, "--format", "json")
        assert (code, "NaN" in out) == (0, False)
        assert json.loads(out)["step"]["verdict"] != "same"
