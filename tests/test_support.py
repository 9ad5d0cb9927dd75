"""What the test suite itself says when it can't check something."""

import sqlite3
from contextlib import closing

import pytest

from support import nsys_events


def test_a_capture_with_no_nvtx_table_is_named_as_that():
    with closing(sqlite3.connect("capture.sqlite")) as db:
        db.execute("CREATE TABLE StringIds (id, value)")
    with pytest.raises(AssertionError, match="nsys wrote a capture with no NVTX table at all"):
        nsys_events("capture.sqlite")
