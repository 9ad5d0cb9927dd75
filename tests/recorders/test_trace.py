"""The built-in trace's files, and what happens when they can't be written."""

import json
import os
import platform
import shutil
from pathlib import Path

from support import counts, job, timeline, trace_events, trace_files
from xprof_tags import Profiler, analysis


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
    assert 10 < report["steps"]["count"] <= counts(report)["data"] < 1000
