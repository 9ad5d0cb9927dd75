"""Under `run`, a job behaves as if nothing stood between it and its launcher."""

import json
import os
import pty
import select
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from support import JOBS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
#: Only a test that is failing waits this long.
PATIENCE_S = 120


def modes(*names):
    marks = {name: [] if name == "builtin" else [pytest.mark.nsys] for name in names}
    cases = [pytest.param(name, marks=marks[name]) for name in names]
    return pytest.mark.parametrize("mode", cases)


@pytest.fixture
def job_command(mode, command, use_nsys):
    """The command for a job in this mode. When it samples the CPU, nsys starts the job itself."""
    if mode.startswith("nsys-"):
        use_nsys(int(mode.removeprefix("nsys-")))
    tool = "builtin" if mode == "builtin" else "nsys"
    flags = ["--sample=process-tree"] if mode == "sampling" else []
    return lambda job, *arguments: command(tool, job, *flags, arguments=arguments)


@pytest.fixture
def start():
    """Starts a command in a new process group, which is killed after the test."""

    def kill(process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)

    def start(words, **options):
        process = subprocess.Popen(
            words, stdout=subprocess.PIPE, bufsize=0, start_new_session=True, **options
        )
        cleanup.callback(kill, cleanup.enter_context(process))
        return process

    with ExitStack() as cleanup:
        yield start


def read_line(descriptor):
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([descriptor], [], [], PATIENCE_S)[0], f"Nothing followed {line}."
        line += (byte := os.read(descriptor, 1))
        assert byte, f"The output ended with {line}."
    return line.decode().strip()


def read_until(descriptor, word):
    """The lines up to the first that holds `word`."""
    lines = [read_line(descriptor)]
    while word not in lines[-1]:
        lines.append(read_line(descriptor))
    return lines


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def wait_until_forwarding(process, output):
    """The job can be ready a moment before `run` has started to forward signals."""
    process.send_signal(signal.SIGUSR1)
    assert read_line(output) == "SIGUSR1"


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


def processes_with(marker):
    """The live processes with `marker` in their environment, whatever their parent or session."""
    found = set()
    for file in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if marker.encode() in file.read_bytes():
                found.add(int(file.parent.name))
    return found


@modes("builtin", "nsys", "sampling")
def test_the_job_inherits_open_files_and_ignored_signals(job_command, mode):
    def describe(words):
        in_background = ["sh", "-c", 'nohup "$@" & wait', "sh", *words]
        done = subprocess.run(in_background, pass_fds=descriptors, capture_output=True)
        return json.loads(done.stdout.splitlines()[0])

    with open("passed", "w") as file:
        descriptors = [file.fileno(), os.dup2(file.fileno(), 200)]
        alone = describe([sys.executable, JOBS / "run/describe_process.py"])
        under_run = describe(job_command("describe_process"))
        os.close(200)
    assert len(alone["files"]) == 2
    assert {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT} <= set(alone["ignored"])
    if mode != "builtin":  # The library that nsys preloads opens descriptors of its own.
        under_run["files"] = {key: under_run["files"].get(key) for key in alone["files"]}
    assert under_run == alone


@modes("builtin", "nsys", "sampling")
def test_the_exit_code_is_kept_when_sigchld_is_ignored(job_command):
    done = subprocess.run(
        job_command("loop"),
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
        capture_output=True,
    )
    assert done.returncode == 7


@pytest.mark.slow
@modes("builtin", "nsys", "sampling")
def test_each_signal_arrives_once_however_it_is_sent(job_command, start):
    process = start(job_command("count_signals"))
    output = process.stdout.fileno()
    read_until(output, "ready")
    wait_until_forwarding(process, output)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGALRM"):
        for send in (os.killpg, os.kill):
            send(process.pid, signal.Signals[name])
            assert read_line(output) == name
            # Signals are forwarded in order, so a second copy would come before this one.
            process.send_signal(signal.SIGUSR1)
            assert read_line(output) == "SIGUSR1"
    process.send_signal(signal.SIGUSR2)
    assert process.wait(PATIENCE_S) == 40


@modes("builtin")
def test_a_job_that_leaves_the_group_still_gets_its_signals(job_command, start):
    process = start(job_command("count_signals", "--own-group"))
    read_until(process.stdout.fileno(), "ready")
    wait_until_forwarding(process, process.stdout.fileno())
    os.killpg(process.pid, signal.SIGUSR2)
    assert process.wait(PATIENCE_S) == 40


@modes("builtin", "nsys", "sampling", "nsys-2024", "nsys-2022")
def test_sigkill_to_the_group_leaves_no_process_behind(job_command, start, tmp_path):
    marker = f"STARTED_BY={tmp_path}"
    process = start(["env", marker, *job_command("count_signals", "--child")])
    pids = read_until(process.stdout.fileno(), "ready")[-1].split()[1:]
    wait_until(lambda: {process.pid, *map(int, pids)} <= processes_with(marker))
    os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not processes_with(marker))


@modes("builtin", "nsys")
def test_sigkill_to_run_alone_kills_the_job(job_command, start, tmp_path):
    marker = f"STARTED_BY={tmp_path}"
    process = start(["env", marker, *job_command("count_signals")])
    read_until(process.stdout.fileno(), "ready")
    wait_until_forwarding(process, process.stdout.fileno())
    process.kill()
    wait_until(lambda: not processes_with(marker))


def test_a_job_that_a_signal_ends_is_still_reported(command, tool, start):
    process = start(command(tool, "loop", "--steps", "1:3", arguments=["--wait"]))
    read_until(process.stdout.fileno(), "ready")
    process.terminate()
    assert b"2 steps" in process.stdout.read()
    assert process.wait() == 128 + signal.SIGTERM


@modes("builtin", "nsys", "sampling")
def test_a_program_that_cannot_be_run(job_command):
    Path("broken").write_text("This is no program.")
    Path("broken").chmod(0o755)
    words = job_command("unused")
    done = subprocess.run([*words[: words.index("--") + 1], "./broken"], capture_output=True)
    assert (done.returncode, b"./broken: it can't be run" in done.stderr) == (2, True)


@pytest.fixture
def shell():
    """The terminal of an interactive shell, which has job control."""
    terminal, its_end = pty.openpty()
    words = ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"]
    environment = {**os.environ, "PS1": "", "HISTFILE": os.devnull}
    with subprocess.Popen(words, stdin=its_end, stdout=its_end, stderr=its_end, env=environment):
        os.close(its_end)
        yield terminal
        os.close(terminal)  # The shell gets SIGHUP, and exits.


@modes("builtin", "nsys", "sampling")
def test_the_keyboard_works_as_without_run(job_command, mode, shell):
    arguments = [] if mode == "sampling" else ["--terminal"]
    os.write(shell, shlex.join(job_command("count_signals", *arguments)).encode() + b"\n")
    if arguments:
        os.write(shell, b"typed\n")
        assert read_until(shell, "foreground")[-2:] == [
            "got typed [True, True, True]",
            "foreground True",
        ]
    job = int(read_until(shell, "ready")[-1].split()[1])
    run = os.tcgetpgrp(shell)
    os.kill(run, signal.SIGUSR1)
    read_until(shell, "SIGUSR1")

    os.write(shell, b"\x1a")  # Ctrl-Z
    read_until(shell, "Stopped")
    wait_until(lambda: is_stopped(job))
    os.write(shell, b"fg; echo exit $?\n")
    wait_until(lambda: not is_stopped(job))

    os.write(shell, b"\x03")  # Ctrl-C
    read_until(shell, "SIGINT")
    os.kill(run, signal.SIGUSR2)
    lines = read_until(shell, "exit 40")
    assert not any("SIGINT" in line for line in lines)
