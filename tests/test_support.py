"""What the test suite itself says when it can't check something."""

import sqlite3
import sys
from contextlib import closing

import pytest

from support import JOBS, nsys_events, run


def test_a_capture_with_no_nvtx_table_is_named_as_that():
    with closing(sqlite3.connect("capture.sqlite")) as db:
        db.execute("CREATE TABLE StringIds (id, value)")
    with pytest.raises(AssertionError, match="nsys wrote a capture with no NVTX table at all"):
        nsys_events("capture.sqlite")


def test_the_summary_has_a_line_for_each_reason_to_skip_and_lists_failures():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    lines = run(*command, JOBS / "suite/mixed_results.py", code=1).stdout.splitlines()
    assert [line for line in lines if line.lower().startswith("skipped")] == [
        "skipped 3 tests: a shared reason",
        "skipped 1 test: no_such_library isn't installed",
    ]
    for result, test in (("FAILED", "test_fails"), ("ERROR", "test_has_an_error")):
        assert any(line.startswith(result) and f"::{test}" in line for line in lines)
