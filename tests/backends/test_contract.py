"""Every backend, with its real framework, gives the same timeline: in the trace and under nsys."""

import json
import os
import signal
import sqlite3
import sys
import threading
from contextlib import closing

import pytest

from scenarios import SCENARIOS, check_two_tasks, play
from support import (
    JOBS,
    NEEDS_CUDA_BUILD,
    REQUIRED,
    TESTS,
    counts,
    job,
    nsys_events,
    problems,
    timeline,
    trace_events,
    trace_files,
    under_nsys,
    under_old_nsys,
)
from xprof_tags import Profiler, analysis

native = pytest.mark.skipif("hooks" not in REQUIRED, reason=NEEDS_CUDA_BUILD)


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_built_in_trace(backend, name):
    play(name, backend=backend)
    assert timeline(trace_events()) == SCENARIOS[name][1]
    assert len(trace_files()) == SCENARIOS[name][1].count("<window>")
    if name == "two_tasks":
        check_two_tasks(trace_events())


def play_all(profile, folder, backend):
    """Each scenario's events, and what the job said."""
    path, done = profile(folder, TESTS / "scenarios.py", "spans", XPROF_TAGS_BACKEND=backend)
    events, spans = nsys_events(path), json.loads((folder / "spans").read_text())
    with closing(sqlite3.connect(path)) as db:
        (zero,) = db.execute("SELECT utcEpochNs FROM TARGET_INFO_SESSION_START_TIME").fetchone()
    played = {n: [e for e in events if a <= zero + e.start < b] for n, (a, b) in spans.items()}
    assert sum(map(len, played.values())) == len(events)
    assert not trace_files(folder / "xprof_out")
    return played, done.stdout + done.stderr


@pytest.fixture(scope="session")
def captured(backend, tmp_path_factory):
    return play_all(under_nsys, tmp_path_factory.mktemp("nsys"), backend)[0]


@pytest.mark.nsys
@pytest.mark.parametrize("name", SCENARIOS)
def test_under_nsys(captured, name):
    events = captured[name]
    assert timeline(events) == SCENARIOS[name][1]
    windows = [event for event in events if event.name == "window"]
    for event in events:
        end = event.start if event.name == "begun inside" else event.end
        assert any(window.start <= event.start <= end <= window.end for window in windows)
    if name == "two_tasks":
        check_two_tasks(events)


@pytest.mark.nsys
def test_ranges_come_through_the_frameworks_own_hook_where_it_can_serve(backend, captured):
    events = {event.name: event for event in captured["every_call_and_colour"]}
    by_framework = {name for name, event in events.items() if event.native}
    if "hooks" not in REQUIRED:
        assert not by_framework
        return
    plain = {"Iter-0-a", "c"}
    assert (
        by_framework
        == {
            "torch": plain | {"plain", "span"},
            "paddle": plain,
            "mxnet": plain | {"b", "d", "Iter-0-pushed"},
        }[backend]
    )
    assert events["c"].color == {"torch": None, "paddle": 0x0000FF00, "mxnet": 0xFFCB4B16}[backend]


@pytest.mark.nsys
@pytest.mark.per_hook
@pytest.mark.parametrize("year", [2022, 2024])
def test_an_older_nsys_gets_the_same_timeline(backend, year, use_nsys, tmp_path):
    use_nsys(year)
    played, output = play_all(under_old_nsys if year == 2022 else under_nsys, tmp_path, backend)
    for name, (_, lines) in SCENARIOS.items():
        assert timeline(played[name]) == lines
    check_two_tasks(played["two_tasks"])
    assert "the nvtx package can't be used" not in output


@native
def test_the_real_cuda_profiler_is_started_and_stopped_once_in_order(backend, monkeypatch):
    monkeypatch.setenv("NVTX_INJECTION64_PATH", "a tool")
    prof = Profiler(enabled=True, backend=backend, start_step=1, stop_step=3)
    module, start, stop = {
        "torch": ("torch.cuda.profiler", "start", "stop"),
        "paddle": ("paddle.base.core", "nvprof_start", "nvprof_stop"),
        "mxnet": ("mxnet.cuda", "cuda_profiler_start", "cuda_profiler_stop"),
    }[backend]
    calls = []

    def spy(name, real):
        def call():
            calls.append((step, name))
            try:
                real()
            except (RuntimeError, OSError) as error:
                # With no GPU the real call gets this far. A start that raised gets no stop.
                if "driver" not in str(error).lower() and "device" not in str(error).lower():
                    raise

        return call

    for name in (start, stop):
        monkeypatch.setattr(f"{module}.{name}", spy(name, getattr(sys.modules[module], name)))
    for step in (0, 1, 1, 2, 3, 4):
        prof.profile_setup(step)
    prof.close()
    assert calls == [(1, start), (3, stop)]


def test_with_no_tool_no_build_warns_about_its_hooks(backend, said):
    with Profiler(enabled=True, backend=backend) as prof, prof.profile_tag(0, "x"):
        prof.mark("y")
    assert said() == []


def test_under_a_tool_a_cpu_build_says_once_why_it_falls_back(backend, said, monkeypatch):
    monkeypatch.setenv("NVTX_INJECTION64_PATH", "a tool")
    for _ in range(2):
        with Profiler(enabled=True, backend=backend) as prof:
            assert "untried" in prof.describe()
            for _ in range(3):
                with prof.range("x"):
                    pass
    falls_back = backend != "nvtx" and not prof._window.backend.preview().backend.has_hooks()
    assert len(said("NVTX hook can't be used")) == falls_back
    assert not said("Traceback")
    if backend != "nvtx":
        status = "failed" if falls_back else "live"
        assert f"range, by {backend}'s NVTX hook: {status}" in prof.describe()
    if backend in REQUIRED and backend != "nvtx":
        assert falls_back == ("hooks" not in REQUIRED)


#: Ways to leave a loop, and the exit code of each.
WAYS_OUT = {"break": 0, "exit": 3, "ctrl-c": -signal.SIGINT}
UNTIL_STEP_3 = ["<window>"] + [
    line for n in (1, 2, 3) for line in (f"<step {n}>", f"Iter-{n}-outer", f"Iter-{n}-outer/inner")
]


@pytest.mark.parametrize("way", WAYS_OUT)
def test_leaving_inside_the_window_finishes_the_trace(backend, way):
    job("backends/leave_early", way, code=WAYS_OUT[way], XPROF_TAGS_BACKEND=backend)
    assert timeline(trace_events()) == UNTIL_STEP_3


@pytest.mark.nsys
@pytest.mark.per_hook
@pytest.mark.parametrize("way", WAYS_OUT)
def test_leaving_inside_the_window_ends_every_nvtx_range(backend, way, tmp_path):
    # On a real SIGINT nsys itself stops collecting. And it loses the last events of a process
    # that ends by a signal, as Python does after KeyboardInterrupt: so this one exits with a code.
    command = [JOBS / "backends/leave_early.py", "raise" if way == "ctrl-c" else way]
    path, _ = under_nsys(
        tmp_path, *command, "--exit-on-error", code=None, XPROF_TAGS_BACKEND=backend
    )
    window, *others = events = nsys_events(path)
    assert timeline(events) == UNTIL_STEP_3
    assert max(event.end for event in others) < window.end


def test_after_sigkill_every_completed_step_is_in_the_report(backend):
    env = {"XPROF_TAGS_BACKEND": backend, "TMPDIR": os.getcwd()}
    job("backends/leave_early", "sigkill", code=-signal.SIGKILL, **env)
    assert not [name for name in os.listdir() if name.startswith("xprof_tags-")]
    report = analysis.load("xprof_out")
    assert report["steps"]["count"] == 2
    assert counts(report) == {"outer": 2, "outer/inner": 2}
    assert report["ranks"][0]["cut_short"]


def test_the_window_moves_under_eight_busy_threads(backend, said):
    prof = Profiler(enabled=True, backend=backend, start_step=1, stop_step=3)
    done, failures = threading.Event(), []
    laps = [threading.Semaphore(0) for _ in range(8)]

    def work(number):
        try:
            while not done.is_set():
                with prof.range(f"outer {number}"):
                    prof.range_push(f"inner {number}", "red")
                    done.wait(0.0001)
                    prof.range_pop()
                laps[number].release()
        except BaseException as error:
            failures.append(error)

    threads = [threading.Thread(target=work, args=(n,), daemon=True) for n in range(8)]
    for thread in threads:
        thread.start()
    for step in list(range(4)) * 15:
        prof.profile_setup(step)
        for lap in laps:  # Every thread runs a whole lap in every step.
            while lap.acquire(blocking=False):
                pass
            assert lap.acquire(timeout=30) and lap.acquire(timeout=30)  # noqa: PT018
    done.set()
    for thread in threads:
        thread.join()
    assert not failures
    assert not said("closed")
    assert len(trace_files()) == 15
    report = analysis.load("xprof_out")
    assert not problems(report)
    found = counts(report)
    assert all(found[f"outer {n}/inner {n}"] >= 30 for n in range(8))
    assert set(found) <= {p for n in range(8) for p in (f"outer {n}", f"inner {n}")} | {
        f"outer {n}/inner {n}" for n in range(8)
    }


@pytest.mark.nsys
def test_the_properties_hold_with_live_hooks(backend, tmp_path):
    arguments = [
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        TESTS / "_runtime/test_properties.py",
    ]
    _, done = under_nsys(tmp_path, *arguments, "-m", "contract", XPROF_TAGS_TEST_REQUIRE=backend)
    assert "1 passed" in done.stdout


@pytest.mark.nsys
@pytest.mark.per_hook
def test_past_the_name_limit_no_range_is_lost(backend, tmp_path):
    path, done = under_nsys(tmp_path, JOBS / "backends/many_names.py", XPROF_TAGS_BACKEND=backend)
    events = [event for event in nsys_events(path) if event.kind == "range"]
    assert len(events) == 11_150
    assert (events[9_999].name, events[9_999].color) == ("Iter-9999-work", 0xFFFF0000)
    late = events[10_049]
    if "hooks" in REQUIRED:
        assert (late.name, late.native, events[-1].name) == ("Iter-10049-work", True, "name 1099")
    else:
        assert (late.name, late.payload, events[-1].name) == ("work", 10_049, "(too many names)")
    has_color = backend == "mxnet" and "hooks" in REQUIRED
    assert (done.stdout + done.stderr).count("10,000 distinct names") == (not has_color)


def test_auto_takes_the_framework_whatever_the_order_of_imports(backend):
    assert job("backends/late_import", backend).stdout.split()[-1] == backend
    report = analysis.load("xprof_out")
    assert report["ranks"][0]["backend"] == backend
    assert counts(report) == {"imports": 1, "decorated at import": 1}
