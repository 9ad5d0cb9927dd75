"""`xprof-tags capture` against running jobs. Most look ten times a second, to keep this short."""

import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from support import (
    JOBS,
    NSYS_FLAGS,
    NSYS_LOST_THE_PROCESS,
    counts,
    nsys_events,
    nsys_lost_the_process,
    problems,
    trace_events,
)
from xprof_tags import analysis
from xprof_tags._runtime.capture import protocol
from xprof_tags.cli.capture import recording, roll_call, schedule
from xprof_tags.cli.capture.processes import Process, describe_each

pytestmark = pytest.mark.slow

FOLDER = Path("xprof_out")
REQUEST = FOLDER / ".xprof-request"
COMMAND = [sys.executable, "-m", "xprof_tags"]
PATIENT = ["--timeout", "200"]


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def statuses():
    found = []
    for path in FOLDER.rglob(".xprof-status-*"):
        with suppress(OSError, ValueError):
            found.append(json.loads(path.read_text()))
    return found


def wait_for_processes(count):
    wait_until(lambda: sum(each["step_s"] is not None for each in statuses()) >= count)


def wait_for_stage(stage):
    wait_until(lambda: (found := statuses()) and all(each["stage"] == stage for each in found))


@pytest.fixture
def spawn():
    """Starts a program in the background. At the end, the jobs are told to stop."""
    started = []

    def start(*command, env=(), **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        env = {**os.environ, **{key: str(value) for key, value in dict(env).items()}}
        started.append(subprocess.Popen([str(word) for word in command], env=env, **options))
        return started[-1]

    yield start
    Path("stop").touch()
    for process in started:
        with process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()


@pytest.fixture
def train(spawn, monkeypatch):
    """Starts `jobs/capture/NAME.py` with XPROF_TAGS_START_STEP=request."""
    monkeypatch.setattr(recording, "LEADS_S", (0.4, 1.75, 5, 15))

    def start(name, *arguments, before=(), launcher=(), **env):
        env = {"XPROF_TAGS_START_STEP": "request", "LOOK_INTERVAL_S": 0.1, **env}
        program = JOBS / "capture" / f"{name}.py"
        return spawn(*before, sys.executable, *launcher, program, *arguments, env=env)

    return start


def finish(*jobs):
    """Stops the jobs, which must have trained on. Returns what they have logged."""
    assert all(job.poll() is None for job in jobs)
    Path("stop").touch()
    logs = [job.communicate(timeout=200)[1] for job in jobs]
    assert [job.returncode for job in jobs] == [0] * len(jobs), logs
    return "".join(logs)


def folder_in(messages):
    return re.findall(r"xprof-tags report (\S+)", messages)[-1]


def steps_by_rank(folder):
    steps = {}
    for file in sorted(Path(folder).glob("*.trace.json"), key=lambda path: path.stat().st_mtime_ns):
        rank = int(re.search(r"-rank(\d+)-", file.name)[1])
        events = [e for e in json.loads(file.read_text()) if (e["ph"], e["name"]) == ("b", "step")]
        steps.setdefault(rank, []).extend(event["args"]["step"] for event in events)
    return {rank: sorted(numbers) for rank, numbers in steps.items()}


def test_captures_can_be_repeated_and_each_report_is_of_one(cli, train):
    job = train("loop", "setup", LOOK_INTERVAL_S=1)
    for options, count in (([], 20), (["--count", "3", "--record", "cprofile"], 3)):
        code, out, err = cli("capture", FOLDER, *options, *PATIENT)
        assert code == 0, err
        assert f": {count} steps (" in out
        assert ("\nfunction " in out) == bool(options)
        assert counts(analysis.load(folder_in(err))) == {"forward": count}
        assert "\x1b" not in err
    assert not finish(job)
    assert len(list(FOLDER.iterdir())) == 3
    assert "holds 2 runs" in cli("report", FOLDER)[2]
    _, out, err = cli("report", FOLDER, "--latest")
    assert (f": {count} steps (" in out, err) == (True, "")
    code, _, err = cli("capture", FOLDER, "--timeout", "0.2")
    assert code == 1
    assert re.search(r"No job answered.*\n.*Rank 0 .* ended after step \d+, \d+ s ago", err)


@pytest.mark.parametrize(
    ("style", "step_s"), [("setup", (0, 0)), ("tags", (0.002, 0.003)), ("epochs", (0.25, 0.25))]
)
def test_ranks_at_any_speed_capture_the_same_steps(cli, train, style, step_s):
    jobs = [train("loop", style, step_s[rank], RANK=rank, WORLD_SIZE=2) for rank in (0, 1)]
    wait_for_processes(2)
    code, _, err = cli("capture", FOLDER, "--count", "8", *PATIENT)
    assert code == 0, err
    steps = steps_by_rank(folder_in(err))
    assert steps[0] == steps[1]
    assert [rank["steps"]["count"] for rank in analysis.load(folder_in(err))["ranks"]] == [8, 8]
    assert not finish(*jobs)


@pytest.mark.parametrize(("lead_s", "why"), [(-1000, "came too soon"), (10**6, "has slowed down")])
def test_a_start_that_is_past_or_far_off_is_chosen_again(cli, train, monkeypatch, lead_s, why):
    jobs = [train("loop", "setup", RANK=rank, WORLD_SIZE=2) for rank in (0, 1)]
    monkeypatch.setattr(recording, "LEADS_S", (lead_s, *recording.LEADS_S))
    wait_for_processes(2)
    code, _, err = cli("capture", FOLDER, *PATIENT)
    assert (code, why in err) == (0, True), err
    steps = steps_by_rank(folder_in(err))
    assert steps[0] == steps[1]
    finish(*jobs)


def test_ranks_that_are_missing_are_named_and_the_rest_are_captured(cli, train, monkeypatch):
    monkeypatch.setattr(roll_call, "_WAIT_FOR_UNSEEN_S", 0.5)
    monkeypatch.setattr(roll_call, "_WAIT_FOR_SILENT_S", 2)
    env = {"WORLD_SIZE": 6, "XPROF_TAGS_RANKS": "0-2,4-5"}
    jobs = [train("loop", "setup", RANK=rank, **env) for rank in range(4)]
    wait_for_processes(4)
    jobs[1].send_signal(signal.SIGSTOP)
    jobs[2].kill()
    try:
        code, out, err = cli("capture", FOLDER, *PATIENT)
    finally:
        jobs[1].send_signal(signal.SIGCONT)
    assert code == 1
    assert "No answer came from ranks 1-2, 4-5." in err
    assert "No step has been reported in this folder by ranks 4-5." in err
    assert re.search(r"Rank 1 \(.*\) was last seen at step \d+, \d+ s ago", err)
    assert re.search(r"Rank 2 \(.*\) is dead, and was last seen at step \d+", err)
    assert "Rank 0 (nvtx): 20 steps" in out
    assert list(steps_by_rank(folder_in(err))) == [0]


def test_two_jobs_in_one_folder_get_a_report_each(cli, train):
    jobs = [train("loop", "setup"), train("loop", "tags")]
    wait_for_processes(2)
    code, out, err = cli("capture", FOLDER, "--count", "4", *PATIENT)
    assert (code, out.count(": 4 steps (")) == (0, 2), err
    assert all(f"(pid {job.pid})" in err for job in jobs)


def test_two_jobs_whose_ranks_cannot_be_told_apart_are_refused(cli, train):
    for _ in range(2):
        train("loop", "setup", RANK=1)
    wait_for_processes(2)
    code, out, err = cli("capture", FOLDER, *PATIENT)
    assert (code, out, "its own output_dir" in err) == (1, "", True)


@pytest.mark.parametrize("end", ["exit", "kill", "timeout"])
def test_a_capture_that_is_cut_short_reports_what_there_is(spawn, train, end):
    job = train("loop", "setup")
    wait_for_processes(1)
    options = ["--count", 10**6, *(["--timeout", "5"] if end == "timeout" else [])]
    command = spawn(*COMMAND, "capture", FOLDER, *options)
    wait_until(lambda: any(each["recorded"] for each in statuses()))
    if end == "exit":
        finish(job)
    elif end == "kill":
        job.kill()
    out, err = command.communicate(timeout=200)
    assert command.returncode == 1
    assert "forward" in out
    assert re.search(r"Rank 0 recorded [\w ,]+ of 1,000,000 steps", err)
    assert {"exit": "ended after", "kill": "is dead", "timeout": "time ran out"}[end] in err
    assert not REQUEST.exists()


def test_a_command_that_is_stopped_ends_its_capture(cli, spawn, train):
    job = train("loop", "setup")
    for number, code in ((signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)):
        command = spawn(*COMMAND, "capture", FOLDER, "--count", 10**6, *PATIENT, umask=0o077)
        wait_for_stage("recording")
        assert REQUEST.stat().st_mode & 0o777 == 0o644
        command.send_signal(number)
        assert command.wait(200) == code
        assert REQUEST.exists() == (number == signal.SIGKILL)
        wait_for_stage("withdrawn")
    assert cli("capture", FOLDER, *PATIENT)[0] == 0
    assert not finish(job)


def test_a_second_command_waits_for_its_turn(cli, spawn, train):
    train("loop", "setup")
    first = spawn(*COMMAND, "capture", FOLDER, "--count", 10**6, *PATIENT)
    wait_for_stage("recording")
    code, _, err = cli("capture", FOLDER, "--timeout", "0.3")
    assert (code, "while another `xprof-tags capture` held" in err) == (1, True)
    second = spawn(*COMMAND, "capture", FOLDER, *PATIENT)
    assert "Waiting for another" in second.stderr.readline()
    first.terminate()
    assert ": 20 steps (" in second.communicate(timeout=200)[0]
    assert second.returncode == 0


def test_a_terminal_gets_a_live_line(spawn, train):
    train("loop", "setup", 0.05)
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": 100}
    command = spawn(*COMMAND, "capture", FOLDER, *PATIENT, stderr=theirs, env=env)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk
    assert command.wait(200) == 0
    assert b"\x1b[2K" in shown
    assert b"xprof-tags: Waiting" not in shown


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_follow_each_capture_and_children_never_answer(cli, train, method):
    job = train("children", method)
    for count in (3, 5):
        code, _, err = cli("capture", FOLDER, "--count", count, *PATIENT)
        assert code == 0, err
        report = analysis.load(folder_in(err))
        assert counts(report, worker=True) == {"decode": 4 * count}
        assert not problems(report)
    assert "taken for a worker" in finish(job)
    assert [each["pid"] for each in statuses()] == [job.pid]
    assert not list(FOLDER.glob("*.json"))


def test_a_job_under_run_is_found_in_its_own_folder(cli, train):
    job = train("loop", "setup", before=[*COMMAND, "run", "--tool", "builtin", "--"])
    code, out, err = cli("capture", FOLDER, *PATIENT)
    assert (code, ": 20 steps (" in out) == (0, True), err
    finish(job)
    assert not list(FOLDER.rglob(".xprof-request*"))


@pytest.mark.parametrize("under_run", [False, True])
@pytest.mark.parametrize("stage", ["idle", "recording"])
def test_a_folder_that_becomes_read_only_ends_the_wait(spawn, train, under_run, stage):
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    if as_user and not shutil.which("setpriv"):
        pytest.skip("root can write anywhere, and setpriv isn't installed")
    run = [*COMMAND, "run", "--tool", "builtin", "--"] if under_run else []
    job = train("loop", "setup", before=[*as_user, *run])
    wait_for_processes(1)
    (folder,) = {path.parent for path in FOLDER.rglob(".xprof-status-*")}
    # It holds the job still, so that the folder changes before the job answers the first request.
    (pid,) = (each["pid"] for each in statuses())
    if stage == "idle":
        os.kill(pid, signal.SIGSTOP)
    impatient = [sys.executable, JOBS / "capture/impatient_command.py"]
    command = spawn(*as_user, *impatient, "capture", FOLDER, "--count", 10**6)
    if stage == "idle":
        wait_until((folder / REQUEST.name).exists)
    else:
        wait_until(lambda: any(each["recorded"] for each in statuses()))
        for path in folder.glob(".xprof-*"):
            path.chmod(0o444)
    folder.chmod(0o555)
    os.kill(pid, signal.SIGCONT)
    try:
        out, err = command.communicate(timeout=120)
    finally:
        folder.chmod(0o755)
    assert (command.returncode, f"{folder} can't be written any more" in err) == (1, True), err
    assert ("forward" in out) == (stage == "recording")
    finish(job)


def test_run_says_that_nobody_asked_for_a_capture(train):
    job = train("loop", "setup", before=[*COMMAND, "run", "--tool", "builtin", "--"])
    wait_for_processes(1)
    (message,) = finish(job).splitlines()
    assert "no `xprof-tags capture` asked for a window" in message


@pytest.mark.torch
def test_an_unannotated_job_under_run_auto(cli, train):
    job = train("unannotated", before=[*COMMAND, "run", "--auto", "--tool", "builtin", "--"])
    wait_for_processes(1)
    for count in (10, 3):  # The first crosses the end of an epoch.
        code, _, err = cli("capture", FOLDER, "--count", count, *PATIENT)
        assert code == 0, err
        phases = ("data", "forward", "backward", "optimizer")
        assert counts(analysis.load(folder_in(err))) == dict.fromkeys(phases, count)
    finish(job)


@pytest.mark.nsys
def test_under_nsys_both_record_the_capture(cli, train):
    nsys = ["nsys", *NSYS_FLAGS, "-t", "nvtx", "--export", "sqlite", "-o", "nsys"]
    job = train("loop", "setup", before=nsys)
    code, _, err = cli("capture", FOLDER, "--count", "5", *PATIENT)
    assert code == 0, err
    finish(job)
    if nsys_lost_the_process("nsys.sqlite"):
        pytest.skip(NSYS_LOST_THE_PROCESS)
    ours, theirs = trace_events(folder_in(err)), nsys_events("nsys.sqlite")
    assert [e.name for e in theirs].count("forward") == 5
    assert [e.payload for e in theirs if e.name == "step"] == [
        e.payload for e in ours if e.name == "step"
    ]


@pytest.mark.torch
def test_two_processes_under_torchrun(spawn, train):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    launcher = ["-m", "torch.distributed.run", *address, "--nproc-per-node=2"]
    job = train("distributed", launcher=launcher, GLOO_SOCKET_IFNAME="lo")
    wait_for_processes(2)
    for options in ([], ["--record", "framework"]):
        command = spawn(*COMMAND, "capture", FOLDER, *options, *PATIENT)
        out, err = command.communicate(timeout=220)
        assert command.returncode == 0, err
        assert re.search(r"Captured 20 steps, from step \d to step \d, on ranks 0-1", err)
        report = analysis.load(folder_in(err))
        for rank in (0, 1):
            assert counts(report, rank=rank, worker=False)["backward"] == 20
            assert options or counts(report, rank=rank, worker=True)["decode"]
        assert 'straggler: On rank 1, "forward"' in out
    finish(job)
    assert sorted(each["rank"] for each in statuses()) == [0, 1]


@pytest.mark.torch
def test_a_trainer_with_an_integration(cli, train):
    pytest.importorskip("lightning")
    job = train("lightning_fit")
    code, _, err = cli("capture", FOLDER, "--count", "7", *PATIENT)
    assert code == 0, err
    assert analysis.load(folder_in(err))["steps"]["count"] == 7
    finish(job)


def test_a_recorder_that_fails_in_the_job_is_reported(cli, train):
    train("loop", "setup")
    code, out, err = cli("capture", FOLDER, "--record", "trace,framework", *PATIENT)
    assert (code, "forward" in out) == (1, True)
    assert "No framework file came from rank 0" in err


@pytest.mark.parametrize("plant", [os.mkfifo, os.mkdir, lambda path: os.symlink("../mine", path)])
def test_rubbish_in_the_folder_is_passed_over(cli, plant):
    FOLDER.mkdir()
    Path("mine").write_text("mine")
    plant(REQUEST)
    plant(FOLDER / ".xprof-status-rank0-0123456789ab")
    (FOLDER / ".xprof-status-rank1-0123456789ab").write_text('{"format":1,"rank":"x"}')
    code, _, err = cli("capture", FOLDER, "--timeout", "0.1")
    assert (code, "XPROF_TAGS_START_STEP=request" in err) == (1, True)
    assert Path("mine").read_text() == "mine"
    assert not os.path.lexists(REQUEST)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing", "--timeout", "0.1"], "missing doesn't exist"),
        (["file"], "file is not a folder"),
        ([".", "--count", "0"], "not a number of steps"),
        ([".", "--timeout", "nan"], "not a time"),
        ([".", "--record", "all"], "any of trace, framework, cprofile"),
        (["blocked"], "can't be written"),
    ],
)
def test_bad_arguments(cli, arguments, cause):
    Path("file").touch()
    Path("blocked/.xprof-request/inside").mkdir(parents=True)
    code, _, err = cli("capture", *arguments)
    assert (code, cause in err) == (2, True), err


def made_up(rank, age_s=0.0, **fields):
    usual = dict.fromkeys(protocol.Status._fields, 0) | {"stride": 1, "process_id": rank}
    status = protocol.Status(**usual | {"rank": rank, "host": "node", **fields})
    return Process(status, "", time.monotonic() - age_s, was_killed=False)


@pytest.mark.parametrize(
    ("ranks", "starts"),
    [
        ([{"step": 9, "position": 9, "step_s": 60.0}] * 2, [10, 10]),
        ([{"step": 9, "position": 9, "step_s": 60.0, "age_s": 59}] * 2, [11, 11]),
        ([{"step": 90, "position": 90, "step_s": 60.0, "stride": 10}] * 2, [100, 100]),
        # A rank that has stalled isn't taken to have gone on at its old speed.
        ([{"step": 0, "position": 0, "step_s": 1 / 1024, "age_s": 500}] * 2, [3073, 3073]),
        # Epochs of different lengths, and then ranks on either side of an epoch's end.
        ([{"step": 5, "position": at, "restarts": 3, "step_s": 60.0} for at in (35, 32)], [36, 33]),
        (
            [
                {"step": 9, "position": 9, "step_s": 60.0},
                {"step": 0, "position": 10, "restarts": 1, "step_s": 60.0},
            ],
            [11, 11],
        ),
    ],
)
def test_the_start_is_the_first_step_that_all_can_hear_of(ranks, starts):
    processes = [made_up(rank, **fields) for rank, fields in enumerate(ranks)]
    assert list(schedule.choose_starts(processes, lead_s=2).values()) == starts


def test_of_many_ranks_the_silent_ones_are_listed():
    lines = describe_each(made_up(rank, age_s=7200 * (rank == 700)) for rank in range(1000))
    assert lines[0] == "  Rank 700 (pid 0 on node) was last seen at step 0, 2 h ago."
    assert lines[32:] == ["  Seen more recently: ranks 31-699, 701-999."]


def test_a_status_is_as_old_as_the_disk_says(cli):
    FOLDER.mkdir()
    fields = {"process_id": "0" * 12, "pid": 1, "job_id": "", "stage": "idle", "problem": ""}
    fields |= {"records": True, "has_ended": False, "uptime_s": 1.0, "step": 5000}
    fields |= dict.fromkeys(["pid_namespace", "world_size", "step_s", "request_id"])
    path = FOLDER / protocol.status_name(3, "0" * 12)
    path.write_bytes(protocol.encode(made_up(3, **fields, host="node\x1b[2J").status))
    os.utime(path, (time.time() - 3 * 3600,) * 2)
    err = cli("capture", FOLDER, "--timeout", "0.1")[2]
    assert r"Rank 3 (pid 1 on node\x1b[2J) was last seen at step 5000, 3 h ago." in err
