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
from xprof_tags.analysis import readers

BOOT = 1_740_000_000  # in seconds since the epoch
HOUR = 3600


def name_of(at, rank, pid, role="", host="node1", suffix=".trace.json"):
    stamp = time.strftime("%Y%m%d-%H%M%S", time.localtime(BOOT + at))
    return f"{stamp}-rank{rank}{role}-{host}-{pid}-1{suffix}"


def window(at, pid, rank=0, folder="", seconds=2, closed=True, boot=0, first_step=0, **header):
    """Write a window that opens `at` seconds after BOOT, with one range named after its pid."""
    header = {"format": 1, "rank": rank, "host": "node1", "backend": "nvtx"} | header
    header = {"worker": False, "command": "python train.py", **header}
    header["epoch_offset_ns"] = (BOOT + boot) * 10**9
    start, end = (at - boot) * 1000, (at - boot + seconds) * 1000
    events = [{"ph": "M", "name": "xprof_tags", "args": header}, *span(f"pid {pid}", start, end)]
    if not header["worker"]:
        events += step(first_step, start, end)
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
    "a fork that goes on with the loop": lambda: [[window(0, 7), window(1, 8, first_step=4)]],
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
    "one rank and then two": lambda: [[window(0, 10)], [window(3, 51, 1), window(9, 50)]],
    "two ranks and then one": lambda: [[window(0, 10), window(6, 11, 1)], [window(9, 50)]],
    "staggered ranks on two hosts, twice": lambda: [
        [window(at, pid), window(at + 8, pid, 1, host="node2")] for at, pid in ((0, 7), (11, 9))
    ],
    "two jobs at once": lambda: [
        [
            window(at, pid, seconds=9, command=command),
            window(1 - at, pid + 2, 1, seconds=9, command=command),
            worker(3, 40 - pid, command=command),
        ]
        for at, pid, command in ((0, 10, "python a.py"), (1, 11, "python b.py"))
    ],
    "other programs with other ranks, hours apart": lambda: [
        [window(0, 7, 1, command="python a.py")],
        [window(HOUR, 9, command="python b.py")],
    ],
    "containers with one pid and their own host names": lambda: [
        [window(5 * n, 1, host=f"pod{n}"), cprofile(5 * n + 2, 1)] for n in (0, 1)
    ],
    "containers with one pid, at once": lambda: [[window(n, 1, seconds=9)] for n in (0, 1)],
    "containers with one pid and their own commands": lambda: [
        [window(5 * n, 1, command=f"python train.py --lr {n}")] for n in (0, 1)
    ],
    "containers with one pid on two machines": lambda: [[window(9, 1, boot=-99)], [window(15, 1)]],
    "containers that only their tokens tell apart": lambda: [
        [window(at + n, 1, process_token=token) for n in (0, 3)]
        for at, token in ((0, "a"), (9, "b"))
    ],
    "a container that was killed and restarted": lambda: [
        [window(0, 1, closed=False)],
        [window(5, 1)],
    ],
}


@pytest.mark.parametrize("case", FOLDERS)
def test_runs_are_told_apart(case):
    runs = FOLDERS[case]()
    every_file = sorted(file for files in runs for file in files)
    mixed, latest = readers.read(["out"]), readers.read(["out"], latest=True)
    assert sorted(mixed.files) == sorted(latest.seen_files) == every_file
    assert (sorted(latest.files), latest.warnings) == (sorted(runs[-1]), [])
    assert latest.functions.keys() == readers.read(runs[-1]).functions.keys()
    assert {process.path for process in latest.processes} <= set(runs[-1])
    if len(runs) == 1:
        assert mixed.warnings == []
    else:
        assert mixed.warnings[0].startswith(f"out: This folder holds {len(runs)} runs")


def test_the_warning_names_the_newest_runs():
    for n in range(7):
        for rank in (0, 1):
            window(60 * n, 10 * n + rank + 1, rank, f"try{n}", command=f"python train.py {n}")
    (warning,) = analysis.load("out")["warnings"]
    date = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(BOOT + 360))
    assert f"(1) {date} on node1, `python train.py`, 2 ranks, in out/try6; (2) " in warning
    assert "; and 2 older runs. Use --latest" in warning


def test_each_path_has_its_own_newest_run():
    files = [window(10 * n, 7 + n, folder="ab"[n % 2]) for n in range(4)]
    trace = readers.read(["out/a", "out/b"], latest=True)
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
    trace = readers.read(["out"], latest=True)
    assert [warning.startswith(damaged) for warning in trace.warnings] == [True] * is_named
    assert damaged in trace.seen_files


def test_latest_does_not_fall_back_from_a_run_that_recorded_nothing():
    def run_folder(at):
        return time.strftime("run-%Y%m%d-%H%M%S-abcdef", time.localtime(BOOT + at))

    recorded = window(100, 7, folder=run_folder(99))
    Path("out", run_folder(0)).mkdir()
    assert readers.read(["out"], latest=True).files == [recorded]
    Path("out", run_folder(200)).mkdir()
    with pytest.raises(analysis.TraceError, match=f"{run_folder(200)}: This is the newest run"):
        readers.read(["out"], latest=True)
    assert readers.read(["out"]).files == [recorded]


def test_a_real_job_that_is_run_twice():
    settings = {"ENABLE_PROFILE": 1, "XPROF_TAGS_RECORD": "trace,cprofile"}
    job("run/epochs", **settings)
    first = readers.read(["xprof_out"])
    job("run/epochs", **settings)
    both, latest = readers.read(["xprof_out"]), readers.read(["xprof_out"], latest=True)
    assert (first.warnings, latest.warnings) == ([], [])
    assert sorted(first.files + latest.files) == sorted(both.files)
    assert ("holds 2 runs" in both.warnings[0], "epochs.py`" in both.warnings[0]) == (True, True)
    assert all(process.has_wall_clock for process in both.processes)


@pytest.mark.nsys
def test_the_command_and_the_host_under_nsys(tmp_path):
    script = shutil.copy(JOBS / "run/epochs.py", "my job.py")
    command = f"{os.path.basename(sys.executable)} 'my job.py'"
    (alone,) = readers.read([str(under_nsys(tmp_path, script)[0])]).processes
    assert (alone.command, alone.host, alone.has_wall_clock) == (command, os.uname()[1], True)

    for _ in range(2):
        run(sys.executable, "-m", "xprof_tags", "run", "-o", "out", "--", sys.executable, script)
    assert "holds 2 runs" in readers.read(["out"]).warnings[0]
    latest = readers.read(["out"], latest=True)
    assert ({process.command for process in latest.processes}, latest.warnings) == ({command}, [])
    (export,) = (file for file in latest.files if file.endswith(".sqlite"))
    assert export.replace(".sqlite", ".nsys-rep") in latest.seen_files
    assert not any(process.command for process in readers.read([export]).processes)

    # The report stands in for its damaged export.
    whole = analysis.load(os.path.dirname(export))
    os.truncate(export, 5000)
    report = analysis.load(os.path.dirname(export))
    assert (counts(report), report["warnings"][0].startswith(export)) == (counts(whole), True)
    assert any(file.endswith(".nsys-rep") for file in report["files"])
