"""The frameworks' own profilers, cProfile and operator ranges, behind the same tags."""

import json
import os
import pstats
import sys
import threading
import time
from pathlib import Path

import pytest

from scenarios import NAMES, SCENARIOS, play
from support import (
    JOBS,
    REQUIRED,
    copy_job,
    counts,
    job,
    lacks_a_driver,
    nsys_events,
    problems,
    rows,
    run,
    trace_files,
    under_nsys,
)
from xprof_tags import Profiler, analysis
from xprof_tags.cli.demo import training


def test_a_profiler_that_needs_a_gpu_says_so_and_leaves_the_trace(kit, backend, said):
    play("tags_alone", backend=backend, record="trace,framework")
    assert len(said("record=framework is off")) == lacks_a_driver(backend)
    assert counts(analysis.load("xprof_out")) == {"work": 2}


def framework_files(backend):
    return sorted(Path("xprof_out").glob(f"*.{backend}.json"))


@pytest.mark.parametrize("name", [name for name, (_, lines) in SCENARIOS.items() if lines])
def test_the_frameworks_trace_has_the_built_in_traces_tags_and_counts(
    profilable, backend, name, said
):
    play(name, backend=backend, record="trace,framework")
    assert not said("record=")
    assert os.listdir() == ["xprof_out"]
    assert len(framework_files(backend)) == len(trace_files())
    for file in framework_files(backend):
        assert json.loads(file.read_bytes())["traceEvents"]
    own, theirs, both = map(analysis.load, (trace_files(), framework_files(backend), "xprof_out"))
    assert counts(theirs) == counts(own) == counts(both)
    assert problems(theirs) == problems(both) == []
    steps = [report["steps"] and report["steps"]["count"] for report in (own, theirs, both)]
    assert len(set(steps)) == 1


def test_times_operators_threads_and_awkward_names(profilable, backend, cli):
    net, long = profilable.net(), "long " * 60

    def elsewhere():
        with prof.range("elsewhere"):
            pass

    with Profiler(enabled=True, backend=backend, record="framework", sync=True) as prof:
        for _ in prof.steps(range(6)):
            with prof.range("sleep"):
                time.sleep(0.02)
            with prof.range("forward"), prof.range(long):
                net(profilable.tensor())
            (thread := threading.Thread(target=elsewhere)).start()
            thread.join()
    report = analysis.load("xprof_out")
    tags = rows(report)
    assert counts(report) == dict.fromkeys(
        ["data", "sleep", "forward", f"forward/{long}", "elsewhere"], 6
    )
    assert 20e6 <= tags["sleep"]["median_ns"] <= report["steps"]["median_ns"]
    assert 0.3 < tags["sleep"]["step_share"] < 1
    assert not [op for op in tags["sleep"]["operators"] if op["name"] != "DeleteVariable"]
    product = {"torch": "addmm", "paddle": ("matmul", "linear"), "mxnet": "ully"}[backend]
    product = (product,) if isinstance(product, str) else product
    assert any(word in op["name"] for op in tags["forward"]["operators"] for word in product)
    assert "Top operators" in cli("report", "xprof_out")[1]
    assert "Top operators of" in cli("diff", "xprof_out", "xprof_out")[1]


def test_names_in_the_file_are_the_true_ones(profilable, backend):
    play("any_name", backend=backend, record="framework")
    assert set(rows(analysis.load("xprof_out"))) == set(NAMES.values())


def test_ranges_that_close_out_of_order_cost_no_file(profilable, backend):
    with Profiler(enabled=True, backend=backend, record="framework") as prof:
        prof.start()
        first, second = prof.range("first"), prof.range("second")
        for action in (first.__enter__, second.__enter__):
            action()
        for block in (first, second):
            block.__exit__(None, None, None)
    assert counts(analysis.load("xprof_out")) == {"first": 1, "first/second": 1}


@pytest.mark.parametrize("first", ["theirs", "ours"])
def test_the_users_own_profiler_has_the_right_of_way(profilable, backend, first):
    done = job("recorders/two_profilers", backend, first)
    assert done.stderr.count("record=framework is off") == 1
    assert counts(analysis.load(trace_files())) == {"x": 1}
    events = json.loads(Path("theirs.json").read_text().replace("[\n,", "["))["traceEvents"]
    assert any(word in e.get("name", "") for e in events for word in ("add", "plus"))
    analysis.load("theirs.json")


@pytest.mark.torch
def test_a_torch_profiler_that_is_warming_up_is_left_alone():
    assert "another of torch's profilers is running" in job("recorders/torch_warm_up").stderr


def inside():
    time.sleep(0.01)


def outside():
    pass


def test_cprofile_holds_just_the_window(cli, monkeypatch):
    monkeypatch.setenv("RANK", "2")
    with Profiler(enabled=True, backend="nvtx", record="cprofile", start_step=1, stop_step=3) as p:
        for _ in p.steps(range(5)):
            (inside if p.active else outside)()
    assert sys.getprofile() is None
    (file,) = Path("xprof_out").iterdir()
    calls = {key[2]: value[0] for key, value in pstats.Stats(str(file)).stats.items()}
    assert (calls["inside"], "outside" in calls) == (2, False)
    report = analysis.load("xprof_out")
    assert report["warnings"] == []
    mine = next(each for each in report["functions"] if each["name"].startswith("inside ("))
    assert (mine["calls"], mine["rank"], mine["total_ns"] >= 20e6) == (2, 2, True)
    assert "time.sleep" in cli("report", file)[1]
    assert not any("perf_counter" in each["name"] for each in report["functions"])


def test_a_profile_py_that_hides_the_standard_one_is_named_and_the_rest_goes_on():
    copy_job("recorders/exit_on_import", "profile.py")
    said = run(sys.executable, copy_job("recorders/every_recorder", "train.py")).stderr
    assert said.count("profile.py hides the standard library's `profile`") == 1
    assert said.count("the nvtx backend has no profiler of its own") == 1
    assert said.count("its ranges need nsys") == 1
    assert counts(analysis.load("xprof_out")) == {"data": 4}


def test_a_framework_trace_that_cant_be_written_leaves_the_training_going(
    profilable, backend, said
):
    with Profiler(enabled=True, backend=backend, record="framework,cprofile", stop_step=1) as prof:
        prof.profile_setup(0)
        os.rmdir("xprof_out")
        Path("xprof_out").touch()
        prof.profile_setup(1)
        os.unlink("xprof_out")
        for step in (0, 1):
            prof.profile_setup(step)
    assert len(said("can be written in")) == 2
    assert len(os.listdir("xprof_out")) == 2


def test_the_demos_model_can_be_compared_across_recorders(profilable, backend, cli):
    for record in ("trace", "framework"):
        with Profiler(enabled=True, record=record, output_dir=record, start_step=50) as prof:
            training.train(training.make_model(backend), prof)
    tags = json.loads(cli("diff", "trace", "framework", "--format", "json")[1])["tags"]
    assert not {tag["verdict"] for tag in tags if tag["name"] == "forward"} & {"added", "removed"}


@pytest.mark.nsys
def test_operator_ranges_are_there_for_just_the_window(kit, backend, tmp_path):
    path, done = under_nsys(tmp_path, JOBS / "recorders/operator_ranges.py", backend)
    works = "hooks" in REQUIRED and backend != "mxnet"
    assert (done.stdout + done.stderr).count("operators is off") == (not works)
    if works:
        events = nsys_events(path)
        windows = [event for event in events if event.name == "window"]
        assert all(any(w.start <= e.start <= e.end <= w.end for w in windows) for e in events)
        found = counts(analysis.load(path))
        assert found["forward"] == 2
        assert any(tag.startswith("forward/") and "relu" in tag for tag in found)
