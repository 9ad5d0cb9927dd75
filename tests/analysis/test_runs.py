"""Which files are one run, and what a folder with several gives."""

import cProfile
import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from support import JOBS, counts, job, run, under_nsys
from traces import annotation, overlapping, profile, span, step
from xprof_tags import analysis
from xprof_tags.analysis import read

BOOT = 1_740_000_000  # in seconds since the epoch
HOUR = 3600


def name_of(at, rank, pid, role="", host="node1", suffix=".trace.json"):
    stamp = time.strftime("%Y%m%d-%H%M%S", time.localtime(BOOT + at))
    return f"{stamp}-rank{rank}{role}-{host}-{pid}-1{suffix}"


def window(at, pid, rank=0, folder="", seconds=2, closed=True, **header):
    """Write a window that opens `at` seconds after BOOT, with one range named after its pid."""
    header = {"format": 1, "rank": rank, "host": "node1", "backend": "nvtx"} | header
    header = {"worker": False, "command": "python train.py", **header}
    header["epoch_offset_ns"] = BOOT * 10**9
    start, end = at * 1000, (at + seconds) * 1000
    events = [{"ph": "M", "name": "xprof_tags", "args": header}, *span(f"pid {pid}", start, end)]
    if not header["worker"]:
        events += step(0, start, end)
        events += overlapping("window", start, end, "xprof_tags") if closed else []
    role = "-worker" if header["worker"] else ""
    path = Path("out", folder, name_of(at, rank, pid, role, header["host"]))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps([{"pid": pid, **event} for event in events]))
    return str(path)


def worker(at, pid, **options):
    return window(at, pid, worker=True, seconds=1, **options)


def cprofile(at, pid, rank=0):
    path = Path("out", name_of(at, rank, pid, suffix=".prof"))
    path.parent.mkdir(exist_ok=True)
    profiler = cProfile.Profile()
    profiler.runcall(sorted, [])
    profiler.dump_stats(path)
    return str(path)


def foreign(at, pid):
    """Write a framework profiler's own trace, which states no rank."""
    Path("out").mkdir(exist_ok=True)
    start = (BOOT + at) * 1000
    events = [{**event, "pid": pid} for event in annotation("x", start, start + 2000)]
    return profile(f"out/{pid}-{at}.json", events)


def run_folder(number):
    return f"run-20250219-12000{number}-abc12{number}"


#: Each returns the files of each run, with the newest run last.
FOLDERS = {
    "ranks on two hosts, whose windows are far apart": lambda: [
        [
            window(0, 7, command="python train.py --local-rank=0"),
            window(HOUR, 7, 1, host="node2", command="python train.py --local-rank=1"),
        ]
    ],
    "ranks in folders of their own": lambda: [[window(9 * n, 7 + n, n, f"r{n}") for n in (0, 1)]],
    "ranks that each ran under `run`": lambda: [
        [window(5 * n, 7 + n, n, run_folder(n)) for n in (0, 1)]
    ],
    "processes of one `run` that share a rank": lambda: [
        [window(0, pid, 0, run_folder(0)) for pid in (7, 8)]
    ],
    "a profiler, workers and a cProfile in each epoch": lambda: [
        [
            file
            for n in range(3)
            for file in (window(n * HOUR, 7), worker(n * HOUR, 20 + n), cprofile(n * HOUR + 2, 7))
        ]
    ],
    "forks that train at once": lambda: [[window(0, pid, process_token="a") for pid in (7, 8, 9)]],
    "one command started twice at once": lambda: [[window(0, 7)], [window(1, 8)]],
    "a copy in another folder": lambda: [[window(0, 7), window(0, 7, folder="copy")]],
    "a framework's own traces of one process": lambda: [[foreign(0, 7), foreign(HOUR, 7)]],
    "a framework's own traces of two ranks": lambda: [[foreign(0, 7), foreign(1, 8)]],
    "a script run twice": lambda: [
        [window(at, pid), worker(at - 1, pid + 1), cprofile(at + 2, pid)]
        for at, pid in ((1, 70), (6, 30))
    ],
    "twice with cProfile alone": lambda: [[cprofile(0, 9), cprofile(2, 9)], [cprofile(5, 8)]],
    "twice under a framework's own profiler": lambda: [[foreign(0, 8)], [foreign(5, 7)]],
    "two folders of `run`": lambda: [[window(5 * n, 7, 0, run_folder(n))] for n in (0, 1)],
    "two folders of `run`, with different ranks": lambda: [
        [window(HOUR * n, 7 + n, n, run_folder(n))] for n in (0, 1)
    ],
    "two captures of one job": lambda: [
        [window(5 * n, 7 + rank, rank, f"capture-{n}") for rank in (0, 1)] for n in (0, 1)
    ],
    "one rank and then two": lambda: [
        [window(0, 10, run_id="a", world_size=1)],
        [window(3 + 6 * n, 51 - n, 1 - n, run_id="b", world_size=2) for n in (0, 1)],
    ],
    "two ranks and then one": lambda: [[window(0, 10), window(6, 11, 1)], [window(9, 50)]],
    "staggered ranks on two hosts, twice": lambda: [
        [window(at, pid), window(at + 8, pid, 1, host="node2")] for at, pid in ((0, 7), (11, 9))
    ],
    "other programs with other ranks, hours apart": lambda: [
        [window(0, 7, 1, command="python a.py")],
        [window(HOUR, 9, command="python b.py")],
    ],
    "containers with one pid and their own host names": lambda: [
        [window(5 * n, 1, host=f"pod{n}"), cprofile(5 * n + 2, 1)] for n in (0, 1)
    ],
    "containers with one pid and their own commands": lambda: [
        [window(5 * n, 1, command=f"python train.py --lr {n}")] for n in (0, 1)
    ],
    "containers that only their tokens tell apart": lambda: [
        [window(at + n, 1, process_token=token) for n in (0, 3)]
        for at, token in ((0, "a"), (9, "b"))
    ],
    "a rank that starts an hour late": lambda: [
        [window(HOUR * n, 7, n, f"r{n}", run_id="a", world_size=2) for n in (0, 1)]
    ],
    "two hosts with a launcher each": lambda: [
        [window(n, 7, n, host=f"node{n}", run_id=f"id{n}", world_size=2) for n in (0, 1)]
    ],
    "two jobs at once": lambda: [
        [
            *(window(at, pid + n, n, seconds=9, run_id=name, world_size=2) for n in (0, 1)),
            worker(3, 99 - pid, run_id=name, main_pid=pid),
        ]
        for at, pid, name in ((0, 10, "a"), (1, 20, "b"))
    ],
    "a job that lost rank 1, and then one that lost rank 0": lambda: [
        [window(HOUR * n, 7 + n, n, run_id=f"id{n}", world_size=2)] for n in (0, 1)
    ],
    "one shell that launches its ranks twice": lambda: [
        [window(at, at + 7 + n, n, run_id="a", world_size=2) for n in (0, 1)] for at in (0, 9)
    ],
    "a container that was killed and restarted": lambda: [
        [window(0, 1, closed=False, run_id="a")],
        [window(5, 1, run_id="b")],
    ],
}


@pytest.mark.parametrize("case", FOLDERS)
def test_runs_are_told_apart(case):
    runs = FOLDERS[case]()
    every_file = sorted(file for files in runs for file in files)
    default, latest = read.read(["out"]), read.read(["out"], latest=True)
    assert (default.files, sorted(latest.seen_files)) == (latest.files, every_file)
    assert (sorted(latest.files), latest.warnings) == (sorted(runs[-1]), [])
    assert latest.functions.keys() == read.read(runs[-1]).functions.keys()
    assert {process.path for process in latest.processes} <= set(runs[-1])
    if len(runs) == 1:
        assert default.warnings == []
    else:
        assert default.warnings[0].startswith(f"out: This folder holds {len(runs)} runs")


def test_the_warning_names_the_newest_run():
    for n in range(7):
        for rank in (0, 1):
            window(60 * n, 10 * n + rank + 1, rank, f"try{n}", command=f"python train.py {n}")
    (warning,) = analysis.load("out")["warnings"]
    date = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(BOOT + 360))
    assert f"7 runs. Only the newest is used: {date}, on node1, `python train.py`" in warning
    assert "out/try6" in warning


def test_each_path_has_its_own_newest_run():
    files = [window(10 * n, 7 + n, folder="ab"[n % 2]) for n in range(4)]
    trace = read.read(["out/a", "out/b"], latest=True)
    assert trace.files == files[2:]
    assert trace.warnings[0].startswith("These paths hold 2 runs")
    assert "--latest" not in trace.warnings[0]


@pytest.mark.parametrize(
    ("at", "folder", "is_named"), [(0, "", False), (0, "old", False), (99, "", True)]
)
def test_latest_names_a_damaged_file_unless_it_is_of_an_older_run(at, folder, is_named):
    window(0, 7), window(1, 8, folder="old"), window(50, 9)
    damaged = window(at, 10, 1, folder)
    Path(damaged).write_bytes(bytes(100))
    trace = read.read(["out"], latest=True)
    assert [warning.startswith(damaged) for warning in trace.warnings] == [True] * is_named
    assert damaged in trace.seen_files


def test_latest_does_not_fall_back_from_a_run_that_recorded_nothing():
    def run_folder(at):
        return time.strftime("run-%Y%m%d-%H%M%S-abcdef", time.localtime(BOOT + at))

    recorded = window(100, 7, folder=run_folder(99))
    Path("out", run_folder(0)).mkdir()
    assert read.read(["out"], latest=True).files == [recorded]
    Path("out", run_folder(200)).mkdir()
    with pytest.raises(analysis.TraceError, match=f"{run_folder(200)}: This is the newest run"):
        read.read(["out"])


def test_a_real_job_that_is_run_twice():
    settings = {"ENABLE_PROFILE": 1, "XPROF_TAGS_RECORD": "trace,cprofile"}
    job("run/epochs", **settings)
    first = read.read(["xprof_out"])
    job("run/epochs", **settings)
    both, latest = read.read(["xprof_out"]), read.read(["xprof_out"], latest=True)
    assert (first.warnings, latest.warnings) == ([], [])
    assert sorted(first.files + latest.files) == sorted(both.seen_files)
    assert [len({each.run.id for each in t.processes}) for t in (first, latest)] == [1, 1]
    assert first.processes[0].run.id != latest.processes[0].run.id
    assert ("holds 2 runs" in both.warnings[0], "epochs.py`" in both.warnings[0]) == (True, True)
    assert all(process.has_wall_clock for process in both.processes)


@pytest.mark.nsys
def test_the_command_and_the_host_under_nsys(tmp_path):
    script = shutil.copy(JOBS / "run/epochs.py", "my job.py")
    command = f"{os.path.basename(sys.executable)} 'my job.py'"
    (alone,) = read.read([str(under_nsys(tmp_path, script)[0])]).processes
    assert (alone.command, alone.host, alone.has_wall_clock) == (command, os.uname()[1], True)

    for _ in range(2):
        run(sys.executable, "-m", "xprof_tags", "run", "-o", "out", "--", sys.executable, script)
    assert "holds 2 runs" in read.read(["out"]).warnings[0]
    latest = read.read(["out"], latest=True)
    assert ({process.command for process in latest.processes}, latest.warnings) == ({command}, [])
    (export,) = (file for file in latest.files if file.endswith(".sqlite"))
    assert export.replace(".sqlite", ".nsys-rep") in latest.seen_files
    assert not any(process.command for process in read.read([export]).processes)

    # The report stands in for its damaged export.
    whole = analysis.load(os.path.dirname(export))
    os.truncate(export, 5000)
    report = analysis.load(os.path.dirname(export))
    assert (counts(report), report["warnings"][0].startswith(export)) == (counts(whole), True)
    assert any(file.endswith(".nsys-rep") for file in report["files"])
