"""What the test suite itself says when it can't check something."""

import os
import sqlite3
import sys
import tempfile
from contextlib import closing

import pytest

from support import JOBS, TESTS, nsys_events, nsys_lost_the_process, older_nsys, run, under_nsys


def test_a_capture_with_no_nvtx_table_is_named_as_that():
    with closing(sqlite3.connect("capture.sqlite")) as db:
        db.execute("CREATE TABLE StringIds (id, value)")
    with pytest.raises(AssertionError, match="nsys wrote a capture with no NVTX table at all"):
        nsys_events("capture.sqlite")


LAUNCHED = "Process was launched by the profiler, see streams for program output"
GREETING = "Common injection library initialized successfully."
NO_EVENTS = "No NVTX events collected. Does the process use NVTX?"


@pytest.mark.parametrize(
    ("messages", "has_events", "lost"),
    [
        ([(1, LAUNCHED), (1, NO_EVENTS)], False, True),
        ([(1, LAUNCHED), (2, GREETING), (2, NO_EVENTS)], False, True),
        ([(1, LAUNCHED), (2, GREETING)], True, False),
        # The process reached nsys and sent no range. That may be a fault of this library.
        ([(1, LAUNCHED), (1, GREETING), (1, NO_EVENTS)], False, False),
    ],
)
def test_a_process_counts_as_lost_only_if_its_own_greeting_is_missing(messages, has_events, lost):
    with closing(sqlite3.connect("capture.sqlite")) as db, db:
        db.execute("CREATE TABLE DIAGNOSTIC_EVENT (globalPid, text)")
        db.executemany("INSERT INTO DIAGNOSTIC_EVENT VALUES (?, ?)", messages)
        if has_events:
            db.execute("CREATE TABLE NVTX_EVENTS (text)")
    assert nsys_lost_the_process("capture.sqlite") is lost


@pytest.mark.nsys
@pytest.mark.parametrize("year", [2022, 2024])
def test_an_older_nsys_in_another_test_leaves_a_running_capture_whole(year, use_nsys):
    usual = {"PATH": os.environ["PATH"], "TMPDIR": tempfile.gettempdir()}
    use_nsys(year)
    command = [JOBS / "run/beside_another_nsys.py", older_nsys(year), os.environ["TMPDIR"]]
    assert os.environ["TMPDIR"] != usual["TMPDIR"]
    capture, _ = under_nsys(".", *command, ENABLE_PROFILE=1, **usual)
    assert [event.name for event in nsys_events(capture)].count("work") == 8


def run_suite(*arguments, **env):
    """The output of a pytest that has no nsys. With no file as an argument, it is a bare one."""
    options = ["-p", "no:cacheprovider", "-o", "testpaths=tests/jobs/suite/mixed_results.py"]
    command = [sys.executable, "-m", "pytest", "-q", *options, *arguments]
    env = {"XPROF_TAGS_TEST_REQUIRE": "", "PATH": "", **env}
    return run(*command, code=1, cwd=TESTS.parent, **env).stdout.splitlines()


def test_a_test_stays_if_it_or_what_it_lacks_is_asked_for():
    lines = run_suite("-m", "slow or nsys", XPROF_TAGS_TEST_REQUIRE="nsys")
    assert lines[-1].startswith("1 passed, 7 deselected, 1 error")
    assert any("nsys isn't installed" in line for line in lines)
    assert not any(line.startswith("left out") for line in lines)


def test_the_summary_has_a_line_for_each_reason_to_leave_out_or_skip_and_lists_failures():
    lines = run_suite()
    assert [line for line in lines if line.lower().startswith(("skipped", "left out"))] == [
        "left out 1 test: nsys isn't installed",
        "left out 1 test: slow, and run by `pytest -m slow`",
        "skipped 3 tests: a shared reason",
        "skipped 1 test: no_such_library isn't installed",
    ]
    for result, test in (("FAILED", "test_fails"), ("ERROR", "test_has_an_error")):
        assert any(line.startswith(result) and f"::{test}" in line for line in lines)
