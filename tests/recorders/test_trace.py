"""The built-in trace's files, and what happens when they can't be written."""

import json
import os
import platform
import shutil
import threading
import time
from pathlib import Path

import pytest

from support import counts, job, timeline, trace_events, trace_files
from xprof_tags import Profiler, analysis
from xprof_tags.analysis import read
from xprof_tags.recorders import machine

needs_schedstat = pytest.mark.skipif(
    not os.path.exists(machine._SCHEDULER_FILE), reason="the kernel has no schedstat"
)


def test_the_header_and_the_place_of_the_file(monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_PROCID", "3")
    prof = Profiler(enabled=True, backend="nvtx", output_dir="dé jà/vu")
    assert not os.listdir()
    monkeypatch.chdir("/")
    prof.mark("x")
    prof.close()
    (file,) = trace_files(tmp_path / "dé jà/vu")
    header = json.loads(file.read_text())[0]["args"]
    wanted = {"format": 1, "rank": 3, "host": platform.node(), "backend": "nvtx", "worker": False}
    assert wanted.items() <= header.items()


def test_open_ranges_are_clipped_where_the_window_closes():
    prof = Profiler(enabled=True, backend="nvtx", stop_step=1)
    with prof.range("block"):
        handle = prof.range_start("span")
        prof.profile_setup(0)
        prof.profile_setup(1)
    prof.range_end(handle)
    window, block, span, step = trace_events()
    assert block.end == window.end >= span.end >= step.end


def test_a_folder_that_cant_be_made_costs_only_the_trace(said):
    Path("taken").touch()
    with Profiler(enabled=True, backend="nvtx", output_dir="taken/out") as prof:
        assert len(list(prof.steps(range(3)))) == 3
    assert len(said()) == len(said("No trace can be written in")) == 1


def test_a_folder_deleted_in_mid_run_is_noticed_and_made_again(said):
    with Profiler(enabled=True, backend="nvtx", stop_step=1) as prof:
        prof.profile_setup(0)
        shutil.rmtree("xprof_out")
        prof.profile_setup(1)
        prof.profile_setup(0)
    assert len(said("deleted")) == 1
    assert timeline(trace_events()) == ["<window>", "<step 0>"]


def test_a_full_disk_stops_the_recording_and_not_the_training():
    done = job("recorders/small_disk")
    assert done.stdout == "499500\n"
    assert done.stderr.count("\n") == done.stderr.count("the trace ends here") == 1
    report = analysis.load("xprof_out")
    assert 5 < report["steps"]["count"] <= counts(report)["data"] < 1000


def cpu_ms_of_steps():
    events = [event for file in trace_files() for event in json.loads(file.read_text())]
    values = [event["args"] for event in events if "run_queue_ns" in event.get("args", {})]
    return [value["cpu_ns"] / 1e6 for value in values]


def compute(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def on_another_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def open_scheduler_files():
    links = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
    return [link for link in links if "schedstat" in link]


@needs_schedstat
def test_a_step_has_the_cpu_time_of_the_thread_that_began_it():
    with Profiler(enabled=True, backend="nvtx") as prof:
        prof.profile_setup(0)
        compute(0.1)
        on_another_thread(prof.end_step)
        prof.profile_setup(1)
        on_another_thread(lambda: compute(0.1))
        on_another_thread(lambda: prof.profile_setup(2))  # That thread is gone when its step ends.
        prof.profile_setup(3)
        compute(0.1)
    own, other_threads, *_, last = cpu_ms_of_steps()
    assert other_threads < 80 < min(own, last)
    assert analysis.load("xprof_out")["steps"]["count"] == 4
    assert not open_scheduler_files()


@needs_schedstat
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_keep_its_parents_scheduler_file():
    with Profiler(enabled=True, backend="nvtx") as prof:
        prof.profile_setup(0)
        if (child := os.fork()) == 0:
            os._exit(len(open_scheduler_files()))
        assert (os.waitpid(child, 0)[1], len(open_scheduler_files())) == (0, 1)


@needs_schedstat
def test_the_machines_load_includes_this_process():
    with Profiler(enabled=True, backend="nvtx") as prof:
        for _ in prof.steps(range(2)):
            compute(0.1)
    (process,) = read.read(["xprof_out"]).processes
    assert process.machine.cores_used / 2 < process.machine.all_cores_used < os.cpu_count() + 1
    assert process.machine.probe_mean_ns > 0


@pytest.mark.parametrize("content", [None, "", "0 0 0\n", "no numbers here\n"])
def test_steps_are_recorded_without_the_schedulers_statistics(monkeypatch, said, content):
    if content is not None:
        Path("schedstat").write_text(content)
    monkeypatch.setattr(machine, "_SCHEDULER_FILE", "schedstat")
    with Profiler(enabled=True, backend="nvtx") as prof:
        assert len(list(prof.steps(range(3)))) == 3
    assert (cpu_ms_of_steps(), said()) == ([], [])
    assert analysis.load("xprof_out")["steps"]["count"] == 3
