"""What `xprof-tags diff` blames on the machine, and what it doesn't."""

import itertools
import json
import random

import pytest

from support import TESTS
from traces import MS, measurement, span, step, timed_loop, write
from xprof_tags.analysis import diff
from xprof_tags.analysis.api import read_report
from xprof_tags.analysis.diff import gate
from xprof_tags.analysis.render import diff_json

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
    helper_ms = {"thread": 0, "worker": 0}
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
            helper_ms["thread"] += cpu * (kind == "openmp")
            helper_ms["worker"] += work_ms * (kind == "worker")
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
    for kind, ms in helper_ms.items() if has_scheduler else ():
        machine |= {f"{kind}_cores_used": ms / now, f"{kind}_cores_queued": rivals * ms / now}
    machine["all_cores_used"] = machine["cores_used"] + helper_ms["worker"] / now + rivals
    return write(path, events, machine=machine)


def comparison(*paths):
    return diff.compare(*(read_report(path, None, None) for path in paths))


def compare(*paths):
    return diff_json.build(comparison(*paths))


def exit_code(*paths, threshold=0.1):
    return gate.apply(comparison(*paths), threshold).exit_code


@pytest.mark.slow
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
        assert exit_code(before, after) == 1, factors
        assert compare(after, before)["step"]["verdict"] == "faster", factors


@pytest.mark.parametrize("has_scheduler", [True, False])
@pytest.mark.parametrize("speed", [0.9, 1, 1.04])
@pytest.mark.parametrize("phases", [COMPUTING, WAITING, MIXED])
def test_30_percent_in_one_tag_is_found_on_a_quiet_machine(phases, speed, has_scheduler):
    before = simulate("a", phases, has_scheduler=has_scheduler)
    after = simulate("b", phases, speed=speed, factors={"forward": 1.3})
    tags = compare(before, after)["tags"]
    assert [tag["name"] for tag in tags if tag["verdict"] == "slower"] == ["forward"]


@pytest.mark.parametrize("rivals", [(0, 0), (1, 1), (0, 1)])
def test_a_worker_that_does_more_work_is_told_from_one_that_waits_for_a_cpu(rivals):
    before = simulate("a", WORKERS, rivals=rivals[0])
    assert exit_code(before, simulate("b", WORKERS, rivals=rivals[1], factors={"data": 5})) == 1
    assert exit_code(before, simulate("c", WORKERS, rivals=rivals[1] + 3)) != 1


def test_a_baseline_whose_threads_spun_passes_nothing():
    slowed = simulate("b", OPENMP, factors={"forward": 3})
    assert exit_code(simulate("a", OPENMP, rivals=1), slowed) == 2


def test_a_longer_step_whose_cause_cant_be_told_does_not_pass(cli):
    runs = simulate("a", OPENMP), simulate("b", OPENMP, rivals=1)
    code, _, err = cli("diff", *runs, "--fail-slower", "10%")
    assert (code, "can't decide. The mean step is longer by more than 10%" in err) == (2, True)


@pytest.mark.parametrize(("host_ms", "code"), [(2, 1), (None, 2)])
def test_a_host_explains_device_time_only_where_it_held_the_device_up(host_ms, code):
    def run(path, device_ms):
        in_forward = host_ms or device_ms
        steps = [{"forward": (in_forward, device_ms), "log": (device_ms + 1 - in_forward, 1)}] * 12
        machine = {"probe_ns": 3000, "cores_used": 1, "preemptions_per_s": 0}
        helpers = {"thread_cores_used": 0, "thread_cores_queued": 0}
        helpers |= {"worker_cores_used": 4, "worker_cores_queued": 0}
        return timed_loop(path, steps, machine=machine | helpers)

    assert exit_code(run("a", 50), run("b", 65)) == code


def test_the_gate_measures_a_slowdown_without_the_waits_for_a_cpu():
    after = simulate("b", COMPUTING, rivals=2, factors=dict.fromkeys(COMPUTING, 1.3))
    result = compare(simulate("a", COMPUTING), after)
    assert result["step"]["ratio"] > 3
    assert result["step"]["net_ratio"] == pytest.approx(1.3, abs=0.02)
    assert (exit_code("a", "b"), exit_code("a", "b", threshold=0.5)) == (1, 0)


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

    assert exit_code(run("a", 6), run("b", 0)) != 1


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
    used = machine.get("all_cores_used", 0.05)
    before = waiting_run("a", [10, 10.2, 10.4] * 10, probe_mean_ns=3000, all_cores_used=used)
    after = waiting_run("b", [13, 13.2, 13.4] * 10, **machine)
    assert (exit_code(before, after) == 1) == is_slower


def test_a_busy_machine_passes_the_gate_with_a_warning(cli):
    runs = simulate("a", COMPUTING), simulate("b", COMPUTING, rivals=1)
    code, out, err = cli("diff", *runs, "--fail-slower", "10%")
    assert (code, "mean wait for a CPU" in out, "on a quiet machine" in err) == (0, True, True)


def test_a_slowdown_that_a_busy_baseline_hides_is_explained(cli):
    after = simulate("b", COMPUTING, factors=dict.fromkeys(COMPUTING, 2))
    code, out, _ = cli("diff", simulate("a", COMPUTING, rivals=4), after, "--fail-slower", "10%")
    assert (code, "Without the machine's part and stray long steps, it is 2.0x." in out) == (
        1,
        True,
    )


def test_recorded_runs_of_mixed_phases_pass_against_each_other():
    """These are real runs of jobs/analysis/mixed_phases.py, most of them on a busy machine."""
    files = sorted((TESTS / "fixtures/mixed_phases").iterdir())
    runs = [read_report(file, None, None) for file in files]
    pairs = itertools.permutations(runs, 2)
    codes = [gate.apply(diff.compare(*pair), 0.1).exit_code for pair in pairs]
    assert (len(codes), codes.count(1)) == (132, 0)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1, 0])
def test_a_damaged_machine_line_is_no_error(cli, value):
    machine = dict.fromkeys(("probe_ns", "cores_used", "preemptions_per_s"), value)
    path = write("b", *(step(n, 99 * n, 99 * n + 99) for n in range(8)), machine=machine)
    for runs in itertools.permutations((simulate("a", MIXED), path)):
        code, out, _ = cli("diff", *runs, "--format", "json")
        assert (code, "NaN" in out) == (0, False)
        assert json.loads(out)["step"]["verdict"] != "same"
