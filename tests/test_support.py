"""What the test suite itself says when it can't check something."""

import sqlite3
import sys
from contextlib import closing

import pytest

from support import JOBS, nsys_events, nsys_lost_the_process, run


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


def test_the_summary_has_a_line_for_each_reason_to_skip_and_lists_failures():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    lines = run(*command, JOBS / "suite/mixed_results.py", code=1).stdout.splitlines()
    assert [line for line in lines if line.lower().startswith("skipped")] == [
        "skipped 3 tests: a shared reason",
        "skipped 1 test: no_such_library isn't installed",
    ]
    for result, test in (("FAILED", "test_fails"), ("ERROR", "test_has_an_error")):
        assert any(line.startswith(result) and f"::{test}" in line for line in lines)
