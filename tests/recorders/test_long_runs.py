"""With no stop step the trace stays small, and the report still covers the whole run."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from long_runs import counts_of, report_from_totals, shrink_limits
from support import (
    FRAMEWORKS,
    JOBS,
    OTHER_BACKEND,
    TESTS,
    counts,
    job,
    profiler_on,
    rows,
    trace_files,
)
from xprof_tags import analysis
from xprof_tags.recorders import trace_file

SOAK = JOBS / "long_runs/soak.py"


def line_of(cause):
    lines = SOAK.read_text().splitlines()
    return next(n for n, text in enumerate(lines, 1) if text.endswith(f"# cause: {cause}"))


def folder_bytes():
    return sum(file.stat().st_size for file in Path("xprof_out").iterdir())


def assert_stalls_are_named(report, steps):
    # Another program may hold up a step too, so these needn't be the very first.
    slowest = {each["step"]: each for each in report["steps"]["slowest"]}
    for step, seconds in ((steps // 3, 1.2), (steps // 2, 1.0)):
        assert slowest[step]["total_ns"] > seconds * 1e9
        assert abs(slowest[step]["start_ns"] - time.time_ns()) < 600e9
        assert (slowest[step]["path"], slowest[step]["line"]["line"]) == (
            ["data"],
            line_of("stall"),
        )


@pytest.mark.slow
def test_a_soak_with_stalls_and_a_kill(cli):
    job("long_runs/soak", 2400, "kill", code=-signal.SIGKILL)
    report = analysis.load("xprof_out")
    steps = report["steps"]
    assert 2200 < steps["count"] <= 2400
    assert steps["kept"] < 600
    assert counts(report) == dict.fromkeys(["data", "forward", "forward/attention"], steps["count"])
    assert rows(report)["data"]["total_ns"] > 2.2e9
    assert report["throughput"]["samples"] == pytest.approx(8e9 / steps["mean_ns"])
    assert_stalls_are_named(report, 2400)
    stalls = next(each for each in report["findings"] if each["id"] == "stalls")
    assert f'step 800, in "data", at soak.py:{line_of("stall")}' in stalls["evidence"]
    assert "data-bound" not in [each["id"] for each in report["findings"]]
    out = " ".join(cli("report", "xprof_out")[1].split())
    assert f"{steps['kept']} steps were kept in full" in out
    assert "Slowest steps step " in out


@pytest.mark.slow
def test_a_soak_that_is_read_while_it_runs_and_then_hangs():
    command, seen = [sys.executable, SOAK, "2400", "hang"], [0]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(TESTS), *sys.path])}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env) as process:
        try:
            deadline, report = time.monotonic() + 200, {"hangs": []}
            while not report["hangs"]:
                assert (process.poll(), time.monotonic() < deadline) == (None, True)
                time.sleep(0.3)
                if any(file.stat().st_size > 5000 for file in trace_files()):
                    report = analysis.load("xprof_out")
                    assert not [each for each in report["warnings"] if "leaves out this" in each]
                    seen.append(report["steps"]["count"])
        finally:
            process.kill()
    assert (seen[-1], report["hangs"][0]["step"], len(set(seen)) > 3) == (2400, 2400, True)
    assert 'in "data" for' in report["findings"][0]["evidence"]
    assert f"soak.py:{line_of('hang')}" in report["findings"][0]["evidence"]
    assert_stalls_are_named(report, 2400)


@pytest.mark.contract
def test_a_long_run_with_no_annotations(backend):
    if backend not in FRAMEWORKS or "hooks" in os.environ.get("XPROF_TAGS_TEST_REQUIRE", ""):
        pytest.skip(OTHER_BACKEND)
    job("long_runs/soak", 600, "exit", backend, OMP_NUM_THREADS=1)
    report = analysis.load("xprof_out")
    steps, calls = counts_of(report)
    assert (steps, calls["backward"], calls["optimizer"]) == (600, 600, 600)
    assert report["steps"]["kept"] < 500
    assert (rows(report)["evaluate"]["step_share"], calls["evaluate"]) == (0, 4)
    slowest = {each["step"]: each["path"] for each in report["steps"]["slowest"]}
    assert slowest[200] == slowest[300] == ["data"]


@pytest.fixture
def small_limits(monkeypatch):
    shrink_limits(monkeypatch.setattr)


def train(prof, steps, each_step=lambda: None):
    for step in range(steps):
        prof.profile_setup(step)
        with prof.range("forward"):
            each_step()


@pytest.mark.usefixtures("small_limits")
def test_the_disk_stays_flat_and_the_file_stays_a_trace():
    sizes = []

    def note_size():
        sizes.append(sum(file.stat().st_size for file in Path("xprof_out").glob("*.json")))

    with profiler_on() as prof:
        prof.start()
        train(prof, 4000, note_size)
    assert max(sizes) < 1.1 * trace_file.MOST_BYTES
    (file,) = Path("xprof_out").iterdir()
    assert json.loads(file.read_text())[0]["args"]["format"] == 2
    report = analysis.load(file)
    assert (counts(report), report["warnings"]) == ({"forward": 4000}, [])
    assert (report["steps"]["first"], report["steps"]["last"]) == (0, 3999)
    assert analysis.load(file, steps=":5")["steps"]["count"] == 5
    assert analysis.load(file, steps="3990:")["steps"]["count"] == 10


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("settings", [{"stop_step": 10**9}, {"start_step": "manual"}])
def test_an_explicit_window_keeps_every_step(settings):
    with profiler_on(**settings) as prof:
        prof.start()
        train(prof, 1500)
    assert folder_bytes() > trace_file.MOST_BYTES
    assert analysis.load("xprof_out")["steps"]["kept"] == 1500


@pytest.mark.usefixtures("small_limits")
def test_a_program_with_no_steps_is_bounded_too():
    with profiler_on() as prof, prof.range("serve"):
        for number in range(30_000):
            with prof.range(f"request {number}"):
                pass
    assert folder_bytes() < 2 * trace_file.MOST_BYTES
    assert counts(analysis.load("xprof_out")) == {"serve": 1, "serve/request N": 30_000}


@pytest.mark.usefixtures("small_limits")
def test_a_disk_that_is_too_full_for_the_copy_ends_only_the_trace(monkeypatch, said):
    def no_space(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(trace_file._Copy, "_copy_piece", no_space)
    figures = []
    with profiler_on() as prof:
        prof.on_metrics(figures.append, every=1000)
        train(prof, 3001)
    assert (len(said()), len(said("No space left")), len(figures)) == (1, 1, 3)
    assert len(os.listdir("xprof_out")) == 1
    assert analysis.load("xprof_out")["steps"]["kept"] > 100


@pytest.mark.usefixtures("small_limits")
def test_a_copy_that_fails_once_is_tried_again(monkeypatch, said):
    start, failures = trace_file._Copy.start, [OSError(errno.EMFILE, "Too many open files")]

    def fail_once(self, source):
        if failures:
            raise failures.pop()
        start(self, source)

    monkeypatch.setattr(trace_file._Copy, "start", fail_once)
    with profiler_on() as prof:
        train(prof, 2000)
    assert (failures, said(), analysis.load("xprof_out")["steps"]["count"]) == ([], [], 2000)


@pytest.mark.slow
@pytest.mark.parametrize(("epochs", "samples"), [(1, 1500), (30, 50)], ids=["kept", "restarted"])
def test_workers_are_bounded_and_keep_the_slowest_steps(epochs, samples):
    job("long_runs/workers", epochs, samples)
    report = analysis.load("xprof_out")
    assert folder_bytes() < 800_000  # It would be 2.5 MB.
    assert (report["steps"]["count"], counts(report)["slow sample"]) == (1500, 1)
    assert "in the parts that were kept" in repr(analysis.Report("xprof_out"))


def test_the_totals_agree_with_the_events():
    with profiler_on() as prof:
        with prof.range("load"):
            pass
        for epoch in range(3):
            with prof.range("epoch"):
                for step, _ in prof.steps(range(12)):
                    with prof.range("step1"), prof.range("inner"):
                        time.sleep(0.001)
                    prof.range_end(prof.range_start("step2"))
                    if step == epoch:
                        with prof.range("checkpoint"):
                            prof.count(tokens=5)
            with prof.range("evaluate"):
                time.sleep(0.002)
    exact, summed = analysis.load("xprof_out"), report_from_totals()
    assert counts_of(summed) == counts_of(exact)
    for key in ("total_ns", "untagged_ns", "first", "last"):
        assert summed["steps"][key] == pytest.approx(exact["steps"][key], abs=100)
    totals = [{tag["name"]: tag["total_ns"] for tag in each["tags"]} for each in (summed, exact)]
    assert totals[0] == pytest.approx(totals[1], abs=100)
    assert summed["throughput"] == pytest.approx(exact["throughput"], rel=0.001)
    assert summed["steps"]["median_ns"] == pytest.approx(exact["steps"]["median_ns"], rel=0.5)


def test_on_a_gpu_the_whole_run_is_in_device_time(gpu):
    gpu.require("torch", "mxnet")
    gpu.job("gpu/long_run")
    report = analysis.load("xprof_out")
    assert report["steps"]["kept"] < report["steps"]["count"] == 700
    tags = rows(report)
    assert tags["forward"]["device_share"] > 0.5
    assert tags["forward"]["device_share"] > tags["forward"]["step_share"]
    if gpu.backend == "torch":
        slowest = {each["step"]: each["path"] for each in report["steps"]["slowest"]}
        assert slowest[333] == ["forward"]
