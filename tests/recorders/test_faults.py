"""Whatever befalls the recording, the training's result and exit code stand."""

import signal
from pathlib import Path

import pytest

from support import counts, job
from xprof_tags import analysis


def train(fault, code=3):
    return job("recorders/train_with_fault", fault, code=code, PYTHONWARNINGS="error")


def test_a_read_only_folder():
    Path("xprof_out").mkdir(0o555)
    done = train("read-only")
    assert (done.stdout, done.stderr.count("Permission denied")) == ("28\n", 2)


def test_a_disk_that_fills_up():
    done = train("full-disk")
    assert (done.stdout, done.stderr.count("File too large")) == ("28\n", 2)
    assert counts(analysis.load("xprof_out")) == {"data": 3, "work": 3}


def test_a_folder_that_is_deleted():
    done = train("deleted-folder")
    assert (done.stdout, done.stderr.count("moved or deleted")) == ("28\n", 1)
    assert analysis.load("xprof_out")["functions"]


def test_a_fork_inside_an_open_range():
    done = train("fork")
    assert (done.stdout, done.stderr) == ("28\n28\n", "")
    report = analysis.load("xprof_out")
    assert report["warnings"] == []
    # The child goes on with the loop, and so records its step 4 as a rank would.
    assert sum(
        tag["count"] for tag in report["tags"] if tag["name"] == "work" and not tag["worker"]
    ) in (5, 6)


@pytest.mark.parametrize(
    ("fault", "code", "recorded"), [("sigterm", -signal.SIGTERM, 3), ("handled-sigterm", 9, 4)]
)
def test_sigterm(fault, code, recorded):
    train(fault, code)
    assert counts(analysis.load("xprof_out"))["work"] == recorded
