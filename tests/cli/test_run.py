"""The options of `xprof-tags run`, and what it captures, with real jobs and the real nsys."""

import os
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from support import JOBS, convert_leftover_streams, counts, under_nsys
from xprof_tags import analysis


def test_just_the_window_is_captured_and_the_job_lives_on(launch, tool):
    awkward = ["$HOME;x", "a b", "--", "--steps"]
    for steps in ("2:5", "0:1"):
        done = launch(tool, "loop", "--steps", steps, "-o", "dé %p vu", arguments=awkward, code=7)
        assert done.stdout.startswith(f"lived on with {awkward}\n")
        assert "Rank 0" in done.stdout
        assert "did not record" not in done.stderr
    assert os.listdir() == ["dé %p vu"]
    reports = [analysis.load(folder) for folder in Path("dé %p vu").iterdir()]
    assert sorted(counts(report)["work"] for report in reports) == [1, 3]
    suffixes = sorted(Path(file).suffix for file in reports[0]["files"])
    assert suffixes == ([".json", ".nsys-rep"] if tool == "nsys" else [".json"])


def test_with_no_steps_all_is_captured_and_views_count_once(launch, tool):
    # Under nsys, the built-in trace is recorded even when --record leaves it out.
    launch(tool, "loop", "--record", "cprofile" if tool == "nsys" else "trace,cprofile", code=7)
    report = analysis.load("xprof_out")
    assert (counts(report), report["warnings"]) == ({"data": 8, "work": 8}, [])
    assert len(report["files"]) == 2 + (tool == "nsys")
    assert report["functions"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--auto",), ("--steps", "2:5")])
def test_a_script_with_its_own_switches_runs_as_it_does_alone(launch, tool, options):
    assert launch(tool, "own_switches", *options).stdout.startswith("20 updates\n")
    its_own = {"ENABLE_PROFILE": 1, "PROFILE_STOP_STEP": 9}
    assert launch(tool, "own_switches", *options, **its_own).stdout.startswith("9 updates\n")


def test_an_open_end_of_the_window_wins_over_a_configured_stop(launch):
    Path("xprof_tags.toml").write_text("stop_step = 1")
    launch("builtin", "loop", "--steps", "5:", code=7, PROFILE_STOP_STEP=2)
    assert counts(analysis.load("xprof_out"))["work"] == 3


@pytest.mark.nsys
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_under_nsys(launch, method):
    done = launch("nsys", "pool", "--steps", "1:3", arguments=[method])
    assert ("nsys dropped the forked workers" in done.stderr) == (method == "fork")
    assert counts(analysis.load("xprof_out"), worker=True) == {"abs": 20}


@pytest.mark.nsys
def test_under_plain_nsys_forked_workers_warn(tmp_path):
    _, done = under_nsys(tmp_path, JOBS / "run/pool.py", "fork")
    assert "nsys drops the ranges of forked workers" in done.stdout + done.stderr


@pytest.fixture
def dry_run(cli):
    def words(*options):
        code, out, _ = cli("run", "--dry-run", *options, "--", "python", "a b.py")
        assert (code, os.listdir()) == (0, [])
        return shlex.split(out)

    return words


@pytest.mark.nsys
def test_the_dry_run_and_flags_for_nsys(cli, dry_run):
    plain, window = dry_run(), dry_run("--steps", "1:2", "--backend", "paddle", "-t", "nvtx,osrt")
    assert not any("capture-" in word for word in plain)
    assert window[-4:] == ["-t", "nvtx,osrt", "python", "a b.py"]
    assert "--trace=cuda,nvtx" in set(plain) - set(window)
    expected = {"XPROF_TAGS_STOP_STEP=2", "XPROF_TAGS_BACKEND=paddle", "--capture-range-end=stop"}
    assert expected < set(window)
    assert "--capture-range-end=none" in dry_run("--steps", "1:2", "--until-exit")
    assert "--capture-range-end=stop" in dry_run("-c", "cudaProfilerApi")
    assert "--nvtx-capture=capture@xprof_tags" in dry_run("-c", "nvtx")
    code, _, err = cli("run", "--no-such-flag", "--", "true")
    assert (code, "no-such-flag" in err, os.listdir("xprof_out")) == (2, True, [])


@pytest.mark.nsys
@pytest.mark.parametrize("flag", ["--capture-range none", "-c none", "-cnone", "-c=none"])
def test_each_spelling_of_no_capture_range_drops_our_capture_flags(dry_run, flag):
    words = dry_run("--steps", "1:2", *flag.split())
    ours = words[words.index("profile") : -2 - len(flag.split())]
    assert not any(word.startswith(("--capture-range", "--nvtx-capture")) for word in ours)


@pytest.mark.nsys
def test_with_no_capture_range_the_report_still_holds_just_the_window(launch):
    launch("nsys", "loop", "--steps=2:5", "--capture-range=none", code=7)
    assert len(list(Path().glob("xprof_out/*/capture.sqlite"))) == 1
    assert counts(analysis.load("xprof_out")) == {"data": 3, "work": 3}


@pytest.mark.nsys
def test_the_job_outlives_a_session_that_nsys_shuts_down(launch):
    options = ["--steps=1:3", "--capture-range-end=stop-shutdown"]
    done = launch("nsys", "epochs", *options, arguments=["--pause"])
    assert "nsys failed" not in done.stderr
    assert counts(analysis.load("xprof_out")) == {"data": 4, "work": 4}


@pytest.mark.nsys
def test_cpu_sampling_sees_the_job(launch):
    pid = int(launch("nsys", "busy", "--sample=process-tree").stdout.split()[0])
    (export,) = Path().glob("xprof_out/*/capture.sqlite")
    with closing(sqlite3.connect(export)) as db:
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'COMPOSITE_EVENTS'").fetchone():
            pytest.skip("this kernel doesn't let nsys sample the CPU")
        sampled = db.execute("SELECT globalTid >> 24 & 0xFFFFFF FROM COMPOSITE_EVENTS").fetchall()
    assert (pid,) in sampled


@pytest.mark.nsys
def test_an_old_nsys_gets_no_capture_range(launch, use_nsys):
    use_nsys(2022)
    assert "capture-range" not in launch("nsys", "loop", "--steps=2:5", "--dry-run").stdout
    done = launch("nsys", "loop", "--steps=2:5", code=7)
    assert ("too old" in done.stderr, "3 steps" in done.stdout) == (True, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs a command"),
        (["python", "train.py"], "needs a command after `--`"),
        (["--", "./nothing"], "no such program"),
        (["--tool", "nsys", "--", "x"], "nsys isn't on PATH"),
        (["--stpes", "1:2", "--", "x"], "--stpes is not an option"),
        (["--record", "video", "--", "x"], "cprofile"),
    ],
)
def test_bad_usage(cli, monkeypatch, arguments, cause):
    monkeypatch.setenv("PATH", "")
    code, _, err = cli("run", *arguments)
    assert (code, cause in err, os.listdir()) == (2, True, [])


@pytest.mark.nsys
def test_steps_are_captured_under_nsys_2024(launch, use_nsys):
    use_nsys(2024)
    done = launch("nsys", "loop", "--steps", "2:5", code=7)
    assert "nvtx package" not in done.stderr
    convert_leftover_streams("xprof_out")
    report = analysis.load(list(Path("xprof_out").glob("*/*.sqlite")))
    assert (report["steps"]["count"], counts(report)) == (3, {"data": 3, "work": 3})
