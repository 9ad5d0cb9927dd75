"""`xprof-tags run`, with real jobs, real launchers and the real nsys."""

import os
import pty
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support import counts, run, script
from xprof_tags import analysis

XPROF = [sys.executable, "-m", "xprof_tags"]
LOOP = """
    import sys, time, xprof_tags
    prof = xprof_tags.Profiler()
    for step, _ in prof.steps(range(8)):
        with prof.range("work"):
            time.sleep(0.005)
    time.sleep(0.3)
    print("lived on with", sys.argv[1:])
    sys.exit(7)
"""


@pytest.fixture(params=["builtin", pytest.param("nsys", marks=pytest.mark.nsys)])
def tool(request):
    return request.param


def launch(tool, source, *options, arguments=(), code=0, **env):
    job = [sys.executable, script(source), *arguments]
    return run(*XPROF, "run", "--tool", tool, *options, "--", *job, code=code, **env)


def test_just_the_window_is_captured_and_the_job_lives_on(tool):
    awkward = ["$HOME;x", "a b", "--", "--steps"]
    for steps in ("2:5", "0:1"):
        done = launch(tool, LOOP, "--steps", steps, "-o", "dé %p vu", arguments=awkward, code=7)
        assert done.stdout.startswith(f"lived on with {awkward}\n")
        assert "Rank 0" in done.stdout
        assert "cut short" not in done.stderr
    reports = [analysis.load(folder) for folder in Path("dé %p vu").iterdir()]
    assert sorted(counts(report)["work"] for report in reports) == [1, 3]
    assert all(
        file.endswith((".sqlite", ".nsys-rep")) == (tool == "nsys") for file in reports[0]["files"]
    )


def test_with_no_steps_all_is_captured_and_views_count_once(tool):
    launch(tool, LOOP, "--record", "trace,cprofile", code=7)
    report = analysis.load("xprof_out")
    assert (counts(report), report["warnings"]) == ({"data": 8, "work": 8}, [])
    assert len(report["files"]) == 2 + (tool == "nsys")
    assert report["functions"]


@pytest.mark.parametrize(
    ("source", "code", "cause"),
    [(LOOP, 7, "the window was never reached"), ("pass", 0, "the script has no annotations")],
)
def test_an_empty_capture_is_diagnosed(tool, source, code, cause):
    assert cause in launch(tool, source, "--steps", "50:60", code=code).stderr
    assert not list(Path("xprof_out").iterdir())


FORKS = """
    import multiprocessing, xprof_tags
    work = xprof_tags.annotate(abs)
    prof = xprof_tags.Profiler()
    if __name__ == "__main__":
        with multiprocessing.get_context("{}").Pool(2) as pool:
            for _ in prof.steps(range(4)):
                pool.map(work, range(10))
            pool.close(), pool.join()
"""


@pytest.mark.nsys
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_under_nsys(method):
    done = launch("nsys", FORKS.format(method), "--steps", "1:3")
    assert ("nsys dropped the forked workers" in done.stderr) == (method == "fork")
    assert counts(analysis.load("xprof_out"), worker=True) == {"abs": 20}


@pytest.mark.nsys
def test_under_plain_nsys_forked_workers_warn(tmp_path):
    from support import under_nsys

    _, done = under_nsys(tmp_path, script(FORKS.format("fork")))
    assert "nsys drops the ranges of forked workers" in done.stdout + done.stderr


def test_the_job_keeps_its_terminal_and_gets_one_ctrl_c(tool):
    job = script("""
        import os, signal, time
        hits = []
        signal.signal(signal.SIGINT, lambda *_: hits.append(1))
        print("got", input(), [os.isatty(n) for n in range(3)], "ready", flush=True)
        while not hits:
            time.sleep(0.01)
        time.sleep(0.5)
        raise SystemExit(40 + len(hits))
    """)
    pid, terminal = pty.fork()
    if not pid:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.execv(sys.executable, [*XPROF, "run", "--tool", tool, "--", sys.executable, str(job)])
    os.write(terminal, b"typed\n")
    said = b""
    while b"ready" not in said:
        said += os.read(terminal, 999)
    os.write(terminal, b"\x03")
    assert b"got typed [True, True, True]" in said
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 41
    os.close(terminal)


def test_sigterm_reaches_the_job_and_what_it_wrote_is_reported(tool):
    job = script(LOOP.replace("time.sleep(0.3)", "print('ready', flush=True); time.sleep(60)"))
    command = [*XPROF, "run", "--tool", tool, "--steps", "1:3", "--", sys.executable, job]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        process.terminate()
        assert "2 steps" in process.stdout.read()
    assert process.returncode == 128 + signal.SIGTERM


@pytest.mark.nsys
def test_the_dry_run_and_flags_for_nsys(cli):
    def words(*options):
        code, out, _ = cli("run", "--dry-run", *options, "--", "python", "a b.py")
        assert (code, os.listdir()) == (0, [])
        return shlex.split(out)

    plain, window = words(), words("--steps", "1:2", "--backend", "paddle", "-t", "nvtx,osrt")
    assert not any("capture-" in word for word in plain)
    assert window[-4:] == ["-t", "nvtx,osrt", "python", "a b.py"]
    assert "--trace=cuda,nvtx" in set(plain) - set(window)
    assert {"PROFILE_STOP_STEP=2", "XPROF_TAGS_BACKEND=paddle", "--capture-range-end=stop"} < set(
        window
    )
    assert "--capture-range-end=none" in words("--steps", "1:2", "--until-exit")
    code, _, err = cli("run", "--no-such-flag", "--", "true")
    assert (code, "no-such-flag" in err) == (2, True)


@pytest.mark.nsys
def test_an_old_nsys_gets_no_capture_range():
    if not os.environ.get("XPROF_TAGS_TEST_OLD_NSYS"):
        pytest.skip("XPROF_TAGS_TEST_OLD_NSYS isn't set")
    old = next(Path(os.environ["XPROF_TAGS_TEST_OLD_NSYS"]).glob("**/target-linux-x64/nsys"))
    options = {"PATH": f"{old.parent}:{os.environ['PATH']}"}
    assert "capture-range" not in launch("nsys", LOOP, "--steps=2:5", "--dry-run", **options).stdout
    done = launch("nsys", LOOP, "--steps=2:5", code=7, **options)
    assert ("too old" in done.stderr, "3 steps" in done.stdout) == (True, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs a command"),
        (["python", "train.py"], "needs a command after `--`"),
        (["--", "./nothing"], "no such program"),
        (["--tool", "nsys", "--", "x"], "nsys isn't on PATH"),
        (["--stpes", "1:2", "--", "x"], "--stpes is no option"),
        (["--record", "video", "--", "x"], "cprofile"),
    ],
)
def test_bad_usage(cli, monkeypatch, arguments, cause):
    monkeypatch.setenv("PATH", "")
    code, _, err = cli("run", *arguments)
    assert (code, cause in err, os.listdir()) == (2, True, [])


RANKS = """
    import os, subprocess, sys, time, xprof_tags
    if len(sys.argv) == 1:
        ranks = [
            subprocess.Popen([sys.executable, __file__, str(n)], env={**os.environ, name: str(n)})
            for n, name in enumerate(["SLURM_PROCID", "OMPI_COMM_WORLD_RANK"])
        ]
        sys.exit(max(rank.wait() for rank in ranks))
    prof = xprof_tags.Profiler()
    for step, _ in prof.steps(range(4)):
        with prof.range("work"):
            # The window that triggers the capture is the one that ends it.
            while step == 0 and sys.argv[1] == "1" and not os.path.exists("first is inside"):
                time.sleep(0.01)
            while step == 2 and sys.argv[1] == "1" and not os.path.exists("first is done"):
                time.sleep(0.01)
            while step == 2 and sys.argv[1] == "0" and not os.path.exists("second is inside"):
                time.sleep(0.01)
        if step == 1:
            open(["first", "second"][int(sys.argv[1])] + " is inside", "w").close()
    time.sleep(2 * (sys.argv[1] == "0"))
    open("first is done", "w").close()
"""


@pytest.mark.nsys
@pytest.mark.parametrize("whole", [False, True])
def test_a_rank_that_is_cut_short_is_named_and_until_exit_keeps_it(whole):
    done = launch("nsys", RANKS, "--steps", "1:3", *["--until-exit"] * whole)
    assert ("window of rank 1 did" in done.stderr) == (not whole)
    report = analysis.load("xprof_out")
    assert counts(report, rank=0) == {"data": 2, "work": 2}
    if whole:
        assert counts(report, rank=1) == {"data": 2, "work": 2}
    assert all(tag["total_ns"] < 60e9 for tag in report["tags"])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


TRAINING = """
    import time, xprof_tags
    {start}
    prof = xprof_tags.Profiler()
    for step, _ in prof.steps(range(14)):
        with prof.range("forward"):
            time.sleep(0.002 + 0.05 * distributed.get_rank())
        with prof.range("backward"):
            distributed.all_reduce(ones)
"""


def two_ranks(tool, start, *launcher):
    job = script(TRAINING.format(start=start))
    options = ["--tool", tool, "--steps", "2:12", "--until-exit"]
    done = run(
        *XPROF, "run", *options, "--", sys.executable, "-m", *launcher, job, GLOO_SOCKET_IFNAME="lo"
    )
    assert 'straggler: On rank 1, "forward"' in done.stdout
    report = analysis.load("xprof_out")
    for rank in (0, 1):
        assert counts(report, rank=rank) == {"data": 10, "forward": 10, "backward": 10}


@pytest.mark.torch
def test_torchrun(tool):
    start = "import torch; from torch import distributed; ones = torch.ones(9)"
    start += "; distributed.init_process_group('gloo')"
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    two_ranks(tool, start, "torch.distributed.run", "--nproc-per-node=2", *address)


@pytest.mark.paddle
def test_paddles_launcher(tool, monkeypatch):
    monkeypatch.setenv("PADDLE_DISTRI_BACKEND", "gloo")
    start = "import paddle; from paddle import distributed; ones = paddle.ones([9])"
    start += "; distributed.init_parallel_env()"
    two_ranks(tool, start, "paddle.distributed.launch", "--nproc_per_node=2", "--host=127.0.0.1")
